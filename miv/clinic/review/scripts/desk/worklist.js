// The list of examinations, with how far each has got. The session gives its rows:
//
//   key, id, exam_date, accession
//   own                  "new", "begun" or "signed": how far this reader has got
//   state                the same for all readers together, or "disputed", or "failed"
//   hasSigned            whether a signature of this reader's counts
//   isUnsaved            whether this page holds answers that the server has not taken
//   signers, readers     the names of those who have signed, and who have begun
//   finding, pdf         { polyps, referral } and its address, once this reader has signed
//   fault                why a failed one could not be counted

import { $, element, plural, setText, whileBusy } from "../views/dom.js";
import { Refusal } from "./session.js";

const KINDS = ["all", "new", "begun", "signed", "disputed", "failed"];
const MOST_ROWS = 100; // More would slow each key of a search.
const REFRESH_MS = 3000;

let owner, rows, kind, most, drawn; // `rows` are null until the session, their `owner`, has given them.

export function openWorkList(desk, fault = "") {
  if (!$("worklist").open || owner !== desk.session) {
    [owner, rows, kind, most, $("patient-search").value] = [
      desk.session,
      null,
      "all",
      MOST_ROWS,
      "",
    ];
    draw(desk);
    $("worklist").showModal();
    $("patient-search").focus();
  }
  $("worklist").querySelector(".close").hidden = !desk.exam;
  return whileBusy(() => refresh(desk, fault));
}

export function watchWorkList(desk) {
  const [dialog, search] = [$("worklist"), $("patient-search")];
  search.oninput = () => draw(desk);
  dialog.onkeydown = (event) => {
    const places = [search, ...$("patient-list").querySelectorAll("button")];
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (by) places[places.indexOf(document.activeElement) + by]?.focus();
    else if (event.key === "Enter" && event.target === search) places[1]?.click();
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  // With no examination open, there is nothing behind the list.
  dialog.addEventListener("close", () => desk.exam || openWorkList(desk));
  setInterval(() => dialog.open && !document.hidden && refresh(desk), REFRESH_MS);
}

// `fault` stays on the screen until the list is opened again, or the server fails or comes back.
async function refresh(desk, fault) {
  const { session } = desk;
  const line = $("list-fault");
  try {
    const found = await session.rows();
    if (session !== desk.session) return;
    rows = found;
    if (fault !== undefined || line.dataset.isPassing) setText(line, fault ?? "");
    delete line.dataset.isPassing;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    setText(line, error.message);
    line.dataset.isPassing = "true";
  }
  draw(desk);
}

// What a colleague has signed is not new, or a site's whole past would be.
function kindOf({ own, state }) {
  if (state === "failed" || state === "disputed") return state;
  return own === "new" && state === "signed" ? state : own;
}

function draw(desk) {
  const wanted = $("patient-search").value.trim().toLowerCase();
  const texts = (row) => [row.id, row.exam_date, row.accession].map((one) => one.toLowerCase());
  const found = (rows ?? []).filter((row) => texts(row).some((text) => text.includes(wanted)));
  const isExact = (row) => wanted !== "" && texts(row).includes(wanted);
  const ofKind = (name) => found.filter((row) => name === "all" || kindOf(row) === name);
  const chosen = ofKind(kind).sort((a, b) => isExact(b) - isExact(a));
  const counts = KINDS.map((name) => [name, ofKind(name).length]);
  const shown = chosen.slice(0, most);
  setText($("list-reader").firstChild, desk.session.reader);

  // Rows are left alone while they are right, so that no click or focus is lost.
  const open = desk.exam && desk.session.placeOf(desk.exam);
  const content = JSON.stringify([shown, counts, kind, open, !rows]);
  if (content === drawn) return;
  drawn = content;
  const focused = document.activeElement.dataset.name;
  const choose = (change) => () => (change(), draw(desk));
  $("kinds").replaceChildren(
    ...counts
      .filter(([name, count]) => count || name === kind)
      .map(([name, count]) =>
        button(
          name,
          { ariaPressed: String(name === kind), onclick: choose(() => (kind = name)) },
          name,
          element("span", { className: "muted" }, count.toLocaleString("en")),
        ),
      ),
  );
  const more = { className: "more", onclick: choose(() => (most += 5 * MOST_ROWS)) };
  const none = rows?.length ? "No examination matches." : "No examination has arrived yet.";
  $("patient-list").replaceChildren(
    ...shown.map((row) => (row.fault ? failedRow(row) : caseRow(desk, row, row.key === open))),
    ...(chosen.length > most ? [button("more", more, `${chosen.length - most} more`)] : []),
    ...(chosen.length || !rows ? [] : [element("p", { className: "muted" }, none)]),
  );
  const nodes = [...$("worklist").querySelectorAll("[data-name]")];
  nodes.find(({ dataset }) => dataset.name === focused)?.focus();
}

function button(name, properties, ...children) {
  return element("button", { type: "button", dataset: { name }, ...properties }, ...children);
}

function cell(text, className = "") {
  return element("span", { className, title: text }, text);
}

function failedRow({ id, fault }) {
  return element(
    "div",
    { className: "case", dataset: { state: "failed" } },
    element("bdi", { title: id }, id),
    element("p", {}, element("b", {}, "failed: "), fault),
  );
}

function caseRow(desk, row, isOpen) {
  const { key, id, state, finding, pdf } = row;
  const own = row.isUnsaved ? "not saved" : row.own;
  const onclick = () => desk.visit(() => desk.session.examOf(row));
  const link = { href: pdf, target: "_blank", dataset: { name: `pdf ${key}` } };
  return element(
    "div",
    { className: "case", ariaCurrent: String(isOpen), dataset: { own, state: state ?? own } },
    button(
      `case ${key}`,
      { onclick },
      element("bdi", { title: id }, id),
      cell(row.exam_date),
      cell(row.accession),
      cell(own === "begun" && row.hasSigned ? "amending" : own, "own"),
      cell(overall(row), "state"),
      cell(finding ? `${plural(finding.polyps, "polyp")}, referral: ${finding.referral}` : ""),
    ),
    pdf && element("a", link, "PDF"),
  );
}

function overall({ state, signers, readers, hasSigned }) {
  if (state === "disputed") return hasSigned ? "disputed" : "disputed: open to settle";
  const names = (state === "signed" ? signers : readers)?.filter(Boolean) ?? [];
  return names.length ? `${state} by ${names.join(", ")}` : (state ?? "");
}

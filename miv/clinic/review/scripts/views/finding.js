// The finding as it will be signed: every polyp with its entries, and the outcome of the rule.

import { partnersOf } from "../model/pairs.js";
import { findingView, groupView, pairView } from "../model/questions.js";
import {
  bestOf,
  entryOf,
  groupAt,
  opinionsOn,
  polypsOf,
  sizesOf,
  statedEntries,
} from "../model/reading.js";
import { SIZE_HINT, isBadSize, largestSize, reaches, referral } from "../model/referral.js";
import { $, colourOf, element, listed, plural } from "./dom.js";
import { drawViewer, frameCommands, frameOf, viewerNode } from "./frames.js";

const DISPUTED =
  "Another reader has signed something else. There is no finding until a third settles it.";
const SETTLED = "The readers differed, and another has settled it. The PDF has the finding.";
const SECOND = "If you differ from a colleague who has signed, the finding is withdrawn.";

export function findingScreen(desk) {
  const { exam, reading, view } = desk;
  const polyps = polypsOf(exam, reading);
  const outlined = polyps.length > 0 && groupAt(exam, reading, view.box);
  const boxes = outlined ? outlined.pieces.flatMap((piece) => exam.shown(piece)) : [];
  const viewOf = (box) => ({ ...view, box });
  return {
    subject: polyps.map((polyp) => [polyp.id, bestOf(exam, reading, polyp)]).join(),
    step: "finding",
    ...heading(desk),
    build() {
      $("viewers").replaceChildren(...(outlined ? [viewerNode()] : []));
      const rows = polyps.map((polyp, at) => row(desk, polyp, at + 1));
      $("cards").replaceChildren(...rows, element("p", { className: "rest" }, theRest(desk)));
    },
    update() {
      if (!outlined) return;
      drawViewer($("viewers").firstChild, exam, boxes, view.box, (box) => desk.show(viewOf(box)));
      polyps.forEach((polyp, at) =>
        updateRow(desk, $("cards").children[at], polyp, polyp === outlined),
      );
    },
    commands: {
      ...signing(desk),
      ...(outlined && frameCommands(desk, { boxes, box: view.box, viewOf })),
      ...(outlined && polypCommands(desk, polyps, outlined)),
    },
  };
}

function heading({ exam, reading, questions, session }) {
  const sizes = sizesOf(exam, reading);
  const outcome = referral(exam.rule, sizes);
  const unsized = sizes.flatMap((size, at) =>
    reaches(exam.rule, size) === null ? `${at + 1}` : [],
  );
  const which = `${unsized.length > 1 ? "polyps" : "polyp"} ${new Intl.ListFormat("en-GB").format(unsized)}`;
  const needed = outcome === "undecided" ? `The referral depends on the size of ${which}. ` : "";
  const hint = `${needed}The rule refers for ${exam.rule.text}.`;
  const { isDisputed, isSettled, isSecond } = session.standing(exam);
  if (session.isSigned(exam))
    return {
      question: `Signed by ${session.reader} on ${reading.signedAt.slice(0, 16).replace("T", " at ")}`,
      hint: isDisputed ? DISPUTED : isSettled ? SETTLED : hint,
    };
  if (reading.signedAt) return { question: "Not signed yet: waiting for the server", hint };
  if (!questions.isDone)
    return { question: "The finding so far", hint: "Some questions are still open." };
  const question = `Sign this finding of ${plural(sizes.length, "polyp")}?`;
  return { question, hint: isSecond ? `${hint} ${SECOND}` : hint };
}

function theRest({ exam, reading }) {
  const dismissed = reading.pieces.filter(({ state }) => state === "dismissed").length;
  const aside = exam.facts.set_aside;
  return [
    exam.size
      ? `You have dismissed ${plural(dismissed, "detection")}.`
      : !aside && "Nothing was flagged in this examination.",
    aside > 0 &&
      `Not shown here: ${plural(aside, "box")}, set aside for a low confidence or an unreadable frame.`,
    exam.recording && "To look through the recording, or to add a missed polyp, press R.",
  ]
    .filter(Boolean)
    .join(" ");
}

function signing(desk) {
  const { exam, reading, questions, session, view } = desk;
  const onward = (label, run) => ({ keep: { label, tone: "yes", decides: true, run } });
  if (session.isSigned(exam)) {
    const [{ label, run }, { pdf, isDisputed }] = [session.onward(exam), session.standing(exam)];
    return {
      ...onward(label, run),
      sign: { unless: "This examination is signed." },
      ...(pdf
        ? { pdf: { label: "Open the PDF", run: () => open(pdf, "_blank", "noopener") } }
        : !isDisputed && { print: { label: "Print", run: () => print() } }),
    };
  }
  if (reading.signedAt)
    return { sign: { label: "Signing…", unless: "The server has yet to record your signature." } };
  if (!questions.isDone) {
    const sign = {
      label: "Sign",
      unless: "Some questions are still open. Press Enter for the next.",
    };
    return { ...onward("Go on", () => desk.showAfresh()), sign };
  }
  const unread = questions.sizes.map((polyp) => entryOf(exam, reading, polyp, "size_mm"));
  const run = () => {
    desk.record({ kind: "sign", stated: statedEntries(exam, reading) }, "Signed");
    desk.showAfresh(view);
  };
  const label = `Sign ${plural(polypsOf(exam, reading).length, "polyp")} as ${session.reader}`;
  return {
    sign: {
      label,
      tone: "yes",
      decides: true,
      unless: unread.length > 0 && notASize(unread[0]),
      run,
    },
  };
}

function notASize(text) {
  return `“${text}” is not a size. ${SIZE_HINT}`;
}

function polypCommands(desk, polyps, polyp) {
  const { exam, reading, view } = desk;
  const at = polyps.indexOf(polyp);
  const move = (by) => ({
    run: () => desk.show(findingView(exam, reading, polyps[at + by] ?? polyp)),
  });
  const tool = (label, run, unless) => ({ label, isTool: true, run, unless });
  const chooseBest = () => {
    desk.record(
      { kind: "enter", group: polyp.id, name: "best", value: view.box },
      "Chose a picture",
    );
    desk.show(view);
  };
  const compare = () => desk.show(pairView(exam, reading, partnersOf(exam, reading, polyp)[0]));
  return {
    up: move(-1),
    down: move(1),
    // The key that is being pressed then replaces the field's text.
    type: {
      run() {
        const field = $("cards").children[at].querySelector("[name=size_mm]");
        field.focus();
        field.select();
      },
    },
    best: tool(
      "Use this picture",
      chooseBest,
      view.box === bestOf(exam, reading, polyp) && "The finding has this picture already.",
    ),
    reopen: tool(`Open polyp ${at + 1}`, () => desk.show(groupView(exam, polyp))),
    compare: tool("Compare", compare, polyps.length < 2 && "There is no other polyp."),
  };
}

function row(desk, polyp, number) {
  const { exam, reading } = desk;
  const outline = () => {
    if (groupAt(exam, desk.reading, desk.view.box).id !== polyp.id)
      desk.show(findingView(exam, desk.reading, polyp));
  };
  const title = [element("i", { className: "dot" }), `Polyp ${number}`];
  const facts = listed(exam.when(polyp.pieces[0].start), readersSizes(exam, reading, polyp));
  const node = element(
    "article",
    { className: "row", style: colourOf(polyp.id), onclick: outline },
    frameOf(exam, bestOf(exam, reading, polyp), { loading: "lazy" }),
    element("h3", {}, ...title, element("bdi", { className: "muted", title: facts }, facts)),
    element(
      "div",
      { className: "entries" },
      ...exam.entries.map((entry) => field(desk, polyp, number, entry)),
    ),
  );
  node.addEventListener("focusin", outline);
  return node;
}

function readersSizes(exam, reading, polyp) {
  const said = opinionsOn(exam, reading, polyp).map(({ reader, polyps, isSame }) => {
    const sizes = polyps
      .map(({ size_mm }) => (size_mm ? `${size_mm} mm` : "no size"))
      .join(" and ");
    if (!polyps.length) return `${reader}: not a polyp`;
    return `${reader}: ${sizes}${isSame ? "" : ", but grouped differently"}`;
  });
  return listed(...said);
}

// Every keystroke is recorded, so nothing is lost by leaving the field in any way.
function field(desk, { id }, number, { name, label }) {
  const input = element("input", { type: "text", name, maxLength: 200, autocomplete: "off" });
  input.setAttribute("list", `examples-${name}`);
  input.oninput = () => {
    const typed = input.value.toWellFormed().trim();
    const value = name === "size_mm" ? largestSize([typed]) : typed;
    if (input.ariaInvalid === "true") desk.say("");
    desk.record(
      { kind: "enter", group: id, name, value },
      `Changed the ${name.replace("_mm", "")} of polyp ${number}`,
    );
    desk.draw();
  };
  input.onblur = () => {
    if (name !== "size_mm") return;
    input.value = largestSize([input.value.trim()]);
    if (isBadSize(input.value)) desk.say(notASize(input.value), "warning");
  };
  return element("label", { className: name }, element("span", {}, label), input);
}

function updateRow({ exam, reading }, node, polyp, isOutlined) {
  if (isOutlined && node.ariaCurrent !== "true") node.scrollIntoView({ block: "nearest" });
  node.ariaCurrent = String(isOutlined);
  for (const input of node.querySelectorAll("input")) {
    const value = entryOf(exam, reading, polyp, input.name);
    if (input !== document.activeElement && input.value !== value) input.value = value;
    if (input.name === "size_mm") input.ariaInvalid = String(isBadSize(value));
  }
}

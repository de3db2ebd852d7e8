// All that is around the pictures: the bar at the top, the four steps, the question and the buttons.

import { polypsOf, referralOf } from "../model/reading.js";
import { $, element, listed, plural, setText } from "./dom.js";
import { KEYS } from "./keys.js";

export function drawSurroundings(desk) {
  drawTop(desk);
  drawSteps(desk);
  const { question, hint, pager, commands } = desk.screen;
  setText($("question"), question);
  setText($("hint"), hint);
  $("pager").hidden = !pager?.previous && !pager?.next;
  setText($("page"), pager?.text ?? "");
  $("previous-screen").ariaDisabled = String(!pager?.previous);
  $("next-screen").ariaDisabled = String(!pager?.next);
  const labelled = Object.entries(commands).filter(([, { label }]) => label);
  drawButtons(
    $("tools"),
    labelled.filter(([, { isTool }]) => isTool),
  );
  drawButtons(
    $("actions"),
    labelled.filter(([, { isTool }]) => !isTool),
  );
}

// Why what this reader has signed is not the finding, if it is not.
export function whyNoFinding({ isDisputed, isSettled }) {
  if (isDisputed) return "Disputed: no finding";
  return isSettled ? "Not the finding: another reader has settled it" : "";
}

function drawTop({ page, session, exam, reading, questions, view }) {
  const outcome = referralOf(exam, reading);
  const soFar = questions.isDone ? "" : " so far";
  const { exam_date, accession } = exam.facts.heading;
  const texts = {
    "patient-id": exam.id,
    stated: listed(exam_date, accession),
    progress: session.progress,
    count: `${plural(polypsOf(exam, reading).length, "polyp")}${soFar}`,
    referral: `Referral: ${outcome}`,
    "no-finding": whyNoFinding(session.standing(exam)),
    "reader-shown": session.reader,
  };
  for (const [id, text] of Object.entries(texts)) setText($(id), text);
  // A referral that rests on half an examination would only mislead.
  $("referral").hidden = !questions.isDone;
  $("referral").dataset.referral = outcome;
  $("signed").hidden = !session.isSigned(exam);
  $("no-finding").hidden = !texts["no-finding"];
  $("amending").hidden = !session.standing(exam).hasSigned || Boolean(reading.signedAt);
  $("settling").hidden = !exam.opinions.length || Boolean(reading.signedAt);
  $("unfamiliar").hidden = !exam.facts.unfamiliar;
  $("undo").ariaDisabled = String(!session.history(exam).canUndo);
  $("recording").hidden = !exam.recording;
  $("recording").ariaPressed = String(view.kind === "recording");
  $("download")?.classList.toggle("due", session.isDue);
  if (session.saving) setText($("saving"), ($("saving").dataset.state = session.saving));
  // A browser's history keeps titles, so the served page's has no id.
  document.title = listed(!page.isServed && exam.id, session.reader, page.title);
}

// The lines above the steps. They take room from the stage, so they are drawn before it.
export function drawNotices({ session, exam }) {
  const { text = "", actions = {} } = session.notice || {};
  const { cautions, newer, hasEarlierReview } = exam.facts;
  const earlier = "The boxes have changed since an earlier review, which no longer counts.";
  const lines = [...cautions, ...(hasEarlierReview ? [earlier] : [])];
  fill($("cautions"), lines, () => lines.map((line) => element("p", {}, line)));
  $("newer-groups").hidden = !newer;
  fill($("storage-notice"), text ? [text, ...Object.keys(actions)] : [], () => [
    element("span", {}, text),
    ...Object.keys(actions).map((label) => {
      const onclick = () => session.notice.actions[label]();
      return element("button", { type: "button", onclick }, label);
    }),
  ]);
}

// Builds a node's children anew only if their `texts` have changed. With none, it is hidden.
function fill(node, texts, build) {
  node.hidden = !texts.length;
  if (node.textContent !== texts.join("")) node.replaceChildren(...(texts.length ? build() : []));
}

function drawSteps({ questions, session, exam, screen }) {
  const { likely, flags, suspects, pairs, isDone } = questions;
  const left = (count) => (count ? `${count.toLocaleString("en")} left` : "✓");
  const states = {
    groups: left(likely.length),
    sheet: left(flags.length + suspects.length),
    pairs: pairs.length || isDone ? left(pairs.length) : "",
    finding: session.isSigned(exam) ? "✓" : "",
  };
  for (const [step, state] of Object.entries(states)) {
    $(`to-${step}`).ariaCurrent = step === screen.step ? "step" : "false";
    setText($(`to-${step}`).lastElementChild, state);
  }
}

// Buttons are kept while they are offered, so that neither the focus nor a click is lost.
function drawButtons(parent, commands) {
  const names = commands.map(([name]) => name);
  if ([...parent.children].map(({ id }) => id).join() !== names.join())
    parent.replaceChildren(...names.map(button));
  commands.forEach(([, { label, tone = "", unless }], at) => {
    const node = parent.children[at];
    setText(node.firstChild, label);
    Object.assign(node, {
      className: tone,
      ariaDisabled: String(Boolean(unless)),
      title: unless || "",
    });
  });
}

function button(name) {
  const key = KEYS.find(({ command }) => command === name)?.shown;
  const properties = { type: "button", id: name, dataset: { command: name } };
  return element("button", properties, element("span"), key && element("kbd", {}, key));
}

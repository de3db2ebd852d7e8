// The two screens on which detections are kept or dismissed: one group, and the sheet of flags.
// Both have a card for each piece, and a viewer for the outlined one.

import { holds, indexAt } from "../model/examination.js";
import { groupView, isFlag, offers, sheetOf, viewAfter } from "../model/questions.js";
import { groupAt, groupsOf, opinionsOn, pieceAt } from "../model/reading.js";
import { $, element, listed, plural, setText } from "./dom.js";
import { drawViewer, frameCommands, frameOf, viewerNode } from "./frames.js";
import { layOut, sample, sheetGrid } from "./layout.js";

const ON_THE_SHEET = { likely: "✓ Kept", polyp: "✓ Polyp", dismissed: "Dismissed" };
const FEW = 5; // So few groups are quicker one by one than on the sheet.

export function groupScreen(desk) {
  const { exam, reading, view, questions } = desk;
  const group = groupAt(exam, reading, view.box);
  const lengths = group.pieces.map((piece) => exam.shown(piece).length);
  const { cell, frames, screens } = layOut(lengths, $("cards").getBoundingClientRect());
  const pages = screens.map((places) => places.map((at) => group.pieces[at]));
  const page = pages.findIndex((pieces) => pieces.some((piece) => holds(piece, view.box)));
  const cards = pages[page];

  // Past a group's last screen lies the next group.
  const groups = [...groupsOf(exam, reading).values()];
  const turned = (by) => {
    const onward = pages[page + by]
      ? { pieces: pages[page + by] }
      : groups[groups.indexOf(group) + by];
    return onward && groupView(exam, onward);
  };
  const text = listed(
    `${groups.indexOf(group) + 1} of ${groups.length}`,
    pages.length > 1 && `screen ${page + 1} of ${pages.length}`,
  );
  const isOneOfMany = questions.likely.length > FEW && questions.likely.includes(group);
  const screen = cardScreen(desk, cards, {
    cell,
    frames,
    caption: (piece) => exam.when(piece.start),
  });
  return {
    ...screen,
    ...groupQuestion(desk, group, cards.length),
    step: questions.suspects.includes(group) ? "sheet" : "groups",
    pager: { text, previous: turned(-1), next: turned(1) },
    commands: {
      ...screen.commands,
      cut: cutting(desk),
      ...(isOneOfMany && { doubt: doubting(desk) }),
    },
  };
}

function groupQuestion({ exam, reading, questions }, group, count) {
  const said = opinionsOn(exam, reading, group).map(
    ({ reader, polyps }) => `${reader}: ${polyps.length ? "a polyp" : "not a polyp"}`,
  );
  const asked = count > 1 ? `Do these ${count} detections show one polyp?` : "Is this a polyp?";
  const origin = questions.suspects.includes(group) ? "You kept this for a closer look. " : "";
  let advice =
    "If not all do, mark some (Space), and keep or dismiss those. The rest stay on the screen.";
  if (count === 1) advice = "If something else starts at some frame, choose that frame and cut.";
  if (count < group.pieces.length && group.state === "likely")
    advice = "This group fills several screens. What you keep on each is compared in step 3.";
  return {
    question: group.state === "polyp" ? "You have kept this as one polyp" : asked,
    hint: listed(...said) || origin + advice,
  };
}

function cutting(desk) {
  const { exam, reading, view } = desk;
  const isFirst = exam.shown(pieceAt(reading, view.box))[0] === view.box;
  return {
    label: "Cut before this frame",
    isTool: true,
    decides: true,
    unless: isFirst && "This is the detection's first frame. Go to where something else starts.",
    run() {
      desk.record({ kind: "cut", box: view.box }, "Cut a detection in two");
      desk.showAfresh(view);
    },
  };
}

function doubting(desk) {
  const { likely } = desk.questions;
  const starts = likely.flatMap(({ pieces }) => pieces.map(({ start }) => start));
  return {
    label: `Move all ${likely.length} to step 2`,
    isTool: true,
    run() {
      desk.record({ kind: "doubt", starts }, `Moved ${likely.length} likely polyps to step 2`);
      desk.showAfresh();
    },
  };
}

export function sheetScreen(desk) {
  const { exam, reading, view } = desk;
  const flags = sheetOf(exam, reading);
  const { cell, columns, rows } = sheetGrid($("cards").getBoundingClientRect(), flags.length);
  const size = columns * rows;
  const page = Math.floor(indexAt(flags, view.box) / size);
  const turned = (by) => {
    const flag = flags[(page + by) * size];
    return flag && { kind: "sheet", box: exam.bestOf([flag]) };
  };
  const caption = (piece) => {
    const confidence = exam.confidenceOf(piece);
    return confidence === null ? exam.when(piece.start) : `${Math.round(100 * confidence)}%`;
  };
  const text = `Screen ${page + 1} of ${Math.ceil(flags.length / size)}`;
  const cards = flags.slice(page * size, (page + 1) * size);
  const isRated = cards.some((piece) => exam.confidenceOf(piece) !== null);
  const legend = isRated ? " The percentage is the detector's confidence." : "";
  return {
    ...cardScreen(desk, cards, { cell, frames: 1, caption, stride: columns }),
    step: "sheet",
    question: "Could any of these flags be a polyp?",
    hint: `Mark those (Space) and keep them, for a closer look. Then dismiss the rest.${legend}`,
    pager: { text, previous: turned(-1), next: turned(1) },
  };
}

// Up and down move the outline by `stride` cards.
function cardScreen(desk, cards, { cell, frames, caption, stride = 1 }) {
  const { exam, view } = desk;
  const isSheet = view.kind === "sheet";
  const outlined = cards.find((piece) => holds(piece, view.box));
  const viewOf = (box) => ({ ...view, box });
  const look = (box) => desk.show(viewOf(box));
  const move = (by) => ({
    run: () => look(exam.bestOf([cards[cards.indexOf(outlined) + by] ?? outlined])),
  });
  const boxes = cards.flatMap((piece) => exam.shown(piece));
  return {
    subject: [cell, frames, ...cards.map(({ start, stop }) => [start, stop])].join(),
    shows: () => cards.flatMap((piece) => stripOf(exam, piece, frames)),
    build() {
      $("viewers").replaceChildren(viewerNode());
      $("cards").style.setProperty("--cell", `${cell}px`);
      $("cards").replaceChildren(
        ...cards.map((piece) => card(desk, piece, frames, caption(piece))),
      );
    },
    update() {
      drawViewer($("viewers").firstChild, exam, exam.shown(outlined), view.box, look);
      cards.forEach((piece, at) => {
        const node = $("cards").children[at];
        node.ariaCurrent = String(piece === outlined);
        node.dataset.state = piece.state;
        node.querySelector(".mark").ariaChecked = String(piece.marked);
        node.querySelector(".mark").hidden = isSheet && !isFlag(piece);
        setText(node.querySelector(".verdict"), (isSheet && ON_THE_SHEET[piece.state]) || "");
        for (const frame of node.querySelectorAll(".frame"))
          frame.classList.toggle("viewed", !isSheet && Number(frame.dataset.box) === view.box);
      });
    },
    commands: {
      ...answerCommands(desk, cards),
      ...frameCommands(desk, { boxes, box: view.box, viewOf, loop: exam.shown(outlined) }),
      mark: { run: () => mark(desk, view.box) },
      up: move(-stride),
      down: move(stride),
    },
  };
}

function stripOf(exam, piece, frames) {
  return sample(exam.shown(piece), frames, exam.bestOf([piece]), exam.worstOf(piece));
}

function card(desk, piece, frames, caption) {
  const { exam } = desk;
  const { id } = exam.detectionAt(piece.start);
  const best = exam.bestOf([piece]);
  const tick = { type: "button", className: "mark", role: "checkbox", tabIndex: -1 };
  const onclick = ({ target }) => {
    if (target.closest(".mark")) mark(desk, best);
    else desk.show({ ...desk.view, box: Number(target.closest(".frame")?.dataset.box ?? best) });
  };
  const all = plural(piece.stop - piece.start, "frame");
  const strip = stripOf(exam, piece, frames).map((box) => frameOf(exam, box));
  const count =
    frames > 1 && strip.length < piece.stop - piece.start ? `${strip.length} of ${all}` : all;
  return element(
    "article",
    { className: "card", dataset: { id }, onclick },
    element("div", { className: "strip" }, ...strip),
    element("p", { className: "caption" }, element("bdi", {}, caption), element("span", {}, count)),
    element("button", { ...tick, ariaLabel: `Mark detection ${id}` }),
    element("span", { className: "verdict" }),
  );
}

function mark(desk, box) {
  const piece = pieceAt(desk.reading, box);
  const what = `${piece.marked ? "Unmarked" : "Marked"} a detection`;
  desk.view = { ...desk.view, box };
  if (desk.view.kind === "sheet" && !isFlag(piece)) desk.say("You have kept that flag already.");
  else desk.record({ kind: "mark", starts: [piece.start] }, what);
  desk.show(desk.view);
}

function answerCommands(desk, cards) {
  const { exam, view } = desk;
  const { keep, dismiss, marked } = offers(view.kind, cards);
  const isSheet = view.kind === "sheet";
  const noun = isSheet ? "flag" : "detection";
  const which = ({ starts: { length } }) => {
    if (marked.length) return `${length} marked`;
    if (length < cards.length) return `the other ${length}`;
    return length > 1 ? `all ${length}` : `1 ${noun}`;
  };
  const giving = (answer, label, done) => ({
    label,
    decides: true,
    run() {
      desk.record(answer, done(plural(answer.starts.length, noun)));
      desk.showAfresh(viewAfter(exam, desk.reading, view, cards, answer));
    },
  });
  const as = isSheet ? "for a closer look" : `as ${keep?.starts.length > 1 ? "one" : "a"} polyp`;
  const unkept =
    isSheet && dismiss
      ? { label: "Keep 0 marked", unless: "Mark a flag first, or dismiss them all with X." }
      : { label: "Go on", run: () => desk.showAfresh() };
  const undismissed = marked.length
    ? "A marked flag is never dismissed. Keep it with Enter first, or unmark it."
    : "Nothing is left to dismiss on this screen.";
  return {
    keep: {
      ...(keep
        ? giving(keep, `Keep ${which(keep)} ${as}`, (some) => `Kept ${some} ${as}`)
        : unkept),
      tone: "yes",
    },
    dismiss: {
      ...(dismiss
        ? giving(dismiss, `Not a polyp: dismiss ${which(dismiss)}`, (some) => `Dismissed ${some}`)
        : { label: "Dismiss the rest", unless: undismissed }),
      tone: "no",
    },
  };
}

// Two polyps side by side. The reader says whether they are the same.

import { partnersOf, toldApart } from "../model/pairs.js";
import { pairView } from "../model/questions.js";
import { entryOf, groupAt } from "../model/reading.js";
import { $, colourOf, element, listed, plural } from "./dom.js";
import { drawViewer, frameCommands, frameOf, viewerNode } from "./frames.js";
import { sample } from "./layout.js";

const THUMBNAIL = 96; // With its gap, as in stage.css.

export function pairScreen(desk) {
  const { exam, reading, view } = desk;
  const polyps = view.boxes.map((box) => groupAt(exam, reading, box));
  const frames = polyps.map(({ pieces }) => pieces.flatMap((piece) => exam.shown(piece)));
  const viewOf = (box, side = view.side) => ({
    ...desk.view,
    boxes: desk.view.boxes.with(side, box),
    side,
  });
  const room = Math.max(1, Math.floor(($("body").clientHeight - 44) / THUMBNAIL));
  const thumbnails = (side) => sample(frames[side], room, view.boxes[side]);
  const partners = partnersOf(exam, reading, polyps[0]);
  const place = partners.findIndex(({ groups }) => groups[1].id === polyps[1].id);
  const turned = (by) => partners[place + by] && pairView(exam, reading, partners[place + by]);
  const giving = (kind, label, done, tone) => ({
    label,
    tone,
    decides: true,
    run() {
      desk.record({ kind, groups: polyps.map(({ id }) => id) }, done);
      desk.showAfresh();
    },
  });
  const choosing = (side) => ({ run: () => desk.show({ ...view, side }) });
  return {
    subject: [room, ...polyps.map(({ id, first }) => [id, first])].join(),
    step: "pairs",
    question: "Are these two the same polyp?",
    hint: hintOn(desk, polyps),
    pager: {
      text: `Other polyp ${place + 1} of ${partners.length}`,
      previous: turned(-1),
      next: turned(1),
    },
    shows: () => [0, 1].flatMap((side) => [view.boxes[side], ...thumbnails(side)]),
    build() {
      const sides = polyps.map((polyp, side) =>
        sideNode(desk, polyp, thumbnails(side), (box) =>
          desk.show(viewOf(box ?? desk.view.boxes[side], side)),
        ),
      );
      $("viewers").replaceChildren(...sides);
      $("cards").replaceChildren();
    },
    update() {
      [...$("viewers").children].forEach((node, side) => {
        node.ariaCurrent = String(side === view.side);
        const look = (box) => desk.show(viewOf(box, side));
        drawViewer(node.querySelector(".viewer"), exam, frames[side], view.boxes[side], look);
      });
    },
    commands: {
      same: giving("same", "Yes: merge these 2", "Merged two polyps", "yes"),
      different: giving("different", "No: they are 2 polyps", "Kept two polyps apart", "no"),
      ...frameCommands(desk, { boxes: frames[view.side], box: view.boxes[view.side], viewOf }),
      up: choosing(0),
      down: choosing(1),
    },
  };
}

function sideNode({ exam, reading }, polyp, thumbnails, choose) {
  const size = entryOf(exam, reading, polyp, "size_mm");
  const facts = listed(plural(polyp.pieces.length, "detection"), size && `${size} mm`);
  const onclick = ({ target }) => {
    const box = target.closest(".others .frame")?.dataset.box;
    if (!target.closest(".controls")) choose(box && Number(box));
  };
  return element(
    "section",
    { className: "side", style: colourOf(polyp.id), onclick },
    element(
      "h3",
      {},
      element("i", { className: "dot" }),
      element("bdi", {}, `First seen at ${exam.when(polyp.pieces[0].start)}`),
      element("span", { className: "muted" }, facts),
    ),
    element("div", { className: "others" }, ...thumbnails.map((box) => frameOf(exam, box))),
    viewerNode(),
  );
}

function hintOn({ exam, reading, view }, polyps) {
  const said = exam.opinions.map(({ reader, polypOf }) => {
    const [a, b] = view.boxes.map((box) => polypOf[box]);
    return `${reader}: ${!a || !b ? "dismissed at least one" : a === b ? "same polyp" : "different polyps"}`;
  });
  const [left, right] = view.boxes.map((box) => exam.boxes.picture[box]);
  const facts = [
    toldApart(reading)(polyps) && "They now count as two polyps.",
    left === right ? "Both are in this frame." : gapBetween(exam, polyps),
    listed(...said) || "A wrong merge hides a polyp, so if you are unsure, answer no.",
  ];
  return facts.filter(Boolean).join(" ");
}

// The shortest time between the two polyps' detections.
function gapBetween(exam, polyps) {
  if (exam.facts.axis !== "time") return "";
  const ends = ({ start, stop, group }) =>
    [start, stop - 1].map((box) => [exam.boxes.at[box], group]);
  const seen = polyps.flatMap(({ pieces }) => pieces.flatMap(ends)).filter(([at]) => at !== null);
  seen.sort(([a], [b]) => a - b);
  const gaps = seen
    .slice(1)
    .flatMap(([at, group], place) => (group === seen[place][1] ? [] : at - seen[place][0]));
  if (!gaps.length) return "";
  const seconds = Math.max(1, Math.round(Math.min(...gaps)));
  const gap =
    seconds < 120 ? plural(seconds, "second") : plural(Math.round(seconds / 60), "minute");
  return `Seen within ${gap} of each other.`;
}

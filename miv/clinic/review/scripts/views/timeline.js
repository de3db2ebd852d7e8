// The examination from start to end: a lane for each camera, and a mark for each detection of a group.

import { groupView } from "../model/questions.js";
import { groupBy, groupsOf, pieceAt } from "../model/reading.js";
import { $, colourOf, element, svg } from "./dom.js";

const TICKS = 6;
const SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400];

let drawn = {};

export function drawTimeline(desk) {
  const { exam, reading, view } = desk;
  if (drawn.exam !== exam || drawn.size !== exam.size) drawn = drawLanes(exam);
  if (drawn.pieces !== reading.pieces) drawGroups(desk);
  const viewed = view.boxes ?? (view.box === undefined ? [] : [view.box]);
  const current = viewed.map((box) => pieceAt(reading, box).group);
  for (const [id, node] of drawn.paths) {
    const wasCurrent = node.classList.contains("current");
    if (node.classList.toggle("current", current.includes(id)) && !wasCurrent)
      node.parentNode.lastChild.before(node); // On top of its neighbours.
  }
  for (const [name, { lastChild: cursor }] of drawn.lanes)
    cursor.setAttribute("d", strokes(viewed.filter((box) => laneOf(exam, box) === name)));
}

// A group is one path in each lane, however many detections it has.
function drawGroups(desk) {
  const { exam, reading } = desk;
  for (const [, node] of drawn.paths ?? []) node.remove();
  Object.assign(drawn, { pieces: reading.pieces, paths: [] });
  for (const group of groupsOf(exam, reading).values()) {
    const starts = group.pieces.map(({ start }) => start);
    const title = `${group.id > 0 ? "Polyp" : "Likely polyp"} at ${exam.when(starts[0])}`;
    for (const [name, boxes] of groupBy(starts, (box) => laneOf(exam, box))) {
      const node = svg("path", { class: "group", d: strokes(boxes) }, svg("title", {}, title));
      node.style.stroke = colourOf(group.id)["--colour"] ?? "";
      node.onclick = () => desk.show(groupView(exam, group));
      drawn.lanes.get(name).prepend(node);
      drawn.paths.push([group.id, node]);
    }
  }
}

function strokes(boxes) {
  return boxes.map((box) => `M${drawn.share(drawn.exam.boxes.at[box]).toFixed(2)} 0v1`).join("");
}

function laneOf(exam, box) {
  if (exam.boxes.at[box] === null) return "No time";
  return exam.text("camera", box) ? `Camera ${exam.text("camera", box)}` : "Detections";
}

function drawLanes(exam) {
  const places = exam.boxes.at.filter((at) => at !== null).sort((a, b) => a - b);
  const [first = 0, last = 0] = [places[0], places.at(-1)];
  const margin = Math.max(0.02 * (last - first), 1);
  const share = (at) => (100 * ((at ?? first) - first + margin)) / (last - first + 2 * margin);
  const names = [...new Set(exam.boxes.at.map((_, box) => laneOf(exam, box)))];
  names.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const lane = { class: "lane", viewBox: "0 0 100 1", preserveAspectRatio: "none" };
  const lanes = new Map(names.map((name) => [name, svg("svg", lane, svg("path", {}))]));
  const labels = ticks(exam.facts.axis, first - margin, last + margin).map(([at, text]) =>
    element("span", { style: { left: `${share(at)}%` } }, text),
  );
  const unit = { time: "Time", frame: "Frame", order: "In order" }[exam.facts.axis];
  const rows = [
    ...lanes,
    ...(lanes.size ? [[unit, element("div", { className: "axis" }, ...labels)]] : []),
  ];
  $("timeline").replaceChildren(
    ...rows.flatMap(([name, node]) => [element("bdi", {}, name), node]),
  );
  return { exam, size: exam.size, share, lanes };
}

function ticks(axis, from, to) {
  if (axis === "order") return [];
  const rough = (to - from) / TICKS;
  const decimal = [1, 2, 5, 10].map(
    (times) => times * 10 ** Math.max(0, Math.floor(Math.log10(rough))),
  );
  const step =
    (axis === "time" && SECONDS.find((one) => one >= rough)) || decimal.find((one) => one >= rough);
  const made = [];
  for (let at = Math.max(0, Math.ceil(from / step)) * step; at <= to; at += step) {
    made.push([at, axis === "time" ? clock(at) : at.toLocaleString("en")]);
  }
  return made;
}

function clock(seconds) {
  const two = (number) => String(Math.floor(number % 60)).padStart(2, "0");
  return `${Math.floor(seconds / 3600)}:${two(seconds / 60)}:${two(seconds)}`;
}

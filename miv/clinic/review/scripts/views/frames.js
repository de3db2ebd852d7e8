// A frame with its box, and the viewer that shows one frame large.

import { element, listed, setText, svg } from "./dom.js";

const MOST_ZOOM = 3;

export function frameOf(exam, box, { loading = "eager" } = {}) {
  const [corners, { id, start }] = [exam.boxes.corners[box], exam.detectionAt(box)];
  const dataset = { box, detection: id, offset: box - start };
  const node = element("span", { className: "frame", dataset });
  const alt = `Detection ${id}, ${exam.when(box)}`;
  return whenPictured(node, exam.picture(box, node), (picture) => {
    for (const [name, value] of Object.entries(
      corners && picture[0] ? closeUp(corners, picture) : {},
    ))
      node.style.setProperty(name, value);
    return { picture, boxes: corners ? [outline(corners)] : [], alt, loading };
  });
}

// Fills a frame's node with an `item`, which may be a promise. Until then the node is busy.
//
// `partsOf(item)` gives { picture: [uri, width, height], boxes, alt, loading, also }.
export function whenPictured(node, item, partsOf) {
  const fill = (known) => {
    const { picture, boxes, alt, loading = "eager", also } = partsOf(known);
    const [src, width, height] = picture;
    if (!src) return node.append(element("span", { className: "missing" }, "No picture"));
    const image = element("img", { loading, decoding: "sync", draggable: false, alt, src });
    const sheet = svg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true }, ...boxes);
    return node.append(image, sheet, also ?? "");
  };
  if (item instanceof Promise) {
    node.ariaBusy = "true";
    node.filled = item.then((known) => {
      if (known && node.isConnected) fill(known);
      node.ariaBusy = "false";
    });
  } else fill(item);
  return node;
}

export function outline([x, y, right, bottom], kind = "flagged") {
  return svg("rect", { class: kind, x, y, width: right - x, height: bottom - y });
}

// The scale and shift that show a box with its surroundings in a square cell. stage.css applies them.
function closeUp([x, y, right, bottom], [, width, height]) {
  const side = Math.max(width, height);
  const zoom = Math.max(1, Math.min(side / (2 * Math.max(right - x, bottom - y)), MOST_ZOOM));
  const reach = 50 - 50 / zoom;
  const shift = (offCentre) => `${Math.max(-reach, Math.min((100 * offCentre) / side, reach))}%`;
  return {
    "--zoom": zoom,
    "--across": shift((width - x - right) / 2),
    "--down": shift((height - y - bottom) / 2),
  };
}

export function viewerNode() {
  return element(
    "figure",
    { className: "viewer" },
    element("div", { className: "picture" }),
    element(
      "div",
      { className: "controls" },
      element("input", { type: "range", min: 0, tabIndex: -1, ariaLabel: "Frame" }),
      element("span", { className: "place" }),
    ),
    element("bdi", { className: "facts" }),
  );
}

// Shows `box`, one of the `boxes` that the slider and the wheel lead through by calling `look`.
export function drawViewer(node, exam, boxes, box, look) {
  const [picture, slider] = [node.querySelector(".picture"), node.querySelector("input")];
  const at = boxes.indexOf(box);
  if (picture.firstChild?.dataset.box !== String(box)) picture.replaceChildren(frameOf(exam, box));
  picture.onwheel = (event) => {
    if (event.ctrlKey) return;
    event.preventDefault();
    look(boxes[at + Math.sign(event.deltaY)] ?? box);
  };
  Object.assign(slider, { max: boxes.length - 1, value: at, disabled: boxes.length < 2 });
  slider.oninput = () => look(boxes[slider.valueAsNumber]);
  setText(node.querySelector(".place"), `${at + 1} / ${boxes.length}`);
  const camera = exam.text("camera", box);
  const facts = listed(
    exam.detectionAt(box).id,
    exam.text("time", box),
    `frame ${exam.boxes.frame[box]}`,
    camera && `camera ${camera}`,
    exam.text("segment", box),
  );
  setText(node.querySelector(".facts"), facts);
}

// The commands that step through `boxes` and play them. `viewOf` returns the view of a box, and
// `loop` is what is played.
export function frameCommands(desk, { boxes, box, viewOf, loop = boxes }) {
  const step = (by) => ({ run: () => desk.show(viewOf(boxes[boxes.indexOf(box) + by] ?? box)) });
  let at = loop.indexOf(box);
  const onward = () => viewOf(loop[++at % loop.length]);
  const play = { label: desk.isPlaying ? "Pause" : "Play", isTool: true };
  return { left: step(-1), right: step(1), play: { ...play, run: () => desk.play(onward) } };
}

// The recording itself, frame by frame. Here the reader adds a polyp that the detector missed.
//
// Its view is { kind: "recording", reel, place, corners }, where `corners` is a box just drawn.

import { pieceAt } from "../model/reading.js";
import { $, element, listed, setText } from "./dom.js";
import { outline, viewerNode, whenPictured } from "./frames.js";

const LEAP = 25;
const NEARBY = 4; // Frames on each side that are shown small.
const AHEAD = 16;
const LEAST_SIDE = 4; // Pixels of the frame. A smaller box was a click.

let left = {}; // Where the reader came from.

export function openRecording(desk) {
  const { exam, view, reading } = desk;
  if (!exam.recording)
    return desk.say(
      "There is no recording to show. That takes “miv review”, and a table that names it.",
    );
  desk.say("Opening the recording…");
  return desk.attempt(async () => {
    const box = view.boxes?.[view.side] ?? view.box;
    const spot = await exam.recording.find(box);
    const { reels } = exam.recording;
    if (desk.exam !== exam) return;
    const fault = reels.find((one) => one.fault)?.fault ?? "";
    const isLost = !spot && box !== undefined;
    desk.say(spot ? "" : fault || (isLost ? "No recording has that frame." : ""), "warning");
    left = { view, pieces: reading.pieces };
    const reel = reels.findIndex((one) => !one.fault);
    if (reel >= 0) desk.show({ kind: "recording", reel, place: 0, ...spot });
  });
}

export function recordingScreen(desk) {
  const { exam, view } = desk;
  const { reels } = exam.recording;
  const [{ length }, frames] = [reels[view.reel], exam.recording.frames(view.reel)];
  const viewOf = (place) => ({
    kind: "recording",
    reel: view.reel,
    place: Math.max(0, Math.min(place, length - 1)),
  });
  const look = (place) => desk.show(viewOf(place));
  const around = (count) =>
    Array.from({ length: 2 * count }, (_, at) => view.place + at - count + (at >= count));
  const back = () => desk.showAfresh(left.pieces === desk.reading.pieces ? left.view : undefined);
  const changing = (by) => ({ run: () => changeReel(desk, view.reel + by) });
  // Playing waits for each frame, so that none is skipped.
  const onward = () => viewOf(desk.view.place + Number(Boolean(frames.peek(desk.view.place))));
  return {
    subject: view.reel,
    question: "Is there a polyp that the detector missed?",
    hint: "Drag a box around it, and add it. Without a box, the whole frame is added.",
    pager: {
      text: `${LEAP} frames`,
      previous: view.place > 0 && viewOf(view.place - LEAP),
      next: view.place < length - 1 && viewOf(view.place + LEAP),
    },
    build() {
      $("viewers").replaceChildren(viewerNode());
      $("cards").replaceChildren(panel(desk), element("div", { className: "nearby" }));
      drawBoxes(desk, $("viewers").querySelector(".picture"));
    },
    update() {
      drawViewer(desk, $("viewers").firstChild, look);
      const small = (place) => {
        if (place < 0 || place >= length) return element("span");
        const node = frameAt(desk, place, (item) =>
          element("bdi", {}, item.time || `frame ${item.frame}`),
        );
        return Object.assign(node, { onclick: () => look(place) });
      };
      const nearby = $("cards").lastChild;
      if (nearby.dataset.place !== String(view.place))
        nearby.replaceChildren(...around(NEARBY).map(small));
      nearby.dataset.place = view.place;
      const soon = around(AHEAD)
        .reverse()
        .filter((place) => place >= 0 && place < length);
      frames.expect(soon.sort((a, b) => Math.abs(a - view.place) - Math.abs(b - view.place)));
    },
    commands: {
      add: adding(desk, frames.peek(view.place)),
      back: { label: "Back to the review", tone: "no", run: back },
      recording: { run: back },
      left: { run: () => look(view.place - 1) },
      right: { run: () => look(view.place + 1) },
      up: changing(-1),
      down: changing(1),
      type: { run: () => $("go-to").select() },
      play: {
        label: desk.isPlaying ? "Pause" : "Play",
        isTool: true,
        run: () => desk.play(onward),
      },
    },
  };
}

function adding(desk, item) {
  const { exam, view } = desk;
  const run = () =>
    desk.attempt(async () => {
      desk.show(view);
      const added = await exam.recording.add(view);
      if (desk.exam !== exam) return;
      if (exam.byId.has(added.id))
        return desk.say(
          "That has been added already. If you dismissed it, step 2 has it.",
          "warning",
        );
      desk.record({ kind: "add", added, view: null }, "Added a polyp that the detector missed");
      desk.showAfresh(desk.view.kind === "recording" ? { ...desk.view, corners: null } : undefined);
    });
  const label = `Add a polyp in this ${view.corners ? "box" : "frame"}`;
  const unless = item && !item.picture[0] && "This frame cannot be read.";
  return { label, tone: "yes", decides: true, unless, run };
}

// Another camera opens at the same time. Another part of this one opens at its start.
function changeReel(desk, reel) {
  const { exam, view } = desk;
  const { reels } = exam.recording;
  const item = exam.recording.frames(view.reel).peek(view.place);
  if (!reels[reel] || reel === view.reel) return;
  if (reels[reel].fault) return desk.say(reels[reel].fault, "warning");
  const isOnlyPart = reels.filter(({ camera }) => camera === reels[reel].camera).length === 1;
  const when = (reels[reel].isTimed && item?.time) || item?.frame;
  if (isOnlyPart && when !== undefined) goTo(desk, reel, String(when));
  else desk.show({ kind: "recording", reel, place: 0 });
}

function goTo(desk, reel, text) {
  const { exam } = desk;
  desk.attempt(async () => {
    const spot = await exam.recording.locate(reel, text);
    if (desk.exam !== exam || desk.view.kind !== "recording") return;
    desk.say("");
    desk.show({ kind: "recording", ...spot });
  });
}

function panel(desk) {
  const { reels } = desk.exam.recording;
  const own = desk.view.reel;
  const choices = reels.map(({ camera, ends }, reel) =>
    element(
      "button",
      { type: "button", ariaPressed: String(reel === own), onclick: () => changeReel(desk, reel) },
      element("bdi", {}, camera ? `Camera ${camera}` : "Recording"),
      element("span", { className: "muted" }, ends.join(" to ") || "cannot be shown"),
    ),
  );
  const placeholder = reels[own].isTimed ? "1:05:30, or a frame" : "a frame's number";
  const field = element("input", {
    type: "text",
    id: "go-to",
    autocomplete: "off",
    maxLength: 40,
    placeholder,
  });
  field.onkeydown = ({ key }) => void (key === "Enter" && goTo(desk, own, field.value));
  return element("div", { className: "reels" }, ...choices, element("label", {}, "Go to", field));
}

// A frame with the detector's boxes, and those that the reader has added. `more` adds to it.
function frameAt(desk, place, more) {
  const { exam, reading, view } = desk;
  const { camera } = exam.recording.reels[view.reel];
  const node = element("span", { className: "frame" });
  const item = exam.recording.frames(view.reel).get(place, node);
  return whenPictured(node, item, ({ picture, flagged, frame, time }) => {
    const isHere = ({ box }) =>
      box.frame === frame && (box.camera ?? "") === camera && (box.time ?? "") === time;
    const isKept = ({ id }) => pieceAt(reading, exam.byId.get(id).start).state === "polyp";
    const added = reading.added
      .filter(isHere)
      .filter(isKept)
      .map(({ box }) => box.corners);
    const whole = [0, 0, picture[1], picture[2]];
    const boxes = [
      ...flagged.map((corners) => outline(corners ?? whole)),
      ...added.map((corners) => outline(corners ?? whole, "added")),
    ];
    return { picture, boxes, alt: `Frame ${frame}`, also: more({ frame, time, flagged, added }) };
  });
}

function drawViewer(desk, node, look) {
  const { exam, view, reading } = desk;
  const [picture, slider] = [node.querySelector(".picture"), node.querySelector("input")];
  const { length, camera } = exam.recording.reels[view.reel];
  const describe = ({ frame, time, flagged, added }) => {
    const marks = [flagged.length && "flagged by the detector", added.length && "added by you"];
    setText(
      node.querySelector(".facts"),
      listed(time, `frame ${frame}`, camera && `camera ${camera}`, ...marks),
    );
  };
  const shown = [view.place, reading.added.length].join();
  if (picture.dataset.shown !== shown) {
    setText(node.querySelector(".facts"), "");
    picture.replaceChildren(frameAt(desk, view.place, describe));
  }
  picture.dataset.shown = shown;
  drawDraft(picture, view.corners);
  picture.onwheel = (event) => {
    if (event.ctrlKey) return;
    event.preventDefault();
    look(view.place + Math.sign(event.deltaY));
  };
  Object.assign(slider, { max: length - 1, value: view.place });
  slider.oninput = () => look(slider.valueAsNumber);
  setText(node.querySelector(".place"), `${view.place + 1} / ${length}`);
}

function drawDraft(picture, corners) {
  picture.querySelector(".draft")?.remove();
  if (corners) picture.querySelector("svg")?.append(outline(corners, "draft"));
}

// Lets the reader drag a box over the picture. A click takes it away.
function drawBoxes(desk, picture) {
  picture.onpointerdown = (down) => {
    const sheet = picture.querySelector("svg");
    if (!sheet || down.button !== 0) return;
    if (desk.isPlaying) desk.show(desk.view);
    const { width, height } = sheet.viewBox.baseVal;
    const toFrame = sheet.getScreenCTM().inverse();
    const pixel = ({ clientX, clientY }) => {
      const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(toFrame);
      return [Math.max(0, Math.min(x, width)), Math.max(0, Math.min(y, height))];
    };
    const cornersTo = (event) => {
      const [[x, y], [u, v]] = [pixel(down), pixel(event)];
      const isBox = Math.min(Math.abs(x - u), Math.abs(y - v)) >= LEAST_SIDE;
      return isBox ? [Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)] : null;
    };
    picture.setPointerCapture(down.pointerId);
    picture.onpointermove = (event) => drawDraft(picture, cornersTo(event));
    picture.onpointerup = (event) => {
      picture.onpointermove = picture.onpointerup = null;
      desk.show({ ...desk.view, corners: cornersTo(event) });
    };
  };
}

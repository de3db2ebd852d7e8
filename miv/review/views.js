// What the reader sees. Users' text only ever enters the page as text nodes and attribute values.

const byId = (id) => document.getElementById(id);
const result = JSON.parse(byId("result").textContent);

function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Writing an unchanged value still costs a layout, which adds up over hundreds of groups.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function setAttribute(node, name, value) {
  if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
}

function plural(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function picture(frame, alt = "") {
  return element("img", { alt, src: result.pictures[frame.picture], draggable: false });
}

function facts(frame) {
  const { time, camera, segment } = frame.facts;
  const given = [time, camera && `camera ${camera}`, segment].filter(Boolean);
  return element("span", { class: "facts" }, ...given.map((fact) => element("bdi", {}, fact)));
}

function framesShown({ frames, frames_in_all }) {
  const all = plural(frames_in_all, "frame");
  return frames.length < frames_in_all ? `${frames.length} of ${all}` : all;
}

function strip(detection) {
  return element("span", { class: "strip" }, ...detection.frames.map((frame) => picture(frame)));
}

function figure(detection, frame, ...caption) {
  const image = picture(frame, `Detection ${detection.id}, frame ${frame.number}`);
  return element("figure", {}, image, element("figcaption", {}, ...caption, facts(frame)));
}

function nameOf(detection) {
  return element("bdi", { class: "name" }, detection.id);
}

function drawPatientList() {
  const rows = result.patients.map(({ id }, at) => {
    const parts = [element("bdi", {}, id), element("span", { class: "muted" })];
    return element("li", {}, element("button", { type: "button", "data-patient": at }, ...parts));
  });
  rows.forEach((row) => byId("patients").append(row));
}

function showPatientList(progress) {
  let confirmed = 0;
  byId("patients").querySelectorAll("button").forEach((button, at) => {
    const decision = progress.decision(at);
    const edited = !sameGroups(decision.labels, renumber(result.patients[at].labels));
    const state = decision.confirmed ? "confirmed" : edited ? "edited" : "";
    const polyps = plural(countPolyps(decision.labels), "polyp");
    setText(button.lastChild, state ? `${polyps} · ${state}` : polyps);
    setAttribute(button, "data-state", state);
    setAttribute(button, "aria-current", at === progress.patient);
    confirmed += decision.confirmed;
  });
  setText(byId("progress"), `${confirmed} of ${plural(result.patients.length, "patient")} confirmed`);
}

function showCount(patient, { labels, confirmed }) {
  const polyps = countPolyps(labels);
  const range = `${patient.polyps_low}–${patient.polyps_high}`;
  setText(byId("patient-id"), patient.id);
  setText(byId("count"), String(polyps));
  setText(byId("count-detail"), `polyp${polyps === 1 ? "" : "s"} in ${plural(labels.length, "detection")}`);
  setText(byId("model-count"), `Model: ${patient.polyps} (range ${range})`);
  setText(byId("confirm").firstChild, confirmed ? "Confirmed" : "Confirm patient");
  byId("unfamiliar").hidden = !patient.unfamiliar;
  byId("count").classList.toggle("changed", polyps !== patient.polyps);
  byId("confirm").classList.toggle("done", confirmed);
}

function drawDoubtList({ doubts, unlisted, unlisted_merges }) {
  const buttons = doubts.map((doubt, at) =>
    element("button", { type: "button", tabindex: -1, "data-doubt": at, "data-merged": doubt.merged }),
  );
  byId("doubt-list").replaceChildren(...buttons);
  byId("no-doubts").hidden = doubts.length > 0;
  byId("doubt").hidden = doubts.length === 0;
  byId("previous-doubt").hidden = byId("next-doubt").hidden = doubts.length < 2;
  byId("unlisted").hidden = unlisted === 0;
  byId("unlisted").textContent =
    `Not listed: ${plural(unlisted, "more doubtful pair")}, ` +
    `with ${plural(unlisted_merges, "merge")} among them. Look over the groups as well.`;
}

function showDoubts(patient, decision, current) {
  const states = outcomes(patient, decision);
  const open = states.filter((state) => state === "open").length;
  setText(byId("doubts-open"), states.length ? `${open} of ${states.length} open` : "");
  states.forEach((state, at) => {
    const button = byId("doubt-list").children[at];
    setText(button, { open: String(at + 1), same: "=", different: "≠" }[state]);
    setAttribute(button, "aria-label", `Pair ${at + 1}: ${state}`);
    setAttribute(button, "data-state", state);
    setAttribute(button, "aria-current", at === current);
  });
  if (states.length) showDoubt(patient, decision.labels, current, states[current]);
}

function showDoubt(patient, labels, at, state) {
  const doubt = patient.doubts[at];
  const side = (member, frame) => {
    const detection = patient.detections[member];
    const place = element("span", { class: "muted" }, ` Polyp ${labels[member] + 1}, frame ${frame.number}`);
    return figure(detection, frame, strip(detection), element("span", {}, nameOf(detection), place));
  };
  byId("doubt-frames").replaceChildren(side(doubt.a, doubt.frame_a), side(doubt.b, doubt.frame_b));
  setText(byId("doubt-kind"), doubt.merged ? "Merged by the model: may hide a polyp" : "Kept apart by the model");
  setText(byId("doubt-detail"), `Pair ${at + 1} · match ${(100 * doubt.probability).toFixed(1)}%`);
  byId("doubt-kind").classList.toggle("risk", doubt.merged);
  setAttribute(byId("same"), "aria-pressed", state === "same");
  setAttribute(byId("different"), "aria-pressed", state === "different");
  showReach(labels, doubt);
}

// An answer about two detections moves their groups too, which the two pictures do not show.
function showReach(labels, doubt) {
  const members = labels.filter((label) => label === labels[doubt.a] || label === labels[doubt.b]);
  const text = together(labels, doubt)
    ? `“Different polyps” divides all ${members.length} detections of this group between the two.`
    : `“Same polyp” joins all ${members.length} detections of the two groups. Check that the others match too.`;
  setText(byId("doubt-reach"), text);
  byId("doubt-reach").hidden = members.length === 2;
}

function showFrames(detections) {
  const rows = detections.map((detection) => {
    const title = element("h3", {}, nameOf(detection), element("span", { class: "muted" }, ` ${framesShown(detection)}`));
    const figures = detection.frames.map((frame) => figure(detection, frame, `Frame ${frame.number}`));
    return element("div", {}, title, element("div", { class: "film" }, ...figures));
  });
  byId("viewer-frames").replaceChildren(...rows);
  byId("viewer").showModal();
}

// One patient's groups. Tiles are made once, and an edit rebuilds only the groups it changed.
class Board {
  constructor(patient) {
    this.tiles = patient.detections.map(Board.tile);
    this.cards = new Map();
    byId("groups").replaceChildren();
    byId("groups").scrollTop = 0;
  }

  static tile(detection, at) {
    // The middle of a passage tends to show the polyp in full.
    const cover = detection.frames[Math.floor(detection.frames.length / 2)];
    const frames = element("span", { class: "muted" }, framesShown(detection));
    const title = element("span", { class: "title" }, nameOf(detection), frames);
    const attributes = { class: "detection", role: "option", "data-at": at, "data-id": detection.id };
    return element("div", attributes, picture(cover), strip(detection), title, facts(cover));
  }

  card(members) {
    const title = element("p", { "aria-hidden": true });
    const tiles = element("div", { class: "members" }, ...members.map((member) => this.tiles[member]));
    return element("div", { class: "group card", role: "group" }, title, tiles);
  }

  showGroups(labels) {
    const groups = new Map(groupsOf(labels).map((members) => [members.join(), members]));
    for (const [key, card] of this.cards) {
      if (!groups.has(key)) card.remove();
    }
    this.cards = new Map([...groups].map(([key, members]) => [key, this.cards.get(key) ?? this.card(members)]));
    let next = byId("groups").firstChild;
    [...this.cards.values()].forEach((card, at) => {
      if (card === next) next = card.nextSibling;
      else byId("groups").insertBefore(card, next);
      setText(card.firstChild, `Polyp ${at + 1}`);
      setAttribute(card, "aria-label", `Polyp ${at + 1}`);
    });
  }

  showMarks({ cursor, selected, doubt }) {
    this.tiles.forEach((tile, at) => {
      setAttribute(tile, "tabindex", at === cursor ? 0 : -1);
      setAttribute(tile, "aria-selected", selected.has(at));
      setAttribute(tile, "data-compared", at === doubt?.a || at === doubt?.b);
    });
    setText(byId("selection"), selected.size ? `${selected.size} selected` : "");
  }

  focus(at) {
    this.tiles[at].focus({ preventScroll: true });
    this.tiles[at].scrollIntoView({ block: "nearest" });
  }
}

// The reader's commands, and the keys and clicks that give them.

const MAX_ENLARGED = 12;

const progress = new Progress(result);
const view = { board: null, doubt: 0, cursor: 0, selected: new Set() };
let downloadedFile = progress.asFile();

const currentPatient = () => result.patients[progress.patient];
const currentDecision = () => progress.decision(progress.patient);
const say = (text) => (byId("status").textContent = text);
const clamp = (at, length) => Math.max(0, Math.min(length - 1, at));

function show() {
  const patient = currentPatient();
  const decision = currentDecision();
  const hadFocus = byId("groups").contains(document.activeElement);
  showPatientList(progress);
  showCount(patient, decision);
  showDoubts(patient, decision, view.doubt);
  view.board.showGroups(decision.labels);
  showMarks();
  // Moving a tile to another group takes the focus from it.
  if (hadFocus) view.board.tiles[view.cursor].focus({ preventScroll: true });
  setAttribute(byId("undo"), "aria-disabled", progress.history.length === 0);
  setText(byId("storage-notice"), progress.notice);
  byId("storage-notice").hidden = !progress.notice;
}

function showMarks() {
  view.board.showMarks({ ...view, doubt: currentPatient().doubts[view.doubt] });
}

function openPatient(at) {
  progress.visit(at);
  Object.assign(view, { board: new Board(currentPatient()), cursor: 0, selected: new Set() });
  view.doubt = nextOpenDoubt(0) ?? 0;
  drawDoubtList(currentPatient());
  show();
  byId("patients").children[at].scrollIntoView({ block: "nearest" });
}

function goToPatient(at) {
  if (!result.patients[at]) return say(`This is the ${at < 0 ? "first" : "last"} patient.`);
  openPatient(at);
  byId("patient-title").focus();
  say(`Patient ${at + 1} of ${result.patients.length}.`);
}

function nextOpenDoubt(from) {
  const states = outcomes(currentPatient(), currentDecision());
  return [states.indexOf("open", from), states.indexOf("open")].find((at) => at >= 0);
}

function goToDoubt(at) {
  const { doubts, detections } = currentPatient();
  if (!doubts.length) return say("This patient has no doubtful pair.");
  view.doubt = clamp(at, doubts.length);
  show();
  byId("doubt").scrollIntoView({ block: "nearest" });
  const { a, b } = doubts[view.doubt];
  say(`Pair ${view.doubt + 1}: ${detections[a].id} and ${detections[b].id}.`);
}

function isInSight(node) {
  const { left, top, width, height } = node.getBoundingClientRect();
  return node.contains(document.elementFromPoint(left + width / 2, top + height / 2));
}

// Records an edit, and returns what the reader should be told of it.
function decide(what, decision) {
  const before = currentDecision();
  progress.decide(progress.patient, decision, { what, doubt: view.doubt });
  const [was, is] = [before, decision].map(({ labels }) => countPolyps(labels));
  const kept = new Map(decision.answers);
  const overruled = before.answers.filter(([at]) => !kept.has(at)).map(([at]) => at + 1);
  return [
    `${what}: ${was === is ? "" : `${was} → `}${plural(is, "polyp")}.`,
    overruled.length ? `This overrules your answer to pair ${overruled.join(", ")}.` : "",
    before.confirmed && !decision.confirmed ? "The patient needs confirming again." : "",
  ].filter(Boolean).join(" ");
}

function answer(same) {
  if (!currentPatient().doubts.length) return goToDoubt(0);
  const decision = answered(currentPatient(), currentDecision(), view.doubt, same);
  const told = decide(`Pair ${view.doubt + 1} marked ${same ? "the same" : "different"}`, decision);
  const next = nextOpenDoubt(view.doubt);
  view.doubt = next ?? view.doubt;
  show();
  say(next === undefined ? `${told} No listed pair is open.` : told);
}

// A stray key must not decide about pictures that have scrolled away.
function answerByKey(same) {
  if (isInSight(byId("doubt-frames"))) answer(same);
  else goToDoubt(view.doubt);
}

function regroup(what, labels, { otherwise }) {
  if (sameGroups(labels, currentDecision().labels)) return say(otherwise);
  say(decide(what, regrouped(currentPatient(), currentDecision(), labels)));
  view.selected.clear();
  show();
  view.board.focus(view.cursor);
}

function merge() {
  regroup("Merged", merged(currentDecision().labels, [...view.selected]), {
    otherwise: "To merge, first select detections in two groups or more, with Space or a click.",
  });
}

function split() {
  const leaving = view.selected.size ? [...view.selected] : [view.cursor];
  regroup("Split", splitOff(currentDecision().labels, leaving), {
    otherwise: "To split, first select a detection that shares its group.",
  });
}

function confirmPatient() {
  const decision = currentDecision();
  if (decision.confirmed) return say("This patient is already confirmed.");
  const told = decide("Confirmed", { ...decision, confirmed: true });
  const open = outcomes(currentPatient(), decision).filter((state) => state === "open").length;
  const done = result.patients.every((_, at) => progress.decision(at).confirmed);
  const note = open ? ` The model's choice stands for ${plural(open, "open pair")}.` : "";
  show();
  say(`${told}${note}${done ? " Every patient is confirmed: download the decisions." : ""}`);
}

function undo() {
  const step = progress.undo();
  if (!step) return say("There is nothing to undo.");
  if (step.patient !== progress.patient) openPatient(step.patient);
  view.doubt = clamp(step.doubt, currentPatient().doubts.length);
  show();
  say(`Undone: ${step.what.toLowerCase()}. ${plural(countPolyps(step.before.labels), "polyp")}.`);
}

function moveCursor(to) {
  view.cursor = to;
  showMarks();
  view.board.focus(to);
}

function stepDetection(step) {
  const order = groupsOf(currentDecision().labels).flat();
  moveCursor(order[clamp(order.indexOf(view.cursor) + step, order.length)]);
}

function stepGroup(step) {
  const { labels } = currentDecision();
  const groups = groupsOf(labels);
  moveCursor(groups[clamp(labels[view.cursor] + step, groups.length)][0]);
}

function toggleSelected(at) {
  if (!view.selected.delete(at)) view.selected.add(at);
  moveCursor(at);
}

function clearSelected() {
  view.selected.clear();
  showMarks();
}

function enlarge(members = [...new Set([...view.selected, view.cursor])]) {
  if (members.length > MAX_ENLARGED) return say(`Select at most ${MAX_ENLARGED} detections to enlarge.`);
  showFrames(members.map((member) => currentPatient().detections[member]));
}

function enlargeDoubt() {
  if (!currentPatient().doubts.length) return goToDoubt(0);
  const { a, b } = currentPatient().doubts[view.doubt];
  enlarge([a, b]);
}

function download() {
  downloadedFile = progress.asFile();
  const href = URL.createObjectURL(new Blob([downloadedFile], { type: "application/json" }));
  element("a", { href, download: "decisions.json" }).click();
  say("Next, run: miv apply-review decisions.json --result DIR --out DIR");
}

const BUTTONS = {
  same: () => answer(true),
  different: () => answer(false),
  "next-doubt": () => goToDoubt(view.doubt + 1),
  "previous-doubt": () => goToDoubt(view.doubt - 1),
  merge,
  split,
  enlarge,
  confirm: confirmPatient,
  undo,
  download,
  help: () => byId("keys").showModal(),
  close: () => document.querySelector("dialog[open]").close(),
  skip: () => byId("patient-title").focus(),
};

// Only these repeat while a key is held, so that a heavy finger decides nothing twice.
const MOVING_KEYS = {
  arrowright: () => stepDetection(1),
  arrowleft: () => stepDetection(-1),
  arrowdown: () => stepGroup(1),
  arrowup: () => stepGroup(-1),
  j: BUTTONS["next-doubt"],
  k: BUTTONS["previous-doubt"],
  p: (event) => goToPatient(progress.patient + (event.shiftKey ? -1 : 1)),
};

const KEYS = {
  ...MOVING_KEYS,
  y: () => answerByKey(true),
  n: () => answerByKey(false),
  " ": () => toggleSelected(view.cursor),
  escape: clearSelected,
  m: merge,
  s: split,
  e: (event) => (event.shiftKey ? enlargeDoubt() : enlarge()),
  c: confirmPatient,
  u: undo,
  d: download,
  "?": BUTTONS.help,
};

function commandFor(event, key) {
  if (event.altKey || document.querySelector("dialog[open]")) return undefined;
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey ? undo : undefined;
  if (key === " ") return event.target.closest("button, summary") ? undefined : KEYS[key];
  return key.length === 1 && !byId("letter-keys").checked ? undefined : KEYS[key];
}

function onKey(event) {
  const key = event.key.toLowerCase();
  const command = commandFor(event, key);
  if (!command) return;
  event.preventDefault();
  if (!event.repeat || key in MOVING_KEYS) command(event);
}

function onClick(event) {
  if (event.target.closest("#doubt-frames img")) return enlargeDoubt();
  const target = event.target.closest("button, .detection");
  if (!target) return;
  // A clicked button that kept the focus would be pressed again by Space, which means "select".
  if (event.detail > 0 && target.matches("button")) target.blur();
  const { command, patient, doubt, at } = target.dataset;
  if (command) BUTTONS[command]();
  else if (patient) goToPatient(Number(patient));
  else if (doubt) goToDoubt(Number(doubt));
  else if (at) toggleSelected(Number(at));
}

// Without this, a second tab on the same result would overwrite the first one's work.
function onStorage(event) {
  if (event.key !== progress.key) return;
  progress.load();
  show();
}

function onLeave(event) {
  if (progress.notice === NOT_SAVING && progress.asFile() !== downloadedFile) event.preventDefault();
}

if (result.patients.length) {
  drawPatientList();
  openPatient(progress.patient);
  addEventListener("keydown", onKey);
  addEventListener("click", onClick);
  addEventListener("storage", onStorage);
  addEventListener("beforeunload", onLeave);
}

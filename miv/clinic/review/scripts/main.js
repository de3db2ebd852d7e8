// Starts the page: asks who is reading, and opens the desk on their work.
//
// The page is served by `miv review`, or is a file. What differs is the business of its `way`:
//   sessionOf(name)        that reader's session (see desk/session.js)
//   workOf(name)           says in words what is saved under a name
//   correct(name)          moves the open session's work to that name
//   handedOver             [reader, place], if another page has sent its reader here
// The functions may be asynchronous, and may throw a Refusal.

import { listen } from "./desk/commands.js";
import { Desk } from "./desk/desk.js";
import { Refusal, identity } from "./desk/session.js";
import { offlineWay } from "./offline/way.js";
import { servedWay } from "./served/way.js";
import { $, whileBusy } from "./views/dom.js";

// A reload goes on where this tab was. Any other visit asks for a name, since it may be another's.
const TAB = `miv-review-tab:${location.pathname}`;

const page = JSON.parse($("data").textContent);
const desk = new Desk(page);
const way = (page.isServed ? servedWay : offlineWay)(desk, { attempt, checkedName, start });

async function begin(reader, place = location.hash.slice(1)) {
  const session = await way.sessionOf(reader);
  desk.close();
  desk.session = session;
  await desk.visit(() => session.first(place));
}

async function start() {
  const name = checkedName();
  if (identity(name) === identity(desk.session?.reader ?? "")) return;
  if (desk.session?.whyNotLeave) throw new Refusal(desk.session.whyNotLeave);
  await begin(name);
}

function typedName() {
  const typed = $("reader-name")
    .value.toWellFormed()
    .replace(/\p{Cc}/gu, " ");
  return typed.trim().split(/\s+/).join(" ");
}

function checkedName() {
  if (typedName()) return typedName();
  throw new Refusal("Type your name first. It goes on each finding that you sign.");
}

// Runs one of the dialog's actions, and closes the dialog unless that was refused.
function attempt(action) {
  return whileBusy(async () => {
    try {
      await action();
      $("welcome").close();
      if ($("worklist").open) $("patient-search").focus();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (!$("welcome").open) welcome();
      $("welcome-fault").textContent = error.message;
    }
  });
}

async function describeName() {
  const name = typedName();
  $("welcome-fault").textContent = "";
  const text = name && (await way.workOf(name));
  if (name === typedName()) $("saved-work").textContent = text;
}

function welcome() {
  $("reader-name").value = desk.session?.reader ?? "";
  $("correct-name").hidden = !desk.session;
  describeName();
  $("welcome").showModal();
  $("reader-name").select();
}

function inTab(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

listen(desk);
$("reader-name").oninput = describeName;
$("welcome-form").onsubmit = (event) => {
  event.preventDefault();
  attempt(start);
};
$("correct-name").onclick = () => attempt(() => way.correct(checkedName()));
$("reader").onclick = $("list-reader").onclick = welcome;
$("welcome").addEventListener("close", () => desk.session || welcome());
addEventListener("beforeunload", (event) => {
  if (desk.session?.isDue) event.preventDefault();
});
addEventListener("pagehide", () => {
  const { session, exam } = desk;
  const place = session && JSON.stringify([session.reader, exam ? session.placeOf(exam) : ""]);
  if (place) inTab((storage) => storage.setItem(TAB, place));
});

const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
const left = inTab((storage) => JSON.parse(storage.getItem(TAB)));
const resumed = way.handedOver ?? (isReload && left);
inTab((storage) => storage.removeItem(TAB));
$("loading").hidden = true;
if (resumed) attempt(() => begin(...resumed));
else welcome();

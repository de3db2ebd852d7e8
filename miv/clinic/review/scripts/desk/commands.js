// The commands that apply on every screen, and the keys and clicks that give all commands.

import { pairsOf } from "../model/pairs.js";
import { findingView, groupView, pairView, sheetOf } from "../model/questions.js";
import { groupsOf } from "../model/reading.js";
import { $, confirmed } from "../views/dom.js";
import { KEYS } from "../views/keys.js";
import { fillPrinted } from "../views/printed.js";
import { openRecording } from "../views/recording.js";
import { openWorkList, watchWorkList } from "./worklist.js";

const EVERYWHERE = {
  undo: (desk) => desk.undo(),
  download: (desk) => desk.session.download(),
  patients: (desk) => openWorkList(desk),
  recording: openRecording,
  back: (desk) => desk.say(""),
  async "newer-groups"(desk) {
    const { session, exam } = desk;
    const stands = session.standing(exam).hasSigned
      ? " What you signed stands until you sign again."
      : "";
    const question = `Start this examination again, in the latest matcher's groups? Your answers do not carry over.${stands}`;
    if (await confirmed(question, "Use the newer groups"))
      desk.attempt(async () => desk.open(await session.inNewerGroups(exam)));
  },
  help: () => $("keys").showModal(),
  "previous-screen": (desk) => turn(desk, desk.screen.pager?.previous),
  "next-screen": (desk) => turn(desk, desk.screen.pager?.next),
  boxes() {
    $("boxes").ariaPressed = String(!document.body.classList.toggle("no-boxes"));
  },
  "to-groups"(desk) {
    const { exam, reading, questions } = desk;
    const group = questions.likely[0] ?? groupsOf(exam, reading).values().next().value;
    turn(desk, group && groupView(exam, group), "There is no likely polyp.");
  },
  "to-sheet"(desk) {
    const { exam, reading, questions } = desk;
    const flag = questions.flags[0] ?? sheetOf(exam, reading)[0];
    turn(desk, flag && { kind: "sheet", box: exam.bestOf([flag]) }, "There is no doubtful flag.");
  },
  "to-pairs"(desk) {
    const { exam, reading, questions } = desk;
    const pair = questions.pairs[0] ?? pairsOf(exam, reading)[0];
    turn(desk, pair && pairView(exam, reading, pair), "You have not kept two polyps to compare.");
  },
  "to-finding": (desk) => turn(desk, findingView(desk.exam, desk.reading)),
};

function turn(desk, view, otherwise = "There is no further screen that way.") {
  desk.say(view ? "" : otherwise);
  if (view) desk.show(view);
}

function run(desk, name) {
  if (desk.run(name)) return;
  if (EVERYWHERE[name]) EVERYWHERE[name](desk);
  else desk.say("That key does nothing here. The buttons show the keys that do.", "warning");
}

function keyName({ key: typed, code, shiftKey, ctrlKey, metaKey }) {
  // On a keyboard with another alphabet, a key counts as the Latin letter in its place.
  const key = /^\P{ASCII}$/u.test(typed) && code.startsWith("Key") ? code.at(-1) : typed;
  const isLetter = /^[a-z]$/i.test(key);
  const shift = shiftKey && (isLetter || key === "Enter") ? "Shift+" : "";
  return `${ctrlKey || metaKey ? "Control+" : ""}${shift}${isLetter ? key.toLowerCase() : key}`;
}

function onKey(desk, event) {
  const { target } = event;
  if (!desk.exam || event.altKey || event.isComposing || document.querySelector("dialog[open]"))
    return;
  const key = keyName(event);
  if (target.matches("input[type=text]")) {
    if (["Enter", "Shift+Enter", "Escape"].includes(key)) target.blur();
    if (key !== "Shift+Enter") return;
  }
  if (target.matches("button, a") && (key === "Enter" || key === " ")) return;
  if (key.length === 1 && key !== " " && !$("letter-keys").checked) return;
  if (/^[0-9<>]$/.test(key)) return void desk.run("type");
  const found = KEYS.find(({ keys }) => keys.includes(key));
  if (!found) return;
  event.preventDefault();
  if (!event.repeat || found.repeats) run(desk, found.command);
}

function onClick(desk, event) {
  const button = event.target.closest("button");
  // After a click with the mouse, Enter and Space must not press that button again.
  if (event.detail > 0 && !button?.closest("dialog")) button?.blur();
  const name = button?.dataset.command;
  const isDoubled = event.detail > 1 && desk.screen.commands[name]?.decides;
  if (name && !isDoubled) run(desk, name);
}

export function listen(desk) {
  document.addEventListener("keydown", (event) => onKey(desk, event));
  document.addEventListener("click", (event) => onClick(desk, event));
  addEventListener("beforeprint", () => fillPrinted(desk));
  watchWorkList(desk);
  new ResizeObserver(() => desk.draw()).observe($("body"));
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.querySelector(".close")?.addEventListener("click", () => dialog.close());
    dialog.addEventListener("close", () => {
      if (document.querySelector("dialog[open]")) return;
      document.activeElement?.blur();
      desk.attention.restart();
    });
  }
}

// The page's state: which examination and which view are up. It draws them, and runs commands on them.
//
// A module of views/ turns a view (see model/questions.js) into a screen:
//   subject            changes whenever the reader has something new to look at
//   question, hint     the heading
//   step               which of the four steps it belongs to
//   build()            fills the stage. It is called only for a new subject
//   update()           brings the stage up to date
//   shows()            the boxes that it pictures, if it is ever fetched ahead
//   pager              { text, previous, next }, with the views of the neighbouring screens
//   commands           { name: { run, label, tone, decides, unless } }. One with a label gets a
//                      button, one that decides waits for the reader's attention, and `unless`
//                      says why it cannot run
// No command can reach anything but the current screen.

import { nextView, openQuestions } from "../model/questions.js";
import { groupScreen, sheetScreen } from "../views/cards.js";
import { $, whileBusy } from "../views/dom.js";
import { findingScreen } from "../views/finding.js";
import { pairScreen } from "../views/pair.js";
import { recordingScreen } from "../views/recording.js";
import { drawNotices, drawSurroundings } from "../views/surroundings.js";
import { drawTimeline } from "../views/timeline.js";
import { boxesAhead } from "./ahead.js";
import { Attention } from "./attention.js";
import { Refusal } from "./session.js";
import { openWorkList } from "./worklist.js";

const SCREENS = {
  group: groupScreen,
  sheet: sheetScreen,
  pair: pairScreen,
  finding: findingScreen,
  recording: recordingScreen,
};
const FRAMES_A_SECOND = 5;

export class Desk {
  session;
  exam;
  #ahead;
  #visits = 0;
  #subject;
  #player;

  constructor(page) {
    Object.assign(this, { page, attention: new Attention($("stage")) });
  }

  get reading() {
    return this.session.reading(this.exam);
  }

  get isPlaying() {
    return this.#player !== undefined;
  }

  open(exam) {
    this.exam = exam;
    $("desk").hidden = false;
    this.say("");
    this.showAfresh();
  }

  close() {
    this.#player = clearInterval(this.#player);
    this.exam = undefined;
    $("desk").hidden = true;
  }

  // Opens the examination that `find` gives, perhaps later. Failing that, it shows the work list.
  visit(find) {
    const visit = ++this.#visits;
    return whileBusy(async () => {
      try {
        const exam = await find();
        if (visit !== this.#visits) return;
        if (!exam) return await openWorkList(this);
        this.open(exam);
        $("worklist").close();
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        await openWorkList(this, error.message);
      }
    });
  }

  // Does something that needs the server, and says why if it fails.
  attempt(work) {
    return whileBusy(work).catch((error) => {
      if (!(error instanceof Refusal)) throw error;
      this.say(error.message, "warning");
    });
  }

  show(view) {
    this.#player = clearInterval(this.#player);
    this.view = view;
    this.draw();
  }

  // Shows `view`, or else the next question, and takes no answer until the reader has seen it.
  showAfresh(view) {
    this.#subject = "";
    this.show(view ?? nextView(this.exam, this.reading));
  }

  // Plays or pauses. `onward` returns the view of the next frame.
  play(onward) {
    if (this.isPlaying) return this.show(this.view);
    const step = () => {
      this.view = onward();
      this.draw();
    };
    this.#player = setInterval(step, 1000 / FRAMES_A_SECOND);
    return step();
  }

  // Records an answer. `what` says it in words, for the status line and for Undo. It is saved, so it
  // names no id.
  record(answer, what) {
    const wasSigned = this.reading.signedAt;
    this.session.add(this.exam, { what, view: this.view, ...answer });
    if (wasSigned && !this.reading.signedAt) this.#sayUnsigned(what);
    else if (answer.kind !== "enter") this.say(answer.kind === "sign" ? "" : `${what}.`);
  }

  undo() {
    const [wasSigned, answer] = [this.reading.signedAt, this.session.undo(this.exam)];
    if (!answer) return this.say("Nothing to undo in this examination.");
    if (wasSigned && !this.reading.signedAt) this.#sayUnsigned(`Undone: ${answer.what}`);
    else this.say(`Undone: ${answer.what}.`);
    return answer.kind === "mark" ? this.show(answer.view) : this.showAfresh(answer.view);
  }

  draw() {
    if (!this.exam) return;
    drawNotices(this);
    this.questions = openQuestions(this.exam, this.reading);
    $("stage").dataset.kind = this.view.kind;
    drawTimeline(this); // Its lanes decide how much room the stage has.
    this.screen = SCREENS[this.view.kind](this);
    const subject = [this.exam.key, this.view.kind, this.screen.subject].join();
    const isNew = subject !== this.#subject;
    this.#subject = subject;
    if (isNew) this.screen.build();
    this.screen.update();
    drawSurroundings(this);
    if (isNew) this.attention.restart();
    if (this.exam.expect) this.#ahead ??= setTimeout(() => this.#fetchAhead(), 0);
  }

  // Runs one of the screen's commands, and returns whether there was one by that name.
  run(name) {
    const command = this.screen.commands[name];
    if (!command) return false;
    const objection = command.unless || (command.decides && this.attention.objection);
    if (objection) this.say(objection, "warning");
    else command.run();
    return true;
  }

  say(text, tone = "") {
    Object.assign($("status"), { textContent: text, className: tone });
  }

  #sayUnsigned(what) {
    const stands = this.session.standing(this.exam).hasSigned;
    const said = stands
      ? "What you signed stands until you sign again."
      : "That took your signature off.";
    this.say(`${what}. ${said}`, "warning");
  }

  #fetchAhead() {
    this.#ahead = undefined;
    const screenOf = (view) => SCREENS[view.kind]({ ...this, reading: this.reading, view });
    this.exam?.expect(boxesAhead(this, screenOf));
  }
}

// One reader's work on one examination, and how much of it the server has confirmed.

import { Examination } from "../model/examination.js";
import { firstReading, fromFile, packed, toFile } from "../model/file.js";
import { History } from "../model/history.js";
import { Recording } from "./recording.js";
import { Failure, get, send } from "./server.js";
import { Supply } from "./supply.js";
import { newOpening } from "./unsaved.js";

const PAUSE_MS = 200; // Answers that follow closely on each other go in one save.

export class Sitting {
  trouble = null; // Why the last save failed.
  #tabs = [newOpening()];
  #changes = 0;
  #savedChanges = 0;
  #confirmed; // The answers that the server holds.
  #timer;
  #sending;

  // `opened` is the server's account of it.
  constructor(session, key, opened) {
    const { examination, settles, revision, hasRecording, hasEarlierReview } = opened;
    const exam = new Examination({ ...examination, hasEarlierReview }, session.desk.page);
    const report = (trouble, fault) => session.report(trouble, fault);
    const { groups_id } = exam.facts.start;
    const fetchSome = (id) => get(`cases/${key}/pictures`, { groups_id, id });
    const pictures = new Supply(fetchSome, [], report);
    Object.assign(exam, {
      first: firstReading(exam),
      picture: (box, node) => pictures.get(exam.boxes.picture[box], node),
      expect: (boxes) => pictures.expect(boxes.flatMap((box) => exam.boxes.picture[box] ?? [])),
      recording: hasRecording && new Recording(key, exam, report),
    });
    Object.assign(this, { session, key, exam, settles, revision, standing: opened });
    this.history = historyOf(exam, opened);
    this.#confirmed = new Set(this.history.answers);
  }

  get isSaved() {
    return this.#changes === this.#savedChanges;
  }

  get isSigned() {
    return Boolean(this.history.reading.signedAt) && this.#confirmed.has(this.history.signature);
  }

  // Whether the server refuses the work, so that the reader must choose what becomes of it.
  get isStuck() {
    return this.trouble?.isPassing === false;
  }

  // Whether it holds a closed tab's answers, which have never been saved.
  get isTakenOver() {
    return this.#tabs.length > 1 && !this.#savedChanges;
  }

  // Whether the server has been given a record's answers, by a tab that took them over.
  holds({ revision, tabs, answers }) {
    const start = this.history.answers.slice(0, answers.length);
    const isOthers = revision !== this.revision && !tabs.includes(this.standing.tab);
    return isOthers && canonical(start) === canonical(answers);
  }

  // What another tab needs in order to go on. See unsaved.js.
  get record() {
    const { key, exam, revision, history } = this;
    const start = { examKey: exam.key, groups_id: exam.facts.start.groups_id };
    return {
      reader: this.session.reader,
      key,
      tabs: this.#tabs,
      ...start,
      revision,
      answers: history.answers,
    };
  }

  // Goes on from a closed tab's record. Throws if that does not fit.
  resume({ examKey, revision, tabs, answers }) {
    if (examKey !== this.exam.key) throw new RangeError("The dispute has changed.");
    const history = new History(this.exam, answers);
    Object.assign(this, { history, revision });
    this.#tabs.push(...tabs);
  }

  changed() {
    this.#changes++;
    this.session.unsaved.put(this.record);
    this.#timer ??= setTimeout(() => this.flush(), PAUSE_MS);
  }

  // Saves over what another window has saved.
  overwrite() {
    Object.assign(this, { revision: this.trouble.revision, trouble: null });
    return this.flush();
  }

  // Sends the work, one request at a time, until all is saved or a request fails.
  flush() {
    this.#timer = undefined;
    if (this.isSaved || this.trouble?.status === 409) return null;
    return (this.#sending ??= this.#send().finally(() => (this.#sending = null)));
  }

  async #send() {
    const { session, exam, history, settles } = this;
    do {
      const [changes, answers] = [this.#changes, [...history.answers]];
      const work = { reader: session.reader, reading: toFile(exam, history.reading), answers };
      try {
        const body = { ...work, settles, after: this.revision, tabs: this.#tabs };
        this.standing = await send("PUT", `cases/${this.key}/work`, body);
        Object.assign(this, { revision: this.standing.revision, trouble: null });
        [this.#savedChanges, this.#confirmed] = [changes, new Set(answers)];
        session.unsaved[this.isSaved ? "remove" : "put"](this.record);
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        this.trouble = error;
      }
      session.report(this.trouble?.isCutOff ? this.trouble : null);
    } while (!this.isSaved && !this.trouble);
  }
}

// The reading is what counts. The answers only add the steps for Undo, if they still lead to it.
function historyOf(exam, { reading, answers }) {
  if (!reading) return new History(exam);
  try {
    const history = new History(exam, answers ?? []);
    if (canonical(toFile(exam, history.reading)) === canonical(reading)) return history;
  } catch {
    // Another release has saved them.
  }
  const start = { kind: "load", packed: packed(fromFile(exam, reading)), isFixed: true };
  return new History(exam, [start]);
}

function canonical(value) {
  const isRecord = (own) => own?.constructor === Object;
  const sorted = (own) =>
    Object.fromEntries(Object.entries(own).sort(([a], [b]) => (a < b ? -1 : 1)));
  return JSON.stringify(value, (_, own) => (isRecord(own) ? sorted(own) : own));
}

// Where the offline page saves answers: in the browser, under the reader's name.
//
// Any local file may read that storage, so it holds no patient's id and no picture. The record
// of an examination in one matcher's groups is
//   answers
//   isDue      whether they have changed since the last download
//   givenAs    the names under which they were downloaded
//   writtenAt

import { identity } from "../desk/session.js";

const PREFIX = "miv-answers:";

export class BrowserStore {
  isFailing = false;
  due = new Set(); // The examinations that have changed since the last download.

  constructor(exams, reader) {
    Object.assign(this, { exams, reader });
  }

  key(exam) {
    return `${PREFIX}${exam.key}:${identity(this.reader)}`;
  }

  has(exam) {
    return this.#peek(exam).answers?.length > 0;
  }

  givenAs(exam) {
    return this.#peek(exam).givenAs ?? [];
  }

  // Of one examination's groups, those that were last worked in, or else the first.
  latest(exams) {
    if (exams.length === 1) return exams[0];
    const age = (exam) => this.#peek(exam).writtenAt ?? 0;
    return exams.reduce((latest, exam) => (age(exam) > age(latest) ? exam : latest));
  }

  // Throws if the record is damaged.
  read(exam) {
    const text = this.#use(() => localStorage.getItem(this.key(exam)));
    const { answers, isDue } = text ? JSON.parse(text) : { answers: [] };
    this.due[isDue ? "add" : "delete"](exam);
    return answers;
  }

  write(exam, answers, { isDue = true, givenAs = [] } = {}) {
    this.due[isDue ? "add" : "delete"](exam);
    const names = [...new Set([...this.givenAs(exam), ...givenAs])];
    const text = JSON.stringify({ answers, isDue, givenAs: names, writtenAt: Date.now() });
    this.#use(() => {
      for (const spare = this.#spare(); ;) {
        try {
          return localStorage.setItem(this.key(exam), text);
        } catch (error) {
          const { value: key } = spare.next();
          if (!key) throw error;
          localStorage.removeItem(key);
        }
      }
    });
  }

  remove(exam) {
    this.#use(() => localStorage.removeItem(this.key(exam)));
  }

  // Yields what may go when the storage is full: other pages' downloaded work, the oldest first.
  *#spare() {
    const isOurs = (key) => this.exams.some((exam) => key.startsWith(`${PREFIX}${exam.key}:`));
    const records = Object.keys(localStorage)
      .filter((key) => key.startsWith(PREFIX) && !isOurs(key))
      .map((key) => ({ key, ...JSON.parse(localStorage.getItem(key)) }))
      .filter(({ isDue }) => !isDue);
    yield* records.sort((a, b) => a.writtenAt - b.writtenAt).map(({ key }) => key);
  }

  // The record, or an empty one if it cannot be read.
  #peek(exam) {
    try {
      return JSON.parse(localStorage.getItem(this.key(exam))) ?? {};
    } catch {
      return {};
    }
  }

  // Storage can be denied, or full.
  #use(use) {
    try {
      return use();
    } catch {
      this.isFailing = true;
      return null;
    }
  }
}

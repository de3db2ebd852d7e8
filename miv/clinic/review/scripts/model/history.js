// One reader's answers on one examination, with the reading that each of them left.

import { answered } from "./answers.js";

export class History {
  answers = [];
  #readings;

  // Throws if the answers do not fit the examination.
  constructor(exam, answers = []) {
    this.exam = exam;
    this.#replay(answers);
  }

  get reading() {
    return this.#readings.at(-1);
  }

  get wasEverSigned() {
    return this.#readings.some((reading) => reading.signedAt);
  }

  // The answer that has given the reading its signature, if it has one.
  get signature() {
    return this.answers.findLast(({ kind }) => kind === "sign" || kind === "load");
  }

  get canUndo() {
    return this.answers.length > 0 && !this.answers.at(-1).isFixed;
  }

  // What is typed into one field is one answer.
  add(answer) {
    const last = this.answers.at(-1);
    const isTyping = ["kind", "group", "name"].every((key) => last?.[key] === answer[key]);
    if (isTyping && answer.kind === "enter") this.undo();
    // Undo must never bring back a signature that a later one has replaced.
    if (answer.kind === "sign" && this.wasEverSigned) this.#replay(this.answers.flatMap(unsigned));
    this.#readings.push(answered(this.exam, this.reading, answer));
    this.answers.push(answer);
    this.exam.setAdded(this.reading.added);
  }

  // Returns the answer that was taken back, if there was one.
  undo() {
    if (!this.canUndo) return undefined;
    this.#readings.pop();
    this.exam.setAdded(this.reading.added);
    return this.answers.pop();
  }

  #replay(answers) {
    [this.answers, this.#readings] = [[], [this.exam.first]];
    this.exam.setAdded(this.reading.added);
    for (const answer of answers) this.add(answer);
  }
}

function unsigned(answer) {
  if (answer.kind === "load") return { ...answer, packed: { ...answer.packed, signedAt: null } };
  return answer.kind === "sign" ? [] : answer;
}

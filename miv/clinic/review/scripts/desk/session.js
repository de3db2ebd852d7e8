// One reader's work. offline/session.js and served/session.js say where it comes from and goes:
//
//   history(exam)          the answers so far
//   save(exam)             is called after each change
//   first(place)           the examination to begin with, or nothing for the work list
//   placeOf(exam)          names an examination for `first`
//   rows(), examOf(row)    the work list (see desk/worklist.js), and what a row opens
//   inNewerGroups(exam)    the examination as the latest matcher groups it, with no answers
//   isSigned(exam)         whether the reading's signature has been recorded
//   standing(exam)         { hasSigned, isDisputed, isSettled, isSecond, pdf }: what the signatures
//                          have led to (see `standing` in flows/desk/sittings.py)
//   onward(exam)           { label, run }: where to go after signing
//   progress, notice       for the top of the page. A notice is { text, actions: { label: run } }
//   isDue                  whether closing the page could lose work
//   whyNotLeave            why no other reader may take over just now, if so

import { now } from "../model/file.js";

// Something that the reader should be told in place of what they asked for.
export class Refusal extends Error {}

// A reader's name, in a form that ignores case and spacing.
export function identity(name) {
  return name.normalize("NFC").toLowerCase().trim().split(/\s+/).join(" ");
}

export class Session {
  constructor(desk, reader) {
    Object.assign(this, { desk, reader });
  }

  reading(exam) {
    return this.history(exam).reading;
  }

  add(exam, answer) {
    this.history(exam).add({ ...answer, at: now() });
    this.save(exam);
  }

  undo(exam) {
    const answer = this.history(exam).undo();
    if (answer) this.save(exam);
    return answer;
  }
}

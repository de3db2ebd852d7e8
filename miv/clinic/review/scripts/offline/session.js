// A reader's work on a page that is a file. See desk/session.js.

import { Session, identity } from "../desk/session.js";
import { packed } from "../model/file.js";
import { History } from "../model/history.js";
import { polypsOf, referralOf } from "../model/reading.js";
import { download } from "./decisions.js";
import { BrowserStore } from "./storage.js";

export class OfflineSession extends Session {
  exams = []; // Each of the `cases`, in the groups in which this reader has last worked.
  #histories = new Map();
  #isDamaged = false;

  constructor(desk, reader, cases) {
    super(desk, reader);
    Object.assign(this, { cases, store: new BrowserStore(cases.flat(), reader) });
    cases.forEach((own) => this.#take(this.store.latest(own)));
  }

  get progress() {
    return `${this.exams.filter((exam) => this.isSigned(exam)).length} of ${this.exams.length} signed`;
  }

  get notice() {
    if (this.store.isFailing)
      return {
        text: "This browser is not saving your work. Download your decisions before you leave.",
      };
    return (
      this.#isDamaged && { text: "Some saved work is damaged, so those examinations start again." }
    );
  }

  // A private window, or a hospital's policy, can clear the storage, and the page cannot tell.
  get isDue() {
    return this.exams.some((exam) => this.store.due.has(exam));
  }

  get whyNotLeave() {
    return (
      this.store.isFailing &&
      this.isDue &&
      "This browser is not saving. Close this, and download first."
    );
  }

  // The mistyped names under which this work has left the browser.
  get formerly() {
    const names = new Set(this.exams.flatMap((exam) => this.store.givenAs(exam)));
    return [...names].filter((name) => identity(name) !== identity(this.reader));
  }

  history(exam) {
    return this.#histories.get(exam);
  }

  save(exam, facts) {
    this.store.write(exam, this.history(exam).answers, facts);
  }

  first(place) {
    const named = this.exams.find((exam) => this.placeOf(exam) === place);
    return named ?? this.nextUnsigned() ?? this.exams[0];
  }

  placeOf(exam) {
    return String(exam.place);
  }

  rows() {
    return this.exams.map((exam) => {
      const reading = this.reading(exam);
      const own = reading.signedAt ? "signed" : reading.changedAt ? "begun" : "new";
      const finding = own === "signed" && {
        polyps: polypsOf(exam, reading).length,
        referral: referralOf(exam, reading),
      };
      return { key: this.placeOf(exam), id: exam.id, ...exam.facts.heading, own, finding };
    });
  }

  examOf({ key }) {
    return this.first(key);
  }

  inNewerGroups(exam) {
    const isNewer = ({ facts }) => facts.start.groups_id === exam.facts.newer;
    const newer = this.#take(this.cases.flat().find(isNewer));
    this.save(newer);
    return newer;
  }

  isSigned(exam) {
    return Boolean(this.reading(exam).signedAt);
  }

  standing() {
    return {};
  }

  onward(exam) {
    const next = this.nextUnsigned(exam);
    if (next) return { label: "Next examination", run: () => this.desk.open(next) };
    return { label: "All are signed: download", run: () => this.download() };
  }

  // The first unsigned examination after this one, going round.
  nextUnsigned(exam) {
    const at = this.exams.indexOf(exam) + 1;
    const inTurn = [...this.exams.slice(at), ...this.exams.slice(0, at)];
    return inTurn.find((one) => !this.isSigned(one));
  }

  download() {
    const name = download(this.desk.page, this);
    for (const exam of this.exams.filter((one) => this.store.due.has(one)))
      this.save(exam, { isDue: false, givenAs: [this.reader] });
    this.desk.say(`Downloaded ${name}. Pass it on, to have the findings made.`);
    this.desk.draw();
  }

  // Takes each examination from a file, unless this browser holds later work on it. Work that was
  // begun here without the file's signature does not count as later.
  load({ readings, reader, formerly }) {
    const tally = { loaded: 0, replaced: 0, kept: 0 };
    for (const [exam, reading] of readings) {
      const history = this.history(this.exams.find(({ place }) => place === exam.place));
      const [theirs, ours] = [reading, history.reading].map(
        (one) => Date.parse(one.changedAt) || 0,
      );
      if (!theirs && !reading.signedAt) continue;
      if (ours > theirs && (history.wasEverSigned || !reading.signedAt)) tally.kept++;
      else {
        tally[ours && ours !== theirs ? "replaced" : "loaded"]++;
        if (history.exam !== exam) this.#take(exam);
        this.add(exam, { kind: "load", packed: packed(reading), what: "Loaded a file" });
        this.save(exam, { givenAs: [reader, ...formerly].filter(Boolean) });
      }
    }
    return tally;
  }

  rename(name) {
    const [before, store] = [this.store, new BrowserStore(this.cases.flat(), name)];
    const isOther = identity(name) !== identity(this.reader);
    Object.assign(this, { reader: name, store });
    for (const exam of this.exams)
      if (this.history(exam).answers.length) this.save(exam, { givenAs: before.givenAs(exam) });
    if (isOther && !store.isFailing) for (const exam of this.cases.flat()) before.remove(exam);
  }

  // Takes over what another tab has saved under this key.
  follow(key) {
    const exam = this.cases.flat().find((one) => this.store.key(one) === key);
    if (exam && this.#take(exam).place === this.desk.exam.place) this.desk.open(exam);
  }

  // Goes on in these groups, from what is saved.
  #take(exam) {
    this.exams[this.cases.findIndex((own) => own.includes(exam))] = exam;
    try {
      this.#histories.set(exam, new History(exam, this.store.read(exam)));
    } catch {
      this.#histories.set(exam, new History(exam));
      this.#isDamaged = true;
    }
    return exam;
  }
}

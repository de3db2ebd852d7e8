// A reader's work on the page that `miv review` serves. See desk/session.js.

import { Refusal, Session, identity } from "../desk/session.js";
import { addressOf, get } from "./server.js";
import { Sitting } from "./sitting.js";

const [BEGUN, TO_SETTLE, NEW, FAILED, SIGNED_BY_OTHERS, DONE] = [0, 1, 2, 3, 4, 5];

export class ServedSession extends Session {
  outage = null; // Why the last request did not reach the server.
  #sittings = new WeakMap(); // By examination.
  #changed = new Set();
  #rows = [];
  #dropped = []; // The keys of the examinations whose answers from a closed tab did not fit.
  #isResuming = false;

  // `moveOn` asks for a server's new address, and takes the work there.
  constructor(desk, reader, { unsaved, moveOn }) {
    super(desk, reader);
    Object.assign(this, { unsaved, moveOn });
  }

  get pending() {
    for (const sitting of this.#changed) if (sitting.isSaved) this.#changed.delete(sitting);
    return [...this.#changed];
  }

  get isDue() {
    return this.pending.length > 0;
  }

  get whyNotLeave() {
    return this.isDue && "Some answers are not saved yet. Close this, and wait until they are.";
  }

  // "saved", "saving" or "not saved".
  get saving() {
    if (this.pending.some(({ trouble }) => trouble)) return "not saved";
    return this.isDue ? "saving" : "saved";
  }

  get progress() {
    const cases = this.#rows.filter(({ key }) => key);
    const open = this.#sittingOf(this.desk.exam);
    const hasSigned = (row) => (row.key === open.key ? open.standing : row).hasSigned;
    return `${cases.filter(hasSigned).length} of ${cases.length} signed`;
  }

  get notice() {
    const sitting =
      this.pending.find(({ isStuck }) => isStuck) ?? this.pending.find((one) => one.trouble);
    const trouble = sitting?.trouble ?? this.outage;
    if (!trouble) return this.#dropped.length > 0 && this.#droppedNotice();
    const actions = trouble.isCutOff ? { "It has a new address…": this.moveOn } : {};
    if (!sitting) return { text: trouble.message, actions };
    const whose = sitting.isTakenOver ? "a closed tab's answers" : "this window's answers";
    const text = `Not saved: ${whose} on ${sitting.exam.id}. ${trouble.message}`;
    if (!sitting.isStuck) return { text: `${text} They are kept, and sent again.`, actions };
    if (trouble.revision) actions[`Keep ${whose}`] = () => sitting.overwrite();
    actions["Drop them, and open it again"] = () => this.#drop(sitting);
    return { text, actions };
  }

  history(exam) {
    return this.#sittingOf(exam).history;
  }

  save(exam) {
    this.#changed.add(this.#sittingOf(exam));
    this.#sittingOf(exam).changed();
  }

  async first(place) {
    await Promise.all([this.rows(), this.retry()]);
    const row = this.#rows.find(({ key }) => key === place);
    return row && this.examOf(row);
  }

  placeOf(exam) {
    return this.#sittingOf(exam).key;
  }

  // Open work comes first, from the oldest on. What is done follows, from the newest on.
  async rows() {
    const rows = await get("cases", { reader: this.reader });
    for (const row of rows) row.isUnsaved = Boolean(this.#pendingOn(row.key)?.trouble);
    const ranked = rows.map((row, at) => ({ row, rank: rankOf(row), at }));
    ranked.sort((a, b) => a.rank - b.rank || (a.rank < DONE ? a.at - b.at : b.at - a.at));
    this.#rows = ranked.map(({ row }) => ({ ...row, pdf: row.finding && this.#pdf(row.key) }));
    return this.#rows;
  }

  async examOf({ key }) {
    const sitting = this.#pendingOn(key) ?? (await this.#fetch(key));
    return (this.#pendingOn(key) ?? sitting).exam;
  }

  async inNewerGroups(exam) {
    const before = this.#sittingOf(exam);
    await before.flush();
    if (!before.isSaved) throw new Refusal("Your answers must be saved first.");
    const newer = (await this.#fetch(before.key, exam.facts.newer)).exam;
    this.save(newer);
    return newer;
  }

  isSigned(exam) {
    return this.#sittingOf(exam).isSigned;
  }

  standing(exam) {
    const { key, standing } = this.#sittingOf(exam);
    return { ...standing, pdf: standing.hasFinding && this.#pdf(key) };
  }

  // Only from a second reading does it lead on to what another reader has signed.
  onward(exam) {
    const next = async () => {
      const [key, rows] = [this.placeOf(exam), await this.rows()];
      const isSecond = rows.find((row) => row.key === key)?.signers.length > 1;
      const isOpen = (row) =>
        rankOf(row) < FAILED ||
        (isSecond && rankOf(row) === SIGNED_BY_OTHERS && row.signers.length < 2);
      const row = rows.find((one) => one.key !== key && isOpen(one));
      return row && this.examOf(row);
    };
    return { label: "Next examination", run: () => this.desk.visit(next) };
  }

  // Is told how a request went, and why a picture is missing.
  report(outage, fault) {
    this.outage = outage;
    if (this !== this.desk.session) return;
    if (fault) this.desk.say(fault, "warning");
    this.desk.draw();
  }

  // Sends what is not saved yet: this tab's work, and what this reader's closed tabs have left.
  async retry() {
    for (const sitting of this.pending) if (sitting.trouble) sitting.flush();
    if (this.#isResuming) return;
    this.#isResuming = true;
    try {
      if (this.outage && !this.isDue) await this.rows().then(() => this.report(null));
      for (const record of await this.unsaved.left())
        if (identity(record.reader) === identity(this.reader)) await this.#resume(record);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    } finally {
      this.#isResuming = false;
    }
  }

  async #resume(record) {
    if (this.#pendingOn(record.key)) return;
    try {
      const sitting = await this.#fetch(record.key, record.groups_id);
      if (this.#pendingOn(record.key)) return;
      if (sitting.holds(record)) return this.unsaved.remove(record);
      sitting.resume(record);
      const isOpen = this.desk.exam && this.placeOf(this.desk.exam) === record.key;
      this.save(sitting.exam);
      if (isOpen) this.desk.open(sitting.exam);
    } catch (error) {
      if (error.isPassing) throw error;
      this.#dropped.push(record.key);
    }
    this.unsaved.remove(record);
    this.desk.draw();
  }

  #droppedNotice() {
    const ids = this.#rows.filter(({ key }) => this.#dropped.includes(key)).map(({ id }) => id);
    const text =
      `A closed tab's unsaved answers on ${ids.join(", ") || "an examination"} are dropped, ` +
      "since the examination has changed.";
    return { text, actions: { Dismiss: () => ((this.#dropped = []), this.desk.draw()) } };
  }

  #drop(sitting) {
    this.unsaved.remove(sitting.record);
    this.#changed.delete(sitting);
    this.desk.close();
    this.desk.visit(() => this.examOf(sitting));
  }

  async #fetch(key, groups_id = "") {
    const opened = await get(`cases/${key}`, { reader: this.reader, groups_id });
    const sitting = new Sitting(this, key, opened);
    this.#sittings.set(sitting.exam, sitting);
    return sitting;
  }

  #pendingOn(key) {
    return this.pending.find((sitting) => sitting.key === key);
  }

  #sittingOf(exam) {
    return this.#sittings.get(exam);
  }

  #pdf(key) {
    return addressOf(`cases/${key}/finding.pdf`, { reader: this.reader });
  }
}

// Where a row stands in the work list.
function rankOf({ own, state, hasSigned, isUnsaved }) {
  if (state === "failed") return FAILED;
  if (own === "begun" || isUnsaved) return BEGUN;
  if (hasSigned) return state === "disputed" ? DONE : DONE + 1;
  return { disputed: TO_SETTLE, signed: SIGNED_BY_OTHERS }[state] ?? NEW;
}

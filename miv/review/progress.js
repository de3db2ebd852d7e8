// The reader's decisions and their undo history, kept in localStorage. Any local file may read
// that storage, so it holds positions only: no patient id and no picture.

const UNDO_STEPS = 200;
const NOT_SAVING =
  "This browser is not saving your work, so a reload would lose it. " +
  "Download the decisions before you leave.";
const NOT_RESTORED =
  "The work saved in this browser does not fit this page, so the review starts from the " +
  "model's groups.";

class Progress {
  constructor(result) {
    this.result = result;
    this.key = `miv-review:${result.id}`;
    this.load();
  }

  decision(patient) {
    return this.decisions.get(patient) ?? modelDecision(this.result.patients[patient]);
  }

  decide(patient, decision, { what, doubt }) {
    this.history.push({ patient, before: this.decision(patient), what, doubt });
    this.history = this.history.slice(-UNDO_STEPS);
    this.decisions.set(patient, decision);
    this.save();
  }

  undo() {
    const step = this.history.pop();
    if (step) {
      this.decisions.set(step.patient, step.before);
      this.save();
    }
    return step;
  }

  visit(patient) {
    this.patient = patient;
    this.write(`${this.key}:patient`, String(patient));
  }

  save() {
    const { fingerprint } = this.result;
    const saved = { fingerprint, decisions: [...this.decisions], history: this.history };
    this.notice = "";
    this.write(this.key, JSON.stringify(saved));
  }

  load() {
    Object.assign(this, { decisions: new Map(), history: [], notice: "" });
    const place = Number(this.read(`${this.key}:patient`));
    this.patient ??= this.result.patients[place] ? place : 0;
    const text = this.read(this.key);
    if (text !== null && !this.restore(text)) this.notice = NOT_RESTORED;
  }

  restore(text) {
    try {
      const { fingerprint, decisions, history } = JSON.parse(text);
      const steps = history.map((step) => [step.patient, step.before]);
      const fits = [...decisions, ...steps].every((entry) => this.fits(...entry));
      if (fingerprint !== this.result.fingerprint || !fits) return false;
      Object.assign(this, { decisions: new Map(decisions), history });
      return true;
    } catch {
      return false;
    }
  }

  fits(patient, { labels, answers, confirmed }) {
    const { detections, doubts } = this.result.patients[patient];
    return (
      labels.length === detections.length &&
      sameGroups(labels, renumber(labels)) &&
      answers.every(([at]) => at in doubts) &&
      typeof confirmed === "boolean"
    );
  }

  read(key) {
    try {
      return localStorage.getItem(key);
    } catch {
      this.notice = NOT_SAVING;
      return null;
    }
  }

  write(key, text) {
    try {
      localStorage.setItem(key, text);
    } catch {
      this.notice = NOT_SAVING;
    }
  }

  asFile() {
    const patients = this.result.patients.map(({ id, detections }, at) => {
      const { labels, confirmed } = this.decision(at);
      const groups = groupsOf(labels).map((members) => members.map((member) => detections[member].id));
      return { patient_id: id, confirmed, groups };
    });
    const file = { format_version: 1, kind: "decisions", result_id: this.result.id, patients };
    return `${JSON.stringify(file, null, 2)}\n`;
  }
}

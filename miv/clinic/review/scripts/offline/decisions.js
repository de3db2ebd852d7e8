// The decisions file, by which a reader's work leaves the offline page and comes back to it.

import { fromFile, now, packed, toFile } from "../model/file.js";

// Something wrong with a file or a name, in words for the reader.
export class Refusal extends Error {}

// Saves the file, and returns its name.
export function download(page, session) {
  const patients = session.exams.map((exam) => toFile(exam, session.reading(exam)));
  const file = { ...page.header, reader: session.reader, saved_at: now(), patients };
  const plain = session.reader.normalize("NFKD").replace(/\p{M}/gu, "");
  const name = [
    file.settles ? "settled" : "decisions",
    ...(page.part ? [`page${page.part}`] : []),
    [...(plain.match(/[\p{L}\p{N}]+/gu) ?? ["reader"]).join("-")].slice(0, 40).join(""),
    file.saved_at.slice(0, 19).replace("T", "-").replaceAll(":", ""),
    `${patients.filter((patient) => patient.signed).length}of${patients.length}signed.json`,
  ].join("_");
  const blob = new Blob([`${JSON.stringify(file)}\n`], { type: "application/json" });
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { download: name, href }).click();
  return name;
}

// Parses a decisions file, and checks that it was downloaded from this page or a copy of it.
export function parseDecisions(text, { header }, exams) {
  let file;
  try {
    file = JSON.parse(text);
  } catch {
    throw new Refusal("That file is cut off, or is no decisions file. Download it again.");
  }
  if (file?.kind !== header.kind) throw new Refusal("That file holds no decisions.");
  if (file.format_version !== header.format_version)
    throw new Refusal(
      "That file comes from another release. Load it in the page that it came from.",
    );
  if (JSON.stringify(file.settles) !== JSON.stringify(header.settles))
    throw new Refusal("Those decisions come from another page of this result.");
  const byId = new Map(exams.map((exam) => [exam.facts.start.groups_id, exam]));
  const readings = new Map();
  try {
    for (const patient of file.patients) {
      const exam = byId.get(patient.groups_id);
      if (exam) readings.set(exam, fromFile(exam, patient));
    }
  } catch {
    throw new Refusal("That file is damaged: its groups do not fit these patients.");
  }
  if (!readings.size) throw new Refusal("Those decisions belong to another result or page.");
  return { reader: String(file.reader), readings };
}

// Takes each patient from the file, unless this browser holds later work on them. Work that was
// begun here without the file's signature does not count as later.
export function load(session, readings) {
  const tally = { loaded: 0, replaced: 0, kept: 0 };
  for (const [exam, reading] of readings) {
    const history = session.history(exam);
    const [theirs, ours] = [reading, history.reading].map((one) => Date.parse(one.changedAt) || 0);
    if (!theirs && !reading.signedAt) continue;
    if (ours > theirs && (history.wasEverSigned || !reading.signedAt)) tally.kept++;
    else {
      tally[ours && ours !== theirs ? "replaced" : "loaded"]++;
      session.add(exam, { kind: "load", packed: packed(reading), what: "Loaded a file" });
    }
  }
  return tally;
}

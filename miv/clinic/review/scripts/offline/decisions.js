// The decisions file, by which a reader's work leaves the offline page and comes back to it.

import { Refusal, identity } from "../desk/session.js";
import { fromFile, now, toFile } from "../model/file.js";

const OLDEST_FORMAT = 2; // The one before has no polyps, only lists of detections.

// Saves the file, and returns its name.
export function download({ header, part }, session) {
  const { exams, reader, formerly } = session;
  const patients = exams.map((exam) => toFile(exam, session.reading(exam)));
  const settles = header.settles && exams.flatMap((exam) => signaturesOn(exam, header));
  const file = { ...header, settles, reader, formerly, saved_at: now(), patients };
  const plain = reader.normalize("NFKD").replace(/\p{M}/gu, "");
  const name = [
    settles ? "settled" : "decisions",
    ...(part ? [`page${part}`] : []),
    [...(plain.match(/[\p{L}\p{N}]+/gu) ?? ["reader"]).join("-")].slice(0, 40).join(""),
    file.saved_at.slice(0, 19).replace("T", "-").replaceAll(":", ""),
    `${patients.filter((patient) => patient.signed).length}of${patients.length}signed.json`,
  ].join("_");
  const blob = new Blob([`${JSON.stringify(file)}\n`], { type: "application/json" });
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { download: name, href }).click();
  return name;
}

// The signatures that a page of disagreements, or its download, holds on one examination.
// Format 2 lists them by reader.
export function signaturesOn(exam, { settles }) {
  const apart = (one) => one.patients?.map((reading) => ({ reader: one.reader, reading })) ?? one;
  return (settles ?? [])
    .flatMap(apart)
    .filter(({ reading }) => reading.signed && isOn(exam, reading));
}

// Parses a download of any page of this result. `readings` has those of its examinations that fit
// one of `exams`, and `unfit` counts the begun ones that are here with other boxes or another dispute.
export function parseDecisions(text, { header }, exams) {
  let file;
  try {
    file = JSON.parse(text);
  } catch {
    throw new Refusal("That file is cut off, or is no decisions file. Download it again.");
  }
  if (file?.kind !== header.kind) throw new Refusal("That file holds no decisions.");
  if (!(file.format_version >= OLDEST_FORMAT && file.format_version <= header.format_version))
    throw new Refusal("That file comes from another release. Give it to miv apply-review.");
  if (Boolean(file.settles?.length) !== Boolean(header.settles))
    throw new Refusal(
      `Those decisions belong to ${header.settles ? "a review page" : "a page of disagreements"}.`,
    );
  const [readings, formerly] = [new Map(), []];
  let unfit = 0;
  try {
    for (const patient of file.patients) {
      const own = exams.filter((exam) => isOn(exam, patient));
      const exam = own.find((one) => startsAlike(one, patient, file, header));
      if (exam) readings.set(exam, fromFile(exam, patient));
      else if (own.length && patient.changed_at) unfit++;
    }
    formerly.push(...(file.formerly ?? []).map(String));
  } catch {
    throw new Refusal("That file is damaged: its groups do not fit these examinations.");
  }
  if (!readings.size)
    throw new Refusal(
      "Those decisions belong to another result, or to other boxes or another dispute.",
    );
  return { reader: String(file.reader), formerly, readings, unfit };
}

function isOn({ facts: { start } }, { patient_id, exam_id }) {
  return patient_id === start.patient_id && (!exam_id || exam_id === start.exam_id);
}

// Whether a file's reading began with the same groups, and in a dispute with the same signatures.
function startsAlike(exam, { groups_id }, file, header) {
  const { start, named_by } = exam.facts;
  const spans = ({ parts }) => parts.map((part) => [part.detection_id, part.start, part.stop]);
  const stance = ({ reader, reading }) =>
    JSON.stringify([
      identity(reader),
      reading.polyps.map((one) => [spans(one), one.size_mm ?? ""]),
    ]);
  const [theirs, ours] = [file, header].map((one) => signaturesOn(exam, one).map(stance).sort());
  const isNamed = groups_id ? groups_id === start.groups_id : named_by.includes(file.result_id);
  return isNamed && theirs.join() === ours.join();
}

// Readings as a decisions file holds them. miv/clinic/findings/readings.py defines the format.

import { holds } from "./examination.js";
import { bestOf, entryOf, givenEntry, groupsOf, inOrderOfTime } from "./reading.js";
import { largestSize } from "./referral.js";

export function toFile(exam, reading) {
  const groups = inOrderOfTime(exam, groupsOf(exam, reading).values());
  const position = new Map(groups.map(({ id }, at) => [id, at]));
  const part = ({ start, stop, state }) => {
    const { id, start: first } = exam.detectionAt(start);
    const [checked, seen] = [state === "polyp", state === "polyp" || state === "dismissed"];
    return { detection_id: id, start: start - first, stop: stop - first, seen, checked };
  };
  const polyp = (group) => {
    const best = bestOf(exam, reading, group);
    const entries = exam.entries.map(({ name }) => [name, entryOf(exam, reading, group, name)]);
    return {
      parts: group.pieces.map(part),
      best: { detection_id: exam.detectionAt(best).id, box: best - exam.detectionAt(best).start },
      ...Object.fromEntries(entries),
      size_mm: largestSize([entryOf(exam, reading, group, "size_mm")]),
    };
  };
  const { patient_id, exam_id, groups_id } = exam.facts.start;
  return {
    patient_id,
    exam_id,
    groups_id,
    signed: reading.signedAt !== null,
    signed_at: reading.signedAt,
    changed_at: reading.changedAt,
    polyps: groups.map(polyp),
    dismissed: reading.pieces.filter(({ group }) => group === null).map(part),
    apart: reading.apart.map((pair) => pair.map((id) => position.get(id))),
  };
}

// Throws if the reading does not fit the examination.
export function fromFile(exam, { polyps, dismissed = [], apart = [], ...patient }) {
  const signedAt = patient.signed === true ? patient.signed_at : null;
  const named = new Set(
    [...polyps.flatMap(({ parts }) => parts), ...dismissed].map((part) => part.detection_id),
  );
  const added = Object.entries(exam.facts.added ?? {}).flatMap(([id, box]) =>
    named.has(id) ? { id, box } : [],
  );
  exam.setAdded(added);
  const [pieces, ids] = [[], []];
  const place = (part, state, group) =>
    pieces.push({ ...exam.spanOf(part), state, group, marked: false });
  polyps.forEach(({ parts }, at) => {
    const isKept = signedAt || parts.every((part) => part.checked === true);
    ids.push(isKept ? at + 1 : -at - 1);
    for (const part of parts) place(part, isKept ? "polyp" : "likely", ids[at]);
  });
  for (const part of dismissed)
    place(part, signedAt || part.seen === true ? "dismissed" : "doubtful", null);
  const reading = requireFit(exam, {
    pieces: pieces.sort((a, b) => a.start - b.start),
    entries: {},
    added,
    apart: apart.map((pair) => pair.map((at) => ids[at])),
    signedAt,
    changedAt: patient.changed_at ?? null,
  });
  const typed = polyps.map((polyp, at) => [ids[at], typedEntries(exam, reading, ids[at], polyp)]);
  return requireFit(exam, { ...reading, entries: Object.fromEntries(typed) });
}

// What differs from the given entries. The rest must go on following the group's pieces.
function typedEntries(exam, reading, id, polyp) {
  const group = groupsOf(exam, reading).get(id);
  const best = exam.byId.get(polyp.best.detection_id).start + polyp.best.box;
  const entries = exam.entries
    .map(({ name }) => [name, polyp[name] ?? ""])
    .filter(([name, text]) => text !== givenEntry(exam, reading, group, name));
  return { ...Object.fromEntries(entries), ...(best !== exam.bestOf(group.pieces) && { best }) };
}

// The reading that a page starts from. Nobody has typed a size into it.
export function firstReading(exam) {
  const reading = fromFile(exam, exam.facts.start);
  const entries = Object.entries(reading.entries).map(([id, { size_mm, ...rest }]) => [id, rest]);
  return { ...reading, entries: Object.fromEntries(entries) };
}

// A reading in little room, for saving: neighbouring pieces that are alike become one run.
export function packed({ pieces, ...rest }) {
  const endsRun = ({ state, group }, at) =>
    state !== pieces[at + 1]?.state || group !== pieces[at + 1].group;
  return {
    ...rest,
    runs: pieces.filter(endsRun).map(({ stop, state, group }) => [stop, state, group]),
  };
}

export function unpacked(exam, { runs, ...rest }) {
  const pieces = [];
  exam.setAdded(rest.added);
  for (const [end, state, group] of runs) {
    for (let start = pieces.at(-1)?.stop ?? 0; start < Math.min(end, exam.size);) {
      const stop = Math.min(end, exam.detectionAt(start).stop);
      pieces.push({ start, stop, state, group, marked: false });
      start = stop;
    }
  }
  return requireFit(exam, { ...rest, pieces });
}

// Checks a reading that comes from outside the page.
function requireFit(exam, reading) {
  const { pieces, entries, apart, signedAt, changedAt } = reading;
  const isPlaced = ({ start, stop }, at) =>
    Number.isInteger(stop) &&
    start < stop &&
    start === (pieces[at - 1]?.stop ?? 0) &&
    holds(exam.detectionAt(start), stop - 1);
  const isEntry = ([name, value]) =>
    name === "best" ? Number.isInteger(value) : typeof value === "string";
  const fits =
    pieces.every(isPlaced) &&
    (pieces.at(-1)?.stop ?? 0) === exam.size &&
    Object.values(entries).flatMap(Object.entries).every(isEntry) &&
    apart.every((pair) => pair.length === 2 && pair.every(Number.isInteger)) &&
    [signedAt, changedAt].every((moment) => moment === null || !Number.isNaN(Date.parse(moment)));
  if (!fits) throw new RangeError("The reading does not fit the examination.");
  return reading;
}

// The time on this computer's clock, in ISO 8601 with its offset from UTC.
export function now() {
  const offset = -new Date().getTimezoneOffset();
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  const zone = `${offset < 0 ? "-" : "+"}${two(Math.abs(offset) / 60)}:${two(Math.abs(offset) % 60)}`;
  return new Date(Date.now() + offset * 60_000).toISOString().slice(0, 19) + zone;
}

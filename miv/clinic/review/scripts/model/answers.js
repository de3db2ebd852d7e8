// What a reader can do to a reading. An answer is plain data, { kind, at, … }, so a review
// is a list of answers, which can be saved anywhere and played again. `starts` names some pieces by
// their first boxes.

import { indexAt } from "./examination.js";
import { unpacked } from "./file.js";
import { entryOf, groupsOf, pieceAt, statedEntries } from "./reading.js";
import { largestSize } from "./referral.js";

// These change nothing that a finding states, so they leave a signature on.
const HARMLESS = new Set(["mark", "different"]);

export function answered(exam, reading, answer) {
  const { kind, at } = answer;
  const changedAt = kind === "mark" ? reading.changedAt : at;
  const signedAt = HARMLESS.has(kind) ? reading.signedAt : null;
  return { ...reading, changedAt, signedAt, ...ANSWERS[kind](exam, reading, answer) };
}

// Each returns the parts of the reading that it changes.
const ANSWERS = {
  mark(exam, reading, { starts }) {
    return { pieces: changed(reading, starts, ({ marked }) => ({ marked: !marked })) };
  },

  // Something else starts at this box, so the new part never joins what the reader has marked. If
  // nothing in the group is marked, the new part is.
  cut(exam, { pieces }, { box }) {
    const at = indexAt(pieces, box);
    const hasMarks = pieces.some(({ group, marked }) => marked && group === pieces[at].group);
    const [head, tail] = [{ stop: box }, { start: box, marked: !hasMarks }];
    return {
      pieces: pieces.toSpliced(at, 1, { ...pieces[at], ...head }, { ...pieces[at], ...tail }),
    };
  },

  // These pieces of one group are one polyp. What was measured on the whole fits neither part.
  keep(exam, reading, { starts }) {
    const from = pieceAt(reading, starts[0]).group;
    const isWhole = starts.length === groupsOf(exam, reading).get(from).pieces.length;
    const id = isWhole && from > 0 ? from : freeIds(exam, reading, 1).next().value;
    const pieces = changed(reading, starts, () => ({ state: "polyp", group: id, marked: false }));
    if (isWhole) return { pieces, ...renamed(reading, from, id, reading.entries[from]) };
    const { size_mm, ...rest } = reading.entries[from] ?? {};
    return {
      pieces,
      entries: { ...reading.entries, [from]: rest },
      apart: unsaid(reading, [from]),
    };
  },

  // These flags may be polyps. Those that the matcher grouped are looked at together.
  suspect(exam, reading, { starts }) {
    const [free, ids] = [freeIds(exam, reading, -1), new Map()];
    const suspected = ({ start }) => {
      const { group } = exam.detectionAt(start);
      if (!ids.has(group)) ids.set(group, free.next().value);
      return { state: "likely", group: ids.get(group), marked: false, wasFlag: true };
    };
    return { pieces: changed(reading, starts, suspected) };
  },

  // These pieces are to be judged on the sheet. Their marks stay.
  doubt(exam, reading, { starts }) {
    return ungrouped(exam, reading, starts, { state: "doubtful" });
  },

  dismiss(exam, reading, { starts }) {
    return ungrouped(exam, reading, starts, { state: "dismissed", marked: false });
  },

  // The second polyp joins the first. Their sizes are combined, and no word is lost.
  same(exam, reading, { groups: [kept, gone] }) {
    const both = [kept, gone].map((id) => groupsOf(exam, reading).get(id));
    const entries = { ...reading.entries[gone], ...reading.entries[kept] };
    for (const name of Object.keys(entries).filter((one) => one !== "best")) {
      const texts = both.map((group) => entryOf(exam, reading, group, name));
      const words = [...new Set(texts.filter(Boolean))].join(" / ");
      entries[name] = name === "size_mm" ? largestSize(texts) : words;
    }
    const starts = both[1].pieces.map(({ start }) => start);
    const pieces = changed(reading, starts, () => ({ group: kept }));
    return { pieces, ...renamed(reading, gone, kept, entries) };
  },

  different(exam, { apart }, { groups }) {
    const isKnown = apart.some((pair) => groups.every((id) => pair.includes(id)));
    return { apart: isKnown ? apart : [...apart, groups] };
  },

  enter(exam, { entries }, { group, name, value }) {
    return { entries: { ...entries, [group]: { ...entries[group], [name]: value } } };
  },

  // A polyp that the detector missed. Its box follows all others.
  add(exam, reading, { added }) {
    const [start, group] = [exam.size, freeIds(exam, reading, 1).next().value];
    const piece = { start, stop: start + 1, state: "polyp", group, marked: false };
    return { pieces: [...reading.pieces, piece], added: [...reading.added, added] };
  },

  // What was signed stays as it was `stated`, even if the input is corrected later.
  sign(exam, reading, { at, stated = {} }) {
    const entries = { ...reading.entries };
    for (const [id, present] of Object.entries(statedEntries(exam, reading))) {
      const others = Object.entries(stated[id] ?? {}).filter(
        ([name, was]) => was !== present[name],
      );
      if (others.length) entries[id] = { ...entries[id], ...Object.fromEntries(others) };
    }
    return { signedAt: at, entries };
  },

  load(exam, reading, { packed }) {
    return unpacked(exam, packed);
  },
};

function changed({ pieces }, starts, changesOf) {
  const made = [...pieces];
  for (const start of starts) {
    const at = indexAt(pieces, start);
    if (pieces[at].start !== start) throw new RangeError("The answer does not fit the reading.");
    made[at] = { ...pieces[at], ...changesOf(pieces[at]) };
  }
  return made;
}

function ungrouped(exam, reading, starts, changes) {
  const pieces = changed(reading, starts, () => ({ ...changes, group: null }));
  const left = groupsOf(exam, { pieces });
  const entries = Object.entries(reading.entries).filter(([id]) => left.has(Number(id)));
  const smaller = starts.map((start) => pieceAt(reading, start).group);
  return { pieces, entries: Object.fromEntries(entries), apart: unsaid(reading, smaller) };
}

// Yields the unused ids from 1 upwards, or from -1 downwards. So a polyp's id gives it a free colour.
function* freeIds(exam, reading, step) {
  for (let id = step; ; id += step) if (!groupsOf(exam, reading).has(id)) yield id;
}

function renamed({ entries: { ...entries }, apart }, from, to, own = {}) {
  delete entries[from];
  const pairs = apart.map((pair) => pair.map((id) => (id === from ? to : id)));
  return { entries: { ...entries, [to]: own }, apart: pairs.filter(([a, b]) => a !== b) };
}

// "Different" may have been said of just the pieces that a group has now lost, so it no longer holds.
function unsaid({ apart }, groups) {
  return apart.filter((pair) => !pair.some((id) => groups.includes(id)));
}

// A reading is one examination as the reader has left it. It is plain data, and is never mutated:
//
//   pieces     [{ start, stop, state, group, marked, wasFlag }], which cover the boxes in order.
//              A piece is a detection, or what a cut left of one. Its state is one of
//                "likely"     in a group that the reader has yet to judge, which has a negative id
//                "polyp"      in a group that the reader has kept as one polyp
//                "doubtful"   in no group, and the reader has yet to judge it
//                "dismissed"  in no group, because the reader said that it is no polyp
//              `wasFlag` is set once the reader has kept it from the sheet.
//   entries    { group: { size_mm, …, best } }, only what the reader set
//   apart      [[group, group]], which the reader has said are different polyps
//   added      the boxes that the detector missed, for `Examination.setAdded`
//   signedAt, changedAt
//
// This module derives the groups from a reading.

import { boxesOf, holds, indexAt } from "./examination.js";
import { largestSize, reaches, referral } from "./referral.js";

let latest = {};

// Caches what follows from a reading's pieces, which never change, until other pieces are asked about.
export function fromPieces(derive) {
  return (exam, { pieces }) => {
    if (latest.pieces !== pieces) latest = { pieces, known: new Map() };
    const { known } = latest;
    if (!known.has(derive)) known.set(derive, derive(exam, { pieces }));
    return known.get(derive);
  };
}

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

export function pieceAt({ pieces }, box) {
  return pieces[indexAt(pieces, box)];
}

// { id, state, first, pieces } by id, likeliest first. A group's own pieces are in order of time.
export const groupsOf = fromPieces((exam, { pieces }) => {
  const grouped = pieces.filter((piece) => piece.group !== null);
  const described = ([id, own]) => [
    id,
    { id, state: own[0].state, first: own[0].start, pieces: own.sort(exam.byTime) },
  ];
  return new Map([...groupBy(grouped, (piece) => piece.group)].map(described));
});

export function groupAt(exam, reading, box) {
  return groupsOf(exam, reading).get(pieceAt(reading, box).group);
}

export function inOrderOfTime(exam, groups) {
  return [...groups].sort((a, b) => exam.byTime(a.pieces[0], b.pieces[0]));
}

// The groups that the reader has kept, in order of time.
export const polypsOf = fromPieces((exam, reading) => {
  const groups = [...groupsOf(exam, reading).values()];
  return inOrderOfTime(
    exam,
    groups.filter((group) => group.state === "polyp"),
  );
});

// One of a group's entries: what the reader set, or else what is given.
export function entryOf(exam, reading, group, name) {
  return reading.entries[group.id]?.[name] ?? givenEntry(exam, reading, group, name);
}

export function bestOf(exam, reading, { id, pieces }) {
  const chosen = reading.entries[id]?.best;
  return pieces.some((piece) => holds(piece, chosen)) ? chosen : exam.bestOf(pieces);
}

// All that a finding states of each polyp, as `entries` would hold it.
export function statedEntries(exam, reading) {
  const stated = (polyp) => ({
    ...Object.fromEntries(
      exam.entries.map(({ name }) => [name, entryOf(exam, reading, polyp, name)]),
    ),
    best: bestOf(exam, reading, polyp),
  });
  return Object.fromEntries(polypsOf(exam, reading).map((polyp) => [polyp.id, stated(polyp)]));
}

// The input's largest size and commonest text. A third reader is given the first two's sizes.
export function givenEntry(exam, reading, group, name) {
  if (name === "size_mm" && exam.opinions.length) return agreedSize(exam, reading, group);
  if (!exam.boxes[name]) return "";
  const cells = group.pieces.flatMap(boxesOf).map((box) => exam.text(name, box));
  if (name === "size_mm") return largestSize(cells);
  const alike = [...groupBy(cells.filter(Boolean), (text) => text).values()];
  return alike.sort((a, b) => b.length - a.length)[0]?.[0] ?? "";
}

// For each of two disagreeing readers: their polyps that share boxes with a group, and whether that
// is one polyp which stands for this group alone. `Examination.counterparts` in Python agrees.
export function opinionsOn(exam, reading, group) {
  const others = [...groupsOf(exam, reading).values()].filter(({ id }) => id !== group.id);
  return exam.opinions.map(({ reader, polypOf }) => {
    const polyps = [...new Set(group.pieces.map(({ start }) => polypOf[start]))].filter(Boolean);
    const shares = ({ pieces }) => pieces.some(({ start }) => polypOf[start] === polyps[0]);
    return { reader, polyps, isSame: polyps.length === 1 && !others.some(shares) };
  });
}

// Sizes that lie on two sides of the rule are left for the third reader to settle.
function agreedSize(exam, reading, group) {
  const same = opinionsOn(exam, reading, group).filter(({ isSame }) => isSame);
  const sizes = same.map(({ polyps }) => polyps[0].size_mm);
  return new Set(sizes.map((size) => reaches(exam.rule, size))).size > 1 ? "" : largestSize(sizes);
}

export function sizesOf(exam, reading) {
  return polypsOf(exam, reading).map((polyp) => entryOf(exam, reading, polyp, "size_mm"));
}

export function referralOf(exam, reading) {
  return referral(exam.rule, sizesOf(exam, reading));
}

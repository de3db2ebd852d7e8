// What is left to ask, and what the reader may answer. All of it follows from the present reading.
//
// A view names a screen by the box that is being looked at:
//   { kind: "group", box }         the pieces of that box's group
//   { kind: "sheet", box }         the flags that are in no group
//   { kind: "pair", boxes, side }  two polyps
//   { kind: "finding", box }
// views/recording.js has a further one.

import { openPairs } from "./pairs.js";
import { bestOf, entryOf, fromPieces, groupsOf, polypsOf } from "./reading.js";
import { isBadSize } from "./referral.js";

// The sheet's pieces, likeliest first. A flag that is kept stays, so that the others do not move.
export const sheetOf = fromPieces((exam, { pieces }) =>
  pieces.filter((piece) => isFlag(piece) || piece.wasFlag),
);

// A mark on the sheet says "this may be a polyp", so it is open until the flag is kept or unmarked.
export function isOpenFlag({ state, marked }) {
  return state === "doubtful" || (state === "dismissed" && marked);
}

// What stands between a reading and its signature, in the order of asking. Polyps are compared
// once they are all known.
export function openQuestions(exam, reading) {
  const { likely, flags, suspects } = unjudgedOf(exam, reading);
  const isJudged = !likely.length && !flags.length && !suspects.length;
  const pairs = isJudged && !reading.signedAt ? openPairs(exam, reading) : [];
  const isUnread = (polyp) => isBadSize(entryOf(exam, reading, polyp, "size_mm"));
  const sizes = polypsOf(exam, reading).filter(isUnread);
  return { likely, flags, suspects, pairs, sizes, isDone: isJudged && !pairs.length };
}

const unjudgedOf = fromPieces((exam, reading) => {
  const groups = [...groupsOf(exam, reading).values()].filter(({ state }) => state === "likely");
  return {
    likely: groups.filter(({ pieces }) => !pieces[0].wasFlag),
    flags: reading.pieces.filter(isOpenFlag),
    suspects: groups.filter(({ pieces }) => pieces[0].wasFlag),
  };
});

export function nextView(exam, reading) {
  const { likely, flags, suspects, pairs, sizes } = openQuestions(exam, reading);
  if (likely.length) return groupView(exam, likely[0]);
  if (flags.length) return { kind: "sheet", box: exam.bestOf(flags.slice(0, 1)) };
  if (suspects.length) return groupView(exam, suspects[0]);
  return pairs.length ? pairView(exam, reading, pairs[0]) : findingView(exam, reading, sizes[0]);
}

export function groupView(exam, { pieces }) {
  return { kind: "group", box: exam.bestOf(pieces.slice(0, 1)) };
}

export function findingView(exam, reading, polyp = polypsOf(exam, reading)[0]) {
  return { kind: "finding", box: polyp && bestOf(exam, reading, polyp) };
}

// Opens on a frame that shows both polyps, or else on the two pieces that are most alike.
export function pairView(exam, reading, { groups, pieces }) {
  const { picture } = exam.boxes;
  const [left, right] = groups.map((group) => group.pieces.flatMap((piece) => exam.shown(piece)));
  const onTheLeft = new Map(left.map((box) => [picture[box], box]));
  const shared = right.find((box) => onTheLeft.has(picture[box]));
  const likest = (group) => {
    const own = pieces.filter((piece) => piece.group === group.id);
    return own.length ? exam.bestOf(own) : bestOf(exam, reading, group);
  };
  const boxes =
    shared === undefined ? groups.map(likest) : [onTheLeft.get(picture[shared]), shared];
  return { kind: "pair", boxes, side: 1 };
}

// What Keep and Dismiss would do to the `cards` on a screen: { keep, dismiss, marked }.
//
// Both act on the marked cards, or if none is marked, on all. The sheet asks for possible polyps to
// be marked, so there a marked card is never dismissed, and an unmarked one is never kept.
export function offers(kind, cards) {
  const marked = cards.filter((card) => card.marked && (kind !== "sheet" || isFlag(card)));
  const answer = (name, pieces) =>
    pieces.length ? { kind: name, starts: pieces.map(({ start }) => start) } : null;
  if (kind === "sheet") {
    const dismiss = marked.length ? null : answer("dismiss", cards.filter(isOpenFlag));
    return { marked, keep: answer("suspect", marked), dismiss };
  }
  const chosen = marked.length ? marked : cards;
  const isNews = marked.length > 0 || cards[0].state === "likely";
  return { marked, keep: answer("keep", isNews ? chosen : []), dismiss: answer("dismiss", chosen) };
}

export function isFlag({ group }) {
  return group === null;
}

// The view after an answer to some `cards`. The reader stays as long as any card is left.
export function viewAfter(exam, reading, view, cards, { starts }) {
  const left = cards.filter(({ start }) => !starts.includes(start));
  const first = view.kind === "sheet" ? left.find(isOpenFlag) : left[0];
  return first ? { kind: view.kind, box: exam.bestOf([first]) } : nextView(exam, reading);
}

// Which pictures the reader is likely to want next, so that they can be fetched before the key.

import { groupView, pairView } from "../model/questions.js";
import { bestOf, polypsOf } from "../model/reading.js";

const FRAMES = 8; // On each side of the one in the viewer.
const QUESTIONS = 3;

// `screenOf` returns a view's screen without showing it.
export function boxesAhead({ exam, reading, view, questions, screen }, screenOf) {
  if (view.kind === "recording") return [];
  const box = view.boxes?.[view.side] ?? view.box;
  const beside = Array.from({ length: FRAMES }, (_, at) => [box + at + 1, box - at - 1]).flat();
  const { likely, flags, suspects, pairs } = questions;
  const views = [
    screen.pager?.next,
    ...[...likely, ...suspects].slice(0, QUESTIONS).map((group) => groupView(exam, group)),
    flags.length > 0 && { kind: "sheet", box: flags[0].start },
    ...pairs.slice(0, QUESTIONS).map((pair) => pairView(exam, reading, pair)),
  ];
  const onScreens = views.filter(Boolean).flatMap((one) => screenOf(one).shows());
  const onFinding = polypsOf(exam, reading).map((polyp) => bestOf(exam, reading, polyp));
  return [...beside, ...onScreens, ...onFinding];
}

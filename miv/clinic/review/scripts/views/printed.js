// What the page prints, on any screen: the open finding. findings/printed/finding.css styles it.

import { bestOf, entryOf, polypsOf, referralOf, sizesOf } from "../model/reading.js";
import { largestSize } from "../model/referral.js";
import { $, element, plural } from "./dom.js";
import { frameOf } from "./frames.js";
import { whyNoFinding } from "./surroundings.js";

export function fillPrinted(desk) {
  const { exam, session } = desk;
  $("printed").hidden = !exam; // It may still hold the last reader's finding.
  if (!exam) return;
  const { reading } = desk;
  const [polyps, outcome] = [polypsOf(exam, reading), referralOf(exam, reading)];
  const signedAt = session.isSigned(exam) && reading.signedAt;
  const title = whyNoFinding(session.standing(exam)) || "Colon capsule finding";
  const dismissed = reading.pieces.filter(({ state }) => state === "dismissed").length;
  const largest = largestSize(sizesOf(exam, reading));
  const texts = {
    title: signedAt ? title : "Draft: not signed",
    patient: exam.id,
    rule: exam.rule.text,
    matcher: exam.facts.matcher,
    count: polyps.length,
    largest: largest ? `${largest} mm` : "–",
    referral: signedAt ? outcome : "–",
    dismissed: plural(dismissed, "detection"),
    aside: exam.facts.set_aside
      ? `Not shown to the reader: ${plural(exam.facts.set_aside, "box")}.`
      : "",
    reader: signedAt ? session.reader : "Nobody yet",
    moment: signedAt
      ? `${signedAt.slice(0, 16).replace("T", " ")} (UTC${signedAt.slice(19).replace("Z", "")})`
      : "",
  };
  for (const node of $("printed").querySelectorAll("[data-text]"))
    node.textContent = texts[node.dataset.text];
  $("printed").querySelector(".referral").className = `referral ${signedAt ? outcome : ""}`;
  const list = $("printed").querySelector(".polyps");
  list.className = `polyps ${polyps.length > 8 ? "small" : polyps.length > 3 ? "medium" : "large"}`;
  list.replaceChildren(...polyps.map((polyp, at) => article(exam, reading, polyp, at + 1)));
}

function article(exam, reading, polyp, number) {
  const textOf = (name) => entryOf(exam, reading, polyp, name);
  const [size_mm, note] = ["size_mm", "note"].map(textOf);
  const words = exam.entries.filter(
    ({ name }) => name !== "size_mm" && name !== "note" && textOf(name),
  );
  const line = (text, className = "") => element("p", { className }, element("bdi", {}, text));
  return element(
    "article",
    {},
    frameOf(exam, bestOf(exam, reading, polyp)),
    element(
      "div",
      {},
      element("h2", {}, `Polyp ${number}: ${size_mm ? `${size_mm} mm` : "no size"}`),
      ...words.map(({ name, label }) => line(`${label}: ${textOf(name)}`)),
      line(exam.when(polyp.pieces[0].start)),
      line(note, "note"),
    ),
  );
}

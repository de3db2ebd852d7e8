// The page as a file: it carries its examinations, and the work leaves it as a download.

import { Refusal, identity } from "../desk/session.js";
import { Examination } from "../model/examination.js";
import { firstReading } from "../model/file.js";
import { $, plural } from "../views/dom.js";
import { parseDecisions, signaturesOn } from "./decisions.js";
import { OfflineSession } from "./session.js";
import { BrowserStore } from "./storage.js";

// See main.js.
export function offlineWay(desk, { attempt, checkedName, start }) {
  const { page } = desk;
  const cases = casesOf(page);

  // Nobody settles their own dispute.
  function casesFor(name) {
    const isOwn = ({ reader }) => identity(reader) === identity(name);
    const others = cases.filter(([exam]) => !signaturesOn(exam, page.header).some(isOwn));
    if (others.length || !cases.length) return others;
    throw new Refusal(`${name} is one of the readers who differ. A third reader settles this.`);
  }

  function savedBy(name) {
    const store = new BrowserStore(cases.flat(), name);
    return cases.filter((own) => own.some((exam) => store.has(exam))).length;
  }

  function workOf(name) {
    if (savedBy(name))
      return `This browser holds your work on ${plural(savedBy(name), "examination")}.`;
    return (
      "This browser holds no work under that name. If you have begun, check the spelling. If you " +
      "began elsewhere, or this file has been moved, load your decisions."
    );
  }

  function correct(name) {
    if (identity(name) !== identity(desk.session.reader) && savedBy(name))
      throw new Refusal(`${name} has work here already. Yours cannot be moved there.`);
    const allowed = casesFor(name);
    if (!desk.session.cases.every((own) => allowed.includes(own)))
      throw new Refusal(`${name} is one of the readers who differ. A third reader settles this.`);
    desk.session.rename(name);
    desk.draw();
  }

  async function load(file) {
    const name = checkedName();
    const decisions = parseDecisions(await file.text(), page, casesFor(name).flat());
    const isOpen = identity(name) === identity(desk.session?.reader ?? "");
    const names = [name, "", ...(isOpen ? desk.session.formerly : [])];
    if (!names.map(identity).includes(identity(decisions.reader)))
      throw new Refusal(
        `Those decisions are by ${decisions.reader}. Each reader loads only their own.`,
      );
    await start();
    const { loaded, replaced, kept } = desk.session.load(decisions);
    desk.open(desk.session.nextUnsigned() ?? desk.session.exams[0]);
    const said = [
      `Loaded your work on ${plural(loaded + replaced, "examination")}.`,
      replaced && `For ${replaced} it replaced other work in this browser.`,
      kept && `For ${kept} this browser holds later work, which was kept.`,
      decisions.unfit && `For ${decisions.unfit} the boxes or the dispute have changed since.`,
    ].filter(Boolean);
    desk.say(said.join(" "), said.length > 1 ? "warning" : "");
  }

  $("load").onclick = () => $("file").click();
  $("file").onchange = async ({ target }) => {
    if (target.files.length) await attempt(() => load(target.files[0]));
    target.value = "";
  };
  addEventListener("storage", ({ key }) => desk.session?.follow(key));
  return { workOf, correct, sessionOf: (name) => new OfflineSession(desk, name, casesFor(name)) };
}

// Each examination in all its groups, with those in force first.
function casesOf(page) {
  let parsed = {}; // Only the open examination's pictures are held.
  return page.patients.map((patient, at) =>
    [patient, ...patient.others].map((described) => {
      const exam = new Examination(described, page);
      const picture = (box) => {
        if (parsed.at !== at)
          parsed = { at, pictures: JSON.parse($(`pictures-${at}`).textContent) };
        return parsed.pictures[exam.boxes.picture[box]] ?? [];
      };
      return Object.assign(exam, { first: firstReading(exam), picture, place: at });
    }),
  );
}

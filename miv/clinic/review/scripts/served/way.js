// The page as `miv review` serves it: examinations come on demand, and each answer is saved there.

import { Refusal, identity } from "../desk/session.js";
import { $, confirmed, plural } from "../views/dom.js";
import { askOnlyAbout, get, send } from "./server.js";
import { ServedSession } from "./session.js";
import { Unsaved } from "./unsaved.js";

const RETRY_MS = 2000;
const ADDRESS = /http:\/\/(127\.0\.0\.1|localhost):[0-9]+\/\?token=[0-9a-f]+/;

// See main.js.
export function servedWay(desk) {
  askOnlyAbout(desk.page.result);
  const unsaved = new Unsaved(desk.page.result);
  let [readers, isMoving] = [null, false];

  async function casesOf(name) {
    readers ??= get("readers").then((counts) => new Map(counts));
    return (await readers).get(identity(name)) ?? 0;
  }

  async function workOf(name) {
    const count = await casesOf(name).catch(() => (readers = null));
    if (count === null) return "";
    if (count) return `The result holds your work on ${plural(count, "examination")}.`;
    return "The result holds no work under that name. If you have begun, check the spelling.";
  }

  async function correct(name) {
    const { session } = desk;
    if (session.whyNotLeave) throw new Refusal(session.whyNotLeave);
    readers = null;
    const count = await casesOf(session.reader);
    const question =
      `Move the work of ${session.reader} on ${plural(count, "examination")} to the name ${name}? ` +
      "Each finding that has the old name gets a new version.";
    if (count && !(await confirmed(question, "Correct the name"))) return;
    await send("POST", "readers/rename", { reader: session.reader, corrected: name });
    session.reader = name;
    const place = desk.exam && session.placeOf(desk.exam);
    await desk.visit(() => session.first(place));
  }

  // Another port is another origin, so the unsaved answers travel in the address's fragment.
  function move(event) {
    event.preventDefault();
    const [address] = ADDRESS.exec($("new-address").value) ?? [];
    $("move-fault").textContent = address ? "" : "Paste the whole address, with its token.";
    if (!address) return;
    const { session, exam } = desk;
    const records = session.pending.map(({ record }) => record);
    const carried = JSON.stringify([session.reader, session.placeOf(exam), records]);
    isMoving = true;
    location.assign(`${address}#${encodeURIComponent(carried)}`);
  }

  // Any page could link here with a fragment, but the server has checked a token in the address.
  function arrive() {
    const { search, hash } = location;
    history.replaceState(null, "", "/");
    if (!new URLSearchParams(search).has("token") || !hash) return null;
    try {
      const [reader, place, records] = JSON.parse(decodeURIComponent(hash.slice(1)));
      for (const record of records) unsaved.put(record);
      return [reader, place];
    } catch {
      return null;
    }
  }

  const moveOn = () => $("move").showModal();
  $("move-form").onsubmit = move;
  $("welcome").addEventListener("close", () => (readers = null));
  addEventListener("beforeunload", (event) => isMoving && event.stopImmediatePropagation());
  setInterval(() => desk.session?.retry(), RETRY_MS);
  const sessionOf = (name) => new ServedSession(desk, name, { unsaved, moveOn });
  return { workOf, correct, sessionOf, handedOver: arrive() };
}

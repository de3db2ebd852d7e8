// Requests to `miv review`. flows/desk/routes.py answers them.

import { Refusal } from "../desk/session.js";

const GONE = "The server does not answer. Start “miv review” again.";
const RESTARTED = "The server was started again. Open the address that it printed, in another tab.";
const CUT_OFF = [0, 403, 421]; // No server, one with a new token, or one with another result.

let result;

// Every request then names the page's result, since another may be served at this port later.
export function askOnlyAbout(name) {
  result = name;
}

// `isPassing` says that the same request may well succeed later.
export class Failure extends Refusal {
  constructor(status, { error, revision }) {
    super(status === 403 ? RESTARTED : error);
    const isCutOff = CUT_OFF.includes(status);
    Object.assign(this, { status, revision, isCutOff, isPassing: isCutOff || status >= 500 });
  }
}

// A value of `query` may be a list.
export function addressOf(path, query = {}) {
  const pairs = Object.entries({ ...query, result }).flatMap(([name, own]) =>
    [own].flat().map((one) => [name, one]),
  );
  return `/api/${path}?${new URLSearchParams(pairs)}`;
}

export function get(path, query) {
  return ask(addressOf(path, query));
}

export function send(method, path, body) {
  const headers = { "Content-Type": "application/json" };
  return ask(addressOf(path), { method, headers, body: JSON.stringify(body) });
}

async function ask(address, options) {
  let response, reply;
  try {
    response = await fetch(address, options);
    reply = await response.json();
  } catch {
    throw new Failure(0, { error: GONE });
  }
  if (!response.ok) throw new Failure(response.status, reply);
  return reply;
}

// Answers that the server has not confirmed yet. They are kept in the browser until it has, so that
// they outlive their tab. A record holds no patient's id and no picture.
//
// Each tab holds a lock as long as it is open, so another can tell whose records it may take over.

const THIS_TAB = crypto.getRandomValues(new Uint32Array(3)).join("-");
let openings = 0;

// Names one opening of an examination in this tab. The server lets a save replace only what the
// same opening has saved, or one whose record it has taken over.
export function newOpening() {
  return `${THIS_TAB}/${++openings}`;
}

export class Unsaved {
  constructor(result) {
    this.prefix = `miv-unsaved:${result}:`;
    navigator.locks.request(THIS_TAB, () => new Promise(() => {}));
  }

  // A record's `tabs` begin with the opening that wrote it.
  put(record) {
    use(() => localStorage.setItem(this.#key(record), JSON.stringify(record)));
  }

  remove(record) {
    use(() => localStorage.removeItem(this.#key(record)));
  }

  // The records of closed tabs.
  async left() {
    const isOurs = (key) => key.startsWith(this.prefix);
    if (!use(() => Object.keys(localStorage).some(isOurs))) return [];
    const open = (await navigator.locks.query()).held.map(({ name }) => name);
    const read = (key) => use(() => JSON.parse(localStorage.getItem(key)));
    const records = Object.keys(localStorage).filter(isOurs).map(read);
    return records.filter((record) => record?.tabs && !open.includes(record.tabs[0].split("/")[0]));
  }

  #key({ tabs }) {
    return this.prefix + tabs[0];
  }
}

// Storage can be denied, or full. The tab then still holds the answers, and asks before it closes.
function use(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

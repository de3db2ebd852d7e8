// Pictures on demand. What is on the screen is fetched first, and beside it what may come next.
//
// The browser is told to cache nothing, so the pictures that were last used are held here.

const BATCH = 12;
const MOST_HELD = 1200;
const RETRY_MS = 1000;

export class Supply {
  #held = new Map();
  #waiting = []; // { id, node, resolve }
  #expected = [];
  #underWay = new Set();
  #busy = { needed: false, expected: false };
  #retry;

  // `fetchSome(ids)` gives { items, faults }. `missing` stands in for what the server refuses.
  // `report(trouble, fault)` is told how each request went.
  constructor(fetchSome, missing, report) {
    Object.assign(this, { fetchSome, missing, report });
  }

  peek(id) {
    return this.#held.get(id);
  }

  // The item, or else a promise of it. That gives nothing if `node` has left the page meanwhile.
  get(id, node) {
    const item = this.#held.get(id);
    if (item) return this.#hold(id, item);
    queueMicrotask(() => this.#go());
    return new Promise((resolve) => this.#waiting.push({ id, node, resolve }));
  }

  // Replaces the list of what to fetch ahead.
  expect(ids) {
    this.#expected = ids;
    this.#go();
  }

  #hold(id, item) {
    this.#held.delete(id);
    this.#held.set(id, item);
    if (this.#held.size > MOST_HELD) this.#held.delete(this.#held.keys().next().value);
    return item;
  }

  #go() {
    const isOver = ({ id, node }) => this.#held.has(id) || !node.isConnected;
    for (const { id, resolve } of this.#waiting.filter(isOver)) resolve(this.#held.get(id));
    this.#waiting = this.#waiting.filter((one) => !isOver(one));
    if (this.#retry) return;
    const needed = this.#waiting.map(({ id }) => id);
    this.#fetch("needed", needed);
    if (!needed.length) this.#fetch("expected", this.#expected);
  }

  async #fetch(lane, wanted) {
    const isNew = (id) => !this.#held.has(id) && !this.#underWay.has(id);
    const ids = [...new Set(wanted)].filter(isNew).slice(0, BATCH);
    if (this.#busy[lane] || !ids.length) return;
    this.#busy[lane] = true;
    for (const id of ids) this.#underWay.add(id);
    try {
      const { items, faults } = await this.fetchSome(ids);
      ids.forEach((id, at) => this.#hold(id, items[at]));
      this.report(null, faults[0]);
    } catch (error) {
      if (error.isCutOff) this.#pause();
      else for (const id of ids) this.#hold(id, this.missing);
      this.report(error.isCutOff ? error : null, error.isCutOff ? "" : error.message);
    }
    for (const id of ids) this.#underWay.delete(id);
    this.#busy[lane] = false;
    this.#go();
  }

  #pause() {
    this.#retry ??= setInterval(() => {
      this.#retry = clearInterval(this.#retry);
      this.#go();
    }, RETRY_MS);
  }
}

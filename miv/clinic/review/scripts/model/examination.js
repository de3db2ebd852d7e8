// One examination's boxes. review/content.py writes this data.
//
// A box is known by its position, so no id that a user gave is ever used as a key. The boxes of the
// likeliest polyp come first, and those of the most doubtful flag last. Only what follows those ever
// changes: the boxes that the reader has added.

export class Examination {
  #added = [];

  // `entries` are what a reader enters about a polyp.
  constructor({ id, key, boxes, detections, links, opinions, rule, ...facts }, { entries }) {
    Object.assign(this, { id, key, boxes, entries, rule, facts, size: boxes.frame.length });
    let stop = 0;
    this.detections = detections.map(([name, length, group]) => {
      return { id: name, start: stop, stop: (stop += length), group, links: [] };
    });
    this.byId = new Map(this.detections.map((detection) => [detection.id, detection]));
    for (const [a, b, likeness] of links) {
      this.detections[a].links.push({ other: this.detections[b], likeness });
    }
    this.opinions = opinions.map(([reader, signed]) => this.#opinion(reader, signed));
  }

  // Makes these the boxes that the reader has added. Each is { id, box }, and a detection of its own.
  setAdded(added) {
    if (added === this.#added) return;
    this.size -= this.#added.length;
    for (const { id } of this.detections.splice(this.detections.length - this.#added.length))
      this.byId.delete(id);
    for (const cells of Object.values(this.boxes)) cells.splice(this.size);
    for (const { id, box } of (this.#added = added)) {
      for (const [name, cell] of Object.entries(box)) (this.boxes[name] ??= [])[this.size] = cell;
      this.detections.push({ id, start: this.size, stop: ++this.size, group: id, links: [] });
      this.byId.set(id, this.detections.at(-1));
    }
  }

  // What one of two disagreeing readers signed: their polyps, and the polyp of each box, if any.
  #opinion(reader, { polyps }) {
    const polypOf = new Array(this.size);
    for (const polyp of polyps) {
      for (const { start, stop } of polyp.parts.map((part) => this.spanOf(part)))
        polypOf.fill(polyp, start, stop);
    }
    return { reader, polyps, polypOf };
  }

  // The span of a part, as a decisions file gives it.
  spanOf({ detection_id, start, stop }) {
    const first = this.byId.get(detection_id).start;
    return { start: first + start, stop: first + stop };
  }

  // The user's text for a box, in one of the input's optional columns.
  text(column, box) {
    return this.boxes[column]?.[box] ?? "";
  }

  when(box) {
    return this.text("time", box) || `frame ${this.boxes.frame[box]}`;
  }

  detectionAt(box) {
    return this.detections[indexAt(this.detections, box)];
  }

  // The boxes of a span that have a picture. A very long detection has fewer pictures than boxes.
  shown(span) {
    const shown = boxesOf(span).filter((box) => this.boxes.picture[box] !== null);
    return shown.length ? shown : [span.start];
  }

  bestOf(spans) {
    const { quality } = this.boxes;
    const shown = spans.flatMap((span) => this.shown(span));
    return shown.reduce((best, box) => (quality[box] > quality[best] ? box : best));
  }

  // Quality is mostly likeness to the group, so a box that shows something else tends to be the worst.
  worstOf(span) {
    const { quality } = this.boxes;
    return this.shown(span).reduce((worst, box) => (quality[box] < quality[worst] ? box : worst));
  }

  // The detector's highest confidence in a span, or null if it gave none.
  confidenceOf(span) {
    const given = this.boxes.confidence.slice(span.start, span.stop).filter((one) => one !== null);
    return given.length ? given.reduce((a, b) => Math.max(a, b)) : null;
  }

  // Orders spans by their first box's time. Those with no time come last.
  byTime = (a, b) => {
    const { at } = this.boxes;
    return (
      (at[a.start] ?? Number.MAX_VALUE) - (at[b.start] ?? Number.MAX_VALUE) || a.start - b.start
    );
  };
}

// A span is the boxes from `start` to before `stop`.
export function boxesOf({ start, stop }) {
  return Array.from({ length: stop - start }, (_, offset) => start + offset);
}

export function holds({ start, stop }, box) {
  return start <= box && box < stop;
}

// The position of the span that holds a box, among spans in order.
export function indexAt(spans, box) {
  let [low, high] = [0, spans.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (spans[middle].start <= box) low = middle;
    else high = middle - 1;
  }
  return low;
}

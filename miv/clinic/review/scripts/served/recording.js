// An examination's recordings, as views/recording.js steps through them. A spot in them is
// { reel, place }: the position of a recording, and of a frame in it.

import { get, send } from "./server.js";
import { Supply } from "./supply.js";

const MISSING = { picture: [], flagged: [] };

export class Recording {
  reels = []; // { camera, length, ends, isTimed, fault }, once `find` has been called.
  #supplies = [];

  constructor(key, exam, report) {
    Object.assign(this, { path: `cases/${key}/recordings`, exam, report });
  }

  // The spot of a box, or nothing if no recording has it.
  async find(box) {
    const picture = this.exam.boxes.picture[box] ?? [];
    const { reels, reel, place } = await get(this.path, { picture });
    this.reels = reels;
    return reels[reel] && { reel, place };
  }

  // The spot of a time or a frame number, in the same camera.
  locate(reel, text) {
    return get(`${this.path}/${reel}/place`, { at: text });
  }

  // A Supply of { picture, frame, time, flagged }, by place.
  frames(reel) {
    const fetchSome = (id) => get(`${this.path}/${reel}/frames`, { id });
    return (this.#supplies[reel] ??= new Supply(fetchSome, MISSING, this.report));
  }

  // Stores a box, and gives { id, box } for the answer that adds it.
  add({ reel, place, corners }) {
    const { groups_id } = this.exam.facts.start;
    return send("POST", `${this.path}/${reel}/boxes`, { groups_id, place, corners });
  }
}

// Decides whether the reader can have seen what is on the stage. Until then, no answer counts.
//
// The stage settles once its pictures are decoded and have stood for a moment in a visible tab. So
// a key that bounces answers one question, and not the next one too.

// About the time that a person needs to react to a new picture.
const SETTLE_MS = 250;

export class Attention {
  #round = 0;

  constructor(stage) {
    this.stage = stage;
    document.addEventListener("visibilitychange", () => this.restart());
  }

  get #loading() {
    return [...this.stage.querySelectorAll(":is(.card, .viewer) .frame[aria-busy=true]")];
  }

  // Why no answer counts just now, if none does.
  get objection() {
    if (this.#loading.length) return "The pictures have not come yet.";
    if (this.stage.ariaBusy !== "false") return "That came too quickly. Look, then answer.";
    const room = this.stage.querySelector("#body").getBoundingClientRect();
    const isCutOff = (node) => {
      const { right, bottom, height } = node.getBoundingClientRect();
      return right > room.right + 1 || bottom > room.bottom + 1 || height < 40;
    };
    const shown = this.stage.querySelectorAll(".card .frame, [data-kind=pair] .picture");
    return [...shown].some(isCutOff) ? "The pictures do not fit. Make the window larger." : "";
  }

  async restart() {
    const round = ++this.#round;
    this.stage.ariaBusy = "true";
    while (this.#loading.length && round === this.#round)
      await Promise.all(this.#loading.map((frame) => frame.filled));
    // A lazy picture far down the finding is never loaded, so it is not waited for.
    const images = this.stage.querySelectorAll("img:not([loading=lazy])");
    await Promise.allSettled([...images].map((image) => image.decode()));
    await new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
    if (round !== this.#round || document.hidden || document.querySelector("dialog[open]")) return;
    this.stage.ariaBusy = "false";
  }
}

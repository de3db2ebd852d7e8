"""A reader at the review page, in either browser."""

import json
import shutil

# The page waits a moment before it takes an answer. Here that moment ends at once, or when told.
# It also sends unsaved answers again after a tenth of its usual two seconds.
# A closed dialog tells the page so only with the next frame, and is in `dialogs` until then.
TIMERS = """
const wait = window.setTimeout.bind(window);
window.held = null;
window.tick = () => new Promise((resolve) => wait(resolve, 0));
window.setTimeout = (run) => (window.held ? window.held.push(run) : wait(run, 0));
const repeat = window.setInterval.bind(window);
window.setInterval = (run, pause) => repeat(run, pause === 2000 ? 200 : pause);
window.dialogs = new Set();
const { showModal } = HTMLDialogElement.prototype;
HTMLDialogElement.prototype.showModal = function () { dialogs.add(this); showModal.call(this); };
addEventListener("close", ({ target }) => target.open || dialogs.delete(target), true);
"""
SETTLED = """async () => {
  const has = (selector) => document.querySelector(selector);
  const isWaiting = () => {
    if (has("body[aria-busy=true]")) return !has("#confirm[open]");
    if ([...dialogs].some((dialog) => !dialog.open)) return true;
    if (has("dialog[open], #desk[hidden]")) return false;
    const isServerGone = has("#storage-notice")?.textContent.includes("new address");
    return has(".frame[aria-busy=true]") ? !isServerGone : has("#stage[aria-busy=true]");
  };
  do await tick();
  while (isWaiting() && !window.held);
}"""
SAVED = """async () => {
  const saving = document.getElementById("saving");
  while (saving?.dataset.state === "saving") await tick();
}"""


class Reader:
    def __init__(self, page, downloads):
        self.page, self.downloads = page, downloads
        page.add_init_script(TIMERS)

    def open(self, place, name="Reader A"):
        """Open a file, or the address that `miv review` printed, which shows the work list."""
        self.page.goto(place if isinstance(place, str) else place.as_uri())
        return self.paste(name) if name else self

    def choose(self, text):
        """Open the first examination that the work list finds for this text."""
        if not self.all("#worklist[open]"):
            self.click("#patients")
        return self.paste(text)

    def paste(self, text):
        """Put text into the field that has the focus, and press Enter. It is quicker than keys."""
        self.page.keyboard.insert_text(text)
        return self.press("Enter")

    def saved(self):
        """Wait for the server's reply to the last answer. Return whether all is saved."""
        self.page.evaluate(SAVED)
        self.settle()  # A notice moves the pictures.
        return self.all("#saving") in ([], ["saved"])

    @property
    def listed(self):
        """The work list: each examination's state for this reader, and for all."""
        if not self.all("#worklist[open]"):
            self.click("#patients")
        read = "[one.querySelector('bdi').textContent, one.dataset.own, one.dataset.state]"
        return {name: (own, state) for name, own, state in self.all(".case", read)}

    def enter(self, text):
        """Type into the field that has the focus, or a size into the finding, and press Enter."""
        self.page.keyboard.type(text)
        return self.press("Enter")

    def press(self, keys):
        for key in keys.split():
            self.page.keyboard.press(key)
            self.settle()
        return self

    def click(self, selector):
        self.page.click(selector, force=True)  # It need not wait for the page to stand still.
        return self.settle()

    def mark(self, *detections):
        for name in detections:
            self.click(f".card[data-id='{name}'] .mark")
        return self

    def settle(self):
        self.page.evaluate(SETTLED)
        return self

    def stop_the_clock(self):
        """From now on, whatever comes on the stage has only just come."""
        self.page.evaluate("() => void (window.held = [])")
        return self

    def let_time_pass(self):
        self.page.evaluate("() => { const due = held; held = null; due.forEach((run) => run()); }")
        return self.settle()

    def all(self, selector, read="one.textContent"):
        return self.page.evaluate(
            f"(selector) => [...document.querySelectorAll(selector)].map((one) => {read})", selector
        )

    def text(self, selector):
        (text,) = self.all(selector)
        return text

    @property
    def kind(self):
        return self.all("#stage", "one.dataset.kind")[0]

    @property
    def cards(self):
        """The detections on the screen."""
        return self.all(".card", "one.dataset.id")

    @property
    def viewed(self):
        """The detection in each viewer."""
        return self.all(".viewer .frame", "one.dataset.detection")

    @property
    def marked(self):
        return self.all(".card:has([aria-checked=true])", "one.dataset.id")

    @property
    def buttons(self):
        """The answers that can be given."""
        return self.all("#actions [aria-disabled=false] span")

    @property
    def sizes(self):
        return self.all("[name=size_mm]", "one.value")

    @property
    def count(self):
        return int(self.text("#count").split()[0])

    @property
    def status(self):
        return self.text("#status")

    def finish(self):
        """Keep every group, dismiss every flag, tell every pair apart. Return what was shown."""
        shown = []
        while (kind := self.kind) != "finding":
            shown.append(self.cards or " | ".join(sorted(self.viewed)))
            assert len(shown) < 200
            self.press({"group": "Enter", "sheet": "x", "pair": "n"}[kind])
        return shown

    def sign(self):
        self.finish()
        self.press("Shift+Enter")
        assert self.saved()
        assert self.text("#question").startswith("Signed by")
        return self

    def load(self, path):
        """Load a decisions file, from the dialog that asks for the name."""
        self.page.set_input_files("#file", path)
        self.page.wait_for_function("() => !document.getElementById('file').value")
        return self.settle()

    def groups(self):
        """The first patient's polyps, as the download lists their detections."""
        polyps = json.loads(self.download().read_text())["patients"][0]["polyps"]
        return [[part["detection_id"] for part in polyp["parts"]] for polyp in polyps]

    def download(self, key=""):
        """Download the decisions, by the button or else by a key, and return the file's path."""
        if hasattr(self.page, "download"):
            return self.downloads / shutil.copy(self.page.download("#download"), self.downloads)
        with self.page.expect_download() as started:
            self.press(key) if key else self.click("#download")
        folder = self.downloads / f"download-{len(list(self.downloads.glob('download-*')))}"
        started.value.save_as(path := folder / started.value.suggested_filename)
        return path

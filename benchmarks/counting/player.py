"""A reader who knows the truth, played on the review page itself.

They answer what the page asks, in its order, and never look for a fault unasked. They know what a
box shows only while its picture is on the screen. They mark by mouse, and answer by keyboard.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from playwright.sync_api import Browser, Page, Playwright

from flows.steps.paging import publish_with_page
from miv.clinic.cases.flags import Flags
from miv.clinic.cases.proposals import Doubts, Proposal, Terms
from miv.clinic.cases.result import Result
from storage.tables.columns import QUALITY, optional
from storage.tables.examinations import examinations_in

Truth = Callable[[str, int], str]
"""Maps a detection's id, and a position among its boxes, to a polyp, or to "" for a false box."""

# The page ignores an answer that comes sooner than a person could give it. This reader is quicker.
_NO_WAITING = "{ const wait = setTimeout; window.setTimeout = (run) => wait(run, 0); }"
_SCREEN = """async () => {
  const stage = document.getElementById("stage");
  while (stage.ariaBusy !== "false") await new Promise(setTimeout);
  const frames = (node) => [...node.querySelectorAll(".frame")].map(
    ({ dataset }) => [dataset.detection, Number(dataset.offset)]);
  return {
    kind: stage.dataset.kind,
    viewed: [...stage.querySelectorAll(".viewer")].flatMap(frames),
    cards: [...stage.querySelectorAll(".card")].map((card) => ({
      frames: frames(card),
      state: card.dataset.state,
      marked: card.querySelector(".mark").ariaChecked === "true",
    })),
  };
}"""


def chromium(playwright: Playwright) -> Browser:
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    return playwright.chromium.launch(executable_path=program)


def made_count(
    patient: str,
    frames: pd.DataFrame,
    p_polyp: Sequence[float],
    links: pd.DataFrame,
    terms: Terms,
    *,
    is_formed: bool = True,
) -> tuple[Flags, Proposal]:
    """Make an examination and its count to order, from rows with detection_id and group_id.

    links: detection_a, detection_b and likeness
    """
    rows = frames.drop(columns=["group_id", QUALITY], errors="ignore")
    listed = rows.astype(str) if len(rows) else rows.reindex([-1]).assign(patient_id=patient)
    ((heading, _),) = examinations_in(listed)
    flags = Flags(heading, rows, listed, is_formed)
    boxes = frames[["detection_id", "group_id"]].assign(
        p_polyp=np.array(p_polyp, float)[frames["group_id"].to_numpy(int) - 1],
        **{QUALITY: optional(frames, QUALITY, 0.0)},
    )
    pairs = links.assign(probability=links["likeness"])
    return flags, Proposal(boxes.set_axis(flags.numbers), pairs, terms, Doubts())


def open_review(
    browser: Browser, folder: Path, counted: Iterable[tuple[Flags, Proposal]]
) -> tuple[Page, Result]:
    """Write a result of these counts within `folder`, and open its offline page."""
    result = Result.open(folder / "result", create=True)
    result.add(counted)
    publish_with_page(result)
    return open_page(browser, (result.folder / "review.html").as_uri()), result


def open_page(browser: Browser, address: str) -> Page:
    """Open a review page at 1366 × 768, and give a name."""
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.add_init_script(_NO_WAITING)
    page.goto(address, timeout=0)
    page.keyboard.type("benchmark\n")
    page.wait_for_selector("#welcome", state="hidden")
    return page


class Player:
    """Plays one patient, and counts each kind of answer, and the marks."""

    def __init__(self, page: Page, truth: Truth) -> None:
        self.page, self.truth = page, truth
        self.done: Counter[str] = Counter()
        self.before_sheet: set[str] = set()
        """The true polyps that came up before the sheet of doubtful flags."""

    def sign(self) -> None:
        while (screen := self._screen())["kind"] != "finding":
            if screen["kind"] == "pair":
                left, right = (self.truth(*frame) for frame in screen["viewed"])
                self._answer("pairs", "y" if left == right else "n")
            elif screen["kind"] == "sheet":
                self._sift(screen["cards"])
            else:
                self._judge(screen["cards"])
        self._answer("signatures", "Shift+Enter")
        self._screen()

    def _screen(self) -> dict[str, Any]:
        return self.page.evaluate(_SCREEN)

    def _answer(self, kind: str, key: str) -> None:
        self.done[kind] += 1
        self.page.keyboard.press(key)

    def _click(self, card: int, selector: str) -> None:
        # Playwright's own click waits for several frames to be drawn, which takes most of the time.
        centre = """([card, selector]) => {
          const node = document.querySelectorAll(".card")[card].querySelector(selector);
          const { x, y, width, height } = node.getBoundingClientRect();
          return [x + width / 2, y + height / 2];
        }"""
        self.page.mouse.click(*self.page.evaluate(centre, [card, selector]))

    def _mark(self, cards: list[dict[str, Any]], wanted: list[bool]) -> None:
        for at, (card, is_wanted) in enumerate(zip(cards, wanted, strict=True)):
            if card["marked"] != is_wanted:
                self.done["marks"] += 1
                self._click(at, ".mark")

    def _sift(self, cards: list[dict[str, Any]]) -> None:
        wanted = [
            one["state"] == "doubtful" and bool(self.truth(*one["frames"][0])) for one in cards
        ]
        self._mark(cards, wanted)
        self._answer("sheet", "Enter" if any(wanted) else "x")

    def _judge(self, cards: list[dict[str, Any]]) -> None:
        """Cut a detection that shows two things. Failing that, keep the first polyp, or dismiss."""
        shown = [[self.truth(*frame) for frame in card["frames"]] for card in cards]
        if not self.done["sheet"]:
            self.before_sheet |= {polyp for own in shown for polyp in own if polyp}
        for at, own in enumerate(shown):
            if len(set(own)) > 1:
                self._click(at, ".frame")
                while self.truth(*self._screen()["viewed"][0]) == own[0]:
                    self.page.keyboard.press("ArrowRight")
                return self._answer("cuts", "c")
        first = next((own[0] for own in shown if own[0]), "")
        wanted = [own[0] == first for own in shown]
        self._mark(cards, [one and not all(wanted) for one in wanted])
        return self._answer("groups", "Enter" if first else "x")

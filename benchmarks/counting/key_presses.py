"""What a key press in the review costs, for a patient with 300 boxes and for one with 20,000.

Usage: python -m benchmarks.counting.key_presses

The cost is the processor time of the page's thread in Chromium, from the key to the drawn screen.
On the served page it includes sending the answer, which a reader's page does a moment later, and
often receiving the pictures that are fetched ahead.
The patients are generated: runs of two or three boxes, of which one in twenty is a likely polyp's.
"""

import tempfile
import threading
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.counting.player import chromium, made_count, open_page, open_review
from flows.desk.serving import ReviewServer
from miv.clinic.cases.flags import Flags
from miv.clinic.cases.proposals import Proposal, Terms
from miv.clinic.cases.result import Result
from storage.frames.boxes import CORNERS
from storage.tables.columns import SECONDS

BOXES = (300, 20_000)
_ROUNDS = 15
_POLYPS = 3
_PICTURES, _SIDE = 300, 256
_DRAWN = """async () => {
  while (document.getElementById("stage").ariaBusy !== "false") await new Promise(setTimeout);
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
}"""


def _patient(boxes: int, folder: Path) -> tuple[Flags, Proposal]:
    """Return an examination and its count, with five links for each detection."""
    rng, row = np.random.default_rng(0), np.arange(boxes)
    for number in range(_PICTURES):
        blots = Image.fromarray(rng.integers(256, size=(24, 24, 3), dtype=np.uint8))
        blots.resize((_SIDE, _SIDE)).save(folder / f"{number}.jpg")
    run = 2 * row // 5
    group = pd.factorize(np.where(run % 20, _POLYPS + run, run % _POLYPS), sort=True)[0] + 1
    frames = pd.DataFrame(
        {
            "patient_id": "p",
            "detection_id": run.astype(str),
            "group_id": group,
            "frame": 10 * run + row,
            SECONDS: (10 * run + row) / 4,
            "path": [str(folder / f"{number % _PICTURES}.jpg") for number in row],
            "confidence": rng.random(boxes),
            **dict(zip(CORNERS, (60, 60, 160, 160), strict=True)),
        }
    )
    p_polyp = np.where(np.arange(group.max()) < _POLYPS, 0.9, 0.1)
    ends = rng.integers(run.max(), size=(2, 5 * run.max())).astype(str)
    links = {"detection_a": ends[0], "detection_b": ends[1], "likeness": 0.1}
    return made_count("p", frames, p_polyp.tolist(), pd.DataFrame(links), Terms(matcher=""))


def _costs(page: Page) -> dict[str, float]:
    """Return each key's median cost in milliseconds. An answer is undone, to be given again."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def spent() -> float:
        page.evaluate(_DRAWN)
        metrics = session.send("Performance.getMetrics")["metrics"]
        return 1000 * next(one["value"] for one in metrics if one["name"] == "TaskDuration")

    def press(key: str) -> float:
        before = spent()
        page.keyboard.press(key)
        return spent() - before

    def measure(keys: dict[str, str]) -> dict[str, float]:
        rounds = [{name: press(key) for name, key in keys.items()} for _ in range(_ROUNDS)]
        return pd.DataFrame(rounds).median().to_dict()

    def answer_until(kind: str) -> None:
        keys = {"group": "Enter", "sheet": "x", "pair": "y"}
        while (shown := page.get_attribute("#stage", "data-kind")) != kind:
            press(keys[str(shown)])

    costs = measure({"keep a group": "Enter", "undo": "u"})
    answer_until("sheet")
    costs |= measure({"next flag": "ArrowDown", "mark": "Space", "undo a mark": "u"})
    costs |= measure({"dismiss a screen": "x", "undo that": "u"})
    answer_until("pair")
    costs |= measure({"merge a pair": "y", "undo the merge": "u"})
    answer_until("finding")
    return costs | measure({"type a size": "4", "rub it out": "Backspace"})


def _served_costs(browser: Browser, result: Result) -> dict[str, float]:
    server = ReviewServer.listen(result, 0)
    (thread := threading.Thread(target=server.run)).start()
    try:
        with open_page(browser, server.address) as page:
            page.keyboard.press("Enter")
            page.wait_for_selector("#desk")
            return _costs(page)
    finally:
        server.stop()
        thread.join()


def ratios() -> dict[str, float]:
    """Print the costs. Return how much more the mean key takes, in the file and when served."""
    costs = {}
    with sync_playwright() as playwright:
        browser = chromium(playwright)
        for boxes in BOXES:
            with tempfile.TemporaryDirectory() as scratch:
                page, result = open_review(browser, Path(scratch), [_patient(boxes, Path(scratch))])
                costs["file", f"{boxes:,} boxes"] = _costs(page)
                page.close()
                costs["served", f"{boxes:,} boxes"] = _served_costs(browser, result)
    table = pd.DataFrame(costs)
    table.loc["mean"] = table.mean()
    for way in ("file", "served"):
        own = table[way]
        print(f"{way}, ms\n{own.assign(ratio=own.iloc[:, 1] / own.iloc[:, 0]).round(1)}\n")
    return {way: table[way].iloc[-1, 1] / table[way].iloc[-1, 0] for way in ("file", "served")}


if __name__ == "__main__":
    ratios()

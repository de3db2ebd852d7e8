"""The commands on which a clinic waits, each timed whole."""

import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from playwright.sync_api import sync_playwright

from benchmarks.commands import MIV, Measured, measured, miv
from benchmarks.counting import key_presses
from benchmarks.counting.player import chromium
from benchmarks.speed.recording import write_recording
from benchmarks.speed.release import Release
from benchmarks.speed.shares import Row, share_in_graph
from benchmarks.speed.workloads import interleaved
from flows.matching.parts import MatcherParts
from miv.clinic.cases.arrivals import read_receipt, write_receipt
from miv.clinic.cases.result import Result
from miv.simulation.generated.recordings import write_boxes
from storage.store.examinations import read_embeddings
from storage.tables.examinations import Heading

_FEW, _MANY, _HELD = 2000, 20_000, 200
_NO_NETWORK = [sys.executable, Path(__file__).with_name("no_network.py")]


def start(folder: Path) -> list[Row]:
    print("start: commands that need no torch")
    with TemporaryDirectory(dir=folder) as scratch:
        table = write_boxes(Path(scratch), polyps_per_patient=[2], alarms=10)
        miv("identify", table, "--out", result := Path(scratch, "result"))
        lines = {"--help": [], "status": ["--result", result], "check": [table]}
        sides = {name: partial(miv, name, *rest) for name, rest in lines.items()}
        seconds = interleaved(
            5, torch=partial(measured, [sys.executable, "-c", "import torch"]), **sides
        )
    shares = ", ".join(f"{seconds[name] / seconds['torch']:.2f}×" for name in lines)
    work = "`miv --help`, `miv status`, `miv check` on a small table"
    return [Row(work, "importing torch", f"{shares} the time")]


def keys(_folder: Path) -> list[Row]:
    ratios = key_presses.ratios()
    figures = f"{ratios['file']:.1f}× the time in the file, {ratios['served']:.1f}× served"
    return [Row("a key press in the review, at 20,000 boxes", "the same at 300", figures)]


def identify(folder: Path) -> list[Row]:
    """Time one run of each side, since the release takes minutes."""
    release, products = Release.installed_in(folder / "release"), _products_in_network()
    tables = {boxes: write_recording(folder, boxes) for boxes in (_FEW, _MANY)}
    ours, rest, share = {}, {}, {}
    with TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        for boxes, table in tables.items():
            ours[boxes] = _identified([MIV], table, out := scratch / f"ours, {boxes}")
            (case,) = Result.open(out).cases()
            print(f"  {len(read_embeddings(case.folder).rows):,} boxes were encoded")
            answered = [*_NO_NETWORK, "--answers", out]
            rest[boxes] = _identified(answered, table, scratch / f"ours, no network, {boxes}")
            share[boxes] = products * (1 - rest[boxes].cpu_seconds / ours[boxes].cpu_seconds)
        whole = _identified([MIV], tables[_FEW], scratch / f"release, {_FEW}", release)
        out = scratch / f"release, no network, {_MANY}"
        try:
            seconds = _identified(_NO_NETWORK, tables[_MANY], out, release).seconds
            but_network = f"{seconds / rest[_MANY].seconds:.1f}× as fast"
        except MemoryError as error:
            but_network = f"not measured: the release was {error}"
    growth, memory = ours[_MANY].seconds / ours[_FEW].seconds, ours[_MANY].all_processes_gib
    return [
        Row(
            "`miv identify`, 2,000 boxes, from video to the review's first screen",
            "the release, with its `best`",
            f"{whole.seconds / ours[_FEW].seconds:.1f}× as fast",
            share[_FEW],
        ),
        Row(
            "the same at 20,000 boxes",
            "itself at 2,000",
            f"{growth:.1f}× the time, in {memory:.2f} GiB",
            share[_MANY],
        ),
        Row(
            "all but the network, at 20,000 boxes",
            "the release",
            but_network,
        ),
    ]


def _products_in_network() -> float:
    parts = MatcherParts(None, "cpu")
    _ = parts.encoder  # A machine traces it only once, and the release's matcher holds its own.
    return share_in_graph(parts.spec, parts.weights[0])


def _identified(
    command: Sequence[object], table: Path, out: Path, release: Release | None = None
) -> Measured:
    """Run `identify`, and open its page until that shows a frame."""
    line = [*command, "identify", table, "--out", out]
    line += ["--matcher", release.matcher] if release else []
    own = measured(line, release.environment if release else None)
    with sync_playwright() as playwright:
        page, began = chromium(playwright).new_page(), time.perf_counter()
        page.set_default_timeout(120_000)
        page.goto((out / "review.html").as_uri())
        page.keyboard.type("benchmark\n")  # It asks for a name.
        page.wait_for_function("() => [...document.images].some((own) => own.naturalWidth)")
        opening = time.perf_counter() - began
    detections = pd.read_csv(out / "counts.csv")["detections"].sum()
    print(f"identify, {out.name}: {own}", flush=True)
    print(f"  {detections:,} detections; the page then opens in {opening:.1f} s", flush=True)
    return replace(own, seconds=own.seconds + opening)


def intake(folder: Path) -> list[Row]:
    """Take the examination of 2,000 boxes in, alone and beside copies of it under other ids."""
    table = write_recording(folder, _FEW)
    with TemporaryDirectory(dir=folder) as scratch:
        inbox, empty, full = (Path(scratch, name) for name in ("inbox", "empty", "full"))
        _deliver(table, inbox / "new")
        alone = miv("intake", inbox, "--out", empty, "--settle", 0)
        (case,), result = Result.open(empty).cases(), Result.open(full, create=True)
        flags, proposal = case.flags(), case.proposal()
        copies = ((replace(flags, heading=Heading(f"held-{n}")), proposal) for n in range(_HELD))
        receipt = read_receipt(case.folder)
        for held in result.add(copies):  # Each seems to have come with a recording of its own.
            samples = tuple(sample._replace(digest=held.key) for sample in receipt.samples)
            write_receipt(
                held.folder, receipt.model_copy(update={"samples": samples, "folder": held.key})
            )
        result.publish()
        beside = miv("intake", inbox, "--out", full, "--settle", 0)
    print(f"intake, into an empty result: {alone}\nintake, into one of {_HELD}: {beside}")
    work, ratio = "a new examination in a result that holds 200", beside.seconds / alone.seconds
    return [Row(work, "the same in an empty result", f"{ratio:.2f}× the time")]


def _deliver(table: Path, folder: Path) -> None:
    """Write an examination's folder, with its boxes as a tracker's MOT file."""
    folder.mkdir(parents=True)
    shutil.copy(table.with_suffix(".mp4"), folder / "front.mp4")
    rows = pd.read_csv(table).eval("width = x_max - x_min\nheight = y_max - y_min")
    columns = ["frame", "track", "x_min", "y_min", "width", "height", "confidence"]
    rows = rows.assign(frame=rows["frame"] + 1, track=-1)[columns]
    rows.to_csv(folder / "front.txt", index=False, header=False)

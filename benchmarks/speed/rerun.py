"""The commands on which a user waits, timed whole, on generated frames.

Usage: python -m benchmarks.speed.waiting identify FOLDER
       python -m benchmarks.speed.waiting rerun FOLDER [MIV]

MIV is the `miv` command of another installation, such as a release's, to compare with.
"""

import shutil
import subprocess
import sys
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd
import torch
import yaml

from benchmarks.commands import MIV
from benchmarks.speed.workloads import interleaved, polyps_per_patient
from flows.matching.parts import MatcherParts
from miv.clinic.counting.threads import one_thread
from miv.simulation.generated.cohorts import write_cohort
from miv.simulation.generated.recordings import write_boxes
from storage.tables.boxes import Boxes
from storage.tables.columns import SECONDS
from storage.tables.frame_table import read_detections

ROUNDS = 3
_APART = 100_000  # Frames between two copies of a recording, once they are one.


def _miv(*arguments: object, command: str | Path = MIV) -> None:
    subprocess.run([command, *map(str, arguments)], check=True, capture_output=True)


@contextmanager
def _one_core_taken() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinning:
        try:
            yield
        finally:
            spinning.kill()


def identify(table: Path) -> None:
    def ours(*options: object, again: bool = False) -> None:
        if not again:
            shutil.rmtree(table.parent / "result", ignore_errors=True)
        _miv("identify", table, "--out", table.parent / "result", *options)

    def busy() -> None:
        with _one_core_taken():
            ours()

    again = partial(ours, "--hidden-share", 0.01, again=True)
    seconds = interleaved(ROUNDS, ours=ours, again=again) | interleaved(1, busy=busy)
    print(f"identify on {len(pd.read_csv(table)):,} boxes: {seconds['ours']:.0f} s")
    print(f"again, with nothing to encode: {seconds['again'] / seconds['ours']:.2f} × the time")
    print(f"with one core taken: {seconds['busy'] / seconds['ours']:.2f} × the time")


def counting(table: Path) -> None:
    """Count 2,000 and 20,000 boxes as one patient's, from noisy copies of a table's embeddings."""
    parts, frames = MatcherParts(None, "cpu"), read_detections(table).hashed().frames
    copies, embeddings = -(-20_000 // len(frames)), parts.embed(frames)
    frames = pd.concat([frames] * copies, keys=range(copies), names=["copy"]).reset_index("copy")
    frame = frames["frame"] + _APART * frames["copy"]
    hashes = frames["frame_hash"] + frames["copy"].astype(str)
    frames = frames.assign(frame=frame, frame_hash=hashes, **{SECONDS: frame / 4})
    values = torch.normal(embeddings.repeat(copies, 1), embeddings.std(0) / 2)

    def count(rows: int) -> None:
        with one_thread():
            parts.grouper.count(Boxes.of(frames[:rows]), values[:rows], 0.02)

    seconds = interleaved(ROUNDS, few=partial(count, 2000), many=partial(count, 20_000))
    tracemalloc.start()
    count(20_000)
    gib = tracemalloc.get_traced_memory()[1] / 2**30
    print(
        f"20,000 boxes: {seconds['many'] / seconds['few']:.1f} × 2,000, in {gib:.2f} GiB of arrays"
    )


def rerun(folder: Path, other: str | None = None) -> None:
    """Run a finished study again. It is made at 32 px and for one epoch, which no rerun sees."""
    manifest, config = folder / "cohort" / "manifest.csv", folder / "rerun.yaml"
    if not manifest.exists():
        write_cohort(manifest.parent, polyps_per_patient=polyps_per_patient().tolist())
    settings = {"features": [{"name": "resnet50", "image_size": 32}], "training": {"epochs": 1}}
    config.write_text(yaml.safe_dump(settings))
    run = ("run", manifest, "--preset", "paper", "--config", config, "--workspace")
    sides = {
        name: partial(_miv, *run, folder / name, command=command)
        for name, command in {"ours": MIV, "other": other}.items()
        if command
    }
    for first_run in sides.values():
        first_run()
    seconds = interleaved(ROUNDS, **sides)
    print(f"rerun: {seconds['ours']:.1f} s")
    if other:
        print(f"{seconds['ours'] / seconds['other']:.2f} × the time of {other}")


if __name__ == "__main__":
    if sys.argv[1] == "rerun":
        rerun(Path(sys.argv[2]).absolute(), *sys.argv[3:])
    else:
        boxes = write_boxes(Path(sys.argv[2]).absolute(), polyps_per_patient=[8], alarms=480)
        identify(boxes)
        counting(boxes)

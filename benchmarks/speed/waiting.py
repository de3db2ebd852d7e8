"""The commands on which a user waits, timed whole, beside a checkout of the first release.

Usage: python -m benchmarks.speed.waiting identify CLINICDB SIMULATORS FOLDER
       python -m benchmarks.speed.waiting rerun FOLDER
"""

import shutil
import subprocess
import sys
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml

from benchmarks.commands import MIV
from benchmarks.counting.bench import Bench, count_all
from benchmarks.counting.recordings import Third
from benchmarks.release import released_miv
from benchmarks.speed.workloads import interleaved, polyps_per_patient
from storage.cohorts.columns import SECONDS
from storage.cohorts.synthetic.cohorts import write_cohort

ROUNDS = 3
_APART = 100_000  # Frames between two simulated patients' recordings, once they are one.


def _miv(*arguments: object) -> None:
    subprocess.run([MIV, *map(str, arguments)], check=True, capture_output=True)


def _one_patient(made: Path, frames: int) -> Path:
    """Write a table that joins simulated recordings into one, with this many flagged frames."""
    boxes = pd.read_csv(made / "boxes.csv")
    frame = boxes["frame"] + _APART * pd.factorize(boxes["patient_id"])[0]
    boxes = boxes.assign(patient_id="one", frame=frame, time=frame / 4)
    boxes[pd.factorize(boxes["path"])[0] < frames].to_csv(made / f"{frames}.csv", index=False)
    return made / f"{frames}.csv"


@contextmanager
def _one_core_taken() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinning:
        try:
            yield
        finally:
            spinning.kill()


def identify(third: Third) -> None:
    folder, out = third.bench.folder, third.bench.folder / "waiting"
    long, short = _one_patient(third.usual, 1000), _one_patient(third.usual, 50)
    frames = pd.read_csv(long).drop_duplicates("path")[["patient_id", "frame", "path"]]
    detections = long.with_name("100-detections.csv")
    frames.assign(detection_id=np.arange(len(frames)) // 10).to_csv(detections, index=False)

    def ours(table: Path, *options: object, again: bool = False) -> None:
        if not again:
            shutil.rmtree(out, ignore_errors=True)
        _miv("identify", table, "--matcher", third.best.files.folder, "--out", out, *options)

    def busy() -> None:
        with _one_core_taken():
            ours(long)

    old = ("--matcher", third.released_matcher(), "--out", folder / "waiting-released")
    seconds = interleaved(1, busy=busy) | interleaved(
        ROUNDS,
        released=partial(released_miv, folder, "identify", detections, *old),
        given=partial(ours, detections),
        ours=partial(ours, long),
        again=partial(ours, long, "--hidden-share", 0.01, again=True),
        short=partial(ours, short),
        short_again=partial(ours, short, again=True),
        imports=partial(subprocess.run, [sys.executable, "-c", "import torch, timm, pandas"]),
    )
    print(f"identify against the release: {seconds['released'] / seconds['ours']:.2f}")
    print(f"given the same 100 detections: {seconds['released'] / seconds['given']:.2f}")
    print(f"with one core taken: {seconds['busy'] / seconds['ours']:.2f} × the time")
    print(
        f"50 frames, without encoding: {seconds['short_again'] / seconds['imports']:.2f} × imports"
    )


def counting(third: Third) -> None:
    """Count 500 and 5,000 boxes as one patient's, from embeddings."""
    parts = third.best
    frames, embeddings = third.bench.encoded(parts, third.usual / "boxes.csv")
    copies = -(-5000 // len(frames))
    frames = pd.concat([frames] * copies, keys=range(copies), names=["copy"]).reset_index("copy")
    frame = frames["frame"] + _APART * frames.groupby(["copy", "patient_id"]).ngroup()
    hashes = frames["frame_hash"] + frames["copy"].astype(str)
    frames = frames.assign(patient_id="one", frame=frame, frame_hash=hashes, **{SECONDS: frame / 4})
    frames, values = frames.reset_index(drop=True), torch.cat([embeddings] * copies)

    def count(boxes: int) -> None:
        count_all(frames[:boxes], values.__getitem__, parts.head, parts.rule)

    seconds = interleaved(3 * ROUNDS, few=partial(count, 500), many=partial(count, 5000))
    tracemalloc.start()
    count(5000)
    gib = tracemalloc.get_traced_memory()[1] / 2**30
    print(f"5,000 boxes: {seconds['many'] / seconds['few']:.1f} × 500, in {gib:.2f} GiB of arrays")


def rerun(folder: Path) -> None:
    """Run a finished study again. It is made at 32 px and for one epoch, which no rerun sees."""
    manifest, config = folder / "cohort" / "manifest.csv", folder / "rerun.yaml"
    if not manifest.exists():
        write_cohort(manifest.parent, polyps_per_patient=polyps_per_patient().tolist())
    settings = {"features": [{"name": "resnet50", "image_size": 32}], "training": {"epochs": 1}}
    config.write_text(yaml.safe_dump(settings))
    run = ("run", manifest, "--preset", "paper", "--config", config, "--workspace")
    sides = {
        "released": partial(released_miv, folder, *run, folder / "released"),
        "ours": partial(_miv, *run, folder / "ours"),
    }
    sides["released"]()
    if not (folder / "ours").exists():
        shutil.copytree(folder / "released", folder / "ours")
    sides["ours"]()
    seconds = interleaved(ROUNDS, **sides)
    print(f"rerun: {seconds['ours'] / seconds['released']:.2f} × the release's time")


if __name__ == "__main__":
    if sys.argv[1] == "rerun":
        rerun(Path(sys.argv[2]).absolute())
    else:
        bench = Bench(*map(Path, sys.argv[2:]))
        with bench.services():
            first = Third(bench, 1)
        identify(first)
        counting(first)

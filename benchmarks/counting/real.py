"""Two real sequences with a known count: Kvasir-Capsule's one polyp, and seq27's two.

Each third's matcher from recordings.py counts the capsule's frames, as boxes and cut into
detections. seq27 is counted only by the matcher that was not trained on it.

Usage: python -m benchmarks.counting.real CLINICDB SIMULATORS FOLDER KVASIR
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.counting.bench import Bench
from benchmarks.counting.recordings import THIRDS, Third
from flows import Matcher


def _read(table: Path) -> pd.DataFrame:
    rows = pd.read_csv(table)
    paths = [str(table.parent.absolute() / path) for path in rows["path"]]
    return rows.assign(path=paths).drop(columns="polyp_id", errors="ignore")


def _inputs(third: Third, kvasir: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    boxes = _read(kvasir / "boxes.csv").sort_values("frame")
    yield "capsule, boxes", boxes
    for count in (5, 11, 27):
        cut = boxes.assign(detection_id=np.arange(len(boxes)) * count // len(boxes))
        cut = cut[["patient_id", "detection_id", "frame", "path"]]
        yield f"capsule, {count} detections", cut
        anew = cut.assign(frame=cut.groupby("detection_id").cumcount())
        yield f"capsule, {count} detections, each numbered from 0", anew
    if not pd.read_csv(third.cohort)["polyp_id"].str.startswith("seq27").any():
        yield "seq27", _read(third.bench.clinicdb / "boxes.csv").query("patient_id == 'seq27'")


def main(bench: Bench, kvasir: Path) -> None:
    with bench.services():
        thirds = [Third(bench, number) for number in THIRDS]
    table, counts = bench.folder / "real.csv", {}
    for third in thirds:
        for name, rows in _inputs(third, kvasir):
            rows.to_csv(table, index=False)
            counts[name, third.number] = Matcher(third.best).identify(table).counts.iloc[0, 1:]
    print(pd.DataFrame(counts).T.sort_index().to_string())


if __name__ == "__main__":
    main(Bench(*map(Path, sys.argv[1:4])), Path(sys.argv[4]))

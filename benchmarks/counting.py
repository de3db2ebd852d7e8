"""Counting on real frames: train on two thirds of ClinicDB, and count on the other third.

A seed moves the split, the exemplars and the training; the examinations stay the same.

Usage: python -m benchmarks.counting CLINICDB SIMULATORS FOLDER [METHOD...]
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from features.encoder import Encoder
from flows import Matcher
from flows.runtime.api import prefect_api
from flows.runtime.cluster import working
from flows.study import study
from storage.files.layout import Workspace
from storage.frames.sources import Frame

METHODS = {
    "paper": ("quick", {"grid": {"poolings": ["dba_l1"], "heads": [2]}}),
    "cosine": ("quick", {"grid": {"poolings": ["cosine"]}}),
    "best": ("best", {}),
    "quick": ("quick", {}),
}
SEEDS = range(2)
FIGURES = ["pair_auc", "polyps_hidden", "duplicates_found", "exact_count_rate"]

_encode, _encoded = Encoder.encode, {}


def _encode_once(encoder: Encoder, frames: list[Frame]) -> Iterator[tuple[np.ndarray, None]]:
    """Matchers that share an encoder examine the same frames, which takes most of the time."""
    known = _encoded.setdefault(encoder.spec.fingerprint, {})
    new = [frame for frame in frames if frame.frame_hash not in known]
    rows = (row for batch, _ in _encode(encoder, new) for row in batch)
    known.update(zip((frame.frame_hash for frame in new), rows, strict=True))
    yield np.stack([known[frame.frame_hash] for frame in frames]), None


def measure(
    clinicdb: Path, simulators: Path, folder: Path, style: str, fold: int, method: str, seed: int
) -> dict[str, object]:
    def exams(*arguments: object) -> str:
        command = [sys.executable, simulators / "exams.py", *arguments]
        return subprocess.check_output(list(map(str, command)), text=True)

    cohort, made, result = (folder / f"{style}-{fold}" / p for p in ("cohort", "exams", "result"))
    for command, out in {"cohort": cohort, "make": made}.items():
        if not out.exists():
            exams(command, clinicdb / "manifest.csv", out, "--style", style, "--fold", f"{fold}/3")
    # The workspace would otherwise carry a patient's split from one third's cohort to the next.
    shutil.rmtree(folder / "workspace" / "splits", ignore_errors=True)
    preset, settings = METHODS[method]
    settings = settings | {"seed": seed, "splits": {"seed": seed}}
    name = f"{method}-{style}-{fold}-{seed}"
    trained = study(cohort / "manifest.csv", preset, settings, folder / "workspace", name)
    with patch.object(Encoder, "encode", _encode_once):
        found = Matcher.load(trained / "matcher").identify(made / "detections.csv")
    result.mkdir(exist_ok=True)
    found.pairs.to_csv(result / "pairs.csv", index=False)
    found.groups.to_csv(result / "groups.csv", index=False)
    row = {"method": method, "style": style, "fold": fold, "seed": seed}
    row |= json.loads(exams("score", made, result))
    print(row, flush=True)
    return row


def main(clinicdb: Path, simulators: Path, folder: Path, methods: list[str]) -> None:
    runs = product(("plain", "levelled"), (1, 2, 3), methods, SEEDS)
    with prefect_api(), working(Workspace.at(folder / "workspace")):
        table = pd.DataFrame([measure(clinicdb, simulators, folder, *run) for run in runs])

    def spread(over: str) -> pd.DataFrame:
        means = table.groupby(["style", "method", over], sort=False)[FIGURES].mean()
        return means.groupby(["style", "method"], sort=False).std().round(3).astype(str)

    means = table.groupby(["style", "method"], sort=False)[FIGURES].mean().round(3).astype(str)
    print("\nmean (SD over folds, SD over seeds)")
    print((means + " (" + spread("fold") + ", " + spread("seed") + ")").to_string())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), sys.argv[4:] or list(METHODS))

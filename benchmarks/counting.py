"""Counting on real frames: train `quick` on two thirds of ClinicDB, and count on the other third.

Usage: python -m benchmarks.counting FOLDER [STYLE...]
"""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd

from benchmarks.commands import CLINICDB, SHARED, miv


def exams(*arguments: object) -> str:
    command = [sys.executable, SHARED / "tools" / "exams.py", *arguments]
    return subprocess.check_output(list(map(str, command)), text=True)


def measure(folder: Path, style: str, fold: int) -> dict[str, float]:
    name = f"{style}-{fold}"
    cohort, made, result = (folder / name / part for part in ("cohort", "exams", "result"))
    choice = ("--style", style, "--fold", f"{fold}/3")
    exams("cohort", CLINICDB, cohort, *choice)
    exams("make", CLINICDB, made, *choice)
    # A workspace for each, since a shared one would carry a split from one cohort to the next.
    workspace = folder / name / "workspace"
    miv("run", cohort / "manifest.csv", "--workspace", workspace)
    matcher = workspace / "studies" / "quick" / "matcher"
    miv("identify", made / "detections.csv", "--matcher", matcher, "--out", result)
    return json.loads(exams("score", made, result))


def main(folder: Path, styles: list[str]) -> None:
    for style in styles:
        table = pd.DataFrame({f"{k}/3": measure(folder, style, k) for k in (1, 2, 3)})
        print(f"\n{style}\n{table.assign(mean=table.mean(axis=1)).round(3)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["plain", "levelled"])

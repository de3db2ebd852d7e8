"""Counting from boxes, on recordings simulated from ClinicDB's frames.

For each third of the sequences, matchers are trained on the other two, and count this third's
patients. The first table has `best` and what each of its parts gains. The second compares it with
the first release and the paper's method, on the first patients of the same recordings.

Usage: python -m benchmarks.counting.recordings CLINICDB SIMULATORS FOLDER [--no-baselines]
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd

from benchmarks.counting.bench import Bench, no_guard, print_means, share_in_range
from benchmarks.counting.detections import METHODS
from benchmarks.release import released_miv
from flows.matching.parts import MatcherParts
from miv.counting.tracking import MOST_MISSED
from storage.cohorts.columns import DETECTION_KEYS, SECONDS
from storage.frames.boxes import CORNERS

THIRDS = (1, 2, 3)
SEED = 11  # Of the recordings that are scored. The method was chosen on others.
CROWDED_PATIENTS, COMPARED_PATIENTS = 10, 10
FIGURES = ["polyps_hidden", "boxes_misplaced", "fragmentation_rate", "exact_count_rate"]

Rows = Iterator[tuple[str, dict[str, float]]]


class Third:
    """One third's cohort, recordings and matcher."""

    def __init__(self, bench: Bench, number: int) -> None:
        def simulated(name: str, command: str, *options: object) -> Path:
            fold = ("--fold", f"{number}/3")
            return bench.simulated(f"{name}{number}", "recordings", command, *fold, *options)

        self.bench, self.number = bench, number
        self.cohort = simulated("cohort", "cohort") / "manifest.csv"
        self.usual = simulated("usual", "make", "--seed", SEED)
        self.crowded = simulated(
            "crowded", "make", "--crowded", "--patients", CROWDED_PATIENTS, "--seed", SEED
        )
        self.best = self.matcher(self.cohort, "best")

    def matcher(self, cohort: Path, name: str, **settings: Any) -> MatcherParts:
        return MatcherParts(self.bench.trained(cohort, f"{name}{self.number}", **settings), "auto")

    def count(
        self, parts: MatcherParts, table: Path, *, without: Sequence[str] = ()
    ) -> dict[str, float]:
        """Score a matcher on a table of boxes, less some of its columns."""
        tables = self.bench.counted(parts, table, without)
        tables = tables._replace(frames=_with_truth(tables.frames, table.parent))
        return self.scores(tables.frames) | {"in_range": share_in_range(tables)}

    def scores(self, boxes: pd.DataFrame) -> dict[str, float]:
        scores = self.bench.scores(boxes)
        return {name: scores[name] for name in FIGURES}

    def parts_of_best(self) -> Rows:
        usual, best, rule = self.usual / "boxes.csv", self.best, self.best.rule
        yield "usual patients", self.count(best, usual)
        yield "crowded", self.count(best, self.crowded / "boxes.csv")
        unlabelled = self.cohort.with_name("unlabelled.csv")
        pd.read_csv(self.cohort).drop(columns="polyp_id").to_csv(unlabelled, index=False)
        yield "trained without polyp_id", self.count(self.matcher(unlabelled, "unlabelled"), usual)

        yield "without time", self.count(best, usual, without=[SECONDS])
        yield (
            "crowded, without time",
            self.count(best, self.crowded / "boxes.csv", without=[SECONDS]),
        )
        uncropped = {kind: own for kind, own in rule.scorings.items() if "boxes" not in kind}
        with patch.object(best, "rule", replace(rule, scorings=uncropped)):
            yield "without the crop", self.count(best, usual)
        with no_guard():
            yield "without the guard", self.count(best, usual)
        with patch("flows.matching.export.altered_rows", return_value=None):
            unaltered = self.matcher(self.cohort, "unaltered")
        yield "without altered copies", self.count(unaltered, usual)
        with patch("miv.counting.fitting.study.LEARNED_POOLINGS", ()):
            by_pairs = self.matcher(self.cohort, "pairs")
        with patch.multiple(best, head=by_pairs.head, rule=by_pairs.rule):
            yield "without the learned score", self.count(best, usual)

    def baselines(self) -> Rows:
        boxes = pd.read_csv(self.usual / "boxes.csv")
        boxes = boxes[boxes["patient_id"].isin(boxes["patient_id"].unique()[:COMPARED_PATIENTS])]
        boxes.to_csv(first := self.usual / "first.csv", index=False)
        yield "best", self.count(self.best, first)
        # The other two read no boxes, so they are given runs cut by time.
        boxes, runs = _in_runs(boxes), self.usual / "runs.csv"
        boxes.drop_duplicates(DETECTION_KEYS).drop(columns=CORNERS).to_csv(runs, index=False)

        def scored(groups: pd.DataFrame) -> dict[str, float]:
            return self.scores(_with_truth(boxes.merge(groups), self.usual))

        paper = self.matcher(self.cohort, "paper", **METHODS["paper"])
        yield "the paper's method", scored(self.bench.counted(paper, runs).groups)
        with patch("miv.counting.fitting.study.aligned", lambda heads, *_, to: heads):
            raw = self.matcher(self.cohort, "raw", **METHODS["paper"])
        yield "the same, with raw logits", scored(self.bench.counted(raw, runs).groups)
        if not (result := self.usual / "released").exists():
            options = ("--matcher", self.released_matcher(), "--out", result)
            released_miv(self.bench.folder, "identify", runs, *options)
        yield "the first release", scored(pd.read_csv(result / "groups.csv"))

    def released_matcher(self) -> Path:
        """Return the first release's `best`, trained by that release on this third's cohort."""
        workspace = self.bench.folder / f"released{self.number}"
        if not (matcher := workspace / "studies" / "best" / "matcher").exists():
            options = ("--preset", "best", "--workspace", workspace)
            released_miv(self.bench.folder, "run", self.cohort, *options)
        return matcher


def _in_runs(boxes: pd.DataFrame) -> pd.DataFrame:
    """Make a detection of each run of frames with no long gap."""
    stream = [boxes["patient_id"], boxes["camera"]]
    runs = (~(boxes.groupby(stream)["frame"].diff() <= MOST_MISSED + 1)).groupby(stream).cumsum()
    return boxes.assign(detection_id=boxes["camera"].astype(str) + "-" + runs.astype(str))


def _with_truth(boxes: pd.DataFrame, made: Path) -> pd.DataFrame:
    truth = pd.read_csv(made / "truth.csv", index_col="box_id")["polyp_id"]
    return boxes.assign(polyp=boxes["box_id"].map(truth))


def main(bench: Bench, *, baselines: bool) -> None:
    with bench.services():
        thirds = [Third(bench, number) for number in THIRDS]
        for table in [Third.parts_of_best, *[Third.baselines] * baselines]:
            rows = ({"": name, "third": t.number, **row} for t in thirds for name, row in table(t))
            print_means(rows, [""])


if __name__ == "__main__":
    main(Bench(*map(Path, sys.argv[1:4])), baselines="--no-baselines" not in sys.argv)

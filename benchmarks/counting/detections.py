"""Counting ready-made detections: train on two thirds of ClinicDB, and count on the other third.

Usage: python -m benchmarks.counting.detections CLINICDB SIMULATORS FOLDER [METHOD...]
"""

import sys
from importlib import import_module
from itertools import product
from pathlib import Path

from benchmarks.counting.bench import Bench, print_means
from flows.matching.parts import MatcherParts

METHODS = {
    "best": {"preset": "best"},
    "paper": {"preset": "quick", "grid": {"poolings": ["dba_l1"], "heads": [2]}},
}
FIGURES = ["pair_auc", "polyps_hidden", "duplicates_found", "exact_count_rate"]


def measure(bench: Bench, style: str, third: int, method: str) -> dict[str, object]:
    options = ("--style", style, "--fold", f"{third}/3")
    cohort, made = (
        bench.simulated(f"{style}-{command}{third}", "exams", command, *options)
        for command in ("cohort", "make")
    )
    matcher = bench.trained(cohort / "manifest.csv", f"{method}-{style}-{third}", **METHODS[method])
    parts = MatcherParts(matcher, "auto")
    found = bench.counted(parts, made / "detections.csv")
    found.pairs.to_csv(made / "pairs.csv", index=False)
    found.groups.to_csv(made / "groups.csv", index=False)
    scores = import_module("exams").score(made, made)
    return {"style": style, "method": method, "third": third} | {
        name: scores[name] for name in FIGURES
    }


def main(bench: Bench, methods: list[str]) -> None:
    runs = product(("plain", "levelled"), (1, 2, 3), methods)
    with bench.services():
        print_means((measure(bench, *run) for run in runs), ["style", "method"])


if __name__ == "__main__":
    main(Bench(*map(Path, sys.argv[1:4])), sys.argv[4:] or list(METHODS))

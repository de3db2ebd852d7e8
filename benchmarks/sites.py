"""`best` at imitated new sites: with no guard, with the guard, and after `calibrate`.

For each third of ClinicDB, the matcher is made from the other two as they are. Half of the third
calibrates it, and the other half is examined, both in the site's look; then the halves swap.

Usage: python -m benchmarks.sites CLINICDB FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from miv.counting.calibration import calibrate_labelled, calibrate_unlabelled
from miv.counting.examinations import one_thread, simulate_examinations
from miv.counting.grouping import counting_figures

from benchmarks.embeddings import embedded
from benchmarks.looks import LOOKS, clinicdb_with
from benchmarks.thirds import THIRDS, design_without
from flows.config.files import load_config
from miv.counting.rule import Rule, fit_rule
from miv.counting.site import SimulatedExamination
from miv.counting.thresholds import point_for
from miv.design.exemplars import Polyps
from miv.heads.cosine import CosineHead
from miv.heads.interface import Head
from storage.workspace.splits import TEST

BEST = load_config("best", None)
SHARE = BEST.counting.hidden_share


def at_site(
    head: Head, rule: Rule, values: torch.Tensor, known: Polyps, new: Polyps
) -> dict[str, dict[str, float]]:
    def examine(under: Rule, *, borrow: bool = True) -> list[SimulatedExamination]:
        rng = np.random.default_rng(0)
        return simulate_examinations(
            head, under.site, values, new, rounds=10, borrow=borrow, rng=rng
        )

    def figures(under: Rule) -> dict[str, float]:
        simulated, guard = examine(under), under.guard
        return under.figures(simulated, SHARE) | {
            "warned": np.mean([guard.novelty(t.distance) > guard.limit for t in simulated]),
            "found_alone": under.figures(examine(under, borrow=False), SHARE)["duplicates_found"],
        }

    raw = [one.examination for one in examine(rule)]
    return {
        "no guard": counting_figures(raw, point_for(rule.points, SHARE).threshold),
        "guard": figures(rule),
        "unlabelled": figures(calibrate_unlabelled(rule, values, known).rule),
        "reviewed": figures(
            calibrate_labelled(rule, head, values, known, has_duplicates=True).rule
        ),
    }


def measure(clinicdb: Path, looks: dict[str, torch.Tensor]) -> Iterator[dict[str, object]]:
    for third in THIRDS:
        (design, away), home = design_without(clinicdb, third, 0), looks["same"]
        heads = {
            f: CosineHead.fit(BEST.heads[0], home, design.training_polyps(f)) for f in design.folds
        }
        rule, unseen = (
            fit_rule(design, heads, home, settings=BEST.heads[0], chosen=1)[0],
            design.polyps_in(TEST),
        )
        for half in (0, 1):
            # The study's own test patients join those who calibrate.
            new = np.isin(unseen.patient, away.patient[half::2])
            for look, values in looks.items():
                found = at_site(heads[1], rule, values, unseen.where(~new), unseen.where(new))
                yield from ({"look": look, "matcher": name, **row} for name, row in found.items())


def main(clinicdb: Path, folder: Path) -> None:
    (features,) = BEST.features
    looks = {
        k: embedded(features, clinicdb_with(clinicdb, k, folder)["path"], folder) for k in LOOKS
    }
    with one_thread():
        table = (
            pd.DataFrame(measure(clinicdb, looks)).groupby(["look", "matcher"], sort=False).mean()
        )
    shown = ["pair_auc", "polyps_hidden", "duplicates_found", "warned", "found_alone"]
    print(table[shown].round(3).to_string())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

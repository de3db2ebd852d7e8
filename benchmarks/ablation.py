"""What each part of `best` gains, on validation patients, and what it costs in time.

Usage: python -m benchmarks.ablation CLINICDB FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from miv.counting.examinations import one_thread, repeated_folds, simulate_examinations
from miv.counting.grouping import pooled_pairs

from benchmarks.embeddings import embedded, seconds_per_frame
from benchmarks.looks import clinicdb_with
from benchmarks.thirds import THIRDS, design_without
from flows.config.files import load_config
from flows.config.settings import Features
from miv.counting.site import Site
from miv.counting.thresholds import operating_points, point_for
from miv.heads.cosine import CosineHead
from miv.results.metrics import auc
from miv.settings import HeadSettings

BEST = load_config("best", None).features[0].model_dump()
WITHOUT = {
    "nothing": {},
    "whitening": {},
    "ResNet-50": {"join": []},
    "DINOv2": {**BEST["join"][0], "join": []},
    "middle layers": {"layers": ["output"], "join": [{"model": "resnet50"}]},
    "four turns": {"turns": 1},
    "the disc": {"framing": "masked"},
    "levelling": {"levelled": False},
}
LOOKS = ("same", "rolled", "colour")


def figures(
    clinicdb: Path, head: HeadSettings, looks: dict[str, torch.Tensor]
) -> Iterator[dict[str, object]]:
    """Fit on the frames as they are, and rank each look's pairs out of fold."""
    for third in THIRDS:
        polyps = design_without(clinicdb, third, 0)[0].validation_polyps
        scored = {look: [] for look in looks}
        for rest, held in repeated_folds(
            polyps, folds=3, repeats=4, rng=np.random.default_rng(third)
        ):
            fitted = CosineHead.fit(head, looks["same"], rest), Site.fit(looks["same"], rest)
            for look, values in looks.items():
                rng = np.random.default_rng(len(scored[look]))
                simulated = simulate_examinations(
                    *fitted, values, held, rounds=4, borrow=True, rng=rng
                )
                scored[look] += [one.examination for one in simulated]
        for look, examinations in scored.items():
            found = point_for(operating_points(examinations), 0.02).duplicates_found
            yield {"look": look, "pair AUC": auc(*pooled_pairs(examinations)), "found": found}


def main(clinicdb: Path, folder: Path) -> None:
    paths, rows = {look: clinicdb_with(clinicdb, look, folder)["path"] for look in LOOKS}, {}
    for part, changes in WITHOUT.items():
        features = Features(**BEST | changes)
        looks = {look: embedded(features, own, folder) for look, own in paths.items()}
        with one_thread():
            head = HeadSettings("cosine" if part == "whitening" else "whitened")
            means = pd.DataFrame(figures(clinicdb, head, looks)).groupby("look", sort=False).mean()
            cost = 1000 * seconds_per_frame(features, paths["same"][:32])
        rows[part] = {**means.stack().round(3), ("a frame", "ms"): round(cost)}
    print(pd.DataFrame(rows).T.rename_axis("without").to_string())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

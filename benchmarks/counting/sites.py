"""`best` at imitated new sites: with no guard, with the guard, and after `calibrate`.

Every sequence of ClinicDB is simulated as one recording, and saved in each site's look. For each
third, the matcher is trained on the other two thirds as they are. Patients are then put together
from this third's recordings. It is calibrated on those recordings' boxes, with no labels.

The site `real` is the frames as they are, under a matcher that was trained on synthetic frames.

Usage: python -m benchmarks.counting.sites CLINICDB SIMULATORS FOLDER
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from benchmarks.counting.bench import Bench, count_all, no_guard, print_means
from benchmarks.counting.looks import LOOKS, with_look
from benchmarks.counting.recordings import THIRDS, Third
from flows.matching.parts import MatcherParts
from miv.counting.fitting.calibration import calibrate_on_boxes
from miv.counting.fitting.examinations import one_thread
from miv.counting.rule import Rule
from miv.results.metrics import auc
from storage.cohorts.columns import DETECTION_KEYS, SECONDS
from storage.cohorts.synthetic.recordings import write_box_cohort

SEVERAL = [2] * 12 + [3] * 7 + [4] * 5 + [5] * 3 + [6] * 3
"""Scenes for each patient, about as among the paper's patients with several polyps."""

Recorded = tuple[pd.DataFrame, Tensor]


def patients_of(site: Recorded, scenes: Sequence[Sequence[str]]) -> Recorded:
    """Give each patient these scenes, starting seconds to hours after one another."""
    (frames, embeddings), rng, parts = site, np.random.default_rng(0), []
    for patient, own in enumerate(scenes):
        starts = np.exp(rng.uniform(np.log(2), np.log(5400), len(own))).cumsum()
        for scene, start in zip(own, starts, strict=True):
            rows = frames[frames["scene"] == scene]
            seconds = rows[SECONDS] - rows[SECONDS].min() + start
            # Each scene gets cameras of its own, so that no two have the same frame number.
            camera = scene + rows["camera"]
            parts.append(
                rows.assign(patient_id=f"{patient:03d}", camera=camera, **{SECONDS: seconds})
            )
    table = pd.concat(parts)
    return table.reset_index(drop=True), embeddings[table.index.tolist()]


def at_site(
    bench: Bench, parts: MatcherParts, site: Recorded, third: int
) -> Iterator[tuple[str, dict[str, float]]]:
    frames = site[0].assign(scene=site[0]["polyp"].str.rsplit("-", n=1).str[0])
    site, rng = (frames, site[1]), np.random.default_rng(third)
    scenes = sorted(set(frames["scene"]))[third - 1 :: 3]
    several = patients_of(site, [rng.permutation(scenes)[:size] for size in SEVERAL])
    each = patients_of(site, [[scene] for scene in scenes])

    def figures(rule: Rule) -> dict[str, float]:
        many, single = (
            count_all(rows, values.__getitem__, parts.head, rule)
            for rows, values in (several, each)
        )
        alone = single.frames.groupby("patient_id").filter(lambda own: own["polyp"].nunique() == 1)
        scores, polyp = (
            bench.scores(many.frames),
            many.frames.groupby(DETECTION_KEYS[:2])["polyp"].first(),
        )
        a, b = (
            polyp[list(zip(many.pairs["patient_id"], many.pairs[f"detection_{side}"], strict=True))]
            for side in "ab"
        )
        return {
            "pair AUC": auc(a.to_numpy() == b.to_numpy(), many.pairs["probability"].to_numpy()),
            "several: hidden": scores["polyps_hidden"],
            "several: exact": scores["exact_count_rate"],
            "one: exact": bench.scores(alone)["exact_count_rate"],
            "unfamiliar": many.counts["unfamiliar"].mean(),
        }

    with no_guard():
        yield "no guard", figures(parts.rule)
    yield "guard", figures(parts.rule)
    with one_thread():
        calibrated = calibrate_on_boxes(parts.rule, *each).rule
    yield "calibrated", figures(calibrated)


def main(bench: Bench) -> None:
    manifest = bench.simulated("site", "recordings", "cohort") / "manifest.csv"
    with bench.services():
        best = {number: Third(bench, number).best for number in THIRDS}
        drawn = write_box_cohort(bench.folder / "synthetic", polyps_per_patient=[1, 2, 2, 3] * 4)
        synthetic = MatcherParts(bench.trained(drawn, "synthetic"), "auto")
    sites = [(look, look, best) for look in LOOKS] + [
        ("real", "same", dict.fromkeys(THIRDS, synthetic))
    ]
    rows = [
        {"site": name, "matcher": how, "third": third, **figures}
        for name, look, matchers in sites
        for third, parts in matchers.items()
        for how, figures in at_site(
            bench, parts, bench.encoded(parts, with_look(manifest, look)), third
        )
    ]
    print_means(rows, ["site", "matcher"])


if __name__ == "__main__":
    main(Bench(*map(Path, sys.argv[1:])))

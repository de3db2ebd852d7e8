"""Patients whose embeddings have a known geometry, so that counting is tested without an encoder.

A frame is its patient, its place and its passage, plus noise and a strong change of light in two
directions. A crop is the same with the polyp for the place.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from miv.counting.boxes import Boxes
from miv.counting.evidence import gather_evidence
from miv.counting.fitting.examinations import Labelled
from miv.counting.fitting.figures import Tally, tally
from miv.counting.fitting.study import fit_rule
from miv.counting.rule import Compared
from miv.counting.tables import count_tables
from miv.design.design import Design, usable_polyps
from miv.heads.cosine import CosineHead
from miv.settings import ExemplarSettings, HeadSettings

WIDTH = 48
LIGHT = np.random.default_rng(0).normal(size=(2, 2 * WIDTH))
ELSEWHERE = torch.tensor(np.random.default_rng(1).normal(size=2 * WIDTH) * 2).float()
BOX = {"x_min": 10.0, "y_min": 10.0, "x_max": 40.0, "y_max": 40.0}


@dataclass
class World:
    frames: pd.DataFrame
    embeddings: torch.Tensor

    @property
    def polyps(self):
        return usable_polyps(self.frames, ExemplarSettings())[0]

    def without(self, *columns):
        return World(self.frames.drop(columns=list(columns)), self.embeddings)

    def shifted(self):
        return World(self.frames, self.embeddings + ELSEWHERE)


def world(seed, polyps, *, passages=2, length=3, noise=0.6, kinship=0.0):
    """`polyps` holds each patient's number. `kinship` makes one patient's polyps alike."""
    rng, rows, values = np.random.default_rng(seed), [], []

    def random(*shape):
        return rng.normal(size=(*shape, 2 * WIDTH))

    for patient, count in enumerate(polyps):
        colon = kinship * random()
        for polyp in range(count):
            look = colon + random()
            for passage in range(passages):
                start = 1000 * (passage * count + polyp)
                ids = (f"{patient:03d}", f"{polyp:02d}", f"{polyp}-{passage}")
                rows += [(*ids, start + n, f"{seed}-{ids}-{n}") for n in range(length)]
                light = rng.normal(size=(length, 2)) @ LIGHT
                values.append(look + noise * (0.5 * random() + random(length)) + light)
    columns = ["patient_id", "polyp_id", "detection_id", "frame", "frame_hash"]
    frames = pd.DataFrame(rows, columns=columns).assign(path="x.jpg", **BOX)
    frames["time_seconds"] = frames["frame"] / 4
    return World(frames, torch.tensor(np.concatenate(values)).float())


def plain(*arguments, **options):
    """A world with neither boxes nor times."""
    return world(*arguments, **options).without(*BOX, "time_seconds")


def design_of(cohort):
    splits = {patient: n % 4 for n, patient in enumerate(cohort.frames["patient_id"].unique())}
    return Design(cohort.frames, splits, ExemplarSettings(), 0)


def fitted(cohort, pooling="whitened"):
    """Return a head and a rule. A quarter of the patients are the test set."""
    design, settings, values = design_of(cohort), HeadSettings(pooling), cohort.embeddings
    heads = {f: CosineHead.fit(settings, values, design.training_polyps(f)) for f in design.folds}
    labelled = Labelled.of(cohort.frames)
    return heads[1], fit_rule(
        design, labelled, heads, values, settings=settings, chosen=1, views=2
    )[0]


def counted(matcher, new, share=0.02):
    """Count each patient as `identify` does."""
    return [
        count_tables(patient, new.frames.iloc[rows], new.embeddings[rows], *matcher, share)
        for patient, rows in new.frames.groupby("patient_id").indices.items()
    ]


def figures(matcher, new, share=0.02):
    """Group each patient's detections as `counted` does, only faster, and score the groups."""
    (head, rule), boxes, rows = matcher, Boxes.of(new.frames), []
    whitened, seen = rule.site.whitened(new.embeddings), defaultdict(list)
    for (patient, polyp, _), own in new.frames.groupby(list(new.frames)[:3]).indices.items():
        seen[patient].append((int(polyp), own))
    for own in seen.values():
        truth, detections = zip(*own, strict=True)
        evidence = gather_evidence(boxes, detections, most=rule.most_frames)
        compared = Compared.of(whitened, evidence, None if rule.is_learned else head)
        merges, thresholds = rule.merged(compared)[1], rule.scoring(evidence).thresholds(share)
        low, chosen, high = (tally(np.array(truth), merges.groups(at)) for at in thresholds)
        is_far = rule.guard.novelty(compared.distance[0]) > rule.guard.limit
        rows.append((*chosen, low.groups <= chosen.polyps <= high.groups, is_far))
    each = pd.DataFrame(rows, columns=[*Tally._fields, "in_range", "unfamiliar"])
    return {
        "hidden": each["hidden"].sum() / each["polyps"].sum(),
        "found": each["found"].sum() / max(each["duplicates"].sum(), 1),
        "exact": (each["groups"] == each["polyps"]).mean(),
        "in_range": each["in_range"].mean(),
        "unfamiliar": each["unfamiliar"].mean(),
    }

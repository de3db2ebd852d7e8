"""Patients whose embeddings have a known geometry, so that counting is tested without an encoder.

A frame is its patient, its place and its passage, plus noise and a strong change of light in two
directions. A crop is the same with the polyp for the place, and all polyps' crops share a look.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch

from flows.matching.examples import examples_of
from flows.matching.proposing import proposal_of
from miv.clinic.cases.flags import Flags
from miv.clinic.cases.proposals import Terms
from miv.clinic.cases.tables import CountTables
from miv.clinic.counting.fitting.choice import fit_grouper
from miv.clinic.counting.fitting.crossfit import UNFITTED
from miv.clinic.counting.fitting.examples import Trial
from miv.clinic.counting.fitting.figures import score
from miv.clinic.counting.fitting.sites import fit_site
from miv.clinic.counting.grouper import Grouper
from miv.settings import ExemplarSettings
from miv.simulation.recordings import Recording
from miv.verification.design.design import Design
from storage.tables.boxes import Boxes, rows_by_label
from storage.tables.examinations import Heading

WIDTH, SHARE = 128, 0.02
LIGHT = np.random.default_rng(0).normal(size=(2, 2 * WIDTH))
POLYP = np.r_[np.zeros(WIDTH), np.random.default_rng(2).normal(size=WIDTH) / 2]
ELSEWHERE = torch.tensor(np.random.default_rng(1).normal(size=2 * WIDTH) * 2).float()
CORNERS = ["x_min", "y_min", "x_max", "y_max"]


@dataclass
class World:
    frames: pd.DataFrame
    embeddings: torch.Tensor

    def __add__(self, other):
        frames = pd.concat([self.frames, other.frames], ignore_index=True)
        return World(frames, torch.cat([self.embeddings, other.embeddings]))

    def __getitem__(self, rows):
        rows = np.arange(len(self.frames))[rows]
        return World(self.frames.iloc[rows].reset_index(drop=True), self.embeddings[rows])

    def assign(self, **columns):
        return World(self.frames.assign(**columns), self.embeddings)

    def at(self, frames):
        """Return the rows at these frame numbers, and at the times that follow from them."""
        return self.assign(frame=frames, time_seconds=np.array(frames) / 4)

    def without(self, *columns):
        return World(self.frames.drop(columns=list(columns)), self.embeddings)

    def as_boxes(self):
        return self.assign(detection_id="")

    def as_marks(self):
        return self.without(*CORNERS, "time_seconds", "confidence")

    def shifted(self):
        return World(self.frames, self.embeddings + ELSEWHERE)

    def examples(self):
        return replace(examples_of(self.frames, self.embeddings), recordings=120)


def world(seed, polyps, *, passages=2, length=4, alarms=0, noise=0.7, kinship=0.0):
    """`polyps` holds each patient's number. `kinship` makes one patient's polyps alike."""
    rng, rows, values = np.random.default_rng(seed), [], []

    def random(*shape):
        return rng.normal(size=(*shape, 2 * WIDTH))

    def run(patient, polyp, name, look, start, frames):
        corner, sure = rng.uniform(0, 60, 2), rng.uniform(*((0.5, 0.95) if polyp else (0.25, 0.7)))
        ids = (f"{patient:03d}", polyp, name)
        rows.extend(
            (*ids, start + n, f"{seed}{ids}{n}", sure, *corner, *corner + 40) for n in range(frames)
        )
        light = rng.normal(size=(frames, 2)) @ LIGHT
        values.append(look + noise * (0.5 * random() + random(frames)) + light)

    for patient, count in enumerate(polyps):
        colon = kinship * random()
        for polyp in range(count):
            look = colon + POLYP + random()
            for passage in range(passages):
                start = 1000 * (passage * count + polyp)
                run(patient, f"{polyp:02d}", f"{polyp}-{passage}", look, start, length)
        for alarm in range(alarms):
            run(
                patient,
                "",
                f"x{alarm}",
                colon + random(),
                500 + 1000 * alarm,
                rng.integers(1, 3),
            )
    columns = ["patient_id", "polyp_id", "detection_id", "frame", "frame_hash", "confidence"]
    frames = pd.DataFrame(rows, columns=[*columns, *CORNERS]).assign(
        path="x.jpg", frame_is_blank=False
    )
    return World(frames, torch.tensor(np.concatenate(values)).float()).at(frames["frame"])


def design_of(cohort):
    splits = {patient: n % 4 for n, patient in enumerate(cohort.frames["patient_id"].unique())}
    return Design(cohort.frames, splits, ExemplarSettings(), 0)


def fitted(cohort):
    """Return the cross-validation of a grouper that starts from nothing."""
    examples = cohort.examples()
    start, rng = Grouper(fit_site(examples, 2), UNFITTED), np.random.default_rng(0)
    return fit_grouper(examples, start, has_crops=True, share=SHARE, rng=rng)


def counted(grouper, new):
    """Count one patient as `identify` does, with the default share."""
    count = grouper.count(Boxes.of(new.frames), new.embeddings, SHARE)
    rows = new.frames.reset_index(drop=True)
    flags = Flags(Heading("p"), rows, rows)
    proposal = proposal_of(flags, count, grouper.rule.limit, Terms(matcher=""))
    tables = CountTables.of(flags, proposal)._asdict()
    return SimpleNamespace(**tables, frames=proposal.rows(flags), likeness=proposal.pairs)


def polyps_in(grouper, new):
    return counted(grouper, new).counts.loc[0, "polyps"]


def figures(grouper, new):
    """Count every patient as they are, and score the groups."""
    examples = new.examples()
    trials = [
        Trial(
            Recording(rows, examples.boxes.take(rows), examples.polyp[rows]), number, new.embeddings
        )
        for number, rows in enumerate(rows_by_label(examples.patient))
    ]
    return score([(grouper, trials)], SHARE).figures

"""Simulated examinations, for fitting and evaluating the counting rule.

An examination is the set of one patient's detections. It is simulated from labelled polyps.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from miv.counting.boxes import Boxes, rows_by_label
from miv.counting.evidence import (
    LEARNED_FRAMES,
    MOST_FRAMES,
    TOUCHING_SECONDS,
    Evidence,
    gather_evidence,
)
from miv.counting.fitting.imitation import STYLES, cut_polyp, find_passages
from miv.counting.rule import Compared
from miv.counting.site import Site
from miv.counting.tracking import link_boxes
from miv.design.exemplars import Polyps
from miv.heads.interface import Head
from miv.settings import ENOUGH_PATIENTS
from storage.cohorts.columns import GUESSED, optional

_ENOUGH_POLYPS = 1000
_MOST_ROUNDS = 20
_BORROWED_SIZES = (2, 6)
# Added to the cohort's own gaps between polyps, so that a small cohort rules no kind of gap out.
_ANY_GAPS = (0.0, 10.0, 100.0, 1000.0)
_REVISITS = (TOUCHING_SECONDS, 600.0)


@dataclass(frozen=True)
class Labelled:
    """A cohort's rows, as examinations are simulated from them."""

    boxes: Boxes
    detection: np.ndarray | None = None
    """(row,): each row's real detection, if the cohort records them."""
    is_guessed: bool = False
    """Whether its polyps are only detections, so that two of one patient may be the same."""

    @classmethod
    def of(cls, frames: pd.DataFrame) -> "Labelled":
        ids = optional(frames, "detection_id")
        is_real = (ids != "").all() and GUESSED not in frames
        return cls(Boxes.of(frames), pd.factorize(ids)[0] if is_real else None, GUESSED in frames)

    @property
    def styles(self) -> Sequence[str]:
        """The styles that describe this site: its real detections if any, else all `STYLES`."""
        return STYLES if self.detection is None else ("real",)

    def several(self, polyps: Polyps) -> int:
        """Return the number of patients who are known to have more than one polyp."""
        return 0 if self.is_guessed else patients_with_several(polyps)

    def must_borrow(self, polyps: Polyps) -> bool:
        """Return whether examinations must mix patients, because few have several polyps."""
        return self.several(polyps) < ENOUGH_PATIENTS

    def gaps_between(self, polyps: Polyps) -> np.ndarray:
        """Return the seconds between each two polyps of one patient, where they are known.

        Polyps that share a frame are left out, since they are never merged anyway.
        """
        gaps, sequences = [np.empty(0)], polyps.sequences
        for own in rows_by_label(polyps.patient) if self.several(polyps) else []:
            for a, b in combinations(own[:20], 2):
                first, second = (self.boxes.seconds[sequences[polyp][:500]] for polyp in (a, b))
                gaps.append(np.fmin.reduce(np.abs(first[:, None] - second).ravel(), keepdims=True))
        seconds = np.concatenate(gaps)
        return seconds[seconds > 0]


class Simulated(NamedTuple):
    """A simulated examination, with its truth."""

    compared: Compared
    polyp: np.ndarray  # (detection,): the truth, numbered from 0.
    patient: int
    style: str
    """How its polyps were cut into detections: one of `STYLES`."""
    is_borrowed: bool
    """Whether it holds polyps of several patients."""


@dataclass(frozen=True)
class Simulator:
    """Simulates examinations from any part of a cohort."""

    cohort: Labelled
    embeddings: Tensor  # (row, width)
    styles: Sequence[str]
    rounds: int
    """Examinations in each style, for each patient who can lose a polyp."""
    borrow: bool
    """Whether other patients' polyps are added, to reach a random size of two to six polyps."""
    gaps: np.ndarray
    """The seconds between polyps of one patient, from which a borrowed polyp's are drawn."""
    rng: np.random.Generator

    @classmethod
    def of(
        cls,
        cohort: Labelled,
        embeddings: Tensor,
        polyps: Polyps,
        *,
        styles: Sequence[str],
        repeats: int = 1,
        seed: int | Sequence[int] = 0,
    ) -> "Simulator":
        """Plan enough examinations, over `repeats` passes, to measure a rate of 2%."""
        borrow, each = cohort.must_borrow(polyps), polyps.per_patient
        per_round = 3 * len(each) if borrow else each[each > 1].sum()
        rounds = math.ceil(min(_ENOUGH_POLYPS / per_round, _MOST_ROUNDS) / repeats)
        gaps, rng = cohort.gaps_between(polyps), np.random.default_rng(seed)
        return cls(cohort, embeddings, styles, rounds, borrow, gaps, rng)

    def simulate(self, site: Site, head: Head | None, polyps: Polyps) -> list[Simulated]:
        """Simulate each patient's examinations. Without a head, they are for the learned score."""
        if not len(polyps):
            return []
        rows, real = polyps.rows, self.cohort.detection
        boxes, whitened = self.cohort.boxes.take(rows), site.whitened(self.embeddings[rows])
        sequences = np.split(np.arange(len(rows)), polyps.start[1:])
        passages = [
            find_passages(own, boxes, None if real is None else real[rows]) for own in sequences
        ]
        links = np.zeros(len(rows), dtype=int)
        for own in sequences if "linked" in self.styles else []:
            links[own] = link_boxes(boxes.take(own), whitened.take(own).cosines)
        simulated, patient_of = [], polyps.patient.repeat(polyps.length)
        # The patients whose detections `identify` would read as in order, if given their ids.
        ordered = [
            patient_of[own[0]]
            for own in (rows_by_label(patient_of) if "real" in self.styles else [])
            if boxes.take(own).is_one_recording
        ]
        for patient, own in self._patients(polyps):
            for style in self.styles:
                members = self.rng.permutation(own)[:2] if style == "once" else own
                seen = [cut_polyp(passages[member], style, links, self.rng) for member in members]
                if not (seen := [own for own in seen if own]):
                    continue
                truth = np.repeat(np.arange(len(seen)), [len(own) for own in seen])
                owner = polyps.patient[[m for m in members if passages[m]]]
                evidence = gather_evidence(
                    boxes,
                    [rows for own in seen for rows in own],
                    most=MOST_FRAMES if head else LEARNED_FRAMES,
                    in_order=style != "real" or bool(np.isin(owner, ordered).all()),
                )
                is_borrowed = bool((owner != owner[0]).any())
                if is_borrowed:
                    evidence = evidence._replace(segments=evidence.segments[:, :0])
                # Without times or real detections, each polyp may number its own frames.
                is_placed = evidence.gaps is not None or style == "real"
                recording = owner if is_placed else np.arange(len(seen))
                if evidence.touching is not None and (recording != recording[0]).any():
                    evidence = self._on_one_timeline(evidence, truth, recording)
                compared = Compared.of(whitened, evidence, head)
                simulated.append(Simulated(compared, truth, patient, style, is_borrowed))
        return simulated

    def _patients(self, polyps: Polyps) -> Iterator[tuple[int, np.ndarray]]:
        """Yield a patient and the polyps of one examination, for each examination."""
        patients, rng = rows_by_label(polyps.patient), self.rng
        for place, own in enumerate(patients):
            patient = int(polyps.patient[own[0]])
            is_known = len(own) > 1 and not self.cohort.is_guessed
            yield from [(patient, own if is_known else rng.choice(own, 1))] * (
                self.rounds if is_known else 1
            )
            for _ in range(self.rounds * (self.borrow and len(patients) > 1)):
                size = rng.integers(*_BORROWED_SIZES, endpoint=True)
                others = [patients[p] for p in rng.permutation(len(patients))[:size] if p != place]
                first, *rest = (
                    rng.choice(some, 1) if self.cohort.is_guessed else some
                    for some in (own, *others)
                )
                lacking = max(size - len(first), 1)
                yield patient, np.r_[first, rng.permutation(np.concatenate(rest))[:lacking]]

    def _on_one_timeline(
        self, evidence: Evidence, truth: np.ndarray, recording: np.ndarray
    ) -> Evidence:
        """Give polyps of different recordings the gaps that one patient's polyps have."""
        # They lie in a row, so that each is close to at most two others.
        steps = self.rng.choice(np.r_[self.gaps, _ANY_GAPS], len(recording))
        place = self.rng.permutation((steps * self.rng.lognormal(0, 0.7, len(steps))).cumsum())
        drawn = np.abs(place[truth, None] - place[truth])
        # That is the gap between two polyps' nearest detections. Their others lie further apart.
        soonest, latest = np.log(_REVISITS)
        further = np.exp(self.rng.uniform(soonest, latest, drawn.shape))
        for a, b in combinations(rows_by_label(truth), 2):
            further[a[self.rng.integers(len(a))], b[self.rng.integers(len(b))]] = 0
        between = np.triu(drawn + further, 1)
        between, same = between + between.T, recording[truth, None] == recording[truth]
        assert evidence.touching is not None
        touching = np.where(same, evidence.touching, between <= TOUCHING_SECONDS)
        if evidence.gaps is None or not len(self.gaps):
            return evidence._replace(touching=touching, gaps=None)
        return evidence._replace(touching=touching, gaps=np.where(same, evidence.gaps, between))


def patients_with_several(polyps: Polyps) -> int:
    """Return the number of patients who have more than one polyp."""
    return int((polyps.per_patient > 1).sum())


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit torch and BLAS to one thread.

    Examinations are small, so more threads only wait for each other, for minutes on a busy host.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)


def repeated_folds(
    polyps: Polyps, *, folds: int, repeats: int, rng: np.random.Generator
) -> Iterator[tuple[Polyps, Polyps]]:
    """Yield (training, held-out) polyps for repeated k-fold cross-validation by patient."""
    for _ in range(repeats):
        patients = rng.permutation(np.unique(polyps.patient))
        for fold in np.array_split(patients, min(folds, len(patients))):
            held = np.isin(polyps.patient, fold)
            yield polyps.where(~held), polyps.where(held)

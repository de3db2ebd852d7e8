"""Examinations put together from labelled polyps, on which counting can be set and scored."""

import math

import numpy as np
from torch import Tensor

from miv.counting.grouping import ScoredExamination
from miv.counting.pairs import MOST_FRAMES, score_pairs
from miv.exemplars import Polyps
from miv.head import Head

_ENOUGH_POLYPS = 1500
_MOST_ROUNDS = 20
_VISITS = {1: 0.3, 2: 0.5, 3: 0.2}
_BORROWED_SIZES = (2, 5)


def patients_with_several(polyps: Polyps) -> int:
    return int((np.bincount(polyps.patient) > 1).sum())


def rounds_for(polyps: int) -> int:
    """Say how often to examine each patient, so that a share of 2% is not decided by one draw."""
    return min(math.ceil(_ENOUGH_POLYPS / polyps), _MOST_ROUNDS)


def score_examinations(
    head: Head,
    embeddings: Tensor,
    polyps: Polyps,
    *,
    rounds: int,
    borrow: bool,
    rng: np.random.Generator,
) -> list[ScoredExamination]:
    """Examine each patient `rounds` times. embeddings: (row, width)."""
    sequences = np.split(polyps.rows, polyps.start[1:])
    scored = []
    for patient in np.tile(np.unique(polyps.patient), rounds):
        members = np.flatnonzero(polyps.patient == patient)
        if borrow:
            lacking = max(rng.integers(*_BORROWED_SIZES, endpoint=True) - len(members), 0)
            others = rng.permutation(np.flatnonzero(polyps.patient != patient))
            members = np.r_[members, others[:lacking]]
        seen = [_detections(sequences[member], rng) for member in members]
        truth = np.repeat(np.arange(len(seen)), [len(visits) for visits in seen])
        detections = [detection for visits in seen for detection in visits]
        scored.append(ScoredExamination(truth, score_pairs(head, embeddings, detections).score))
    return scored


def _detections(sequence: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Cut one to three detections from a polyp's frames.

    Frames between two detections are passed over, since a revisit does not begin where the last
    sighting ended.
    """
    visits = min(rng.choice(list(_VISITS), p=list(_VISITS.values())), len(sequence))
    gaps = len(sequence) >= 2 * visits - 1
    stretches = (
        np.array_split(sequence, 2 * visits - 1)[::2] if gaps else np.array_split(sequence, visits)
    )
    sizes = rng.integers(1, MOST_FRAMES, visits, endpoint=True)
    return [np.sort(rng.permutation(s)[:size]) for s, size in zip(stretches, sizes, strict=True)]

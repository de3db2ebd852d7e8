"""Comparing a grouper's counts with the truth of recordings."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from miv.clinic.counting.fitting.examples import Examples, Trial
from miv.clinic.counting.grouper import Count, Grouper
from miv.simulation.recordings import FALSE
from miv.verification.results.metrics import auc
from miv.verification.results.tallies import IS_REAL, LENDERS, Examined, ratios


class Scores(NamedTuple):
    """How some recordings were counted."""

    tallies: pd.DataFrame
    """Each patient's part in the figures, by the patient's number. See `tallies.py`."""
    pair_auc: float

    @property
    def figures(self) -> dict[str, float]:
        """The figures by name. NaN marks one that is undefined on the data."""
        found = ratios(self.tallies, np.ones((1, len(self.tallies))))
        return {"pair_auc": self.pair_auc} | {name: float(own[0]) for name, own in found.items()}


def boxes_by_polyp(group: np.ndarray, polyp: np.ndarray) -> np.ndarray:
    """Count each group's boxes on each true polyp: (group, 1 + polyp). False ones come first."""
    groups = np.unique(group, return_inverse=True)[1]
    polyps = np.unique(np.r_[FALSE, polyp], return_inverse=True)[1][1:]
    table = np.zeros((groups.max() + 1, polyps.max() + 1), dtype=int)
    np.add.at(table, (groups, polyps), 1)
    return table


def true_groups(table: np.ndarray) -> np.ndarray:
    """Mark the groups of `boxes_by_polyp` that a reader would keep: half their boxes are true."""
    return table[:, 1:].sum(1) >= table[:, 0].clip(min=1)


def hidden_polyps(table: np.ndarray) -> int:
    """Count the polyps of `boxes_by_polyp` that are left without a true group of their own."""
    holds = table[true_groups(table), 1:] > 0
    return holds.shape[1] - int(holds[linear_sum_assignment(holds, maximize=True)].sum())


def tally(count: Count, polyp: np.ndarray) -> dict[str, float]:
    """Compare one examination's count with each row's true `polyp`."""
    table = boxes_by_polyp(count.group, polyp)
    polyps, is_true = table.shape[1] - 1, true_groups(table)
    is_believed = count.p_polyp[np.unique(count.group, return_index=True)[1]] >= 0.5
    firsts = np.unique(count.detection, return_index=True)[1]
    detections = boxes_by_polyp(count.group[firsts], polyp[firsts])[:, 1:]

    def pairs(counts: np.ndarray) -> int:
        return int((counts * (counts - 1) // 2).sum())

    hidden = hidden_polyps(table)
    return {
        "polyps": polyps,
        "hidden": hidden,
        "hideable": polyps if polyps > 1 else hidden,
        "extra": is_true.sum() - polyps + hidden,
        "duplicates": pairs(detections.sum(0)),
        "found": pairs(detections),
        "doubted": polyps - table[is_true & is_believed, 1:].any(0).sum(),
        "believed": (is_believed & ~is_true).sum(),
        "exact": is_true.sum() == polyps,
        "groups_per_polyp": is_true.sum() / polyps if polyps else 1,
        "in_range": count.low <= polyps <= count.high,
        "width": count.high - count.low,
        "error": abs(count.polyps - polyps),
        "examinations": 1,
    }


def score(runs: Iterable[tuple[Grouper, Sequence[Trial]]], share: float) -> Scores:
    """Count each grouper's trials at the threshold for `share`."""
    examinations, pair_auc = _count(runs, share)
    # A patient counts once, however often they were simulated.
    return Scores(examinations.groupby("patient").mean(), pair_auc)


def examine(
    runs: Sequence[tuple[Grouper, Sequence[Trial]]],
    share: float,
    examples: Examples,
    ids: pd.Series,
) -> Examined:
    """Like `score`, but keep the trials apart, and note whose polyps each has borrowed.

    `ids` is the column `patient_id` that the examples' patients were numbered from.
    """
    examinations, pair_auc = _count(runs, share)
    names, trials = np.asarray(ids.unique()), [trial for _, own in runs for trial in own]
    lenders = [
        names[
            np.setdiff1d(examples.patient[recording.rows[recording.polyp != FALSE]], own)
        ].tolist()
        for recording, own in ((trial.recording, trial.patient) for trial in trials)
    ]
    examinations.index = pd.Index(names[examinations.pop("patient")], name="patient_id")
    is_real = [trial.is_real for trial in trials]
    return Examined(examinations.assign(**{LENDERS: lenders, IS_REAL: is_real}), pair_auc)


def _count(
    runs: Iterable[tuple[Grouper, Sequence[Trial]]], share: float
) -> tuple[pd.DataFrame, float]:
    """Return each trial's tallies and patient, and the AUC over all pairs of detections."""
    rows, same, probability = [], [np.empty(0, bool)], [np.empty(0)]
    for grouper, trials in runs:
        for trial in trials:
            _, boxes, polyp = trial.recording
            count = grouper.count(boxes, trial.embeddings, share)
            rows.append(tally(count, polyp) | {"patient": trial.patient})
            a, b = polyp[count.detections.rows].T
            known = (a != FALSE) & (b != FALSE) & ~count.detections.apart
            same.append((a == b)[known])
            probability.append(count.detections.probability[known])
    examinations = pd.DataFrame(rows).astype(float).astype({"patient": int})
    return examinations, auc(*map(np.concatenate, (same, probability)))

"""95% confidence intervals, from a jackknife over patients. Every interval is made here.

A case (an exemplar or an examination) is one patient's, but may also show the polyps of others.
A figure is computed again without each patient in turn, which leaves out every case that shows
them. So cases that reuse a few patients' polyps do not pass for independent evidence.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri, stdtrit

FEWEST_FOR_INTERVAL = 3
"""Two patients often agree by chance, so a figure that rests on fewer than this has no interval."""
SHARE = (0.0, 1.0)
"""The bounds of a share, or of an AUC."""

_TAIL = 0.025
_MOST_GROUPS = 200  # More patients are left out a group at a time, which bounds time and memory.


class Interval(NamedTuple):
    """A figure and its 95% confidence interval. NaN marks what is undefined on the data."""

    value: float
    low: float = math.nan
    high: float = math.nan
    patients: int = 0
    """How many patients' cases the figure rests on."""


@dataclass(frozen=True)
class Replicates:
    """A figure on all its cases, and without each patient. Subtract two for a paired difference."""

    value: float
    without: np.ndarray  # (patient,)
    is_shown: np.ndarray  # (patient,): whether any of the cases shows the patient.
    patients: int
    cases: int
    bounds: tuple[float, float]

    def __sub__(self, other: "Replicates") -> "Replicates":
        return Replicates(
            self.value - other.value,
            self.without - other.without,
            self.is_shown | other.is_shown,
            min(self.patients, other.patients),
            min(self.cases, other.cases),
            (self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0]),
        )

    @property
    def interval(self) -> Interval:
        """Student's t interval. A share gets Korn and Graubard's, which allows for its skew."""
        value, patients, without = self.value, self.patients, self.without[self.is_shown]
        if patients < FEWEST_FOR_INTERVAL or not np.isfinite(without).all():
            return Interval(value, patients=patients)
        error = math.sqrt((len(without) - 1) * without.var())
        t = stdtrit(patients - 1, 1 - _TAIL)
        # So large a share of all patients may be unlike every one who was tested.
        unseen = 1 - _TAIL ** (1 / patients)
        if error < 1e-9:  # All agree, as when none has an error.
            low, high = value - unseen, value + unseen
        elif self.bounds == SHARE:
            # As many independent cases as would give this error, less for the error's own doubt.
            size = min(value * (1 - value) / error**2, self.cases) * (ndtri(_TAIL) / t) ** 2
            low = betaincinv(size * value, size * (1 - value) + 1, _TAIL)
            high = betaincinv(size * value + 1, size * (1 - value), 1 - _TAIL)
            # One error shows no more than none does, however small the jackknife finds its spread.
            low, high = min(low, 1 - unseen), max(high, unseen)
        else:
            low, high = value - t * error, value + t * error
        low, high = np.clip([low, high], *self.bounds).tolist()
        return Interval(value, low, high, patients)


class Jackknife:
    """Leaves each patient out of a set of cases."""

    def __init__(
        self,
        owners: Sequence[str],
        others: Iterable[Iterable[str]],
        everyone: Iterable[str] | None = None,
    ) -> None:
        """Take each case's own patient, and the other patients whom it shows.

        Figures can be subtracted only if their jackknives have the same `everyone`.
        """
        shown = pd.Series(
            [[own, *more] for own, more in zip(owners, others, strict=True)]
        ).explode()
        patients = pd.Index(sorted(set(shown if everyone is None else everyone)))
        self._owners = patients.get_indexer(pd.Index(owners))
        # The first row keeps every case.
        self._kept = np.ones((1 + min(len(patients), _MOST_GROUPS), len(owners)), bool)
        self._kept[1 + patients.get_indexer(pd.Index(shown)) % _MOST_GROUPS, shown.index] = False

    def replicates(
        self,
        figure: Callable[[np.ndarray], np.ndarray],
        among: np.ndarray,
        bounds: tuple[float, float] = SHARE,
    ) -> Replicates:
        """Compute a figure on the cases of the mask `among`: (case,).

        `figure` maps weights of 0 or 1 (replicate, case) to values (replicate,).
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            values = figure((self._kept & among).astype(float))
        is_shown, owners = np.any(~self._kept[1:, among], axis=1), self._owners[among]
        return Replicates(
            float(values[0]), values[1:], is_shown, len(np.unique(owners)), len(owners), bounds
        )

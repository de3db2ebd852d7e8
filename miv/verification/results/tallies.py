"""Counting figures, as ratios of sums of tallies, and the examinations that they rest on."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from miv.settings import ENOUGH_PATIENTS
from miv.verification.results.intervals import SHARE, Interval, Jackknife, Replicates
from storage.wording import plural

RATIOS = {
    "polyps_hidden": ("hidden", "hideable"),
    "duplicates_found": ("found", "duplicates"),
    "exact_count_rate": ("exact", "examinations"),
    "fragmentation_rate": ("groups_per_polyp", "examinations"),
    "count_in_range": ("in_range", "examinations"),
    "count_error": ("error", "examinations"),
    "polyps_doubted": ("doubted", "polyps"),
}
"""Each figure's numerator and denominator: columns of a table of tallies."""
LENDERS, IS_REAL = "lenders", "is_real"
"""Further columns: the other patients whose polyps an examination holds, and whether it is real."""

_UNBOUNDED = ("fragmentation_rate", "count_error")


@dataclass(frozen=True)
class Basis:
    """The examinations that counting figures were measured on."""

    patients: int
    real: int
    simulated: int
    borrowing: int
    """How many of the simulated ones also hold polyps of other patients."""

    def described(self, patient: str) -> str:
        """Complete "measured on …". `patient` is the noun, such as "test patient"."""
        kinds = {"real examination": self.real, "simulated examination": self.simulated}
        counted = " and ".join(plural(count, kind) for kind, count in kinds.items() if count)
        said = f"{counted} of {plural(self.patients, patient)}"
        if not self.borrowing:
            return said
        return (
            f"{said}. Fewer than {ENOUGH_PATIENTS} of these patients have several polyps, so "
            f"{self.borrowing:,} of the examinations borrow polyps from the others, which are "
            "easier to tell apart than those of one colon"
        )


class Examined(NamedTuple):
    """How some examinations were counted."""

    tallies: pd.DataFrame
    """A row for each examination, indexed by its patient's id."""
    pair_auc: float

    @property
    def basis(self) -> Basis:
        return basis_of(self.tallies)

    @property
    def figures(self) -> dict[str, Interval]:
        found = {name: own.interval for name, own in counting_figures(self.tallies).items()}
        return {"pair_auc": Interval(self.pair_auc, patients=self.basis.patients)} | found


def basis_of(tallies: pd.DataFrame) -> Basis:
    patients, is_real = tallies.index, tallies[IS_REAL].to_numpy()
    borrowing = sum(len(lenders) > 0 for lenders in tallies[LENDERS])
    # Repeated cross-validation counts a patient's real examination more than once.
    return Basis(patients.nunique(), patients[is_real].nunique(), int((~is_real).sum()), borrowing)


def ratios(tallies: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return each figure under each row of weights: (replicate, row). NaN if it is undefined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return {name: _ratio(tallies, name, weights) for name in _names_in(tallies)}


def counting_figures(
    tallies: pd.DataFrame, among: np.ndarray | bool = True, everyone: Iterable[str] | None = None
) -> dict[str, Replicates]:
    """Return the figures of the examinations in the mask `among`. See `Jackknife` for `everyone`.

    A patient counts once, however many examinations they have.
    """
    jackknife = Jackknife(tallies.index.tolist(), lenders_of(tallies), everyone)
    shares = 1 / tallies.index.value_counts()[tallies.index].to_numpy()

    def ratio(name: str, kept: np.ndarray) -> np.ndarray:
        return _ratio(tallies, name, kept * shares)

    return {
        name: jackknife.replicates(
            partial(ratio, name),
            among & (tallies[RATIOS[name][1]].to_numpy() > 0),
            (0, np.inf) if name in _UNBOUNDED else SHARE,
        )
        for name in _names_in(tallies)
    }


def lenders_of(tallies: pd.DataFrame) -> list[Iterable[str]]:
    """Return the other patients of each row, as far as the table records them."""
    return tallies[LENDERS].tolist() if LENDERS in tallies else [()] * len(tallies)


def _names_in(tallies: pd.DataFrame) -> list[str]:
    return [name for name, (above, _) in RATIOS.items() if above in tallies]


def _ratio(tallies: pd.DataFrame, name: str, weights: np.ndarray) -> np.ndarray:
    above, below = (weights @ tallies[column].to_numpy(float) for column in RATIOS[name])
    return above / below

"""A matcher's fitted numbers. Each set of weights turns its terms into log odds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from storage.errors import InputError

MOST_HIDDEN = 0.5
LEAST_LIMIT = 1.5
"""Frames count as familiar up to at least this novelty."""

Terms = Mapping[str, np.ndarray]
"""Each term's value for each case. A term that the input cannot give is 0."""


@dataclass(frozen=True)
class Weights:
    """Two logistic regressions: one for cases that have crops, and one for those that have none."""

    plain: dict[str, float]
    cropped: dict[str, float] | None = None
    least: dict[str, float] | None = None
    """For some terms, the lowest value that the fit saw. A lower one counts as that."""

    def log_odds(self, terms: Terms, crops: np.ndarray) -> np.ndarray:
        """Return each case's log odds. crops: (case,), how far its crops count, from 0 to 1."""
        terms = {**terms, **{n: np.maximum(terms[n], low) for n, low in (self.least or {}).items()}}
        plain, cropped = (
            sum(weight * terms[name] for name, weight in own.items())
            for own in (self.plain, self.cropped or self.plain)
        )
        return crops * cropped + (1 - crops) * plain


class Threshold(NamedTuple):
    """The log odds that a merge needs, so that no more than `share` of the polyps are hidden."""

    share: float
    formed: float
    """Where detections are formed from boxes."""
    given: float
    """Where the table gives them."""


@dataclass(frozen=True)
class Rule:
    """Everything that counting needs, besides a `Site` and a head."""

    links: Weights
    """That two neighbouring boxes show the same thing."""
    merges: Weights
    """That two groups show the same polyp."""
    polyps: Weights
    """That a group is a polyp, and no false alarm."""
    thresholds: tuple[Threshold, ...]
    """For rising shares, from 0."""
    usual: tuple[float, ...]
    """For each view, the median distance of held-out frames from the training frames."""
    limit: float
    """The novelty above which frames are unfamiliar."""

    @property
    def reads_head(self) -> bool:
        return "head" in self.merges.plain

    def threshold(self, share: float, *, given: bool) -> float:
        """Return the log odds that a merge needs, for detections that are `given` or formed."""
        row = [row for row in self.thresholds if row.share <= share + 1e-9][-1]
        return row.given if given else row.formed


def check_share(share: float) -> float:
    """Return the hidden share, or raise if it is out of range."""
    if not 0 <= share <= MOST_HIDDEN:
        raise InputError(f"The hidden share is {share}. Give 0 to {MOST_HIDDEN}; 2% is 0.02.")
    return share

"""The merge threshold for each share of polyps that may be hidden.

A polyp is hidden when wrong merges leave it without a group of its own. A lower threshold merges
more duplicates, and hides more polyps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from miv.counting.groupwise import Terms
from miv.heads.platt import PlattScaling
from storage.errors import InputError

MOST_HIDDEN = 0.5
_CAUTION = 4


class OperatingPoint(NamedTuple):
    """The threshold for one allowed share of hidden polyps, and the rates measured at it."""

    share: float
    """The share of polyps that may be hidden, among the patients who have several."""
    threshold: float
    polyps_hidden: float
    duplicates_found: float


class Thresholds(NamedTuple):
    """Three thresholds on the score, from lowest to highest.

    `chosen` decides the groups. `bold` merges more, and gives the low end of the count's range.
    `cautious` merges less, and gives the high end.
    """

    bold: float
    chosen: float
    cautious: float


def check_share(share: float) -> float:
    """Return the hidden share, or raise if it is out of range."""
    if not 0 <= share <= MOST_HIDDEN:
        raise InputError(f"The hidden share is {share}. Give 0 to {MOST_HIDDEN}; 2% is 0.02.")
    return share


def point_for(points: Sequence[OperatingPoint], share: float) -> OperatingPoint:
    """Return the point with the largest share that is at most `share`."""
    return [point for point in points if point.share <= share + 1e-12][-1]


@dataclass(frozen=True)
class Scoring:
    """How one kind of input is scored, and where its scores are cut."""

    points: tuple[OperatingPoint, ...]
    pairs: PlattScaling
    """Maps a score to a probability."""
    weights: Terms | None = None
    """The weights of the learned score, or None to group by pairs."""
    crowding: float = 0.0
    """See `Merges.crowded`."""
    count_range: tuple[float, float] | None = None
    """Two thresholds whose counts held the true count of nearly all simulated patients."""
    patients: int = 0
    """The number of patients with several polyps on whom the thresholds were set."""

    def thresholds(self, share: float) -> Thresholds:
        """Return the threshold for `share`, and those of the count's range.

        The range reaches at least from 4 × `share` (1% or more) to `share` / 4.
        """
        wanted = (min(max(share * _CAUTION, 0.01), MOST_HIDDEN), share, share / _CAUTION)
        bold, chosen, cautious = (point_for(self.points, own).threshold for own in wanted)
        low, high = self.count_range or (bold, cautious)
        return Thresholds(min(bold, low), chosen, max(cautious, high))

"""Agglomerative clustering of detections: merge the two best-scoring groups, again and again."""

from typing import NamedTuple, Protocol

import numpy as np

_SMALL_GROUP = 6  # Compared frames.


class Groups(Protocol):
    """One patient's groups, at first one per detection, each numbered by its first detection."""

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Score these groups against all: (row, group), with -inf where they may not merge."""

    def join(self, kept: int, gone: int) -> None:
        """Merge the group `gone` into the group `kept`."""


class Brevity(NamedTuple):
    """How far the threshold rises where all of a patient's groups are small.

    Among large groups, a small one is mostly a stray piece, which the learned score favours
    merging. Among small ones it may well be a polyp.
    """

    frames: int
    """The patient's compared frames."""
    is_timed: bool
    """Whether small groups also gain by following each other, so that they need a higher rise."""

    def rise(self, groups: np.ndarray) -> np.ndarray:
        """Return the rise for a merge among this many groups."""
        size = (self.frames / groups).clip(max=_SMALL_GROUP)
        return (10 if self.is_timed else 7.5) * np.log(_SMALL_GROUP / size)


class Merges(NamedTuple):
    """Every merge that some threshold allows, in order."""

    size: int
    """The number of detections."""
    pairs: np.ndarray  # (merge, 2): the group that is kept, and the group that joins it.
    score: np.ndarray  # (merge,)
    level: np.ndarray  # (merge,): the highest threshold at which it is made; never rising.
    brevity: Brevity | None = None

    def crowded(self, crowding: float) -> "Merges":
        """Return the same merges, with levels that allow for the number and size of groups.

        Many polyps give many chances of a wrong merge. So a merge that leaves k groups must beat
        the threshold by `crowding` × log k, unless a later merge is made.
        """
        left = self.size - 1 - np.arange(len(self.score))
        level = np.minimum.accumulate(self.score) - crowding * np.log(left)
        level -= self.brevity.rise(left + 1) if self.brevity else 0
        return self._replace(level=np.maximum.accumulate(level[::-1])[::-1])

    def made(self, threshold: float) -> int:
        """Return how many merges are made at this threshold."""
        return int((self.level >= threshold - 1e-9).sum())

    def groups(self, threshold: float) -> np.ndarray:
        """Return each detection's group at this threshold, as the number of one member."""
        group = np.arange(self.size)
        for kept, gone in self.pairs[: self.made(threshold)][::-1]:
            group[gone] = group[kept]
        return group


def agglomerate(
    groups: Groups, score: np.ndarray, *, crowding: float, brevity: Brevity | None = None
) -> Merges:
    """Merge until nothing may merge. score: (detection, detection), the scores at the start."""
    size, score, made = len(score), score.copy(), []
    np.fill_diagonal(score, -np.inf)
    best, gone = score.max(1), np.zeros(size, dtype=bool)
    while np.isfinite(top := best.max()):
        first = int(best.argmax())
        a, b = sorted((first, int(score[first].argmax())))
        made.append((a, b, top))
        stale = np.isfinite(best) & (np.maximum(score[a], score[b]) == best)
        groups.join(a, b)
        gone[b], row = True, groups.scores(np.array([a]))[0]
        row[gone] = row[a] = score[b] = score[:, b] = -np.inf
        score[a] = score[:, a] = row
        best, stale[[a, b]] = np.maximum(best, row), True
        best[stale] = score[stale].max(1)
    table = np.array(made).reshape(-1, 3)
    return Merges(size, table[:, :2].astype(int), table[:, 2], table[:, 2], brevity).crowded(
        crowding
    )

"""Agglomerative clustering: merge the two groups with the best evidence, again and again."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from miv.clinic.counting.evidence import Groups, Pairs
from storage.tables.boxes import rows_by_label

ALL_PAIRS = 300
"""Up to this many detections, each is compared with every other."""
PARTNERS = 20
"""Past that, each is compared with this many that look most like it, and with its neighbours."""
_BLOCK = 512

Scoring = Callable[[int, Pairs], np.ndarray]
"""Maps a group and some of its pairs to the log odds that each pair shows one polyp."""


class Merge(NamedTuple):
    """One step of the clustering."""

    kept: int
    gone: int
    log_odds: float


class Grouping:
    """An examination's groups and the scored pairs among them, as merging goes on."""

    def __init__(self, groups: Groups, scoring: Scoring, neighbours: np.ndarray) -> None:
        """Score the pairs. neighbours: (pair, 2), detections that follow each other at once."""
        self.groups, self._scoring, count = groups, scoring, len(groups.group)
        self._pairs, self._scores = Pairs.joined([]), np.empty(0)
        wanted = np.transpose(np.triu_indices(count if count <= ALL_PAIRS else 0, 1))
        if count > ALL_PAIRS:
            blocks = np.array_split(groups.group, count // _BLOCK + 1)
            nearest = np.concatenate([groups.nearest(block, PARTNERS) for block in blocks])
            wanted = np.r_[np.c_[groups.group.repeat(PARTNERS), nearest.ravel()], neighbours]
            wanted = np.unique(np.sort(wanted[wanted[:, 0] != wanted[:, 1]]), axis=0)
        self._add([wanted[own] for own in rows_by_label(wanted[:, 0])])

    def pairs(self) -> tuple[Pairs, np.ndarray]:
        """Return the compared pairs of the present groups, and their log odds."""
        places = np.flatnonzero(self._pairs.groups[:, 0] >= 0)
        return self._pairs.take(places), self._scores[places]

    def merges(self, threshold: float) -> Iterator[Merge]:
        """Merge until no pair's log odds reach the threshold. Yield each merge before making it."""
        while len(self._scores) and self._scores[best := self._scores.argmax()] >= threshold:
            kept, gone = sorted(self._pairs.groups[best].tolist())
            yield Merge(kept, gone, self._scores[best])
            self._pairs.groups[best], self._scores[best] = -1, -np.inf
            self._join(kept, gone)

    def _join(self, kept: int, gone: int) -> None:
        self.groups.join(kept, gone)
        pairs, ends = self._pairs, self._pairs.groups.ravel()
        own = np.flatnonzero((ends == kept) | (ends == gone))
        order = np.argsort(ends[own ^ 1], kind="stable")
        places, others = own[order] // 2, ends[own[order] ^ 1]
        # A group that was paired with both sides keeps one pair, with the evidence of the two.
        others, starts = np.unique(others, return_index=True)
        left = places[starts]
        pairs.groups[places], self._scores[places] = -1, -np.inf
        if len(left):
            pairs.most[left] = np.fmax.reduceat(pairs.most[places], starts)
            pairs.total[left] = np.add.reduceat(pairs.total[places], starts)
            pairs.groups[left, 0], pairs.groups[left, 1] = kept, others
            self._scores[left] = self._scoring(kept, pairs.take(left))
        # A large group would gather all others as partners, to be scored anew at each merge.
        worst = left[np.argsort(-self._scores[left], kind="stable")[ALL_PAIRS:]]
        pairs.groups[worst], self._scores[worst] = -1, -np.inf
        # One polyp's detections can be all of each other's partners. Their group needs new ones.
        if len(others) < PARTNERS // 2 and len(self.groups.group) > ALL_PAIRS:
            count = min(PARTNERS, len(np.unique(self.groups.group)) - 1)
            if len(new := np.setdiff1d(self.groups.nearest(np.array([kept]), count), others)):
                self._add([np.c_[np.full(len(new), kept), new]])

    def _add(self, wanted: list[np.ndarray]) -> None:
        """Compare and score these pairs, which come as an array (pair, 2) for each first group."""
        new = [self.groups.compare(own[0, 0], own[:, 1]) for own in wanted]
        scores = [self._scoring(own.groups[0, 0], own) for own in new]
        self._pairs = Pairs.joined([self._pairs, *new])
        self._scores = np.concatenate([self._scores, *scores])

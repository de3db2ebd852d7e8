"""Exact search by cosine similarity, over more embeddings than fit in memory.

The first search reads the set a block at a time, and keeps a sketch of it: each value rounded to a
byte. A query's angle to a row differs from its angle to the row's sketch by at most the angle
between the row and its sketch. So a later search reads only the rows that may be among the best.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import psutil

from storage.store.feature_set import BLOCK_ROWS

SKETCH_BYTES = 4 * 2**30
"""The most that a sketch takes, or half of the free memory. The rest is read in every search."""

_CACHED_BYTES = 2**19  # So much of a sketch is turned into floats at a time, to stay in the cache.
_ROUNDING = 1e-3  # Of an angle near zero that is computed from a cosine in float32.


class _Sketch(NamedTuple):
    """Unit vectors, each as about `low + codes * step`."""

    codes: np.ndarray  # (row, channel), uint8
    low: np.ndarray  # (channel,)
    step: np.ndarray  # (channel,)
    lengths: np.ndarray  # (row,): of the rounded vectors.
    slack: np.ndarray  # (row,): a bound on the angle between a row and its rounded vector.

    @classmethod
    def of(cls, units: np.ndarray) -> "_Sketch":
        # Each channel has its own scale, since a few of a network's dwarf the others.
        low = units.min(axis=0)
        step = ((units.max(axis=0) - low) / 255).clip(min=1e-12)
        codes = np.rint((units - low) / step)
        lengths = _lengths(rounded := low + codes * step)
        slack = np.arcsin((_lengths(rounded - units) / lengths).clip(max=1))
        return cls(codes.astype(np.uint8), low, step, lengths, slack)

    def angles_to(self, query: np.ndarray) -> np.ndarray:
        size, scaled = max(1, _CACHED_BYTES // query.nbytes), query * self.step
        pieces = (self.codes[start : start + size] for start in range(0, len(self.codes), size))
        dots = np.concatenate([piece.astype(np.float32) @ scaled for piece in pieces])
        return _angles((dots + self.low @ query) / self.lengths)


class CosineSearch:
    """Searches the embeddings that `read` gives for row numbers, as (row, channel)."""

    def __init__(self, read: Callable[[np.ndarray], np.ndarray], room: int = SKETCH_BYTES) -> None:
        self._read, self._room, self._kept = read, room, 0
        self._sketches: dict[int, _Sketch] = {}

    def best(
        self, query: np.ndarray, allowed: np.ndarray, k: int, groups: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `k` most similar rows within the mask `allowed`, and their similarities.

        `groups` gives each row a number below the count of rows. Only a group's best is returned.
        """
        query = unit(query[None].astype(np.float32))[0]
        angles, slack = np.zeros((2, len(allowed)), np.float32)
        for start in range(0, len(allowed), BLOCK_ROWS):
            block = slice(start, min(start + BLOCK_ROWS, len(allowed)))
            if allowed[block].any():
                angles[block], slack[block] = self._estimate(block, query)
        rows = np.flatnonzero(allowed)
        group = rows if groups is None else groups[rows]
        # No group's best angle is above its ceiling.
        ceilings = np.full(len(allowed), np.inf, np.float32)
        np.minimum.at(ceilings, group, (angles + slack)[rows])
        last = min(k, len(allowed)) - 1
        limits = ceilings[group].clip(max=np.partition(ceilings, last)[last])
        is_near = (angles - slack)[rows] <= limits + _ROUNDING
        rows, group = rows[is_near], group[is_near]
        similarity = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), BLOCK_ROWS):
            units = unit(self._read(rows[start : start + BLOCK_ROWS]))
            # Not a matrix product, whose rounding would depend on the rows around.
            similarity[start : start + BLOCK_ROWS] = (units * query).sum(axis=1)
        order = np.argsort(-similarity, kind="stable")
        order = order[np.sort(np.unique(group[order], return_index=True)[1])[:k]]
        return rows[order], similarity[order]

    def _estimate(self, block: slice, query: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Return each row's angle to the query, and by how much that may be wrong."""
        if sketch := self._sketches.get(block.start):
            return sketch.angles_to(query), sketch.slack
        units = unit(self._read(np.arange(block.start, block.stop)))
        if self._kept + units.size <= min(self._room, psutil.virtual_memory().available):
            self._sketches[block.start] = _Sketch.of(units)
            self._kept += units.size
        return _angles(units @ query), 0.0


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale (row, channel) to a length of 1. A row of zeros stays so."""
    return vectors / _lengths(vectors)[:, None]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("rc,rc->r", vectors, vectors)).clip(min=1e-12)


def _angles(cosines: np.ndarray) -> np.ndarray:
    return np.arccos(cosines.clip(-1, 1))

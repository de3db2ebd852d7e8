"""Grouping by a learned score: a logistic regression that compares two whole groups.

One bad view then cannot keep a polyp apart, as it does under complete linkage. Every term can be
updated when groups merge, so the frames are compared only once.
"""

from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from miv.counting.cosines import best_cosines, summed_cosines
from miv.counting.evidence import Evidence

_BLOCK = 128
_LONG_GAP, _LONGEST_GAP = 60.0, 7200.0
_CROP_SLACK = 0.2
_FULL_SIZE = 12
_UNRELATED_SHARE = 0.3


class Terms(NamedTuple):
    """The terms of the score, or a value for each of them, such as its weight."""

    frame_mean: Any
    """The cosine of the groups' mean whitened embeddings, for whole frames."""
    frame_best: Any
    """The cosine of their two most similar frames."""
    crop_mean: Any
    crop_best: Any
    crop_shortfall: Any
    """How far `crop_mean` falls below `frame_mean`, as for two polyps in one place."""
    smaller: Any
    """The log of the smaller group's number of compared frames, which stops growing at 12."""
    larger: Any
    touching: Any
    """1 if one follows the other at once."""
    fragment: Any
    """`touching` × (1 / smaller − 0.5 / larger), in frames: high for a piece cut off a passage."""
    gap: Any
    """log(1 + minutes between them), which stops growing at two hours."""
    other_segment: Any
    """1 if both have known segments, and none in common."""


class Similarities(NamedTuple):
    """The cosines between the frames of each two detections. View 0 is the frame; 1 the crop."""

    sizes: np.ndarray  # (detection,): its frames.
    total: np.ndarray  # (view, detection, detection): the sum over all pairs of frames.
    best: np.ndarray  # (view, detection, detection): the largest.

    @classmethod
    def of(cls, frames: np.ndarray, sizes: np.ndarray) -> "Similarities":
        """Compare detections of these `sizes`. frames: (view, frame, width), of length 1."""
        total, best = (
            np.array([compare(view, sizes) for view in frames], dtype=float)
            for compare in (summed_cosines, best_cosines)
        )
        return cls(sizes, total, best)

    def less(self, shared: np.ndarray) -> "Similarities":
        """Remove the cosine that all frames share, and rescale the rest. shared: (view,)."""
        common = shared[:, None, None]
        total, best = -common * self.sizes * self.sizes[:, None], self.best - common
        total += self.total  # In place, since a large patient's matrices are slow to allocate.
        for matrix in (total, best):
            matrix /= 1 - common
        return Similarities(self.sizes, total, best)

    def within(self, touching: np.ndarray | None) -> np.ndarray:
        """Return the typical cosine of two frames of one passage, for each view; 1 if none.

        A passage is a chain of `touching` detections, so it is the same however finely it was cut.
        """
        own = np.arange(len(self.sizes)) if touching is None else connected_components(touching)[1]
        a, b = np.nonzero(own[:, None] == own)
        total = np.array([np.bincount(own[a], view[a, b]) for view in self.total])
        sizes = np.bincount(own, self.sizes)
        if not (long := sizes > 1).any():
            return np.ones(len(total))
        return np.median((total - sizes)[:, long] / (sizes * (sizes - 1))[long], axis=1)

    def between(self) -> np.ndarray:
        """Estimate the mean cosine of two different polyps' detections, for each view.

        It is a low quantile over all pairs, since with few polyps many pairs are duplicates.
        """
        a, b = np.triu_indices(len(self.sizes), 1)
        cosines = self.total[:, a, b] / (self.sizes[a] * self.sizes[b])
        return np.quantile(cosines, _UNRELATED_SHARE, axis=1)


class LearnedLinkage:
    """`Groups` whose score is the weighted sum of their `Terms`."""

    def __init__(self, similarities: Similarities, evidence: Evidence, weights: Terms) -> None:
        views = len(similarities.total) if evidence.has_boxes else 1
        self._weights, self._sizes = np.array(weights), similarities.sizes.astype(float)
        self._total, self._best = (
            similarities.total[:views].copy(),
            similarities.best[:views].copy(),
        )
        if views > 1 and not evidence.boxed.all():  # Without a box, a frame is no fair crop.
            lacking = ~np.outer(evidence.boxed, evidence.boxed)
            for matrix in (self._total, self._best):
                matrix[1][lacking] = matrix[0][lacking]
        self._apart, self._segments = evidence.apart.copy(), evidence.segments.copy()
        self._touching, self._gaps = copy(evidence.touching), copy(evidence.gaps)

    def terms(self, rows: np.ndarray) -> np.ndarray:
        """Return (term, row, group). A term that the input cannot give is 0."""
        terms = np.zeros((len(Terms._fields), len(rows), len(self._sizes)))
        into = Terms(*terms)
        norm = np.sqrt(self._total.diagonal(axis1=1, axis2=2).clip(min=1e-3))
        mean = (self._total[:, rows] / (norm[:, rows, None] * norm[:, None])).clip(-1, 1)
        into.frame_mean[:], into.frame_best[:] = mean[0], self._best[0, rows]
        if len(mean) > 1:
            into.crop_mean[:], into.crop_best[:] = mean[1], self._best[1, rows]
            into.crop_shortfall[:] = np.maximum(mean[0] - mean[1] - _CROP_SLACK, 0)
        smaller = np.minimum(self._sizes[rows, None], self._sizes)
        larger = np.maximum(self._sizes[rows, None], self._sizes)
        into.smaller[:] = np.log(smaller.clip(max=_FULL_SIZE))
        into.larger[:] = np.log(larger.clip(max=_FULL_SIZE))
        if self._touching is not None:
            into.touching[:] = self._touching[rows]
            into.fragment[:] = into.touching * (1 / smaller - 0.5 / larger)
        if self._gaps is not None:
            gaps = self._gaps[rows]
            into.gap[:] = np.log1p(np.fmax(gaps.clip(max=_LONGEST_GAP), 0) / _LONG_GAP)
        if self._segments.size:
            known = np.asarray(self._segments.any(1))
            common = self._segments[rows] @ self._segments.T
            into.other_segment[:] = known[rows, None] & known & ~common
        return terms

    def scores(self, rows: np.ndarray) -> np.ndarray:
        blocks = [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]
        score = [np.einsum("t,trg->rg", self._weights, self.terms(block)) for block in blocks]
        return np.where(self._apart[rows], -np.inf, np.concatenate(score))

    def join(self, kept: int, gone: int) -> None:
        self._sizes[kept] += self._sizes[gone]
        self._segments[kept] |= self._segments[gone]
        updates = (np.add, self._total), (np.maximum, self._best), (np.logical_or, self._apart)
        for combine, matrix in (*updates, (np.logical_or, self._touching), (np.fmin, self._gaps)):
            if matrix is not None:
                # It is symmetric, and rows are far quicker to read than columns.
                row = combine(matrix[..., kept, :], matrix[..., gone, :])
                row[..., kept] = combine(row[..., kept], row[..., gone])
                matrix[..., kept, :] = matrix[..., kept] = row

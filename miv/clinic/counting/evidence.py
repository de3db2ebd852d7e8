"""The evidence that two groups are one polyp, and that a group is a polyp at all.

It is made of sums and maxima over the groups' own frames. So it is quickly brought up to date when
groups merge, and does not depend on what else was flagged.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from miv.clinic.counting.rule import Terms, Weights
from miv.clinic.counting.site import Looks
from miv.clinic.counting.tracking import separate_rows
from miv.verification.design.design import evenly_spaced
from storage.frames.boxes import overlaps
from storage.tables.boxes import Boxes, rows_by_label

MOST_FRAMES = 4
"""A longer detection is compared by this many evenly spaced frames."""
_FULL_SIZE = 16  # More frames than this say no more about a group's looks.
_LARGEST_BAG = 8


class Pairs(NamedTuple):
    """What two groups' frames have in common, for each of some pairs of groups."""

    groups: np.ndarray  # (pair, 2)
    most: np.ndarray
    """(pair, 5): the largest over their pairs of frames, or NaN, of: the frames' cosine, the
    crops', minus the seconds between, whether they are neighbours, and their boxes' overlap if so.
    """
    total: np.ndarray
    """(pair, 3): the sum over their pairs of detections of: the head's score times a weight, that
    weight, and whether one follows the other at once."""

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        none = cls(np.empty((0, 2), int), np.empty((0, 5)), np.empty((0, 3)))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def take(self, places: np.ndarray) -> "Pairs":
        return Pairs(*(array[places] for array in self))


def compared_rows(boxes: Boxes, detections: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the rows by which each detection is compared. It needs a frame that is not blank.

    A frame that several detections share without boxes is avoided. It would make them look alike,
    whichever polyps they show.
    """
    is_shared = ~boxes.has_box & (np.bincount(boxes.picture)[boxes.picture] > 1)
    compared = []
    for rows in detections:
        for is_avoided in (boxes.blank, is_shared, ~boxes.has_box):
            rows = rows if is_avoided[rows].all() else rows[~is_avoided[rows]]
        compared.append(rows[evenly_spaced(len(rows), MOST_FRAMES)])
    return compared


class Groups:
    """One examination's groups, at first one for each detection, and numbered as those are."""

    def __init__(self, boxes: Boxes, looks: Looks, detections: Sequence[np.ndarray]) -> None:
        self._boxes, self._looks = boxes, looks
        self.group = np.arange(len(detections))
        """Each detection's group."""
        self.rows = compared_rows(boxes, detections)
        self._barred = _told_apart(boxes, detections)
        self._sums = looks.unit[[own[0] for own in self.rows]]
        for total, own in zip(self._sums, self.rows, strict=True):
            looks.unit[own].sum(0, out=total)
        self._sums[~boxes.has_box[[own[0] for own in self.rows]], 1:] = 0
        self._lengths = _lengths(self._sums)
        compared, rated = np.array([len(own) for own in self.rows]), np.isfinite(boxes.confidence)
        segments = boxes.segment[:, None] == np.arange(boxes.segment.max() + 1)
        self._totals = {
            "compared": compared,
            "probe": _summed(looks.probe, self.rows),
            "trust": _summed(looks.trust, self.rows),
            "frames": np.array([len(set(boxes.picture[own].tolist())) for own in detections]),
            "rated": _summed(rated, detections),
            "confidence": _summed(np.nan_to_num(boxes.confidence), detections),
            "segments": _summed(segments, detections),
        }

    def join(self, kept: int, gone: int) -> None:
        self.group[self.group == gone] = kept
        for lists in (self.rows, self._barred):
            lists[kept] = np.concatenate([lists[kept], lists[gone]])
        for sums in (self._sums, *self._totals.values()):
            sums[kept] += sums[gone]
        self._lengths[kept] = _lengths(self._sums[kept])

    def are_apart(self, group: int, others: np.ndarray) -> np.ndarray:
        """Return whether a group and each of `others` were seen side by side, and so differ."""
        return (others[:, None] == np.unique(self.group[self._barred[group]])).any(1)

    def nearest(self, groups: np.ndarray, count: int) -> np.ndarray:
        """Return the `count` other groups that look most like each of these: (group, count)."""
        cosines = np.zeros((len(groups), len(self.group)), np.float32)
        for sums, lengths in zip(self._sums.swapaxes(0, 1), self._lengths.T, strict=True):
            cosines += (sums[groups] / lengths[groups, None]) @ sums.T / lengths
        cosines[:, self.group != np.arange(len(self.group))] = -np.inf
        cosines[np.arange(len(groups)), groups] = -np.inf
        return np.argpartition(-cosines, count - 1, axis=1)[:, :count].copy()

    def compare(self, group: int, others: np.ndarray) -> Pairs:
        """Compare a group's frames with those of each of `others`."""
        boxes, unit, theirs = self._boxes, self._looks.unit, [self.rows[other] for other in others]
        a, b = self.rows[group][:, None], np.concatenate(theirs)
        sizes = np.array([len(rows) for rows in theirs])
        starts = sizes.cumsum() - sizes
        cosines = unit[a[:, 0]].swapaxes(0, 1) @ unit[b].transpose(1, 2, 0)
        overlap, near = overlaps(boxes.corners[a], boxes.corners[b]), boxes.are_neighbours(a, b)
        crops = np.where(np.isnan(overlap), np.nan, cosines[-1])
        values = np.fmax.reduce(
            [cosines[0], crops, -boxes.gaps(a, b), near, near * overlap], axis=1
        )
        most = np.fmax.reduceat(values.T, starts)
        scores, weights = np.zeros(len(others)), len(a) * sizes
        if self._looks.head:
            own, *bags = (
                rows[evenly_spaced(len(rows), _LARGEST_BAG)] for rows in (a[:, 0], *theirs)
            )
            scores = self._looks.head_scores(own, bags)
        return Pairs(
            np.column_stack([np.full(len(others), group), others]),
            most,
            np.column_stack([scores * weights, weights, most[:, 3]]),
        )

    def merge_terms(self, group: int, pairs: Pairs) -> tuple[Terms, np.ndarray]:
        """Return what speaks for one polyp in a group's `pairs`, and whether they have crops."""
        others, ones = pairs.groups[:, 1], np.ones(len(pairs.groups))
        mean = np.vecdot(self._sums[others], self._sums[group]) / self._lengths[pairs.groups].prod(
            1
        )
        frame, crop, nearness, touching, overlap = pairs.most.T
        crops, timed = np.isfinite(crop) & (self._looks.views > 1), np.isfinite(nearness)
        frames = self._totals["compared"][pairs.groups]
        sizes, within = (
            np.log(np.minimum(np.sort(frames), _FULL_SIZE)),
            (frames * (frames - 1)).sum(1),
        )
        # The mean cosine between two frames of one group. A sum's squared length holds them all.
        squares = self._lengths[pairs.groups] ** 2 - frames[..., None]
        steadiness = squares.sum(1) / np.maximum(within, 1)[:, None]
        segments = self._totals["segments"][pairs.groups] > 0
        terms = {
            "constant": ones,
            "given": ones * self._boxes.has_detections,
            "frame_mean": mean[:, 0],
            "frame_best": frame,
            "crop_mean": mean[:, -1] * crops,
            "crop_best": np.where(crops, crop, 0),
            "smaller": sizes[:, 0],
            "larger": sizes[:, 1],
            "single": within == 0,
            "steadiness": np.where(crops, steadiness.mean(1), steadiness[:, 0]),
            "touching": touching,
            "touching_smaller": touching * sizes[:, 0],
            "junctions": np.log(np.maximum(pairs.total[:, 2], 1)),
            "overlap": np.fmax(overlap, 0),
            "timed": timed * ones,
            "gap": np.log1p(np.fmax(-nearness, 0) / 60),
            "other_segment": segments.any(2).all(1) & ~segments.all(1).any(1),
        }
        if self._looks.head:
            terms["head"] = pairs.total[:, 0] / pairs.total[:, 1]
        return terms, crops

    def polyp_terms(self, groups: np.ndarray) -> tuple[Terms, np.ndarray]:
        """Return what speaks for these groups being polyps, and how far their crops count."""
        totals = {name: sums[groups] for name, sums in self._totals.items()}
        terms = {
            "constant": np.ones(len(groups)),
            "confidence": totals["confidence"] / np.maximum(totals["rated"], 1),
            "frames": np.log(totals["frames"]),
            "probe": totals["probe"] / totals["compared"],
        }
        return terms, totals["trust"] / totals["compared"]

    def p_polyp(self, groups: np.ndarray, weights: Weights) -> np.ndarray:
        """Return each group's chance of being a polyp. With no confidence, it is a mark."""
        is_rated = self._totals["rated"][groups] > 0
        if not is_rated.any():
            return np.ones(len(groups))
        return np.where(is_rated, expit(weights.log_odds(*self.polyp_terms(groups))), 1.0)


def _summed(values: np.ndarray, sets: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sum of the values of each set of rows."""
    sizes = np.array([len(rows) for rows in sets])
    return np.add.reduceat(values[np.concatenate(sets)].astype(float), sizes.cumsum() - sizes)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors)) + 1e-12


def _told_apart(boxes: Boxes, detections: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return, for each detection, the others that are known to show something else.

    Those have a separate box in one of its frames. Without boxes, two detections differ if most
    frames of one are in the other too: then somebody has told two things in view apart.
    """
    owner, sizes = np.full(len(boxes), -1), [len(rows) for rows in detections]
    owner[np.concatenate(detections)] = np.arange(len(detections)).repeat(sizes)
    separate = separate_rows(boxes)
    barred = [
        {*owner[np.concatenate([separate[row] for row in rows])].tolist()} for rows in detections
    ]
    bare = np.flatnonzero(~boxes.has_box & ~boxes.blank)
    sharing = (set(owner[bare[rows]].tolist()) for rows in rows_by_label(boxes.picture[bare]))
    for (a, b), count in Counter((a, b) for own in sharing for a in own for b in own).items():
        if 2 * count > min(sizes[a], sizes[b]):
            barred[a].add(b)
    return [np.array(sorted(own - {number, -1}), dtype=int) for number, own in enumerate(barred)]

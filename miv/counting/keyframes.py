"""Choosing the boxes to encode, since a run of boxes on one polyp needs only a few of them.

In a run of frames with one box each, every third is a key frame. If two key frames look alike, the
boxes between them that overlap theirs are taken to show the same polyp, and are not encoded.
"""

import math
from typing import NamedTuple

import numpy as np

from miv.counting.boxes import Boxes
from miv.counting.evidence import LEARNED_FRAMES
from miv.counting.tracking import LEAST_OVERLAP, Likeness, is_near, links
from miv.design.design import evenly_spaced
from storage.frames.boxes import overlaps

_STEP = 3


class KeyFrames(NamedTuple):
    """Which rows may stand in for others."""

    around: np.ndarray  # (row, 2): the key rows before and after each row.
    stand_in: np.ndarray  # (row,): one of those two, or the row itself if it must be encoded.

    @classmethod
    def of(cls, boxes: Boxes) -> "KeyFrames":
        rows = np.arange(len(boxes))
        around = np.c_[rows, rows]
        for run in _runs(boxes):
            count = max(LEARNED_FRAMES, math.ceil((len(run) - 1) / _STEP) + 1)
            keys = evenly_spaced(len(run), count)
            between = np.setdiff1d(np.arange(len(run)), keys)
            after = keys.searchsorted(between)
            around[run[between]] = run[np.c_[keys[after - 1], keys[after]]]
        # Without boxes, the nearer key frame stands in.
        nearness = 1 / (1 + 1e-6 * np.abs(boxes.frame[around] - boxes.frame[:, None]))
        overlap = overlaps(boxes.corners[:, None], boxes.corners[around])
        fit = np.where(boxes.has_box[:, None], np.nan_to_num(overlap), nearness)
        return cls(around, np.where(fit.max(1) < LEAST_OVERLAP, rows, around[rows, fit.argmax(1)]))

    @property
    def is_key(self) -> np.ndarray:
        """(row,): whether the row is always encoded."""
        return self.stand_in == np.arange(len(self.stand_in))

    def doubtful(self, boxes: Boxes, likeness: Likeness) -> np.ndarray:
        """Return the rows between key frames that do not look alike. They must be encoded too."""
        others = np.flatnonzero(~self.is_key)
        pairs, pair = np.unique(self.around[others], axis=0, return_inverse=True)
        is_cut = np.array([not any(links(boxes, a, b, likeness)) for a, b in pairs[..., None]])
        return others[is_cut.astype(bool)[pair.ravel()]]


def _runs(boxes: Boxes) -> list[np.ndarray]:
    """Return the long runs of neighbouring frames that are not blank, and have one row each."""
    order = np.lexsort((boxes.frame, boxes.stream))
    a, b = order[:-1], order[1:]
    same_stream = boxes.stream[a] == boxes.stream[b]
    same_frame = same_stream & (boxes.frame[a] == boxes.frame[b])
    is_plain = ~(np.r_[same_frame, False] | np.r_[False, same_frame] | boxes.blank[order])
    goes_on = same_stream & is_near(boxes, a, b) & is_plain[:-1] & is_plain[1:]
    runs = np.split(order, np.flatnonzero(~goes_on) + 1)
    return [run for run in runs if len(run) > LEARNED_FRAMES]

"""Linking one examination's boxes into detections: runs of boxes on one thing, from one camera."""

import math

import numpy as np

from miv.clinic.counting.rule import Terms, Weights
from miv.clinic.counting.site import Looks
from storage.frames.boxes import overlaps
from storage.tables.boxes import Boxes, rows_by_label

_WINDOW = 8  # A box is compared with this many of the next. Grouping joins whatever that misses.
_BLOCK = 128  # Pairs that are compared at once, so that they stay in the cache.
SURE = math.log(10)
"""The log odds from which a decision is made that no later step can undo."""


def link_boxes(boxes: Boxes, looks: Looks, weights: Weights) -> np.ndarray:
    """Return each row's detection, as the number of one of its rows.

    The surest links are made first. In doubt there is none, since grouping can join the parts.
    A blank frame joins a detection beside it, and bridges none.
    """
    a, b = neighbours(boxes)
    is_blank = boxes.blank[a] | boxes.blank[b]
    odds = np.where(is_blank, SURE, weights.log_odds(*link_terms(boxes, looks, a, b)))
    chosen = np.lexsort((-odds, is_blank))
    chosen = chosen[((odds >= SURE) & (is_blank | may_link(boxes, a, b)))[chosen]]
    detection, members = list(range(len(boxes))), [[row] for row in range(len(boxes))]
    barred, shows = [set(own.tolist()) for own in separate_rows(boxes)], (~boxes.blank).tolist()
    for one, other, blank in zip(*(own[chosen].tolist() for own in (a, b, is_blank)), strict=True):
        gone, kept = sorted((detection[one], detection[other]), key=lambda d: len(members[d]))
        is_bridge = blank and shows[kept] and shows[gone]
        if kept != gone and not is_bridge and barred[kept].isdisjoint(members[gone]):
            for row in members[gone]:
                detection[row] = kept
            members[kept] += members[gone]
            barred[kept] |= barred[gone]
            shows[kept] |= shows[gone]
    return np.array(detection)


def neighbours(boxes: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of rows that lie close enough together to be in one detection."""
    order = boxes.in_order
    a, b = (
        np.concatenate(side)
        for side in zip(
            *((order[:-lag], order[lag:]) for lag in range(1, _WINDOW + 1)), strict=True
        )
    )
    near = boxes.are_neighbours(a, b)
    return a[near], b[near]


def may_link(boxes: Boxes, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return whether two rows' boxes meet, or are unknown. Others may be on two neighbours."""
    return overlaps(boxes.corners[a], boxes.corners[b]) != 0


def link_terms(
    boxes: Boxes, looks: Looks, a: np.ndarray, b: np.ndarray
) -> tuple[Terms, np.ndarray]:
    """Return what speaks for a link between these rows, and whether both have crops."""
    cosines = np.empty((len(a), looks.views))
    for block in (slice(start, start + _BLOCK) for start in range(0, len(a), _BLOCK)):
        cosines[block] = np.vecdot(looks.unit[a[block]], looks.unit[b[block]])
    overlap = overlaps(boxes.corners[a], boxes.corners[b])
    crops = np.isfinite(overlap) & (looks.views > 1)
    terms = {
        "constant": np.ones(len(a)),
        "frame": cosines[:, 0],
        "crop": cosines[:, -1] * crops,
        "overlap": np.nan_to_num(overlap),
    }
    return terms, crops


def separate_rows(boxes: Boxes) -> list[np.ndarray]:
    """Return, for each row, the other boxes in its frame that show something else.

    Two boxes are separate if most of the smaller lies outside the larger.
    """
    separate = [np.empty(0, dtype=int)] * len(boxes)
    shared = np.flatnonzero(np.bincount(boxes.picture)[boxes.picture] > 1)
    for rows in (shared[own] for own in rows_by_label(boxes.picture[shared])):
        for row in rows:
            covered = overlaps(boxes.corners[row], boxes.corners[rows], of_smaller=True)
            separate[row] = rows[covered < 0.5]
    return separate

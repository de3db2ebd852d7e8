"""Linking one patient's boxes into detections: runs of boxes on one polyp, from one camera.

A link needs the frames and the crops to look alike, and overlap counts in its favour. In doubt
there is no link, since grouping can still join the two parts, while nothing undoes a wrong link.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from miv.counting.boxes import Boxes, rows_by_label
from storage.frames.boxes import overlaps

COPY_OVERLAP = 0.5
"""Two boxes in one frame with this intersection over union show one polyp. With less, two."""
MOST_MISSED = 3
"""The frames that a detector may miss in a detection; more if they take `_MOST_SECONDS`."""
LEAST_OVERLAP = 0.3
"""Boxes in neighbouring frames that overlap less than this count as having moved."""

_MOST_SECONDS = 0.5
_MOST_STEP = 30
_OVERLAP_WEIGHT = 0.15
_ALIKE = 0.24  # About 4% of pairs of different polyps reach it, and 95% of neighbours.
_SAME_CROP, _CROP_SLACK = 0.3, 0.2
_LONGEST_RUN = 7

Likeness = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps two lists of rows to similarities (view, a, b): the frames', then perhaps the crops'."""


def link_boxes(boxes: Boxes, likeness: Likeness | None) -> np.ndarray:
    """Return each row's detection, numbered from 0 by stream and frame.

    Without `likeness`, neighbouring frames are taken to be alike.
    """
    detection, count = np.full(len(boxes), -1), 0
    order = np.lexsort((*np.nan_to_num(boxes.corners).T[::-1], boxes.frame, boxes.stream))
    for stream in rows_by_label(boxes.stream[order]):
        own = order[stream]
        last = np.empty(0, dtype=int)  # The latest box of each detection that may go on.
        for frame in rows_by_label(boxes.frame[own]):
            if boxes.blank[(rows := own[frame])[0]]:
                continue
            copies = _near_copies(boxes, rows)
            new = np.array([rows[0] for rows in copies])
            last = last[is_near(boxes, last, new[0])]
            linked = dict(links(boxes, last, new, likeness))
            for place, rows in enumerate(copies):
                detection[rows] = detection[last[linked[place]]] if place in linked else count
                count += place not in linked
            last = np.r_[np.delete(last, list(linked.values())), new]
        count = _attach_blanks(boxes, own, detection, count)
    numbers = np.empty_like(detection)
    numbers[order] = pd.factorize(detection[order])[0]
    return numbers


def short_runs(boxes: Boxes) -> np.ndarray:
    """Number short runs of neighbouring boxes, which stand in for polyps where none is labelled.

    They are found without looking at the frames, so they are kept short: few then span two polyps.
    """
    detection = pd.Series(link_boxes(boxes, None))
    place = pd.Series(boxes.frame).groupby(detection).rank(method="dense").astype(int) - 1
    return detection.groupby([detection, place // _LONGEST_RUN]).ngroup().to_numpy()


def _near_copies(boxes: Boxes, rows: np.ndarray) -> list[np.ndarray]:
    """Divide a frame's rows into sets whose boxes all overlap. Rows with no box join the first."""
    if len(rows) == 1:
        return [rows]
    corners = boxes.corners[rows]
    separate, sets = overlaps(corners[:, None], corners) < COPY_OVERLAP, list[list[int]]()
    for place in np.argsort(~boxes.has_box[rows], kind="stable").tolist():
        if own := next((s for s in sets if not separate[place, s].any()), None):
            own.append(place)
        else:
            sets.append([place])
    return [rows[own] for own in sets]


def is_near(boxes: Boxes, rows: np.ndarray, row: int | np.ndarray) -> np.ndarray:
    """Return whether so few frames lie between these rows that a detection may go on."""
    step = np.abs(boxes.frame[row] - boxes.frame[rows])
    soon = np.abs(boxes.seconds[row] - boxes.seconds[rows]) <= _MOST_SECONDS
    return (step <= MOST_MISSED + 1) | (soon & (step <= _MOST_STEP))


def links(
    boxes: Boxes, last: np.ndarray, new: np.ndarray, likeness: Likeness | None
) -> Iterator[tuple[int, int]]:
    """Yield the best one-to-one links, as places in `new` and in `last`."""
    if not len(last):
        return
    overlap = overlaps(boxes.corners[new, None], boxes.corners[last])
    allowed = ~(overlap < LEAST_OVERLAP)  # Also where a row has no box.
    affinity = 2 + np.nan_to_num(overlap) + 0.1 / (boxes.frame[new[0]] - boxes.frame[last])
    if likeness is None:
        allowed |= allowed.size == 1
    else:
        views = likeness(new, last)
        frame, crop = views[0], np.where(np.isnan(overlap), views[0], views[-1])
        alike = (frame + crop) / 2 + _OVERLAP_WEIGHT * np.nan_to_num(overlap)
        # A box that has moved, with a crop far less alike than its frame, may be on a neighbour.
        allowed |= (len(views) > 1) & (crop >= np.minimum(_SAME_CROP, frame - _CROP_SLACK))
        allowed &= (alike >= _ALIKE) & (crop >= frame - 3 * _CROP_SLACK)
        affinity += 2 * alike
    if allowed.sum() <= 1:
        yield from ((int(a), int(b)) for a, b in np.argwhere(allowed))
        return
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

    chosen = zip(*linear_sum_assignment(affinity * allowed, maximize=True), strict=True)
    yield from ((int(a), int(b)) for a, b in chosen if allowed[a, b])


def _attach_blanks(boxes: Boxes, rows: np.ndarray, detection: np.ndarray, count: int) -> int:
    """Put each run of blank frames into a detection beside it, so that it is no polyp of its own.

    `rows` are one stream's, in order. Returns the new number of detections.
    """
    if not boxes.blank[rows].any():
        return count
    frames = [_near_copies(boxes, rows[own]) for own in rows_by_label(boxes.frame[rows])]
    for ordered, may_start in ((frames, False), (frames[::-1], False), (frames, True)):
        for before, sets in zip([[], *ordered], ordered, strict=False):
            near = [detection[s[0]] for s in before if is_near(boxes, s[:1], sets[0][0])[0]]
            free = [
                number for number in near if number not in [-1, *(detection[s[0]] for s in sets)]
            ]
            for own in (own for own in sets if detection[own[0]] < 0 and (free or may_start)):
                detection[own], count = (free.pop(), count) if free else (count, count + 1)
    return count

"""What may count for or against merging two detections, apart from how alike they look."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from miv.counting.boxes import Boxes, rows_by_label
from miv.counting.tracking import COPY_OVERLAP
from miv.design.design import evenly_spaced
from storage.frames.boxes import overlaps

MOST_FRAMES = 8
"""Longer detections are subsampled to this many evenly spaced frames, the presets' largest bag."""
LEARNED_FRAMES = 4
"""The same for the learned score, which gains nothing from more."""

TOUCHING_SECONDS = 2.0

_TOUCHING_FRAMES = 8
_BLOCK = 2**20


class InputKind(NamedTuple):
    """What a table says besides its pictures. Each kind has its own weights and thresholds."""

    boxes: bool = False
    timing: int = 0
    """0 for nothing, 1 for the frames' order in the recording, and 2 for their times."""

    def __str__(self) -> str:
        return "frames" + ", boxes" * self.boxes + ("", ", order", ", times")[self.timing]

    def and_less(self) -> list["InputKind"]:
        """Return this kind and those that need less, from most to least."""
        boxes = sorted({self.boxes, False}, reverse=True)
        return [InputKind(*kind) for kind in product(boxes, range(self.timing, -1, -1))]


class Evidence(NamedTuple):
    """The rows to compare for each detection, and what the table says about each pair."""

    samples: list[np.ndarray]
    apart: np.ndarray  # (detection, detection): known to be different polyps.
    touching: np.ndarray | None  # (detection, detection): one follows the other; None if unknown.
    gaps: np.ndarray | None  # (detection, detection): seconds between; None without times.
    segments: np.ndarray  # (detection, segment): where each was seen; no True if unknown.
    has_boxes: bool
    boxed: np.ndarray  # (detection,): whether its compared rows have boxes, and so crops.

    @property
    def kind(self) -> InputKind:
        return InputKind(self.has_boxes, (self.touching is not None) + (self.gaps is not None))

    def reduced_to(self, kind: InputKind) -> "Evidence":
        """Return the evidence as it would be in a table that has no more than this kind."""
        return self._replace(
            has_boxes=self.has_boxes and kind.boxes,
            touching=self.touching if kind.timing > 0 else None,
            gaps=self.gaps if kind.timing > 1 else None,
        )


def gather_evidence(
    boxes: Boxes, detections: Sequence[np.ndarray], *, most: int, in_order: bool = False
) -> Evidence:
    """Gather the evidence on detections, each given by its rows and with a frame that is not blank.

    Blank frames are not compared. Nor is a frame that several detections share without boxes: it
    would make them look alike, whichever polyps they show.

    `most` frames of each are compared, and rows that were not encoded only if it has no others.
    `in_order` says that frames are numbered through the recording, so that neighbours can be told.
    """
    shown = [rows[~boxes.blank[rows]] for rows in detections]
    rows = np.concatenate(shown)
    owner = np.repeat(np.arange(len(shown)), [len(own) for own in shown])
    apart, shared = _conflicts(boxes.take(rows), owner)
    avoided = np.split(shared | boxes.skipped[rows], np.flatnonzero(np.diff(owner)) + 1)
    samples, has_box = [], boxes.has_box
    for own, is_avoided in zip(shown, avoided, strict=True):
        usable = own if is_avoided.all() else own[~is_avoided]
        usable = usable[has_box[usable]] if has_box[usable].any() else usable
        samples.append(usable[evenly_spaced(len(usable), most)])
    known = boxes.segment[rows] >= 0
    names, segment = np.unique(boxes.segment[rows][known], return_inverse=True)
    segments = np.zeros((len(shown), len(names)), dtype=bool)
    segments[owner[known], segment] = True
    has_boxes = bool(has_box[rows].mean() > 0.5)
    gaps, touching = _gaps(boxes.seconds[rows], owner), None
    if gaps is not None:
        touching = gaps <= TOUCHING_SECONDS
    elif in_order:
        place = boxes.frame[rows] + boxes.stream[rows] * 2.0**40
        touching = _between(place, owner) <= _TOUCHING_FRAMES
    boxed = np.array([has_box[own].all() for own in samples])
    return Evidence(samples, apart, touching, gaps, segments, has_boxes, boxed)


def _conflicts(boxes: Boxes, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which detections are different polyps, and which rows are shared without a box.

    Two detections differ if they have separate boxes in one frame. Without boxes, they differ if
    most frames of one are in the other too: then somebody has told two things in view apart.
    """
    count = owner[-1] + 1
    apart, shared = np.zeros((count, count), dtype=bool), np.zeros(len(owner), dtype=bool)
    repeated = np.flatnonzero(np.bincount(boxes.picture)[boxes.picture] > 1)
    if not len(repeated):
        return apart, shared
    common = np.zeros((count, count), dtype=np.int32)
    for places in rows_by_label(boxes.picture[repeated]):
        rows = repeated[places]
        for part in np.array_split(rows, len(rows) ** 2 // _BLOCK + 1):
            overlap = overlaps(boxes.corners[part, None], boxes.corners[rows])
            differ = owner[part, None] != owner[rows]
            a, b = np.nonzero(differ & (overlap < COPY_OVERLAP))
            apart[owner[part[a]], owner[rows[b]]] = True
            a, b = np.nonzero(differ & np.isnan(overlap))
            common[owner[part[a]], owner[rows[b]]] += 1
            shared[part[a]] = True
    sizes = np.bincount(owner)
    return apart | (2 * common > np.minimum.outer(sizes, sizes)), shared


def _gaps(seconds: np.ndarray, owner: np.ndarray) -> np.ndarray | None:
    return _between(seconds, owner) if np.isfinite(seconds).mean() > 0.5 else None


def _between(moments: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Return the distance between each two detections' spans. It is 0 if they overlap."""
    starts = np.r_[0, np.flatnonzero(np.diff(owner)) + 1]
    later = np.fmin.reduceat(moments, starts)[:, None] - np.fmax.reduceat(moments, starts)
    return np.maximum(later, later.T).clip(min=0)

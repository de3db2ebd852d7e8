"""Cutting a labelled polyp's frames into detections, as various detectors would give them."""

import numpy as np

from miv.counting.boxes import Boxes, rows_by_label
from miv.counting.tracking import MOST_MISSED

STYLES = ("linked", "brief", "mixed", "once")
"""`linked` cuts each passage as `link_boxes` does. `brief` gives up to three detections of up to
three frames. `mixed` chooses for each polyp among whole passages, brief ones, and many sightings of
one or two frames. `once` shows only two of a patient's polyps, in one detection each."""

_MOST_DETECTIONS = 12
_ONCE_FRAMES = 3  # In simulations, the length at which such polyps are hidden most.


def find_passages(rows: np.ndarray, boxes: Boxes, detection: np.ndarray | None) -> list[np.ndarray]:
    """Divide a polyp's rows into its real detections, or else where its recording has a gap.

    Blank frames are left out. Rows with neither ids nor times make one passage.
    """
    rows = rows[~boxes.blank[rows]]
    if detection is not None:
        return [rows[own] for own in rows_by_label(detection[rows])]
    if not np.isfinite(boxes.seconds[rows]).any():
        return [rows] * bool(len(rows))
    rows = rows[np.lexsort((boxes.frame[rows], boxes.stream[rows]))]
    pause = (np.diff(boxes.frame[rows]) > MOST_MISSED + 1) & (np.diff(boxes.seconds[rows]) > 1)
    return np.split(rows, np.flatnonzero(pause | (np.diff(boxes.stream[rows]) != 0)) + 1)


def cut_polyp(
    passages: list[np.ndarray], style: str, links: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return a polyp's detections in one of `STYLES`. The style `real` cuts nothing.

    links: (row,), each row's detection under `link_boxes`.
    """
    if style == "real" or not passages:
        return passages
    if style == "once":
        own = passages[rng.integers(len(passages))]
        return [np.sort(rng.permutation(own)[:_ONCE_FRAMES])]
    style = rng.choice(["whole", "brief", "scattered"]) if style == "mixed" else style
    frames = np.concatenate(passages)
    if style in ("whole", "linked"):
        found = (
            passages if len(passages) > 1 else _stretches(frames, int(rng.integers(1, 4)), gap=1)
        )
        if style == "linked":
            found = [own[part] for own in found for part in rows_by_label(links[own])]
    elif style == "brief":
        visits = int(rng.integers(1, 4))
        wide = (
            passages
            if len(passages) >= visits > 1
            else _stretches(frames, visits, gap=len(frames) // 5)
        )
        found = [
            np.sort(rng.permutation(own)[: rng.integers(1, 4)]) for own in _some(wide, visits, rng)
        ]
    else:
        found = [
            own[start : start + rng.integers(1, 3)]
            for own in passages
            for start in range(0, len(own), 2)
        ]
    return _some(found, _MOST_DETECTIONS, rng)


def _stretches(frames: np.ndarray, visits: int, *, gap: int) -> list[np.ndarray]:
    """Cut a passage into visits with frames skipped between, as a revisit begins somewhere else."""
    first, *later = np.array_split(frames, min(visits, len(frames)))
    return [first, *(own[min(gap, len(own) - 1) :] for own in later)]


def _some(detections: list[np.ndarray], most: int, rng: np.random.Generator) -> list[np.ndarray]:
    return [detections[place] for place in np.sort(rng.permutation(len(detections))[:most])]

"""Choosing the boxes to encode. Most are false alarms, and many of those repeat the box before."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from miv.clinic.counting.grouper import Grouper, needed_rows
from miv.clinic.counting.tracking import SURE, may_link, neighbours
from storage.frames.boxes import overlaps
from storage.frames.sketches import are_alike
from storage.tables.boxes import Boxes

Encode = Callable[[np.ndarray], Tensor]
"""Maps some rows to their embeddings: (row, width)."""


def look_at(
    boxes: Boxes,
    sketches: Iterable[str],
    grouper: Grouper,
    encode: Encode,
    within_reach: Callable[[np.ndarray], np.ndarray] = lambda rows: rows,
) -> Tensor:
    """Return one examination's embeddings as `Grouper.count` takes them: (row, width).

    A box that repeats another takes that one's embedding, unless its run may show a polyp. Then
    every box of the run is encoded.

    within_reach: returns those of some rows that can still be encoded
    """
    source, needed = originals(boxes, sketches), needed_rows(boxes)
    first, repeats = needed[source[needed] == needed], needed[source[needed] != needed]
    embeddings = grouper.site.zeros(len(boxes))
    embeddings[first] = encode(first)
    if len(repeats):
        embeddings[repeats] = embeddings[source[repeats]]
        again = within_reach(repeats[_may_be_polyp(boxes, embeddings, grouper)[repeats]])
        embeddings[again] = encode(again)
    return embeddings


def originals(boxes: Boxes, sketches: Iterable[str]) -> np.ndarray:
    """Return the row that each row repeats, or else the row itself.

    A repeat follows its original at once, holds nearly the same in the same place, and has a
    confidence. No repeat is an original, so a view cannot drift away by small steps.
    """
    source = np.arange(len(boxes))
    if boxes.has_detections:  # Few of their rows are encoded in any case.
        return source
    (a, b), may = neighbours(boxes), np.isfinite(boxes.confidence) & ~boxes.blank
    is_same = are_alike(sketches, a, b) & (overlaps(boxes.corners[a], boxes.corners[b]) >= 0.5)
    pairs = np.c_[a, b][is_same & may[a] & may[b]]
    for earlier, later in pairs[boxes.in_order.argsort()[pairs[:, 0]].argsort(kind="stable")]:
        if source[earlier] == earlier:
            source[later] = earlier
    return source


def _may_be_polyp(boxes: Boxes, embeddings: Tensor, grouper: Grouper) -> np.ndarray:
    """Mark the runs that are not surely false. A run is all that links could join.

    It is judged by its likeliest box and its whole length, so no detection in it is likelier.
    """
    pairs = np.array(neighbours(boxes))
    a, b = pairs[:, may_link(boxes, *pairs)]
    run = connected_components(coo_array((np.ones(len(a)), (a, b)), [len(boxes)] * 2))[1]
    probe, trust = grouper.site.probed(embeddings)
    terms = {
        "constant": np.ones(len(boxes)),
        "confidence": boxes.confidence,
        "frames": np.log(np.bincount(run)[run]),
        "probe": probe,
    }
    return np.isin(run, run[~(grouper.rule.polyps.log_odds(terms, trust) < -SURE)])

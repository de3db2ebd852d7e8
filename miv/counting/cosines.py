"""Comparing every frame of a patient with every other, in bounded memory and each pair once."""

from collections.abc import Iterator

import numpy as np

_BLOCK = 64  # Detections.


def summed_cosines(frames: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return, at [a, b], the sum of the cosines between two detections' frames.

    frames: (frame, width), of length 1, detection after detection, with these `sizes`.
    """
    sums = np.add.reduceat(frames, np.cumsum(sizes) - sizes)
    return sums @ sums.T


def best_cosines(frames: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return, at [a, b], the largest cosine between two detections' frames."""
    best = np.empty((len(sizes), len(sizes)), frames.dtype)
    for first, places, cosine in _blocks(frames, sizes):
        found = cosine[places[:_BLOCK]].max(1).T[places].max(1)
        best[first:, first : first + _BLOCK], best[first : first + _BLOCK, first:] = found, found.T
    return np.maximum(best, best.T)  # Within a block, rounding may make the two differ.


def closest_frames(frames: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return, at [a, b], the frame of detection a that is most like a frame of detection b."""
    starts, closest = np.cumsum(sizes) - sizes, np.empty((len(sizes), len(sizes)), dtype=int)
    for first, places, cosine in _blocks(frames, sizes):
        own, block = cosine[places[:_BLOCK]], slice(first, first + _BLOCK)  # (a, frame, column)
        theirs = places[:, 0] + own.max(1)[:, places].argmax(-1)  # (a, b): a column.
        ours = np.take_along_axis(own, theirs[:, None], axis=2).argmax(1)
        closest[first:, block] = starts[first] + theirs.T
        closest[block, first:] = starts[block, None] + ours
    return closest


def _blocks(frames: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Compare each block of detections with itself and all later ones, and yield three things.

    first: the block's first detection.
    places: (detection from `first` on, place), the columns of each detection's frames.
    cosines: (frame of the block, frame from `first` on).
    """
    places = _padded(sizes)
    for first in range(0, len(sizes), _BLOCK):
        later = frames[places[first, 0] :]
        yield (
            first,
            places[first:] - places[first, 0],
            later[: sizes[first:][:_BLOCK].sum()] @ later.T,
        )


def _padded(sizes: np.ndarray) -> np.ndarray:
    """Return each detection's frames: (detection, place). A short one repeats its last frame."""
    starts = np.cumsum(sizes) - sizes
    return starts[:, None] + np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)

"""Perceptual hashes of what boxes hold. They tell cheaply whether a box repeats another."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from storage.errors import InputError
from storage.frames.boxes import Box, fitted_box

_CELLS = 8  # A side, which gives 64 bits.
_MOST_DIFFERING = 12  # Bits. Unrelated boxes differ in 32, give or take 5.
# Averages each cell with those beside it.
_BLUR = np.abs(np.arange(_CELLS) - np.arange(_CELLS)[:, None]) <= 1
_BLUR = _BLUR / _BLUR.sum(1, keepdims=True)


def sketch_of(image: Image.Image, box: Box) -> str:
    """Return, in hexadecimal, which cells of the box are brighter than those around them.

    A box that does not fit the frame has an empty sketch.
    """
    try:
        inside = fitted_box(box, image.size)
    except InputError:
        return ""
    cells = np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX, inside), float).sum(2)
    return np.packbits((cells - _BLUR @ cells @ _BLUR.T).round(3) > 0).tobytes().hex()


def are_alike(sketches: Iterable[str], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return whether the boxes at these places show nearly the same. A flat one is like none."""
    bits = np.array([int(sketch or "0", 16) for sketch in sketches], np.uint64)
    known = np.bitwise_count(bits) > _MOST_DIFFERING
    return (np.bitwise_count(bits[a] ^ bits[b]) <= _MOST_DIFFERING) & known[a] & known[b]

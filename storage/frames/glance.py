"""What a coarse copy of a frame tells: whether it is blank, and whether it repeats another."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from storage.frames.field_of_view import outline

_CELLS = 32
_DARK = 20
_FLAT = 4
_LEAST_CORRELATION = 0.35
_SKETCH = 8  # Cells a side, which give 64 bits.
_MOST_DIFFERING = 12  # Bits. Unrelated frames differ in 32, give or take 5.
# Averages each of a sketch's cells with those beside it.
_BLUR = np.abs(np.arange(_SKETCH) - np.arange(_SKETCH)[:, None]) <= 1
_BLUR = _BLUR / _BLUR.sum(1, keepdims=True)


class Glance(NamedTuple):
    blank: bool
    """Whether the field of view holds no structure: black, white, one flat colour, or pure noise.

    Such frames have nearly the same embedding wherever they occur, so they would join any polyps.
    """
    sketch: str
    """A perceptual hash, in hexadecimal: which of 8 × 8 cells are brighter than those around."""

    @classmethod
    def of(cls, image: Image.Image) -> "Glance":
        """Look at the middle of the field of view, so that a border or a little text is ignored."""
        corners = outline(image)
        low, high = corners.min(0), corners.max(0)
        margin = 0.15 * (high - low)  # The square that is left lies inside a round picture.
        middle = (*(low + margin), *(high - margin))
        cells = np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX, middle), float)
        grey = cells.reshape(_SKETCH, _CELLS // _SKETCH, _SKETCH, -1).sum((1, 3))
        return cls(_is_blank(cells), np.packbits(grey > _BLUR @ grey @ _BLUR.T).tobytes().hex())


def are_alike(sketches: Iterable[str], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return whether the frames at these places show nearly the same. A sketch may be empty."""
    bits = np.array([int(sketch or "0", 16) for sketch in sketches], np.uint64)
    return (np.bitwise_count(bits[a] ^ bits[b]) <= _MOST_DIFFERING) & (bits[a] > 0) & (bits[b] > 0)


def _is_blank(cells: np.ndarray) -> bool:
    darkest, brightest = np.percentile(cells, [5, 95], axis=(0, 1))
    if brightest.max() < _DARK or (brightest - darkest).max() < _FLAT:
        return True
    # In a picture neighbouring cells are alike. In noise they are unrelated.
    centred = cells - cells.mean((0, 1))
    alike = (centred[1:] * centred[:-1]).mean() + (centred[:, 1:] * centred[:, :-1]).mean()
    return bool(alike / 2 < _LEAST_CORRELATION * centred.var())

"""Recognising frames that show nothing: black, white, one flat colour, or pure noise."""

import numpy as np
from PIL import Image

from storage.frames.field_of_view import outline

_CELLS = 32
_DARK = 20
_FLAT = 4
_LEAST_CORRELATION = 0.35


def is_blank(image: Image.Image) -> bool:
    """Tell whether the field of view holds no structure. A border or a little text is ignored.

    Such frames have nearly the same embedding wherever they occur, so they would join any polyps.
    """
    corners = outline(image)
    low, high = corners.min(0), corners.max(0)
    margin = 0.15 * (high - low)  # The square that is left lies inside a round picture.
    middle = (*(low + margin), *(high - margin))
    cells = np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX, middle), dtype=float)
    darkest, brightest = np.percentile(cells, [5, 95], axis=(0, 1))
    if brightest.max() < _DARK or (brightest - darkest).max() < _FLAT:
        return True
    # In a picture neighbouring cells are alike. In noise they are unrelated.
    centred = cells - cells.mean((0, 1))
    alike = (centred[1:] * centred[:-1]).mean() + (centred[:, 1:] * centred[:, :-1]).mean()
    return bool(alike / 2 < _LEAST_CORRELATION * centred.var())

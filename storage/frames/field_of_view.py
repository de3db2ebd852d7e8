"""Finding a frame's field of view: the lit image, without the text that viewers print around it."""

import math
from functools import lru_cache, reduce

import numpy as np
from PIL import Image, ImageDraw

_GRID = 128
"""The outline is found on a downscaled copy with this many cells along its longer side."""

_LIT = 28
_THINNEST = 7  # In cells. Text is thinner than this, even where its letters run together.
_LEAST_SHARE = 0.05
# A shadow can split the picture, so lit areas of at least this share of the largest are kept too.
_PART_OF_PICTURE = 0.2


def outline(image: Image.Image) -> np.ndarray:
    """Return the corners (corner, xy) of the convex hull of the large lit areas, in pixels.

    They go clockwise. For a frame that is almost entirely dark, they are those of the whole frame.
    """
    size = np.array(image.size)
    grid = np.maximum(size * _GRID // size.max(), 1)
    red, green, blue = np.asarray(image.resize(tuple(grid), Image.Resampling.NEAREST)).T
    lit = np.maximum(np.maximum(red, green), blue).T > _LIT
    hull = _hull(np.packbits(lit).tobytes(), lit.shape)
    return np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * size if hull is None else hull * size / grid


# An examination's frames are checked, encoded, cropped and shown, each time with their outlines.
@lru_cache(maxsize=20_000)
def _hull(bits: bytes, shape: tuple[int, int]) -> np.ndarray | None:
    """Return the hull of a mask's large areas, in cells, or None if it has none."""
    # Imported here, so that unmasked frames can be encoded on a host without SciPy.
    from scipy import ndimage
    from scipy.spatial import ConvexHull

    lit = np.unpackbits(np.frombuffer(bits, np.uint8), count=math.prod(shape)).reshape(shape)
    areas, _ = ndimage.label(_filtered(_filtered(lit, np.bitwise_and), np.bitwise_or))
    cells = np.bincount(areas.ravel())
    cells[0] = 0
    if cells.max() < _LEAST_SHARE * lit.size:
        return None
    area = (cells >= _PART_OF_PICTURE * cells.max()).take(areas)
    rows = np.flatnonzero(area.any(1))
    ends = area[rows].argmax(1), shape[1] - area[rows, ::-1].argmax(1)
    corners = np.concatenate([np.c_[x, y] for x in ends for y in (rows, rows + 1)])
    return corners[ConvexHull(corners).vertices]


def _filtered(mask: np.ndarray, join: np.ufunc) -> np.ndarray:
    """Erode or dilate a mask by a square."""
    mask = np.pad(mask, _THINNEST // 2)
    for _ in "xy":
        length = len(mask) - _THINNEST + 1
        mask = reduce(join, (mask[start : start + length] for start in range(_THINNEST))).T.copy()
    return mask


def masked(image: Image.Image) -> Image.Image:
    """Black out everything outside the field of view."""
    return _within(image, outline(image))


def cropped(image: Image.Image) -> Image.Image:
    """Mask the frame, and cut the black margins off."""
    corners = outline(image)
    return _within(image, corners).crop((*corners.min(0), *corners.max(0)))


def _within(image: Image.Image, corners: np.ndarray) -> Image.Image:
    outside, within = Image.new("1", image.size, 1), image.copy()
    ImageDraw.Draw(outside).polygon(corners.ravel().tolist(), fill=0)
    within.paste(0, mask=outside)
    return within

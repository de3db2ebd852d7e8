"""Painting boxes out of a frame, to measure how much is recognised without the polyp."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from storage.frames.boxes import Box

_SIDE = 48


def painted_out(image: Image.Image, boxes: Sequence[Box]) -> Image.Image:
    """Fill each box with a smooth blend of the colours around it."""
    from scipy.ndimage import gaussian_filter

    hole = Image.new("L", image.size)
    for box in boxes:
        ImageDraw.Draw(hole).rectangle(box, fill=255)
    small = np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BOX), dtype=float)
    is_known = np.asarray(hole.resize((_SIDE, _SIDE), Image.Resampling.BOX))[..., None] == 0
    colours, weights = (
        gaussian_filter(values, (3, 3, 0), truncate=_SIDE)
        for values in (small * is_known, is_known * 1.0)
    )
    fill = Image.fromarray((colours / (weights + 1e-300)).round().astype(np.uint8))
    return Image.composite(fill.resize(image.size, Image.Resampling.BILINEAR), image, hole)

"""Showing a frame as a capsule might: through a round lens, rolled, and with a detector's boxes."""

import numpy as np
from PIL import Image, ImageDraw

from storage.frames.field_of_view import outline

SIDE = 256
"""The width and height of a frame that `through_capsule` gives."""

_JITTER = 0.06  # The standard deviation of a box's edge, as a share of the box's size.
_STRAY_SIZES = (0.1, 0.6)  # As shares of the frame.


def through_capsule(
    image: Image.Image, corners: np.ndarray, roll: float
) -> tuple[Image.Image, np.ndarray]:
    """Return a frame's field of view as a disc that is turned by `roll` radians, and its boxes.

    corners: (box, 4). A box whose centre is no longer in view becomes NaN.
    """
    low, high = (bound(outline(image), axis=0) for bound in (np.min, np.max))
    square = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, (*low, *high))
    lens = Image.new("1", square.size)
    ImageDraw.Draw(lens).ellipse((0, 0, SIDE - 1, SIDE - 1), fill=1)
    rolled = square.rotate(-np.degrees(roll), Image.Resampling.BICUBIC)
    shown = Image.composite(rolled, Image.new("RGB", square.size), lens)

    ends = (corners.reshape(-1, 2, 2) - low) / (high - low) * SIDE - SIDE / 2
    rotation = np.array([[np.cos(roll), np.sin(roll)], [-np.sin(roll), np.cos(roll)]])
    centres = ends.mean(1) @ rotation
    # A polyp fills its box as an ellipse does, and this is how far a turned ellipse reaches.
    reach = np.sqrt((np.diff(ends, axis=1)[:, 0] / 2) ** 2 @ rotation**2)
    centres[np.hypot(*centres.T) > SIDE / 2] = np.nan
    return shown, (np.c_[centres - reach, centres + reach] + SIDE / 2).clip(0, SIDE)


def magnified(
    image: Image.Image, corners: np.ndarray, zoom: float
) -> tuple[Image.Image, np.ndarray]:
    """Return a narrower view, in which the first box keeps its centre, and its boxes: (box, 4)."""
    frame = np.array([(0, 0), image.size])
    centre = (
        np.where(np.isnan(corners[0, 0]), frame, corners[0].reshape(2, 2))
        .mean(0)
        .clip(0, image.size)
    )
    view = centre + (frame - centre) / zoom
    shown = image.resize(image.size, Image.Resampling.BICUBIC, tuple(view.ravel().tolist()))
    return shown, ((corners.reshape(-1, 2, 2) - view[0]) * zoom).clip(0, image.size).reshape(-1, 4)


def jittered(box: np.ndarray, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Misplace a box's edges a little, within a frame of this width and height."""
    moved = box + rng.normal(0, _JITTER, 4) * np.tile(box[2:] - box[:2], 2)
    return moved.clip(0, np.tile(size, 2))


def stray_box(
    size: tuple[int, int], taken: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Draw a box whose centre is in view, and that touches none of `taken`: (box, 4).

    Returns None if they leave no room.
    """
    for _ in range(10):
        half = np.exp(rng.uniform(*np.log(_STRAY_SIZES))) * rng.uniform(0.4, 0.6, 2)
        radius, angle = 0.4 * np.sqrt(rng.random()), rng.uniform(0, 2 * np.pi)
        centre = 0.5 + radius * np.array([np.cos(angle), np.sin(angle)])
        box = np.r_[centre - half, centre + half].clip(0, 1) * np.tile(size, 2)
        if ((box[:2] >= taken[:, 2:]) | (box[2:] <= taken[:, :2])).any(1).all():
            return box
    return None

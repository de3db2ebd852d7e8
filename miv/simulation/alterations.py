"""Altering a frame as other equipment might show it: softer, sharper, or with a narrower view."""

import io

import numpy as np
from PIL import Image, ImageFilter

from miv.simulation.cameras import magnified
from storage.frames.boxes import Box


def altered(image: Image.Image, box: Box | None, seed: int) -> Image.Image:
    """Return the frame with one random alteration. A box keeps its centre."""
    rng = np.random.default_rng(seed)
    if (kind := rng.integers(3)) < 2:
        return (softer, sharper)[kind](image, rng)
    return magnified(image, np.array([box or [np.nan] * 4]), rng.uniform(1.15, 1.6))[0]


def softer(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.004, 0.016) * min(image.size)))


def sharper(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Sharpen a frame, and compress it."""
    radius, percent = rng.uniform(0.004, 0.02) * min(image.size), int(rng.integers(80, 300))
    sharpened, jpeg = image.filter(ImageFilter.UnsharpMask(radius, percent, 0)), io.BytesIO()
    sharpened.save(jpeg, "JPEG", quality=int(rng.integers(20, 90)))
    return Image.open(jpeg)

"""Altering a frame as other equipment might show it: softer, sharper, or with a narrower view."""

import io

import numpy as np
from PIL import Image, ImageFilter

from storage.frames.boxes import Box


def altered(image: Image.Image, box: Box | None, seed: int) -> Image.Image:
    """Return the frame with one random alteration. A box keeps its centre."""
    rng, side = np.random.default_rng(seed), min(image.size)
    kind = rng.choice(["soft", "sharp", "narrow"])
    if kind == "soft":
        return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.004, 0.016) * side))
    if kind == "sharp":
        radius, percent = rng.uniform(0.004, 0.02) * side, int(rng.integers(80, 300))
        sharpened, jpeg = image.filter(ImageFilter.UnsharpMask(radius, percent, 0)), io.BytesIO()
        sharpened.save(jpeg, "JPEG", quality=int(rng.integers(20, 90)))
        return Image.open(jpeg)
    corners = np.array([(0, 0), image.size])
    centre = (np.reshape(box, (2, 2)) if box else corners).mean(0).clip(0, image.size)
    view = centre + (corners - centre) / rng.uniform(1.15, 1.6)
    return image.resize(image.size, Image.Resampling.BICUBIC, tuple(view.ravel().tolist()))

"""Imitated changes of site: a recording's frames, as other equipment might have saved them."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from storage.frames.boxes import CORNERS, Box
from storage.frames.painting import painted_out

Look = Callable[[Image.Image, np.ndarray], tuple[Image.Image, np.ndarray]]
"""Maps a frame and its boxes, (box, 4), to new ones."""

_ZOOM = 1.4


def _colour(image: Image.Image) -> Image.Image:
    """Another white balance, gamma and saturation."""
    pixels = (np.asarray(image) / 255) ** (0.9, 0.7, 0.6) * (0.85, 1.05, 1.15)
    pixels[np.asarray(image).max(-1) < 25] = 0
    return ImageEnhance.Color(Image.fromarray((255 * pixels.clip(0, 1)).astype("u1"))).enhance(0.8)


def _sharp(image: Image.Image) -> Image.Image:
    """Strong edge enhancement, and strong compression."""
    jpeg = io.BytesIO()
    image.filter(ImageFilter.UnsharpMask(4, 250, 0)).save(jpeg, "JPEG", quality=25)
    return Image.open(jpeg)


def _narrow(image: Image.Image, boxes: np.ndarray) -> tuple[Image.Image, np.ndarray]:
    """A narrower view. A box that leaves it is lost."""
    side, border = image.width, round(image.width * (1 - 1 / _ZOOM) / 2)
    view = np.array(ImageOps.crop(image, border).resize(image.size, Image.Resampling.BICUBIC))
    view[np.asarray(image).max(-1) < 8] = 0
    moved = (boxes - border) * side / (side - 2 * border)
    is_lost = np.hypot(*((moved[:, :2] + moved[:, 2:] - side) / 2).T) > side / 2
    return Image.fromarray(view), np.where(is_lost[:, None], np.nan, moved.clip(0, side))


LOOKS: dict[str, Look] = {
    "same": lambda image, boxes: (image, boxes),
    "colour": lambda image, boxes: (_colour(image), boxes),
    "soft": lambda image, boxes: (image.filter(ImageFilter.GaussianBlur(3)), boxes),
    "sharp": lambda image, boxes: (_sharp(image), boxes),
    "narrow": _narrow,
    "polyp painted out": lambda image, boxes: (painted_out(image, [Box(*b) for b in boxes]), boxes),
}


def with_look(manifest: Path, look: str) -> Path:
    """Write a cohort's frames with this look, unless they are there, and return their table."""
    out = manifest.with_name(f"{look}.csv")
    if not out.exists():
        table = pd.read_csv(manifest).astype(dict.fromkeys(CORNERS, float))
        (manifest.parent / look / "frames").mkdir(parents=True, exist_ok=True)
        for path, own in table.groupby("path"):
            image = Image.open(manifest.parent / str(path)).convert("RGB")
            image, table.loc[own.index, CORNERS] = LOOKS[look](image, own[CORNERS].to_numpy())
            image.save(manifest.parent / look / str(path), quality=95)
        table = table.assign(path=f"{look}/" + table["path"]).rename(columns={"polyp_id": "polyp"})
        table.dropna().to_csv(out, index=False)
    return out

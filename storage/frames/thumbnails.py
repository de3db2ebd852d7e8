"""Pictures of single frames for a report or a notebook: without burned-in text, and with a box."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from storage.frames.boxes import clipped
from storage.frames.burned_in import fixed_text, without_text
from storage.frames.field_of_view import masked
from storage.frames.sources import Frame, FrameReader

_BOX_COLOUR = "#00e5ff"  # No mucosa has it.


def thumbnail(frame: Frame, *, side: int | None = None, among: Sequence[Frame] = ()) -> Image.Image:
    """Return a frame's field of view, at most `side` pixels wide and high, with its box outlined.

    Burned-in text is also looked for `among` these other frames of the patient.
    """
    with FrameReader() as reader:
        image = reader.read(frame)
    size, boxes = image.size, [frame.box] if frame.box else []
    image = masked(without_text(image, boxes, fixed_text(frame, size, among)))
    image.thumbnail((side, side) if side else size)
    scale = np.tile((np.array(image.size) - 1) / size, 2)
    for box in boxes:
        corners = (scale * clipped(box, size)).round().tolist()
        width = max(2, max(image.size) // 200)
        ImageDraw.Draw(image).rectangle(corners, outline=_BOX_COLOUR, width=width)
    return image


def thumbnail_uri(frame: Frame, *, side: int, among: Sequence[Frame] = ()) -> str:
    """Return `thumbnail` as a JPEG data URI."""
    jpeg = io.BytesIO()
    # Without chroma subsampling, which would wash the colour out of a thin outline.
    thumbnail(frame, side=side, among=among).save(jpeg, "JPEG", quality=80, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()

"""Frames as a page embeds them: without burned-in text, and with all their mucosa."""

import base64
import io
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from storage.errors import InputError
from storage.frames.burned_in import fixed_text, sample_of, without_text
from storage.frames.sources import Frame, FrameReader
from storage.tables.columns import corners_of, optional

MAX_SIDE = 640
"""Larger frames are scaled down to this. A capsule's frames are smaller."""

_LEAST_SIDE = 16
_QUALITY = 85
_THREADS = 4
_BATCH = 64  # Decoded frames that are held at once.


class Picture(NamedTuple):
    """A data URI, with the frame's size before scaling. Boxes are in pixels of that size."""

    uri: str
    width: int
    height: int


class Pictures(NamedTuple):
    """The pictures of some rows. Rows that show one frame share a picture."""

    pictures: list[Picture]
    positions: list[int]
    """Each row's position in `pictures`."""
    faults: list[str]
    """Why a frame could not be read. Its picture has an empty URI."""
    is_reduced: bool
    """Whether any was scaled down for lack of room."""


def draw_pictures(
    rows: pd.DataFrame, *, among: pd.DataFrame | None = None, room: float = math.inf
) -> Pictures:
    """Read and compress the frames of these rows, each video in one pass.

    among: all of the examination's rows, in whose frames burned-in text is looked for
    room: the most bytes that the URIs may take together. Frames are scaled down to fit
    """
    frames, others = _frames(rows), sample_of(_frames(rows if among is None else among))
    boxes: dict[tuple[str, int], list[list[float]]] = {}
    for frame, corners in zip(frames, corners_of(rows), strict=True):
        boxes.setdefault(frame.place, []).extend([] if np.isnan(corners[0]) else [corners.tolist()])
    distinct = sorted({frame.place: frame for frame in frames}.values(), key=lambda f: f.place)
    faults: list[str] = []
    reduced: list[Frame] = []
    missing = Picture("", 1, 1)

    def loader(frame: Frame) -> Callable[[], Image.Image] | None:
        try:
            return reader.loader(frame)
        except InputError as error:
            faults.append(str(error))
            return None

    def draw(frame: Frame, load: Callable[[], Image.Image] | None, share: float) -> Picture:
        if load is None:
            return missing
        try:
            image = load()
            text = fixed_text(frame, image.size, others)
            image = without_text(image, boxes[frame.place], text)
        except InputError as error:
            faults.append(str(error))
            return missing
        uri = _compressed(image, side := min(MAX_SIDE, max(image.size)))
        while len(uri) > share and side > _LEAST_SIDE:
            side = max(_LEAST_SIDE, int(side * 0.95 * math.sqrt(max(share, 0) / len(uri))))
            uri = _compressed(image, side)
            reduced.append(frame)
        return Picture(uri, *image.size)

    pictures: list[Picture] = []
    with FrameReader() as reader, ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(distinct), _BATCH):
            batch = distinct[start : start + _BATCH]
            share = room / (len(distinct) - start)
            pictures += pool.map(draw, batch, map(loader, batch), repeat(share))
            room -= sum(len(picture.uri) for picture in pictures[start:])
    position = {frame.place: at for at, frame in enumerate(distinct)}
    positions = [position[frame.place] for frame in frames]
    return Pictures(pictures, positions, sorted(faults), bool(reduced))


def _frames(rows: pd.DataFrame) -> list[Frame]:
    cells = zip(rows["path"], optional(rows, "frame_hash"), rows["frame"], strict=True)
    return [Frame(path, frame_hash or None, number) for path, frame_hash, number in cells]


def _compressed(image: Image.Image, side: int) -> str:
    """Return a JPEG. WebP of the same fidelity is a third smaller, but takes six times as long."""
    small, data = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(data, "JPEG", quality=_QUALITY, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(data.getvalue()).decode()

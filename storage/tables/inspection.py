"""Opening the frames that a table lists, to learn their hashes, sizes and times."""

import math
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby
from typing import NamedTuple

from storage.errors import InputError, or_fault
from storage.files.s3 import place_of
from storage.frames.blank import is_blank
from storage.frames.boxes import Box
from storage.frames.images import open_frame, read_header
from storage.frames.sketches import sketch_of
from storage.frames.sources import Frame, FrameReader
from storage.frames.video import Video, is_video

_THREADS = 4
_LEAST_STRETCH = 64  # Frames of a video. For fewer, a decoder of their own does not pay.


class Inspected(NamedTuple):
    """What opening a frame showed."""

    frame_hash: str
    size: tuple[int, int]
    seconds: float
    """The frame's time in its video; NaN for an image."""
    blank: bool
    sketches: dict[Box, str]
    """Of the boxes that it was asked for with."""


def inspect_frames(
    frames: Sequence[Frame], *, known: Collection[str]
) -> list[Inspected | InputError]:
    """Open each distinct frame once, and return what it showed or why it cannot be read.

    Plain images whose hash is `known` are taken to be whole and not blank, and are not decoded.
    """
    boxes, indexing = defaultdict[tuple[str, int], list[Box]](list), threading.Lock()
    for frame in frames:
        boxes[frame.place] += [frame.box] if frame.box else []

    def inspect(stretch: list[Frame], reader: FrameReader) -> list[Inspected | InputError]:
        if is_video(path := stretch[0].path):
            with indexing:  # So threads that share a video index it once.
                video = or_fault(Video.open, place_of(path))
            if isinstance(video, InputError):
                return [video] * len(stretch)
        with reader:
            return [or_fault(_inspect, reader, own, boxes[own.place], known) for own in stretch]

    stretches = list(_stretches(places := sorted(boxes)))
    with ThreadPoolExecutor(_THREADS) as pool:
        seen = pool.map(inspect, stretches, (FrameReader() for _ in stretches))
        found = dict(zip(places, chain.from_iterable(seen), strict=True))
    return [found[frame.place] for frame in frames]


def _stretches(places: list[tuple[str, int]]) -> Iterator[list[Frame]]:
    """Cut each file's frames into stretches, for the threads to share."""
    for path, own in groupby(places, key=lambda place: place[0]):
        frames = [Frame(path, number=number) for _, number in own]
        size = max(_LEAST_STRETCH, math.ceil(len(frames) / _THREADS))
        yield from (frames[start : start + size] for start in range(0, len(frames), size))


def _inspect(
    reader: FrameReader, frame: Frame, boxes: list[Box], known: Collection[str]
) -> Inspected:
    path, seconds = place_of(frame.path), math.nan
    if is_video(path):
        image, frame_hash = reader.from_video(frame)
        seconds = Video.open(path).seconds(frame.number)
    else:
        frame_hash, size = read_header(path)
        if size and frame_hash in known:
            return Inspected(frame_hash, size, seconds, False, {})
        image = open_frame(path)
    sketches = {box: sketch_of(image, box) for box in boxes}
    return Inspected(frame_hash, image.size, seconds, is_blank(image), sketches)

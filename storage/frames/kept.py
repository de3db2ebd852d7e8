"""Keeping a video's decoded frames for a while, so that each is decoded only once.

A frame is checked, encoded and drawn on a page. To reach flags that lie all through a video, nearly
all of it must be decoded, and that would otherwise happen three times.
"""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from PIL import Image

MOST_BYTES = 8 * 2**30
_SHARE_OF_DISK = 0.25


class KeptFrames:
    """Frames by their hashes, in a file that takes up to `room` bytes. Threads may share it."""

    def __init__(self, descriptor: int, room: int) -> None:
        self._descriptor, self._room, self._end = descriptor, room, 0
        self._places: dict[str, tuple[int, tuple[int, int]]] = {}
        self._lock = threading.Lock()

    def __contains__(self, frame_hash: object) -> bool:
        return frame_hash in self._places

    def add(self, frame_hash: str, image: Image.Image) -> None:
        """Keep a frame, if there is room. One that is not kept is simply decoded again."""
        size = 3 * image.width * image.height
        with self._lock:
            if frame_hash in self or (start := self._end) + size > self._room:
                return
            self._end += size
        with suppress(OSError):
            if os.pwrite(self._descriptor, image.tobytes(), start) == size:
                self._places[frame_hash] = start, image.size

    def read(self, frame_hash: str) -> Image.Image:
        start, (width, height) = self._places[frame_hash]
        pixels = os.pread(self._descriptor, 3 * width * height, start)
        return Image.frombytes("RGB", (width, height), pixels)


_NO_ROOM = KeptFrames(-1, room=0)
kept_frames = ContextVar("kept_frames", default=_NO_ROOM)
"""Where a `FrameReader` that is made now keeps frames."""


@contextmanager
def keeping_frames(folder: Path) -> Iterator[None]:
    """Keep the frames that this block decodes, on the disk where `folder` is or will be.

    Their file has no name, so nothing is left of it, however the process ends.
    """
    folder = next(filter(Path.is_dir, [folder, *folder.parents]))
    room = min(MOST_BYTES, int(_SHARE_OF_DISK * shutil.disk_usage(folder).free))
    with tempfile.TemporaryFile(dir=folder, prefix=".miv-") as file:
        token = kept_frames.set(KeptFrames(file.fileno(), room))
        try:
            yield
        finally:
            kept_frames.reset(token)

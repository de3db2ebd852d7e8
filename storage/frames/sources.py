"""Reading a frame wherever it lies: in an image file, or in a video."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from PIL import Image

from storage.errors import InputError, or_fault
from storage.files.s3 import place_of
from storage.frames.boxes import Box
from storage.frames.images import open_frame
from storage.frames.kept import kept_frames
from storage.frames.video import Video, is_video


class Frame(NamedTuple):
    """Where a frame lies and, optionally, the hash that it must have."""

    path: str
    frame_hash: str | None = None
    number: int = 0
    """Its index, if `path` is a video."""
    box: Box | None = None
    """Set to ask an encoder for a crop around this box, instead of the whole frame."""

    def __str__(self) -> str:
        return f"frame {self.number} of {self.path}" if is_video(self.path) else self.path

    @property
    def place(self) -> tuple[str, int]:
        """Equal for two rows that name the same frame. Sorting by it reads videos in one pass."""
        return self.path, self.number if is_video(self.path) else 0


class FrameReader(ExitStack):
    """Reads frames, and keeps the last video open so that a run of frames needs no seeking."""

    def __init__(self) -> None:
        super().__init__()
        self._video: tuple[str, Any] | None = None
        self._kept = kept_frames.get()

    def from_video(self, frame: Frame) -> tuple[Image.Image, str]:
        """Decode a video's frame, and return it with its hash."""
        if self._video is None or self._video[0] != frame.path:
            self._video = None
            self.close()
            self._video = frame.path, self.enter_context(Video.open(place_of(frame.path)).reader())
        image, frame_hash = self._video[1].read(frame.number)
        if frame.frame_hash not in (None, frame_hash):
            raise InputError(
                f"{frame.path} has changed since it was first read. Run the command again."
            )
        self._kept.add(frame_hash, image)
        return image, frame_hash

    def loader(self, frame: Frame) -> Callable[[], Image.Image]:
        """Return a function that gives the frame, and that any thread may call.

        That call decodes an image. A video must be read in order, so its frame is decoded now.
        """
        if frame.frame_hash and frame.frame_hash in self._kept:
            return partial(self._kept.read, frame.frame_hash)
        if is_video(frame.path):
            return self.from_video(frame)[0].copy
        return partial(open_frame, place_of(frame.path), frame_hash=frame.frame_hash)

    def read(self, frame: Frame) -> Image.Image:
        """Return a frame as upright 8-bit RGB."""
        return self.loader(frame)()


def is_readable(frame: Frame) -> bool:
    """Tell whether a frame is still there, and unchanged. Raise if its server is out of reach."""
    with FrameReader() as reader:
        return not isinstance(or_fault(reader.read, frame), InputError)

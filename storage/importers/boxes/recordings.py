"""One camera's recording, a video or a folder of images.

A frame's place is its position among the frames that a detector is shown, from 0. Its number is
what the table calls it: the index in the video, or the number in the image's name.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from storage.errors import InputError, or_fault
from storage.files.s3 import P, Place
from storage.frames.decoding.index import Playback
from storage.frames.images import SUFFIXES, is_image, open_frame
from storage.frames.video import Video
from storage.importers.boxes.formats.parsing import entries
from storage.importers.boxes.names import FrameName, frame_names, is_layout, numbers_in
from storage.tables.columns import clock_time, natural_order


class RecordedFrame(NamedTuple):
    """A frame as the table refers to it, with its width and height as shown."""

    number: int
    path: Place
    size: tuple[int, int]


class ImageFile(NamedTuple):
    path: Place
    name: FrameName


@dataclass(frozen=True)
class VideoRecording:
    path: Place
    video: Video

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def playback(self) -> Playback:
        return self.video.play()

    @property
    def length(self) -> int:
        return len(self.playback.numbers)

    def frame(self, place: int, image: ImageFile | None = None) -> RecordedFrame:
        return RecordedFrame(int(self.playback.numbers[place]), self.path, self.video.size)

    def moment(self, place: int) -> str:
        """Say where a place is, for a message."""
        number = self.frame(min(place, self.length - 1)).number
        return f"frame {number:,} ({clock_time(self.video.seconds(number))})"

    def unreadable(self, numbers: Collection[int]) -> set[int]:
        """Return those of the frames that damage has spoilt."""
        with self.video.reader() as reader:
            doubtful = [] if self.playback.is_intact else sorted(numbers)
            return {own for own in doubtful if isinstance(or_fault(reader.read, own), InputError)}


@dataclass(frozen=True)
class FolderRecording:
    path: Place
    images: list[list[ImageFile]]
    """For each place, the image and then any augmented copies of it."""
    numbers: list[int] | None
    """The number in the name at each place, or None if the names have no distinct ones."""

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def length(self) -> int:
        return len(self.images)

    def number(self, place: int) -> int:
        return self.numbers[place] if self.numbers else place

    def frame(self, place: int, image: ImageFile | None = None) -> RecordedFrame:
        """Decode the image, which finds damage and applies its EXIF rotation to the size."""
        path = (image or self.images[place][0]).path
        return RecordedFrame(self.number(place), path, open_frame(path).size)

    def moment(self, place: int) -> str:
        """Say where a place is, for a message."""
        return self.images[place][0].path.name


Recording = VideoRecording | FolderRecording


def open_recording(path: Place) -> Recording:
    if path.is_dir():
        return _open_folder(path)
    if not path.exists() or is_image(path):
        cause = "is one image" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. Give --recording a video, or a folder of frames.")
    return VideoRecording(path, Video.open(path))


def _open_folder(folder: Place) -> FolderRecording:
    if not (paths := list(images_in(folder))):
        raise InputError(
            f"{folder} holds no images (JPEG, PNG, BMP, TIFF or WebP). Give the folder that "
            "holds one camera's frames, or the video file itself."
        )
    copies = defaultdict(list)
    for path, name in zip(paths, frame_names([path.name for path in paths]), strict=True):
        copies[name.original].append(ImageFile(path, name))
    originals = sorted(copies, key=natural_order)
    if numbers := numbers_in(originals):
        originals = [original for _, original in sorted(zip(numbers, originals, strict=True))]
    images = [sorted(copies[name], key=lambda image: image.name.is_copy) for name in originals]
    return FolderRecording(folder, images, numbers and sorted(numbers))


def images_in(folder: P) -> Iterator[P]:
    """Yield a folder's images or, if it is an export, those in `train/images` and the like."""
    found = entries(folder)
    images = [path for path in found if path.suffix.lower() in SUFFIXES]
    yield from images
    folders = [] if images else [path for path in found if path.is_dir()]
    for path in folders:
        if is_layout(path.name) or (len(folders) == 1 and not path.is_symlink()):
            yield from images_in(path)

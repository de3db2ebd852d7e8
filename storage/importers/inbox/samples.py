"""Recognise a recording by a few of its bytes, though it was moved, renamed or copied further."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from storage.importers.boxes.recordings import images_in

_LENGTH = 1 << 20  # More than any header or title picture, which two videos could share.


class Sample(NamedTuple):
    """The start of a video, or of one frame in a folder."""

    recording: str
    """Its name in the examination's folder."""
    frame: str
    """The frame's path within the recording, or nothing for a video."""
    length: int
    digest: str


def samples_of(recording: Path) -> list[Sample]:
    """Sample a video, or three frames. Those at either end are often blank, and so alike."""
    files = list(images_in(recording)) if recording.is_dir() else [recording]
    samples = []
    for file in dict.fromkeys(files[len(files) * at // 4] for at in (1, 2, 3) if files):
        start = _start(file, _LENGTH).rstrip(b"\0")  # Explorer fills what it has yet to copy.
        frame = "" if file == recording else str(file.relative_to(recording))
        samples.append(Sample(recording.name, frame, len(start), _digest(start)))
    return samples


@dataclass(frozen=True)
class Sampled:
    """Some recordings, to be compared with the samples of many others."""

    recordings: list[Path]
    _digests: dict[tuple[Path, int], str] = field(default_factory=dict)

    def matching(self, samples: Iterable[Sample]) -> list[Path]:
        """Return the recording that has each of the samples, or nothing if any is missing."""
        found = []
        for sample in samples:
            if not (own := [path for path in self.recordings if self._has(path, sample)]):
                return []
            found += own
        return found

    def _has(self, recording: Path, sample: Sample) -> bool:
        key = (recording / sample.frame, sample.length)
        if key not in self._digests:
            self._digests[key] = ""
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                self._digests[key] = _digest(_start(*key))
        return self._digests[key] == sample.digest


def _start(file: Path, length: int) -> bytes:
    with file.open("rb") as opened:
        return opened.read(length)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]

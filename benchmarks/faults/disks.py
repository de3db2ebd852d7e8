"""A small disk that can be filled: a tmpfs, which needs the right to mount."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

_PAGE = 4096


@dataclass(frozen=True)
class SmallDisk:
    folder: Path
    _filler: IO[bytes]
    """A file with no name, so that no command sees it."""

    def fill(self, *, leaving: int = 0) -> None:
        self._filler.seek(0, os.SEEK_END)
        with suppress(OSError):
            while True:
                self._filler.write(bytes(2**20))
        self._filler.truncate(max(0, self._filler.tell() - leaving))

    def free(self) -> None:
        self._filler.truncate(0)

    def ever_more_room(self) -> Iterator[int]:
        """Leave no room, then a page, then twice as much each time, so that later writes fail."""
        for room in (0, *(_PAGE << doubling for doubling in range(12))):
            self.fill(leaving=room)
            yield room
        raise AssertionError(f"{room:,} bytes were not enough.")


@contextmanager
def small_disk(folder: Path, *, megabytes: int = 24) -> Iterator[SmallDisk]:
    folder.mkdir(parents=True)
    options = f"size={megabytes}m"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
    try:
        with tempfile.TemporaryFile(buffering=0, dir=folder) as filler:
            yield SmallDisk(folder, filler)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)

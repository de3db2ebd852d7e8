"""What a folder holds, as far as its files' names, sizes and times tell. No frame is read."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from storage.files.identity import fingerprint
from storage.files.litter import is_litter
from storage.frames.images import SUFFIXES

EXAM_FILE = re.compile(r"exam\.ya?ml(\.txt)?", re.IGNORECASE)
"""Notepad adds `.txt`, and Explorer hides it."""

_TEMPORARY = re.compile(
    r".*\.(part|partial|filepart|crdownload|download|te?mp|!sync)"
    r"|(?-i:\..+\.[0-9A-Za-z]{6})|\.~tmp~|\.rsync-partial",  # These are rsync's.
    re.IGNORECASE | re.DOTALL,
)
_IMAGES = tuple(SUFFIXES)
_DEEPEST = 8  # No importer looks further down, and a link may lead in a circle.
_FEW = 20  # So many files are looked at as quickly as a record of them is read.


class Directory(NamedTuple):
    """The entries of one directory, without those of its subdirectories."""

    ctime: int
    """Its own, which moves whenever an entry is added, removed or renamed."""
    files: int
    only_images: bool
    sizes: str
    """A hash of the files' names and sizes."""
    times: str
    """A hash of their modification times."""
    changed: int
    """The latest ctime, in nanoseconds. No program that copies files can set that back."""
    folders: tuple[str, ...]
    temporary: tuple[str, ...]
    """The names that a copy has until it is complete."""


@dataclass(frozen=True)
class Contents:
    folder: Path
    directories: dict[str, Directory]
    """By their paths within the folder."""

    @classmethod
    def of(cls, folder: Path, known: Mapping[str, Directory] | None = None) -> "Contents":
        """Look at every file, but those of `known` directories whose entries are still the same."""
        return cls(folder, dict(_walk(str(folder), ".", known or {})))

    @property
    def stamp(self) -> str:
        """A hash that changes with any file, and stays if the folder is moved."""
        return fingerprint([(name, d.sizes, d.times) for name, d in self.directories.items()])

    @property
    def state(self) -> str:
        """A hash that a copy of the folder has too."""
        stated = [
            path.read_bytes().hex() for path in exam_files(self.folder) if os.access(path, os.R_OK)
        ]
        return fingerprint([(name, d.sizes) for name, d in self.directories.items()], stated)

    @property
    def changed(self) -> float:
        """When anything in it last changed, by the clock of the machine that stores it."""
        return max((own.changed for own in self.directories.values()), default=0) / 1e9

    @property
    def is_empty(self) -> bool:
        return not any(own.files or own.temporary for own in self.directories.values())

    @property
    def temporary(self) -> list[Path]:
        """What is named like a copy under way. That may be the folder itself."""
        within = [
            self.folder / at / name for at, d in self.directories.items() for name in d.temporary
        ]
        return [self.folder] if _TEMPORARY.fullmatch(self.folder.name) else within

    @property
    def large(self) -> dict[str, Directory]:
        """The directories that are worth giving as `known` next time."""
        return {name: own for name, own in self.directories.items() if own.files > _FEW}


def ctime_of(path: str | Path) -> int:
    """Return when a file or a folder's list of entries last changed, or 0 if it is not there."""
    with suppress(OSError):
        return Path(path).stat().st_ctime_ns
    return 0


def exam_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if EXAM_FILE.fullmatch(path.name))


def read_all_files(contents: Contents) -> None:
    """Raise the OSError of any file that cannot be read to its end."""
    for directory in contents.directories:
        for path in (contents.folder / directory).glob("[!.]*"):
            if path.is_file() and not is_litter(path.name):
                with path.open("rb") as file:
                    while file.read(1 << 20):
                        pass


def _walk(root: str, at: str, known: Mapping[str, Directory]) -> Iterator[tuple[str, Directory]]:
    path = f"{root}/{at}"
    ctime, own = os.stat(path).st_ctime_ns, known.get(at)  # noqa: PTH116  It is faster.
    own = own if own and own.ctime == ctime else _listed(path, ctime)
    yield at, own
    for name in own.folders if at.count("/") < _DEEPEST else ():
        yield from _walk(root, f"{at}/{name}", known)


def _listed(path: str, ctime: int) -> Directory:
    files, folders, temporary, changed = [], [], [], ctime
    with os.scandir(path) as found:
        for entry in found:
            is_temporary = _TEMPORARY.fullmatch(name := entry.name)
            if is_litter(name) or (name.startswith(".") and not is_temporary):
                continue
            if is_temporary:
                temporary.append(name)
            if entry.is_dir():
                folders.append(name)
                continue
            size = time = -1
            with suppress(FileNotFoundError):  # A link to nothing, or a file that was just renamed.
                status = entry.stat()
                size, time = status.st_size, status.st_mtime_ns
                changed = max(changed, status.st_ctime_ns)
            files.append((name, size, time))
    files.sort()
    return Directory(
        ctime,
        len(files),
        all(name.lower().endswith(_IMAGES) for name, _, _ in files),
        fingerprint([file[:2] for file in files]),
        fingerprint([file[2] for file in files]),
        changed,
        tuple(sorted(folders)),
        tuple(sorted(temporary)),
    )

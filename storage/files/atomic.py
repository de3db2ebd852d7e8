"""Atomic writes: a reader never sees a partial file or folder, even if the writer is killed."""

import glob
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

UNFINISHED = ".unfinished"


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block raises no error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_of(path, path.parent)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically."""
    with replacing_file(path) as draft:
        draft.write_bytes(data)


@contextmanager
def replacing_folder(
    path: Path, *, ours: Collection[str] = (), scratch: Path | None = None
) -> Iterator[Path]:
    """Yield an empty temporary folder, which replaces `path` if the block raises no error.

    An entry of the old folder that is neither rewritten nor named in `ours` belongs to the user,
    and is kept. The temporary folder is made in `scratch`, by default beside `path`. Only one
    writer may run at a time.
    """
    scratch = scratch or path.parent
    previous = scratch / f".{path.name}.previous"
    put_back(previous, path)
    for stale in [previous, *scratch.glob(f".{glob.escape(path.name)}.{'?' * 8}{UNFINISHED}")]:
        shutil.rmtree(stale, ignore_errors=True)
    draft = _draft_of(path, scratch)
    draft.mkdir(parents=True)
    try:
        yield draft
        if path.exists():
            _carry_over(path, draft, leave={*ours, *(entry.name for entry in draft.iterdir())})
            path.rename(previous)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.rename(path)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def put_back(previous: Path, path: Path) -> None:
    """Restore a folder that a killed writer had moved aside. No portable call swaps two folders."""
    if previous.exists() and not path.exists():
        previous.rename(path)


def _draft_of(path: Path, folder: Path) -> Path:
    return folder / f".{path.name}.{uuid.uuid4().hex[:8]}{UNFINISHED}"


def _carry_over(old: Path, new: Path, *, leave: Collection[str]) -> None:
    def ignored(folder: str, _names: list[str]) -> Collection[str]:
        return leave if Path(folder) == old else ()

    shutil.copytree(old, new, symlinks=True, ignore=ignored, dirs_exist_ok=True)

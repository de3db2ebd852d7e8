"""The `--out` folder of a command. It may only replace an earlier output of the same kind."""

import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from storage.errors import DamagedError, InputError
from storage.files.addresses import local_path
from storage.files.atomic import UNFINISHED, replacing_folder
from storage.files.formats import read_record, write_record
from storage.files.litter import is_litter
from storage.files.locks import locked

RECORD = "result.json"


def check_output(kind: str, out: str | Path) -> Path:
    """Return the folder's absolute path, if it can be written and that would destroy nothing."""
    folder = local_path(out, of="output").resolve()
    check_writable(folder)
    if Path.cwd().is_relative_to(folder) or folder.is_mount():
        raise InputError(
            f"{folder} is in use, and cannot be replaced whole. Name a folder inside it."
        )
    if folder.is_file() or any(not is_litter(path.name) for path in folder.glob("[!.]*")):
        try:
            read_record(kind, folder / RECORD)
        except DamagedError:
            raise InputError(
                f"{folder} exists, and is no earlier {kind}. Name a new or an empty folder."
            ) from None
    return folder


def check_writable(path: Path) -> None:
    """Raise unless a file or folder can be put at `path`. This leaves nothing behind."""
    try:
        above = next((place for place in path.parents if os.path.lexists(place)), path)
        if not above.is_dir():
            raise InputError(f"Cannot write {path}: {above} is not a folder. Name another place.")
        # The trial has a name as long as the draft's will be.
        with tempfile.TemporaryDirectory(UNFINISHED, f".{path.name}.", above):
            pass
        for place in (path, _lock_of(path)):
            if place.exists() and not os.access(place, os.R_OK | os.W_OK):
                raise InputError(f"Cannot write {place}: Permission denied. Name another place.")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another place.") from None


@contextmanager
def replacing_output(
    kind: str, folder: Path, record: Mapping[str, Any], *, ours: Collection[str] = ()
) -> Iterator[Path]:
    """Yield a temporary folder that then replaces `folder`, with `record` as its result.json."""
    try:
        with locked(_lock_of(folder)), replacing_folder(folder, ours=ours) as draft:
            yield draft
            write_record(kind, draft / RECORD, record)
    except OSError as error:
        raise InputError(
            f"Cannot write {folder} ({error}). This run is not saved. Mend this and run again."
        ) from error


def _lock_of(folder: Path) -> Path:
    return folder.parent / f".{folder.name}.lock"

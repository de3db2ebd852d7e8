"""The `--out` folder of a command. It may only replace an earlier output of the same kind."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from storage.errors import DamagedError, InputError
from storage.files.access import make_folder
from storage.files.addresses import local_path
from storage.files.atomic import UNFINISHED
from storage.files.formats import read_record, write_record
from storage.files.litter import is_litter
from storage.files.locks import locked
from storage.files.updates import finish_update, updating_folder
from storage.migrations.outputs import migrate_output, put_back_output

RECORD = "result.json"
LOCK = ".miv.lock"
SCRATCH = ".miv-scratch"
_PART = ".miv-{}.part"


def check_output(kind: str, out: str | Path) -> Path:
    """Return the folder's absolute path, if it can be written and that would destroy nothing."""
    folder = local_path(out, of="output").resolve()
    check_writable(folder / RECORD)
    put_back_output(folder)
    with reading_output(folder):
        if any(not is_litter(path.name) for path in folder.glob("[!.]*")):
            try:
                read_record(kind, folder / RECORD)
            except DamagedError:
                raise InputError(
                    f"{folder} exists, and is no earlier {kind}. Name a new or an empty folder."
                ) from None
    return folder


def check_writable(path: Path) -> None:
    """Raise unless a file can be put at `path`. This leaves nothing behind."""
    try:
        above = next((place for place in path.parents if os.path.lexists(place)), path)
        if not above.is_dir():
            raise InputError(f"Cannot write {path}: {above} is not a folder. Name another place.")
        # The trial has a name as long as the draft's will be.
        with tempfile.TemporaryDirectory(UNFINISHED, f".{path.name}.", above):
            pass
        if path.exists() and not os.access(path, os.R_OK | os.W_OK):
            raise InputError(f"Cannot write {path}: Permission denied. Name another place.")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another place.") from None


@contextmanager
def reading_output(folder: Path) -> Iterator[None]:
    """Keep writers out while the block reads, having finished what a killed one had committed."""
    if not os.access(folder / LOCK, os.W_OK):  # A copy, or a folder that is only ours to read.
        yield
        return
    with locked(folder / LOCK):
        finish_update(folder)
        yield


@contextmanager
def writing_output(
    kind: str, folder: Path, *, tell: Callable[[str], None] = lambda message: None
) -> Iterator[None]:
    """Be the only writer of an output, having finished what a killed one had committed."""
    try:
        with locked(folder / LOCK):
            finish_update(folder, tell=tell)
            migrate_output(kind, folder)
            yield
    except OSError as error:
        raise _unsaved(folder, error) from error


@contextmanager
def replacing_output(
    kind: str,
    folder: Path,
    record: Mapping[str, Any],
    *,
    lasting: Collection[str] = (),
    tell: Callable[[str], None] = lambda message: None,
) -> Iterator[Path]:
    """Yield a draft whose files then replace the earlier output, with `record` as result.json.

    `updating_folder` says what becomes of the files that are there, and explains the options.
    """
    with (
        writing_output(kind, folder, tell=tell),
        updating_folder(kind, folder, lasting=lasting, tell=tell) as draft,
    ):
        yield draft
        write_record(kind, draft / RECORD, record)


@contextmanager
def scratch_folder(output: Path) -> Iterator[Path]:
    """Yield an empty folder inside an output, for long work that must not keep other writers out.

    Its users take turns, so each can remove what a killed one left.
    """
    scratch = output / SCRATCH
    with locked(output / f"{SCRATCH}.lock", remove=True):
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            make_folder(scratch)
            yield scratch
        except OSError as error:
            raise _unsaved(output, error) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def pictures_in(*pages: Path) -> int:
    """Count the pictures that these pages embed. A missing page has none."""
    return sum(page.read_bytes().count(b"data:image/") for page in pages if page.is_file())


def part_file(folder: Path, name: str) -> Path:
    """Return a place for work that must outlive a kill. Its writer removes it when done."""
    return folder / _PART.format(name)


def parts_of(folder: Path) -> list[Path]:
    """List the parts that runs have saved, and not yet removed."""
    return sorted(folder.glob(_PART.format("*")))


def _unsaved(folder: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot write {folder} ({error}). This is not saved. Mend the cause, and try again."
    )

"""Writing anew a folder that users also keep their own files in: a result, or a study.

The folder's `contents.json` lists the files that were written there, with their hashes. Only a file
that is listed and unchanged is ever deleted. One that was changed, or that has a new file's name,
is moved to a folder `earlier-N`. All others stay where they are, and so does the folder itself.

The new files are drafted inside the folder. Writing a plan of the update commits it. Then the old
files go, and only then the new ones move in, so the two are never seen together. If the writer is
killed meanwhile, `finish_update` carries out the rest.
"""

import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from storage.errors import DamagedError, InputError
from storage.files.access import inherit_access, make_folder
from storage.files.atomic import UNFINISHED, flush
from storage.files.formats import read_record, write_record
from storage.files.identity import hash_file
from storage.wording import some

CONTENTS = "contents.json"
KEEP = ""
"""In place of a hash, it matches no content. So the file may be set aside, but is never deleted."""

_ASIDE = "earlier-{}"
_WORK = f".update{UNFINISHED}"
_DRAFT, _PLAN = f"{_WORK}/draft", f"{_WORK}/plan.json"

Hashes = Mapping[str, str]
"""The hashes of files, by their path within the folder."""


@contextmanager
def updating_folder(
    kind: str,
    folder: Path,
    *,
    noting: Mapping[str, Any] | None = None,
    lasting: Collection[str] = (),
    keeping: Collection[str] = (),
    tell: Callable[[str], None] = lambda message: None,
) -> Iterator[Path]:
    """Yield an empty draft, whose files replace our earlier ones if the block raises no error.

    Only one writer may run at a time.

    noting: more entries for `contents.json`
    lasting: subfolders whose outdated files are set aside, and never deleted
    keeping: listed files that stay as they are, and stay listed, though the draft lacks them
    tell: is told where files were set aside
    """
    finish_update(folder)
    is_new = not folder.exists()
    try:
        make_folder(folder / _DRAFT)
        yield folder / _DRAFT
        _commit(kind, folder, noting or {}, lasting, keeping)
    finally:
        finish_update(folder, tell=tell)
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # Only if the block has failed is it empty.


def is_half_updated(folder: Path) -> bool:
    """Tell whether an update is committed, and not yet carried out in full."""
    return os.path.lexists(folder / _PLAN)


def finish_update(folder: Path, *, tell: Callable[[str], None] = lambda message: None) -> None:
    """Carry out a committed update, or discard a draft. No writer may be running."""
    if is_half_updated(folder):
        plan = read_record("update", folder / _PLAN)
        aside = folder / _ASIDE.format(plan["aside"])
        moved = _clear(folder, plan["old"], plan["new"], aside)
        _move_in(folder)
        (folder / _PLAN).unlink()
        if moved:
            tell(f"Not overwritten or deleted, but moved to {aside}: {some(moved, 3)}.")
    shutil.rmtree(folder / _WORK, ignore_errors=True)


def listed_files(kind: str, folder: Path) -> Hashes | None:
    """Return what the folder's list says was written there, or None if it has no sound list."""
    with suppress(DamagedError):
        if isinstance(files := read_record(kind, folder / CONTENTS).get("files"), dict):
            return files
    return None


def earlier_folders(folder: Path) -> list[Path]:
    """List the folders that files were set aside in."""
    return sorted(folder.glob(_ASIDE.format("*/")))


def _commit(
    kind: str,
    folder: Path,
    noting: Mapping[str, Any],
    lasting: Collection[str],
    keeping: Collection[str],
) -> None:
    draft, old, kept = folder / _DRAFT, {}, {}
    if (listed := listed_files(kind, folder)) is not None:
        kept = {name: listed[name] for name in listed if name in keeping}
        old = {name: KEEP if name.split("/")[0] in lasting else listed[name] for name in listed}
        old = {name: old[name] for name in old if name not in kept}
        old[CONTENTS] = hash_file(folder / CONTENTS)
    new = {name: hash_file(draft / name) for name in _names(draft) if (draft / name).is_file()}
    for name in new:
        flush(draft / name)
    write_record(kind, draft / CONTENTS, {**noting, "files": dict(sorted((kept | new).items()))})
    new[CONTENTS] = hash_file(draft / CONTENTS)
    for place in {(folder / name).parent for name in (*old, *new)}:
        if place.is_dir() and not os.access(place, os.W_OK | os.X_OK):
            raise InputError(f"Cannot write {place}: Permission denied. Allow it, and run again.")
    inherit_access(draft, folder)
    aside = next(n for n in count(1) if not os.path.lexists(folder / _ASIDE.format(n)))
    write_record("update", folder / _PLAN, {"old": old, "new": new, "aside": aside})


def _clear(folder: Path, old: Hashes, new: Hashes, aside: Path) -> list[str]:
    """Remove what is outdated or in the way. Return the names of what was moved to `aside`."""
    draft, moved = folder / _DRAFT, []
    found = {name: _hash_at(folder, name) for name in {*old, *new}}
    dropped = [name for name in old if name not in new and found[name]]
    for name in [*dropped, *_names(draft)]:
        path = folder / name
        if (now := found.get(name)) and now == new.get(name):
            (draft / name).unlink()
        elif now and now == old.get(name):
            path.unlink()
        elif path.is_symlink() or (
            path.exists() and not (path.is_dir() and (draft / name).is_dir())
        ):
            make_folder((aside / name).parent)
            shutil.move(path, aside / name)
            moved.append(name)
    for place in sorted({above for name in dropped for above in Path(name).parents}, reverse=True):
        if not (draft / place).is_dir():
            with suppress(OSError):
                (folder / place).rmdir()
    return moved


def _move_in(folder: Path) -> None:
    for name in _names(draft := folder / _DRAFT):
        if (draft / name).is_dir():
            make_folder(folder / name)
        else:
            shutil.move(draft / name, folder / name)


def _names(folder: Path) -> list[str]:
    """List all that lies in a folder, each subfolder before its content."""
    return [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*"))]


def _hash_at(folder: Path, name: str) -> str | None:
    """Return the hash of a file, unless it is missing, behind a link, or outside the folder."""
    with suppress(OSError, ValueError):
        path = (folder := folder.resolve()) / name
        if path.is_file() and path.resolve() == path and path.is_relative_to(folder):
            return hash_file(path)
    return None

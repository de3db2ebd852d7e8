"""The `--out` folder of a command. It may only replace an earlier output of the same kind."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from storage.errors import DamagedError, InputError
from storage.files.addresses import local_path
from storage.files.atomic import replacing_folder
from storage.files.formats import read_record, write_record
from storage.files.locks import locked

RECORD = "result.json"


def check_output(kind: str, out: str | Path) -> Path:
    """Return the folder's absolute path, if writing there would destroy nothing."""
    folder = local_path(out, of="output").resolve()
    if Path.cwd().is_relative_to(folder) or folder.is_mount():
        raise InputError(
            f"{folder} is in use, and cannot be replaced whole. Name a folder inside it."
        )
    if folder.is_file() or (folder.is_dir() and any(folder.glob("[!.]*"))):
        try:
            read_record(kind, folder / RECORD)
        except DamagedError:
            raise InputError(
                f"{folder} exists, and is no earlier {kind}. Name a new or an empty folder."
            ) from None
    return folder


@contextmanager
def replacing_output(
    kind: str, folder: Path, record: Mapping[str, Any], *, ours: Collection[str] = ()
) -> Iterator[Path]:
    """Yield a temporary folder that then replaces `folder`, with `record` as its result.json."""
    lock = folder.with_name(f".{folder.name}.lock")
    try:
        with locked(lock), replacing_folder(folder, ours=ours) as draft:
            yield draft
            write_record(kind, draft / RECORD, record)
    finally:
        lock.unlink(missing_ok=True)

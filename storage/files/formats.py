"""Versioned JSON records. Each names its kind and format version; newer versions are refused."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from storage.errors import DamagedError, InputError
from storage.files.atomic import write_file
from storage.files.s3 import Place

FORMAT_VERSIONS = {
    "feature store": 1,
    "feature set version": 3,
    "encoded frames": 1,
    "extraction": 2,
    "splits": 2,
    "exemplars": 1,
    "revisions": 1,
    "pretraining": 1,
    "fit": 1,
    "study": 2,
    "matcher": 3,
    "result": 3,
    "case": 1,
    "work": 1,
    "arrival": 1,
    "decisions": 3,
    "reviewed result": 3,
    "embeddings": 1,
    "graphs": 1,
    "evaluation": 1,
    "comparison": 1,
    "calibration": 1,
    "import": 1,
    "forgotten": 1,
    "pushes": 1,
    "update": 1,
    "refresh": 1,
}


class NewerFormatError(InputError):
    """A file was written by a later release. Unlike a damaged file, it must not be overwritten."""


def stamped(kind: str, record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the record with its kind and current format version added."""
    return {"format_version": FORMAT_VERSIONS[kind], "kind": kind, **record}


def content_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a record without what `stamped` adds."""
    return {name: own for name, own in record.items() if name not in ("format_version", "kind")}


def check_format(kind: str, record: Any, where: Place) -> dict[str, Any]:
    """Return the record, if it is of this kind and this release can read it."""
    version = record.get("format_version") if isinstance(record, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSIONS[kind] and record.get("kind") == kind:
        raise NewerFormatError(
            f"{where} has {kind} format version {version}, which is newer than this release "
            f"reads (version {FORMAT_VERSIONS[kind]}). Upgrade polyp-miv."
        )
    if not isinstance(version, int) or record.get("kind") != kind:
        raise DamagedError(f"{where} is damaged, or holds no polyp-miv {kind}.")
    return record


def read_record(kind: str, path: Path) -> dict[str, Any]:
    return check_format(kind, _read_json(kind, path), path)


def read_record_in(kind: str, group: Place) -> dict[str, Any]:
    """Read the record that a Zarr group holds as its attributes."""
    described = _read_json(kind, group / "zarr.json")
    return check_format(kind, isinstance(described, dict) and described.get("attributes"), group)


def write_record(kind: str, path: Path, record: Mapping[str, Any]) -> None:
    write_file(path, (json.dumps(stamped(kind, record), indent=1) + "\n").encode())


def _read_json(kind: str, path: Place) -> Any:
    try:
        return json.loads(path.read_bytes().decode("utf-8-sig"))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise DamagedError(f"Found no {kind}: the file {path} is missing.") from None
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged: it is not valid JSON ({error}).") from None

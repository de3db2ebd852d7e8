"""Finding the user's own files in a workspace that name a patient. `forget` leaves them alone."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from storage.errors import InputError
from storage.files.layout import Workspace
from storage.tables.spreadsheets import read_table
from storage.workspace.copies import PUSHES
from storage.workspace.studies import users_entries

_TABLES = {".csv", ".tsv", ".parquet", ".xlsx"}
_TEXTS = {".csv", ".tsv", ".html", ".ipynb", ".json", ".log", ".md", ".txt", ".yaml", ".yml"}
_MAX_BYTES = 256 * 2**20


def mention_pattern(patients: Collection[str]) -> re.Pattern[str]:
    """Match any of these ids in a text, unless it is part of a longer word or number."""
    ids = "|".join(map(re.escape, patients)) or "(?!)"
    return re.compile(rf"(?<![^\W_])(?<![0-9][.,:])({ids})(?![^\W_])(?![.,:][0-9])")


def own_files_naming(workspace: Workspace, patients: Collection[str]) -> list[Path]:
    """List the user's files and folders that name a patient. A result is listed as one folder."""
    found = set()
    for entry in _users_entries(workspace):
        files = [Path(d, name) for d, _, names in os.walk(entry) for name in names] or [entry]
        if any(_names(workspace.root, file, patients) for file in files):
            found.add(entry)
    return sorted(found)


def files_naming(root: Path, files: Iterable[Path], patients: Collection[str]) -> list[Path]:
    """Return those of the files below `root` that name a patient, in their path or their text."""
    return [file for file in files if _names(root, file, patients)]


def _users_entries(workspace: Workspace) -> Iterator[Path]:
    ours = {*workspace.folders, workspace.forgetting, workspace.forgotten, workspace.root / PUSHES}
    yield from (entry for entry in workspace.root.iterdir() if entry not in ours)
    for study in (*workspace.studies.glob("[!.]*"), *workspace.plans.glob("[!.]*")):
        if study.is_dir():
            yield from users_entries(study)
        else:
            yield study


def _names(root: Path, file: Path, patients: Collection[str]) -> bool:
    pattern = mention_pattern(patients)
    if any(Path(part).stem in patients for part in file.relative_to(root).parts):
        return True
    if not file.is_file() or file.stat().st_size > _MAX_BYTES:
        return False
    if file.suffix.lower() in _TABLES:
        with suppress(InputError):
            return bool(
                read_table(file, required=["patient_id"])["patient_id"].isin(patients).any()
            )
    text = file.read_text("utf-8", "replace") if file.suffix.lower() in _TEXTS else ""
    # In a table, a comma before a digit ends the cell, and is no decimal mark.
    return bool(pattern.search(text.replace(",", " ") if file.suffix.lower() == ".csv" else text))

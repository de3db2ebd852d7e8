"""Listing the frames in a folder `patient/polyp/*.jpg` or `patient/detection/*.jpg`.

Everything but litter is read or named. What could be a whole patient or polyp is an error.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from storage.errors import InputError, Problem, refuse
from storage.files.layout import Workspace
from storage.files.litter import is_litter
from storage.files.s3 import Place, S3Path
from storage.frames.images import SUFFIXES
from storage.tables.columns import natural_order
from storage.tables.sheets import ARCHIVES
from storage.wording import plural

IMPORT_HINT = "For a recording and a detector's output, make a table with `miv import boxes`."


@dataclass
class Remarks:
    """What to tell the user about a table's file or a folder, besides its frames."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def list_folder(source: Place, keys: list[str]) -> tuple[pd.DataFrame, Remarks]:
    """List the frames in a folder, and name all else that it holds."""
    walk = _Walk(keys[1].removesuffix("_id"))
    try:
        rows = [row for patient in walk.patients(source) for row in walk.frames(patient)]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not rows:
        refuse(
            [f"{source} holds no frames of a {walk.unit}. {walk.layout}", *walk.remarks.problems],
            f"For a table, give the table's path. {IMPORT_HINT}",
        )
    if walk.own:
        own = plural(walk.own, "folder")  # Not named, since notes reach Prefect's log unmasked.
        walk.remarks.notes.append(f"Passed over {own} of this program's own output.")
    return pd.DataFrame(rows, columns=[*keys, "path"], index=range(-len(rows), 0)), walk.remarks


class _Walk:
    """One pass through the folder, which remembers what it does not read."""

    def __init__(self, unit: str) -> None:
        self.unit, self.remarks, self.own = unit, Remarks(), 0
        self.layout = f"The layout is patient/{unit}/*.jpg, in JPEG, PNG, BMP, TIFF or WebP."

    def patients(self, source: Place) -> list[Place]:
        folders, images = self._entries(source, holds_folders=True)
        for path in images:  # A contact sheet may well lie here.
            self._warn(path, "it belongs to no patient")
        return folders

    def frames(self, patient: Place) -> list[tuple[str, str, int, str]]:
        polyps, strays = self._entries(patient, holds_folders=True)
        self._refuse(strays, f"belongs to no {self.unit}. Move it.")
        self._refuse([] if polyps else [patient], f"holds no {self.unit}. Move it away.")
        rows = []
        for polyp in polyps:
            deeper, images = self._entries(polyp, holds_folders=False)
            self._refuse([] if images else [polyp], "holds no frame. Move it away.")
            self._refuse(deeper, "lies too deep. Move it.")
            ids = patient.name.strip(), polyp.name.strip()
            rows += [(*ids, number, str(path)) for number, path in enumerate(images, 1)]
        return rows

    def _entries(self, folder: Place, *, holds_folders: bool) -> tuple[list[Place], list[Place]]:
        """Return a folder's subfolders and images, and name the rest."""
        folders, images = [], []
        for path in _listing(folder):
            if path.is_dir() and _is_own(path):
                self.own += 1
            elif path.name.startswith("."):
                self._warn(path, "it is hidden")
            elif path.is_dir():
                folders.append(path)
            elif _suffix(path) in SUFFIXES:
                images.append(path)
            elif holds_folders and _is_still_packed(path):
                self._refuse([path], "is an archive. Unpack it, or move it away.")
            else:
                self._warn(path, "its name is not that of a JPEG, PNG, BMP, TIFF or WebP file")
        names = Counter(path.name.strip() for path in folders)
        unclear = (
            path for path in folders if names[path.name.strip()] > 1 or not path.name.strip()
        )
        refuse([f"{str(path)!r} is told apart by spaces alone. Rename it." for path in unclear])
        return folders, images

    def _refuse(self, paths: list[Place], why: str) -> None:
        self.remarks.problems += [Problem(f"{path} {why} {self.layout}", why) for path in paths]

    def _warn(self, path: Place, why: str) -> None:
        # Grouped by suffix, so that a thousand label files do not bury one picture.
        self.remarks.warnings.append(Problem(f"{path} is not read: {why}.", why + _suffix(path)))


def _listing(folder: Place) -> list[Place]:
    """List a folder in natural order, without litter."""
    found = [path for path in folder.iterdir() if not is_litter(path.name)]
    for path in found:
        if re.search("[\ud800-\udfff]", path.name):
            raise InputError(f"The name {str(path)!a} is not UTF-8. Rename it.")
        if not path.exists() and not path.name.startswith("."):
            raise InputError(f"{path} is a link to something that is missing. Mend or remove it.")
    return sorted(found, key=lambda path: natural_order(path.name))


def _suffix(path: Place) -> str:
    return Path(path.name.strip()).suffix.lower()


def _is_still_packed(path: Place) -> bool:
    """Tell whether this is an archive, and neither the folder around it nor one beside it."""
    name = Path(path.name.strip()).stem.removesuffix(".tar")
    is_unpacked = name == path.parent.name or (path.parent / name).is_dir()
    return _suffix(path) in ARCHIVES and not is_unpacked


def _is_own(folder: Place) -> bool:
    """Tell whether a folder is a result, a matcher or part of a workspace, or holds only such."""
    if isinstance(folder, S3Path):
        return False  # Nothing but a pushed store is written there.
    around = Workspace(folder.parent)
    if folder in around.folders and (around.store.is_dir() or (around.root / "locks").is_dir()):
        return True
    if any(folder.glob(".miv[.-]*")):  # The lock or a part of an output that is not yet written.
        return True
    for record in (folder / "result.json", folder / "matcher.json"):
        if record.is_file() and b'"format_version"' in record.read_bytes():
            return True
    if folder.name.startswith("."):
        return Workspace(folder).store.is_dir()
    found = False
    for path in folder.iterdir():
        if is_litter(path.name):
            continue
        if _suffix(path) in SUFFIXES | ARCHIVES and path.is_file():
            return False
        if path.is_dir():
            if (path.is_symlink() and path not in Workspace(folder).folders) or not _is_own(path):
                return False
            found = True
    return found or folder.name == "workspace"

"""Cohorts and detections: which frames there are, and whose they are."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from storage.errors import InputError, refuse
from storage.images import SUFFIXES, hash_frame, open_frame
from storage.tables import read_table

KEYS = ["patient_id", "polyp_id", "frame"]
DETECTION_KEYS = ["patient_id", "detection_id", "frame"]
DETECTION_NOTES = ["time", "camera", "segment"]
ROLES = ("first partial", "first full", "best full", "last full", "last partial")


@dataclass(frozen=True)
class Cohort:
    """A row per frame, sorted by key: the keys, an absolute `path`, and the user's other columns.

    The index of `frames` is the line in the table, or 0 for a frame found in a folder.
    """

    source: Path
    frames: pd.DataFrame

    def hashed(self, *, known: Collection[str] = ()) -> "Cohort":
        """Add `frame_hash`, refusing every unreadable frame at once.

        Frames whose hash is `known` have been decoded before, and are not decoded again.
        """

        def examine(path: str) -> str | InputError:
            try:
                frame_hash = hash_frame(Path(path))
                if frame_hash not in known:
                    open_frame(Path(path))
            except InputError as error:
                return error
            return frame_hash

        with ThreadPoolExecutor() as pool:
            found = list(pool.map(examine, self.frames["path"]))
        outcomes = zip(self.frames.index, found, strict=True)
        faults = [(line, str(fault)) for line, fault in outcomes if isinstance(fault, InputError)]
        refuse([f"{self.source}, line {line}: {why}" if line else why for line, why in faults])
        return replace(self, frames=self.frames.assign(frame_hash=found))


def locate(source: str | Path) -> Path:
    """Make a cohort's path absolute. A linked table stays where it is, since paths start there."""
    path = Path(source).expanduser()
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def read_cohort(source: str | Path) -> Cohort:
    """Read a table, or a folder `patient/polyp/*.jpg`. No image is opened."""
    return _read(locate(source), KEYS, [])


def read_detections(source: str | Path) -> Cohort:
    """Read detections: a cohort with `detection_id` for `polyp_id`."""
    return _read(locate(source), DETECTION_KEYS, DETECTION_NOTES)


def frame_number(frame: str) -> int | None:
    """Give the number of `3`, `3.0` or `Best full`; None if it is neither a number nor a role."""
    role = " ".join(re.split(r"[\s_-]+", frame.casefold()))
    if role in ROLES:
        return ROLES.index(role) + 1
    # Three zeros after the mark could be thousands, as in 1.000.
    number = re.fullmatch(r"([0-9]{1,18})([.,]0{1,2})?", frame)
    return int(number[1]) if number else None


def natural_order(text: str) -> tuple[list[str | int], str]:
    """Sort `f2` before `f10`."""
    parts = re.split(r"([0-9]{1,18})", text.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], text


def _read(source: Path, keys: list[str], optional: list[str]) -> Cohort:
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a table, or a folder of frames.")
    frames = _from_folder(source, keys) if source.is_dir() else _from_table(source, keys, optional)
    first = [*keys, "path"]
    columns = first + [column for column in frames if column not in first]
    return Cohort(source, frames[columns].sort_values(keys))


def _from_table(source: Path, keys: list[str], optional: list[str]) -> pd.DataFrame:
    table = read_table(source, required=[*keys, "path"], optional=optional)
    refuse([f"{source}, line {line}: {why}" for line, why in sorted(_bad_cells(table, keys))])
    table = table.assign(
        frame=[frame_number(frame) for frame in table["frame"]],
        path=[str(source.parent / path.replace("\\", "/")) for path in table["path"]],
    )
    refuse([f"{source}, line {line}: {why}" for line, why in _repeated_keys(table, keys)])
    return table


def _bad_cells(table: pd.DataFrame, keys: list[str]) -> Iterator[tuple[int, str]]:
    for column in [*keys, "path"]:
        for line in table.index[table[column] == ""]:
            yield line, f"{column} is empty. Fill it in, or remove the row."
        for line in table.index[table[column].str.contains("\x00", regex=False)]:
            yield line, f"{column} holds a null character. Type it again."
    for line, frame in table["frame"].items():
        if frame and frame_number(frame) is None:
            yield line, f"frame is {frame!r}. Give a whole number, or one of: {', '.join(ROLES)}."


def _repeated_keys(table: pd.DataFrame, keys: list[str]) -> Iterator[tuple[int, str]]:
    for key, rows in table[table.duplicated(keys, keep=False)].groupby(keys):
        named = ", ".join(f"{column} {value}" for column, value in zip(keys, key, strict=True))
        for line in rows.index[1:]:
            yield line, f"duplicate of line {rows.index[0]} ({named}). Remove or renumber one."


def _from_folder(source: Path, keys: list[str]) -> pd.DataFrame:
    """Whatever might be a patient, a polyp or a frame and is not read is an error, not left out."""
    unit = keys[1].removesuffix("_id")
    layout = f"The layout is patient/{unit}/*.jpg, in JPEG, PNG, BMP, TIFF or WebP."
    rows, problems = [], []
    for patient in _subfolders(source):
        problems += [f"{path} belongs to no {unit}. Move it." for path in _images(patient)]
        polyps = _subfolders(patient)
        problems += [] if polyps else [f"{patient} holds no {unit}. Move it away."]
        for polyp in polyps:
            ids, images = (patient.name.strip(), polyp.name.strip()), _images(polyp)
            rows += [(*ids, number, str(path)) for number, path in enumerate(images, 1)]
            problems += [] if images else [f"{polyp} holds no frame. Move it away."]
            problems += [f"{deeper} lies too deep. Move it." for deeper in _subfolders(polyp)]
    if not rows:
        raise InputError(f"{source} holds no frames. {layout} For a table, give the table's path.")
    refuse([f"{problem} {layout}" for problem in problems])
    return pd.DataFrame(rows, columns=[*keys, "path"], index=[0] * len(rows))


def _subfolders(folder: Path) -> list[Path]:
    found = [path for path in _entries(folder) if path.is_dir()]
    names = Counter(path.name.strip() for path in found)
    unclear = (path for path in found if names[path.name.strip()] > 1 or not path.name.strip())
    refuse([f"{str(path)!r} is told apart by spaces alone. Rename it." for path in unclear])
    return found


def _images(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_file() and path.suffix.lower() in SUFFIXES]


def _entries(folder: Path) -> list[Path]:
    """List a folder in natural order, without what file managers leave behind."""
    found = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    for path in found:
        if re.search("[\ud800-\udfff]", path.name):
            raise InputError(f"The name {str(path)!a} is not UTF-8. Rename it.")
        if not path.exists():
            raise InputError(f"{path} is a link to something that is missing. Mend or remove it.")
    return sorted(found, key=lambda path: natural_order(path.name))

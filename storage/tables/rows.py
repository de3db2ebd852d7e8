"""Checking the rows of a table of frames or boxes, without opening any frame."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import pandas as pd

from storage.files.addresses import scheme_of
from storage.files.s3 import Place, S3Path
from storage.frames.boxes import CORNERS
from storage.frames.paths import respelled_paths
from storage.frames.video import is_video
from storage.tables.columns import (
    ADDED,
    EXAM_ID,
    IS_POLYP,
    KEYS,
    OF_EXAMINATION,
    ROLES,
    SECONDS,
    frame_number,
    is_missing,
    optional,
    read_numbers,
    read_times,
    streams_of,
)
from storage.tables.ids import ERROR_CELL
from storage.tables.listing import line_of
from storage.wording import plural

_ROLES = ", ".join(ROLES)
_YES, _NO = ("yes", "y", "true", "1", "1.0"), ("no", "n", "false", "0", "0.0")
_OTHER_BOX = re.compile(
    r"(b?box\W?_?)?(c?[xy]\W?_?([012c]|cent(er|re))?|[wh]|left|top|right|bottom|width|height)|bbox",
    re.IGNORECASE,
)
# Alone in its row, this is a line with other separators, or a rule under the table.
_NO_PATIENT = re.compile(r"([^,;\t|]*[,;\t|]){2}.*|[\W_]+", re.DOTALL)

Fault = tuple[int, str]
"""A row's label, and what is wrong with the row."""


class Rows(NamedTuple):
    """A table's valid rows, with their cells parsed, and the faults of the others."""

    frames: pd.DataFrame
    faults: list[Fault]
    warnings: list[Fault]


def nothing_flagged(table: pd.DataFrame) -> pd.Series:
    """Mark the rows that name a patient, perhaps their recording and examination, and no more."""
    patients = table["patient_id"]
    return _is_bare(table) & ~_matching(patients, ERROR_CELL) & ~_matching(patients, _NO_PATIENT)


def unread_boxes(table: pd.DataFrame) -> list[str]:
    """Warn if there are no corners, but columns that seem to hold a box in another way."""
    columns = [name for name in table if _OTHER_BOX.fullmatch(name)]
    if set(CORNERS) & set(table) or not (len(columns) >= 4 or "box" in "".join(columns).lower()):
        return []
    return [f"No box is read from {', '.join(columns)}. Give the corners as {', '.join(CORNERS)}."]


def parse_rows(listed: pd.DataFrame, keys: list[str], folder: Place) -> Rows:
    """Parse the frame numbers, paths and times. Paths start at `folder`.

    If the table lacks the middle key, that is added as empty text.
    """
    # Frames are numbered within this column's polyps or detections. With none, they are boxes.
    unit = [name for name in (keys[1], "detection_id") if name in listed][:1]
    table = listed[~nothing_flagged(listed)].drop(columns=ADDED, errors="ignore")
    faults = list(_bad_cells(table, ["patient_id", *unit], roles=bool(unit)))
    faults += _bad_verdicts(table) if keys == KEYS else []
    table = table.drop([line for line, _ in faults])
    paths, warnings = _found_paths(table["path"], folder)
    numbers = pd.Series(map(frame_number, table["frame"].tolist()), table.index, dtype=int)
    table = table.assign(
        frame=numbers, path=paths, **{keys[1]: optional(table, keys[1]).astype(str)}
    )
    warnings += _doubtful_cells(listed)
    if "time" in table:
        table[SECONDS] = read_times(table["time"])
        untimed = table.loc[table[SECONDS].isna() & (table["time"] != ""), "time"]
        shown = ", which is only shown" if unit else ""
        (warnings if unit else faults).extend(
            (line, f"time is {time!r}{shown}. Give seconds, such as 7425.5, or h:mm:ss.")
            for line, time in untimed.items()
        )
    if not unit:
        return Rows(table, [*faults, *_mixed_cameras(table)], warnings)
    repeated = list(_repeated_keys(table[table[unit[0]] != ""], ["patient_id", *unit, "frame"]))
    return Rows(table.drop([line for line, _ in repeated]), faults + repeated, warnings)


def parse_boxes(frames: pd.DataFrame) -> tuple[pd.DataFrame, list[Fault]]:
    """Turn the corners into numbers. A row with no box, or with a faulty one, gets NaN."""
    if not set(CORNERS) & set(frames):
        return frames, []
    text = pd.DataFrame({corner: optional(frames, corner) for corner in CORNERS})
    corners = pd.DataFrame({corner: read_numbers(text[corner]) for corner in CORNERS})
    unread, faults = corners.isna(), []
    boxless = unread.any(axis=1)
    rows = zip(text[boxless].itertuples(), unread[boxless].to_numpy().argmax(1), strict=True)
    for (line, *cells), place in rows:
        if all(map(is_missing, cells)):
            continue
        corner, cell = CORNERS[place], cells[place]
        why = (
            f"{corner} is {cell!r}. Give pixels as a plain number, such as 1250 or 12.5."
            if cell
            else f"{corner} is missing. Give all of {', '.join(CORNERS)}, or none."
        )
        faults.append((line, why))
    return frames.assign(**corners.mask(boxless, axis=0)), faults


def _is_bare(table: pd.DataFrame) -> pd.Series:
    whose = ["patient_id", "camera", "recording", *OF_EXAMINATION]
    rest = table.drop(columns=whose, errors="ignore")
    return (table["patient_id"] != "") & (rest == "").all(axis=1)


def _matching(cells: pd.Series, pattern: re.Pattern[str]) -> pd.Series:
    return cells.isin(list(filter(pattern.fullmatch, cells.unique().tolist())))


def _bad_cells(table: pd.DataFrame, ids: list[str], *, roles: bool) -> Iterator[Fault]:
    is_stray = _is_bare(table) & _matching(table["patient_id"], _NO_PATIENT)
    for line, cell in table.loc[is_stray, "patient_id"].items():
        yield line, f"the row is one cell, {cell!r}. Use the header's separator, or remove the row."
    table = table[~is_stray]
    for column in [*ids, "frame", "path"]:
        cells = table[column]
        for line in table.index[(cells == "") & ~(is_false(table) & (column == "polyp_id"))]:
            yield line, f"{column} is empty. Fill it in, unmerge its cells, or remove the row."
        for line in table.index[cells.str.contains("\x00", regex=False)]:
            yield line, f"{column} holds a null character. Type it again."
    for column in [*ids, "path", *{EXAM_ID} & {*table}]:
        for line, cell in table.loc[_matching(table[column], ERROR_CELL), column].items():
            yield line, f"{column} is {cell!r}, a spreadsheet's error. Mend the formula."
    remedy = f"Give a whole number, or one of: {_ROLES}." if roles else "Give a whole number."
    for line, frame, path in zip(
        table.index, table["frame"].tolist(), table["path"].tolist(), strict=True
    ):
        if frame and not frame[0].isdigit() and (not roles or is_video(path)):
            yield line, f"frame is {frame!r}. Give its number in the recording, from 0."
        elif frame and frame_number(frame) is None:
            yield line, f"frame is {frame!r}. {remedy}"


def is_false(table: pd.DataFrame) -> pd.Series:
    """Mark the rows that `is_polyp` calls false boxes."""
    return optional(table, IS_POLYP).astype(str).str.casefold().isin(_NO)


def _bad_verdicts(table: pd.DataFrame) -> Iterator[Fault]:
    cells = optional(table, IS_POLYP)
    for line, cell in cells[~cells.str.casefold().isin(["", *_YES, *_NO])].items():
        yield line, f"{IS_POLYP} is {cell!r}. Give yes or no."
    polyps = optional(table, "polyp_id")
    for line, polyp in polyps[is_false(table) & (polyps != "")].items():
        yield (
            line,
            f"{IS_POLYP} says no, but polyp_id is {polyp!r}. Leave a false box's polyp_id empty.",
        )


def _joined(folder: Place, cell: str) -> str:
    """Return where a cell points. Only a relative path starts at the table's folder."""
    if scheme_of(cell) == "s3":
        return str(S3Path.at(cell))
    return str(Path(cell) if cell.startswith("/") else folder / cell)


def _found_paths(cells: pd.Series, folder: Place) -> tuple[pd.Series, list[Fault]]:
    """Return absolute paths. Accents may be stored either way; any other respelling is named."""
    given = {cell: _joined(folder, cell.replace("\\", "/")) for cell in cells.unique().tolist()}
    local = (path for path in given.values() if not scheme_of(path))
    paths, found = cells.map(given), respelled_paths(local)
    unlike = [path for path in found if normalize("NFC", path) != normalize("NFC", found[path])]
    warnings = [
        (
            line,
            f"{path!r} is read from {found[path]!r}, whose name differs in letter case or "
            f"spaces ({plural(len(unlike), 'such file')}).",
        )
        for line, path in paths[paths.isin(unlike)].iloc[:1].items()
    ]
    return paths.map(lambda path: found.get(path, path)).astype(str), warnings


def _doubtful_cells(table: pd.DataFrame) -> Iterator[Fault]:
    is_bare = nothing_flagged(table)
    patients = table["patient_id"] + "\n" + optional(table, EXAM_ID)
    whose = patients + "\n" + optional(table, "camera") + "\n" + optional(table, "recording")
    for line, patient in table.loc[is_bare & whose.isin(whose[~is_bare]), "patient_id"].items():
        yield line, f"patient {patient} has frames, yet this row names none. Complete or remove it."
    is_unnamed = optional(table, "camera") == ""
    for line in table.index[is_unnamed & ~is_bare & patients.isin(patients[~is_unnamed])]:
        yield line, "camera is empty, and so is read as another camera than the patient's others."
    if "confidence" in table:
        cells = table["confidence"]
        for line, cell in cells[read_numbers(cells).isna() & (cells != "")].items():
            yield line, f"confidence is {cell!r}. Give a number, such as 0.85."


def _repeated_keys(table: pd.DataFrame, keys: list[str]) -> Iterator[Fault]:
    """Rows may share their keys only if they differ in camera, video or box."""
    identity = [streams_of(table), *(optional(table, name) for name in (*keys, *CORNERS))]
    first = table.index.to_series().groupby(identity).transform("first")
    for line, *cells in table.loc[first != first.index, keys].itertuples():
        named = ", ".join(f"{key} {cell}" for key, cell in zip(keys, cells, strict=True))
        yield line, f"duplicate of line {line_of(first[line])} ({named}). Remove or renumber one."


def _mixed_cameras(table: pd.DataFrame) -> Iterator[Fault]:
    """Without ids, frame numbers say what is near in time, so each must name one picture."""
    same_frame = [table["patient_id"], streams_of(table), table["frame"]]
    first = table.index.to_series().groupby(same_frame).transform("first")
    differs = table["path"].to_numpy() != table["path"].loc[first].to_numpy()
    for line, frame in table.loc[differs, "frame"].items():
        yield (
            line,
            f"frame {frame} is another image in line {first[line]}. Number each camera's frames "
            "through the recording, and add a column camera. If frames are numbered within each "
            "sighting, add a column detection_id or polyp_id. For two examinations, add exam_id.",
        )

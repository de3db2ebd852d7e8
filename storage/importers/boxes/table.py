"""Write one camera's boxes into a table, and keep everything else that the table holds."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from storage.errors import InputError
from storage.files.atomic import rewriting_file
from storage.files.s3 import Place
from storage.frames.boxes import CORNERS
from storage.importers.boxes.options import Earlier
from storage.importers.boxes.parts import RECORDING, RecordingPart, continued, kept_parts, parts_in
from storage.importers.boxes.placing import PlacedBox
from storage.tables.columns import EXAM_ID, optional
from storage.tables.sheets import MAX_BYTES
from storage.tables.spreadsheets import MAX_ROWS, read_table, write_table

_WHOSE = ["patient_id", EXAM_ID, "camera"]
_OF_BOX = ["frame", "path", *CORNERS, "confidence", "class", "track"]
_COLUMNS = [*_WHOSE, *_OF_BOX]
_WRITTEN = [*_COLUMNS, "time", RECORDING]
_OPTIONAL = [EXAM_ID, "camera", "confidence", "track", RECORDING]
_REQUIRED = ["patient_id", "frame", "path"]
_IDS = ["polyp_id", "detection_id"]  # Every row needs one if any has, and a detector gives none.
_UNCHANGED = "The file is unchanged. Mend it, or give --out a new file."


class Slot(NamedTuple):
    """Whose rows an import writes."""

    patient: str
    camera: str
    recording: Place
    earlier: Earlier | None = None
    exam: str = ""


class Written(NamedTuple):
    """What an import did to the table."""

    replaced: int
    """How many rows are gone."""
    parts: list[Place]
    """The files or folders of this camera's recording, in order."""
    warnings: list[str]


def check_table(path: Path, slot: Slot) -> None:
    """Refuse a table that `write_boxes` would, before the long work."""
    table = _read_existing(path)
    kept_parts(parts_in(table[_is_own(table, slot)], path.parent), slot.recording, slot.earlier)


def write_boxes(path: Path, boxes: Sequence[PlacedBox], slot: Slot) -> Written:
    """Put the boxes in the place of the same recording's rows, atomically."""
    rows = _rows(boxes, slot, path.parent)
    with rewriting_file(path) as draft:
        table = _read_existing(path)
        is_own = _is_own(table, slot)
        own, others = table[is_own], table[~is_own]
        parts, at = kept_parts(parts_in(own, path.parent), slot.recording, slot.earlier)
        replaced = own.drop([line for part in parts for line in part.rows.index])
        parts.insert(at, RecordingPart(slot.recording, rows))
        new = continued(parts, at, path.parent)
        start = int(is_own.argmax()) if len(own) else len(table)
        joined = pd.concat([others.iloc[:start], *new, others.iloc[start:]]).fillna("")
        write_table(joined[_column_order(list(table), list(new[at]))].astype(str), draft)
        if len(joined) > MAX_ROWS or draft.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} would pass the limit of {MAX_ROWS:,} rows or {MAX_BYTES >> 20} MiB. "
                "Give --out a new file."
            )
    warnings = [*_lost_entries(replaced, new[at]), *_doubts_about_repeats(rows, others)]
    return Written(len(replaced), [part.path for part in parts if part.path], warnings)


def _is_own(table: pd.DataFrame, slot: Slot) -> pd.Series:
    return _is_same_exam(table, slot.patient, slot.exam) & (_cameras(table) == slot.camera)


def _is_same_exam(table: pd.DataFrame, patient: str, exam: str) -> pd.Series:
    return (table["patient_id"] == patient) & (optional(table, EXAM_ID) == exam)


def _rows(boxes: Sequence[PlacedBox], slot: Slot, folder: Path) -> pd.DataFrame:
    """Return the rows, as text, for a table in `folder`.

    With no boxes there is one row that names no frame: examined, and nothing flagged.
    """
    recording = _path_text(slot.recording, folder)
    cells = [
        [
            str(frame.number),
            _path_text(frame.path, folder),
            *(_pixel_text(corner) for corner in label.box),
            "" if label.confidence is None else repr(label.confidence),
            label.class_name,
            "" if label.track is None else str(label.track),
            "" if slot.recording == frame.path else recording,
        ]
        for frame, label in boxes
    ] or [[*[""] * len(_OF_BOX), recording]]
    whose = [slot.patient, slot.exam, slot.camera]
    rows = pd.DataFrame([whose + row for row in cells], columns=[*_COLUMNS, RECORDING], dtype=str)
    return rows.drop(columns=[column for column in _OPTIONAL if (rows[column] == "").all()])


def _read_existing(path: Path) -> pd.DataFrame:
    """Return the table that is there, or an empty one. Refuse a file that must not be rewritten."""
    if path.suffix.lower() != ".csv" or (path.exists() and not path.is_file()):
        raise InputError(f"{path} is not a CSV file. Give --out a file name that ends in .csv.")
    if not path.exists() or path.stat().st_size == 0:
        return pd.DataFrame(columns=["patient_id"], dtype=str)
    try:
        table = read_table(path, required=_REQUIRED, optional=[*_WRITTEN, *_IDS])
    except InputError as error:
        raise InputError(f"{error} {_UNCHANGED}") from None
    if ids := [column for column in _IDS if column in table]:
        raise InputError(f"{path} has the column {ids[0]}, which new boxes lack. {_UNCHANGED}")
    if _letters(path.read_text("utf-8-sig")) > _letters("".join([*table, *table.to_numpy().flat])):
        raise InputError(
            f"{path} has text above its header or in a column with no name, which would be lost. "
            f"{_UNCHANGED}"
        )
    return table


def _lost_entries(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """Warn if the replaced rows had entries in the user's own columns."""
    ours = {*_COLUMNS, RECORDING, *new}
    own = [column for column in old if column not in ours and (old[column] != "").any()]
    return [f"The replaced rows had entries under {', '.join(own)}, which are gone."] if own else []


def _column_order(old: list[str], new: list[str]) -> list[str]:
    """Keep the old order, and put each new column after the one that it follows in `new`."""
    order = list(old)
    for previous, column in pairwise(new):
        if column not in order:
            order.insert(order.index(previous) + 1, column)
    return order


def _doubts_about_repeats(rows: pd.DataFrame, kept: pd.DataFrame) -> list[str]:
    """Warn if the recording may be in the table already, under another patient or camera."""
    if kept.empty:
        return []
    is_named = _cameras(rows)[0] != ""
    same_exam = _is_same_exam(kept, rows["patient_id"][0], optional(rows, EXAM_ID)[0])
    suspect = kept["path"].isin(set(rows["path"]) - {""}) | (
        same_exam & ((_cameras(kept) != "") != is_named)
    )
    if not suspect.any():
        return []
    patient, camera = kept["patient_id"][suspect].iloc[0], _cameras(kept)[suspect].iloc[0]
    return [
        f"The table also has rows of patient {patient} with "
        f"{f'camera {camera}' if camera else 'no camera'}. If they are an earlier import of this "
        "recording, remove them."
    ]


def _cameras(table: pd.DataFrame) -> pd.Series:
    return optional(table, "camera")


def _path_text(path: Place, folder: Path) -> str:
    if isinstance(path, Path) and path.is_relative_to(folder):
        return str(path.relative_to(folder))
    return str(path)


def _pixel_text(value: float) -> str:
    """Round to two decimals. With three, a spreadsheet could read 12.345 as thousands."""
    return f"{value:z.2f}".rstrip("0").rstrip(".")


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))

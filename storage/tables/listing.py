"""Finding the table of frames in a file, and what the file holds that would go unread."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from storage.errors import InputError, Problem
from storage.files.s3 import Place
from storage.frames.boxes import CORNERS
from storage.frames.images import SUFFIXES
from storage.frames.video import looks_like_video
from storage.tables.columns import EXAM_ID, IDS, NOTES, ROLES
from storage.tables.folders import IMPORT_HINT, Remarks
from storage.tables.sheets import Row, Sheet
from storage.tables.spreadsheets import LAST_LINE, Table, find_table, named_in
from storage.wording import plural, some

_PER_ROLE = 2 * LAST_LINE
"""A row with a column per role becomes five. Their labels are its line plus a multiple of this."""
_PARTICULARS = re.compile(r"""'.*?'|".*?"|\(.*\)|(line|frame) [0-9]+|patient \S+""")
_CELLS_OF_A_FRAME = 3  # A row with fewer cells is a title or a note, even if it names a file.


def read_listing(
    path: Place, ids: Sequence[str], *, needs_ids: bool
) -> tuple[pd.DataFrame, Remarks]:
    """Read a table that has one of the columns `ids` or, unless `needs_ids`, none of them."""
    if looks_like_video(path) or path.suffix.lower() in SUFFIXES:
        kind = "a video" if looks_like_video(path) else "an image"
        raise InputError(f"{path} is {kind}, where a table belongs. {IMPORT_HINT}")
    layouts = [["patient_id", name, *rest] for name in ids for rest in (["frame", "path"], ROLES)]
    needs = (
        f"The table needs the columns patient_id, {' or '.join(ids)}, frame and path. In place of "
        f"the last two it may have one for each role: {', '.join(ROLES)}."
    )
    if not needs_ids:
        layouts.append(["patient_id", "frame", "path"])
        needs += " A table of a detector's boxes needs only patient_id, frame and path."
    optional = [*IDS, "frame", "path", *NOTES, *CORNERS]
    table = find_table(path, layouts, optional=optional, needs=needs)
    rows = (
        table.cells if {"frame", "path"} <= set(table.cells) else _row_per_role(path, table.cells)
    )
    if not needs_ids and "detection_id" in rows and (rows["detection_id"] == "").all():
        rows = rows.drop(columns="detection_id")
    problems, warnings = _unread_frames(path, table, rows)
    return rows, Remarks(problems, [*warnings, *_not_as_shown(path, table)], _sheets_read(table))


def line_of(label: int) -> int:
    """Return the line of the table that a row came from. It is negative for a folder's frames."""
    return label % _PER_ROLE if label > 0 else label


def problem_at(source: Place, label: int, why: str, *, file: str = "") -> Problem:
    """Word a fault of a row, or of the `file` that it names. Its cause omits the particulars."""
    where = f"{source}, line {line_of(label)}: " if label > 0 else ""
    return Problem(where + why, _PARTICULARS.sub("", why.replace(file, "")))


def _row_per_role(path: Place, wide: pd.DataFrame) -> pd.DataFrame:
    """Turn a row per polyp into a row per frame. A row with no frame stays, to be reported."""
    if both := {"frame", "path"} & set(wide):
        raise InputError(
            f"{path} has a column for each role, and also a column {both.pop()}. Rename that one."
        )
    rest = wide.drop(columns=list(ROLES))
    parts = [rest[(wide[list(ROLES)] == "").all(axis=1)].assign(frame="", path="")]
    for place, role in enumerate(ROLES):
        own = rest.assign(frame=role, path=wide[role])[wide[role] != ""]
        parts.append(own.set_axis(own.index + place * _PER_ROLE))
    return pd.concat(parts).astype(str).sort_index(key=lambda i: i % _PER_ROLE, kind="stable")


def _unread_frames(path: Place, table: Table, rows: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return errors and warnings for the frames that are listed outside the table."""
    read = set(rows["path"].tolist())

    def first_unread(lines: list[Row]) -> int | None:
        for line, cells in lines:
            filled = [cell.strip() for cell in cells if cell.strip()]
            images = {cell for cell in filled if Path(cell).suffix.lower() in SUFFIXES}
            if len(filled) >= _CELLS_OF_A_FRAME and (
                images - read or any(map(looks_like_video, filled))
            ):
                return line
        return None

    problems, warnings = [], []
    if line := first_unread(table.above):
        warnings.append(
            f"{path}, line {line} names a frame above the header, where nothing is read. If it is "
            "a row of the table, move the header to the top."
        )
    for sheet in table.others:
        has_others, named = first_unread(sheet.top), _nearest_header(sheet)
        if not has_others and len(named) < 3:  # A summary of the polyps has two of the columns.
            continue
        # A sheet of detections beside a cohort, or the reverse, is a table of its own.
        is_alike = len(named) > 1 and all(name in rows for name in IDS if name in named)
        unread = f"{path}: the {sheet} lists frames"
        if sheet.is_hidden or not (has_others and is_alike):
            warnings.append(f"{unread}, and is not read. Only {table.sheet.name!r} is.")
        else:
            problems.append(
                f"{unread} under nearly the header of {table.sheet.name!r}, and would not be read. "
                "Put all rows in one sheet, or hide the one that you do not mean."
            )
    return problems, warnings


def _nearest_header(sheet: Sheet) -> list[str]:
    """Return the most columns of a table of frames that one of a sheet's first rows names."""
    columns = ["patient_id", *IDS, "frame", "path", *ROLES]
    return max((named_in(cells, columns) for _, cells in sheet.top), key=len, default=[])


def _not_as_shown(path: Place, table: Table) -> Iterator[str]:
    if hidden := sorted(set(table.sheet.hidden_lines()) & set(table.cells.index)):
        yield (
            f"{path} has {plural(len(hidden), 'hidden or filtered row')}, from line {hidden[0]}. "
            "They are read like the others. Delete any that you do not mean."
        )
    ids = pd.DataFrame(
        [(line, column, str(cell), cell.how) for line, column, cell in table.restyled],
        columns=["line", "column", "text", "how"],
    )
    for (column, how), own in ids.groupby(["column", "how"], sort=False):
        if column in ("patient_id", EXAM_ID, *IDS):
            yield Problem(
                f"{path}, line {own['line'].iloc[0]}: {column} {how}. It is read as "
                f"{own['text'].iloc[0]!r} ({plural(len(own), 'such row')}). To be sure of an id, "
                "format the column as text, and type it again.",
                column,
            )


def _sheets_read(table: Table) -> list[str]:
    others = f", and not the {some(list(map(str, table.others)))}" if table.others else ""
    return [f"Read the {table.sheet}{others}."] if table.sheet.name else []

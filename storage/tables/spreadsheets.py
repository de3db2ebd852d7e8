"""Reading users' tables (CSV, XLSX, Parquet) as text, and writing CSV that is safe to open."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pandas as pd

from storage.errors import InputError
from storage.files.s3 import Place
from storage.tables.columns import EXAM_ID
from storage.tables.sheets import Malformed, Restyled, Row, Sheet, sheets_of
from storage.wording import some

MAX_ROWS = 1_000_000
LAST_LINE = 2**20  # A spreadsheet may save empty rows down to here.
_MAX_COLUMNS = 1_000
MAX_CELLS = 30_000_000

# A spreadsheet runs a cell that starts with one of these; a leading apostrophe keeps it text.
_FORMULA = r"^('*[=+\-@\t\r])"
_GUARDED = re.compile(r"^'(?='*[=+\-@])")

Layout = Sequence[str]
"""The columns that one kind of table needs."""


@dataclass(frozen=True)
class Table:
    """A table, and what else its file holds."""

    cells: pd.DataFrame
    """Stripped text, indexed by line number."""
    sheet: Sheet
    above: list[Row]
    """The rows above the header."""
    others: list[Sheet]
    """A workbook's other sheets."""
    restyled: list[tuple[int, str, Restyled]]
    """The line, column and cell of each id that a workbook may show otherwise."""


def read_table(
    path: Place, *, required: Sequence[str], optional: Sequence[str] = ()
) -> pd.DataFrame:
    """Read CSV, XLSX or Parquet as stripped text, indexed by line number.

    The header is the first row that names the `required` columns, in any order, case or spacing.
    Those and the `optional` ones get their proper spelling; other columns keep theirs.
    """
    needs = f"The table needs the columns {', '.join(required)}."
    return find_table(path, [required], optional=optional, needs=needs).cells


def find_table(
    path: Place, layouts: Sequence[Layout], *, optional: Sequence[str], needs: str
) -> Table:
    """Like `read_table`, for the first of these layouts that a visible sheet has.

    `needs` tells the user which columns are wanted.
    """
    try:
        sheets = sheets_of(path)
        layout, sheet, place = _find_header(path, sheets, layouts, needs)
        line, header = sheet.top[place]
        names = _column_names(f"{path}, line {line}", header, layout, optional)
        cells, restyled = _to_frame(path, names, chain(sheet.top[place + 1 :], sheet.rest))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    if cells.empty:
        raise InputError(f"{path} has a header but no rows. Give {', '.join(layout)} below it.")
    others = [other for other in sheets if other.name and other is not sheet]
    return Table(cells, sheet, sheet.top[:place], others, restyled)


def write_table(table: pd.DataFrame, path: Path) -> None:
    path.write_bytes(table_text(table))


def table_text(table: pd.DataFrame) -> bytes:
    """Return CSV, escaping text that a spreadsheet would run. `read_table` undoes the escaping."""
    guarded = {
        column: table[column].str.replace(_FORMULA, r"'\1", regex=True)
        for column in table
        if pd.api.types.is_string_dtype(table[column])
    }
    safe = table.assign(**guarded).rename(columns=lambda name: re.sub(_FORMULA, r"'\1", name))
    return safe.to_csv(index=False, lineterminator="\n").encode()


def join_tables(texts: Sequence[bytes], path: Path) -> None:
    """Write the rows of several `table_text`s as one table, which has the columns of all."""
    headers = [
        next(csv.reader(io.TextIOWrapper(io.BytesIO(t), "utf-8", newline=""))) for t in texts
    ]
    first = {EXAM_ID} & {*chain(*headers)}
    is_alike = len(set(map(tuple, headers))) == 1
    columns = (
        headers[0] if is_alike else list(dict.fromkeys(chain(["patient_id"], first, *headers)))
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        start = file.tell()
        for header, text in zip(headers, texts, strict=True):
            if header == columns:
                file.write(text[start:].decode())
            else:
                writer.writerows(csv.DictReader(io.StringIO(text.decode(), newline="")))


def named_in(cells: Iterable[str], columns: Iterable[str]) -> list[str]:
    """Return those of the columns that a row names, in any case or spacing."""
    present = set(map(_plain, set(cells)))
    return [column for column in columns if _plain(column) in present]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _header_of(sheet: Sheet, layout: Layout) -> int | None:
    counts = (len(named_in(cells, layout)) for _, cells in sheet.top)
    return next((place for place, count in enumerate(counts) if count == len(layout)), None)


def _find_header(
    path: Place, sheets: list[Sheet], layouts: Sequence[Layout], needs: str
) -> tuple[Layout, Sheet, int]:
    shown = [sheet for sheet in sheets if not sheet.is_hidden]
    for layout in layouts:
        found = [(s, place) for s in shown if (place := _header_of(s, layout)) is not None]
        if len(found) > 1:
            names = [repr(sheet.name) for sheet, _ in found if sheet.name]
            where = f", in the sheets {some(names)}" if names else ""
            raise InputError(
                f"{path} holds several such tables{where}. "
                "Put all rows in one, or save the one you mean by itself."
            )
        if found:
            return layout, *found[0]
    hidden = [
        f" The sheet {sheet.name!r} has them, but is hidden, and so is not read."
        for sheet in sheets
        if any(_header_of(sheet, layout) is not None for layout in layouts)
    ]
    raise InputError(f"{path}, {_nearest_header(shown, layouts)}. {needs}{''.join(hidden)}")


def _nearest_header(sheets: list[Sheet], layouts: Sequence[Layout]) -> str:
    """Say what is missing from the row that comes nearest to being a header."""
    nearest, where, missing = (0, 0), "line 1", list(layouts[0])
    if sheets and sheets[0].name:
        where = f"{sheets[0]}, line 1"
    for sheet in sheets:
        for line, cells in sheet.top:
            for layout in layouts:
                named = named_in(cells, layout)
                if (score := (len(named), -len(layout))) > nearest:
                    nearest, missing = score, [name for name in layout if name not in named]
                    where = f"{sheet}, line {line}" if sheet.name else f"line {line}"
    return f"{where}: the header has no column {', '.join(missing)}"


def _column_names(
    where: str, header: list[str], required: Layout, optional: Sequence[str]
) -> list[str]:
    if len(header) > _MAX_COLUMNS:
        raise InputError(f"{where}: over the limit of {_MAX_COLUMNS:,} columns.")
    names = [_GUARDED.sub("", cell.strip()) for cell in header]
    plain = list(map(_plain, names))
    for known in dict.fromkeys([*required, *optional]):
        places = [place for place, name in enumerate(plain) if name == _plain(known)]
        if known not in required and not known.endswith("_id"):
            # Beside `time`, a column `Time` is the user's own.
            places = [] if known in names else places[:1]
        for place in places:
            names[place] = known
    for name in names:
        if name and names.count(name) > 1:
            raise InputError(f"{where}: two columns are called {name}. Rename or remove one.")
    return names


def _to_frame(
    path: Place, names: list[str], rows: Iterable[Row]
) -> tuple[pd.DataFrame, list[tuple[int, str, Restyled]]]:
    ids = [place for place, name in enumerate(names) if name.endswith("_id")]
    lines, records, restyled = [], [], []
    for line, raw in rows:
        if isinstance(raw, Malformed):
            raise InputError(f"{path}, line {line}: {raw[0]}. Check the line's quotation marks.")
        cells = [_GUARDED.sub("", cell.strip()) for cell in raw]
        if any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {line}: more cells than the header has. Give every column a name, "
                "and put quotation marks around text that holds the separator."
            )
        if any(cells):
            lines.append(line)
            records.append(cells[: len(names)] + [""] * (len(names) - len(cells)))
        for place in ids:
            if place < len(raw) and isinstance(cell := raw[place], Restyled):
                restyled.append((line, names[place], cell))
        if len(records) > MAX_ROWS or line > LAST_LINE:
            raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows. Split it.")
        if len(records) * len(names) > MAX_CELLS:
            raise InputError(f"{path} is over the limit of {MAX_CELLS:,} cells. Remove columns.")
    table = pd.DataFrame(records, index=lines, columns=names, dtype=str)
    return table[[name for name in names if name]], restyled

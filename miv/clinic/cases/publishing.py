"""The files at the top of a result, which users open. All are made from its cases."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd

from miv.clinic.cases.case import Case
from miv.clinic.cases.record import Version
from miv.clinic.cases.tables import CountTables
from miv.clinic.findings.forms import FINDINGS, PLACES
from miv.clinic.findings.tables import FINDING_COLUMNS, POLYP_COLUMNS, Row, table_of
from storage.errors import InputError
from storage.files.formats import read_record, stamped
from storage.files.identity import fingerprint
from storage.files.updates import listed_files, updating_folder
from storage.migrations.results import is_earlier_result
from storage.tables.spreadsheets import join_tables, table_text, write_table
from storage.workspace.outputs import RECORD

PAGE = "review.html"
EARLIER = f"{FINDINGS}/earlier"
_OF_VERSION = [*FINDING_COLUMNS, "exam_date", "accession", "version", "matcher", "pdf"]


def is_page(name: str) -> bool:
    """Whether a file is the review page, or one of the pages that it is the index of."""
    return bool(re.fullmatch(rf"{Path(PAGE).stem}(/[0-9]+)?\.html", name))


def result_id(cases: Sequence[Case]) -> str:
    """Return a hash of all groups in force. A reading with no `groups_id` is placed by it."""
    return fingerprint(sorted(case.groups_id for case in cases if case.record.is_listed))


def finding_file(case: Case, version: Version, suffix: str) -> str:
    """Return where one form of a version lies within the result."""
    if version.number == case.record.standing:
        return f"{PLACES[suffix]}/{case.name}{suffix}"
    return f"{EARLIER}/{case.name}-v{version.number}{suffix}"


def publish(
    folder: Path,
    cases: Sequence[Case],
    *,
    pages: Path | None,
    boxes: pd.DataFrame | None,
    tell: Callable[[str], None],
) -> None:
    """Write what is outdated or missing, and nothing else. The caller holds the result's lock.

    pages: a folder whose files replace the review pages. Without it, those stay
    boxes: `boxes.csv` in the order of the user's table. With it, all tables are written anew
    """
    listed, counted = listed_files("result", folder) or {}, [c for c in cases if c.record.is_listed]
    record = {
        "result_id": result_id(cases),
        "tables": fingerprint([c.record.tables for c in counted]),
    }
    files = dict(_finding_files(cases))
    files[RECORD] = _known((json.dumps(stamped("result", record), indent=1) + "\n").encode())
    current = {name for name, (mark, _) in files.items() if listed.get(name, "").startswith(mark)}
    tables = {f"{name}.csv": name for name in CountTables._fields}
    if boxes is None and _has_tables(folder, record["tables"]):
        current |= tables.keys() & listed
    current |= set() if pages else set(filter(is_page, listed))
    keeping = {name for name in current if (folder / name).exists()}
    if not pages and keeping == {*listed, *files, *tables}:
        return
    with updating_folder("result", folder, keeping=keeping, tell=tell) as draft:
        for name in files.keys() - keeping:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(files[name][1]())
        for name in tables.keys() - keeping:
            if name == "boxes.csv" and boxes is not None:
                write_table(boxes, draft / name)
            else:
                join_tables(
                    [c.blobs.get(c.record.tables[tables[name]]) for c in counted], draft / name
                )
        for page in pages.iterdir() if pages else ():
            shutil.move(page, draft)


def _has_tables(folder: Path, stamp: str) -> bool:
    """Whether the published tables are up to date. Those of a result in migration are."""
    with suppress(InputError):
        record = read_record("result", folder / RECORD)
        return is_earlier_result(record) or record.get("tables") == stamp
    return False


_File = tuple[str, Callable[[], bytes]]
"""The start of a file's SHA-256, and how to get its content."""


def _known(content: bytes) -> _File:
    return hashlib.sha256(content).hexdigest(), lambda: content


def _finding_files(cases: Sequence[Case]) -> Iterator[tuple[str, _File]]:
    every = [(case, version) for case in cases for version in case.record.versions]
    for case, version in every:
        for suffix, blob in version.files.items():
            file = Path(blob).stem, partial(case.blobs.get, blob)
            yield finding_file(case, version, suffix), file
    standing = [(case, version) for case, version in every if version is case.finding]
    tables = {"findings.csv": ([(v.heading, _row(c, v)) for c, v in standing], _OF_VERSION)}
    if every:
        polyps = [(version.heading, row) for _, version in standing for row in version.polyps]
        versions = [(v.heading, [*_row(c, v), _status(c, v)]) for c, v in every]
        tables[f"{FINDINGS}/polyps.csv"] = polyps, POLYP_COLUMNS
        tables[f"{FINDINGS}/versions.csv"] = versions, [*_OF_VERSION, "status"]
    among = [case.heading for case in cases]
    for name, (rows, columns) in tables.items():
        yield name, _known(table_text(table_of(rows, columns, among=among)))


def _row(case: Case, version: Version) -> Row:
    stated = version.heading.exam_date, version.heading.accession
    return [
        *version.row,
        *stated,
        version.number,
        version.matcher,
        finding_file(case, version, ".pdf"),
    ]


def _status(case: Case, version: Version) -> str:
    if version is case.finding:
        return "being amended" if case.amenders else "current"
    if version.number < len(case.record.versions):
        return "replaced"
    if case.record.moved_to:
        return "wrong patient"
    return "disputed" if case.record.dispute else "boxes changed"

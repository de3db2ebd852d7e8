"""Which examination each row of a table belongs to. With no `exam_id`, a patient has one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import pandas as pd

from storage.files.s3 import Place
from storage.frames.video import is_video
from storage.tables.columns import EXAM_ID, is_missing, natural_order, optional
from storage.tables.listing import line_of
from storage.wording import some

_STATED = ("exam_date", "accession")
_YEAR_FIRST = re.compile(r"(20\d\d|19\d\d)(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d))(?:[ T].*)?")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Heading:
    """Which examination it is. What the table does not give is an empty text."""

    patient_id: str
    exam_id: str = ""
    exam_date: str = ""
    """As `2026-03-02`, or else as the table gives it."""
    accession: str = ""

    def __str__(self) -> str:
        return f"{self.patient_id} / {self.exam_id}" if self.exam_id else self.patient_id

    def contradicts(self, other: "Heading") -> bool:
        """Whether both give a date or an accession number, and not the same."""
        pairs = (_day(self.exam_date), _day(other.exam_date)), (self.accession, other.accession)
        return any(a and b and a != b for a, b in pairs)


def examinations_in(listed: pd.DataFrame) -> Iterator[tuple[Heading, pd.DataFrame]]:
    """Yield each examination's heading and rows, in the order of their ids."""
    for (patient, exam), rows in _grouped(listed):
        stated = (_stated(rows, column) for column in _STATED)
        yield Heading(patient, exam, *(own[0] if len(own) == 1 else "" for own in stated)), rows


def examination_problems(source: Place, listed: pd.DataFrame) -> Iterator[str]:
    """Report rows that may be of several examinations. Counted as one, they could hide a polyp."""
    named = dict(iter(listed[optional(listed, EXAM_ID) != ""].groupby("patient_id")))
    for (patient, exam), rows in _grouped(listed):
        if not exam and patient in named and _may_belong(rows, named[patient]):
            yield (
                f"{source}, line {line_of(rows.index[0])}: exam_id is empty, though these rows "
                f"may be of patient {patient}'s examination that has one. Fill it in."
            )
        for rounded in filter(_ROUNDED.fullmatch, _stated(rows, "accession")):
            yield (
                f"{source}: patient {Heading(patient, exam)} has the accession {rounded}, which a "
                "spreadsheet has rounded. Format the column as text, and type it again."
            )
        for column in _STATED:
            if len(values := _stated(rows, column)) > 1:
                yield (
                    f"{source}: patient {Heading(patient, exam)} has several values of {column} "
                    f"({some(values, 3)}). Give each examination an exam_id of its own, or correct "
                    "the values."
                )


def _may_belong(rows: pd.DataFrame, others: pd.DataFrame) -> bool:
    """Whether rows share a video or a folder with others, or could be just another camera's.

    If not, they are a first examination, which needed no id until there was a second.
    """
    ours, theirs = (
        {path if is_video(path) else re.sub(r"[^/\\]*$", "", path) for path in own if path}
        for own in (rows["path"].unique(), others["path"].unique())
    )
    return (
        bool(ours & theirs) or not optional(rows, "camera").isin(optional(others, "camera")).any()
    )


def _grouped(listed: pd.DataFrame) -> list[tuple[tuple[str, str], pd.DataFrame]]:
    rows = listed[listed["patient_id"] != ""]
    groups = rows.groupby([rows["patient_id"], optional(rows, EXAM_ID)])
    return sorted(groups, key=lambda group: [*map(natural_order, group[0])])


def _stated(rows: pd.DataFrame, column: str) -> list[str]:
    """Return the different values in a column, of which one filled row is enough."""
    texts = (str(cell).strip() for cell in optional(rows, column).dropna().unique())
    filled = (text for text in texts if not is_missing(text))
    return sorted(set(map(_day, filled) if column == "exam_date" else filled))


def _day(text: str) -> str:
    """Write a date that has its year first as 2026-03-04. 03/04/2026 is ambiguous, and stays."""
    if found := _YEAR_FIRST.fullmatch(text):
        with suppress(ValueError):
            return date(*(int(part) for part in found.groups() if part)).isoformat()
    return text

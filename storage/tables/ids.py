"""Finding ids that would split a patient or join two polyps. An id is never changed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from storage.errors import Problem
from storage.files.s3 import Place
from storage.tables.columns import EXAM_ID, IDS, is_missing
from storage.tables.listing import line_of, problem_at
from storage.wording import some

ERROR_CELL = re.compile(r"#(N/[ABD]|NV|I/T|Н/Д|[¡¿]?[^\W\d][\w/]*[!?]|##+)|Err:[0-9]{3}")
"""What a spreadsheet shows for a formula that failed, in English and in other languages."""

_PASTED = re.compile(r"</?\w+>|&nbsp;|\x1b\[[0-9;]*m|[\r\n].*", re.DOTALL)
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CONVERTED = re.compile(
    rf"[0-9]{{1,2}}[-. ]+{_MONTH}(-[0-9]+)?|{_MONTH}-[0-9]{{2}}|[0-9][.,][0-9]+[Ee]\+[0-9]{{2}}"
)
_OR_EXACT = "or pass --exact-ids if every id is meant as it is written."


def doubtful_ids(source: Place, rows: pd.DataFrame) -> Iterator[Problem]:
    """Report ids that look alike, stand for no value, or were altered by a spreadsheet."""
    for column in [name for name in ("patient_id", EXAM_ID, *IDS, "camera") if name in rows]:
        firsts = rows[rows[column] != ""].drop_duplicates(list({"patient_id", column}))
        alike = defaultdict(list)
        for line, patient, name in zip(
            firsts.index, firsts["patient_id"], firsts[column], strict=True
        ):
            whose = "" if column == "patient_id" else f" of patient {patient}"
            place = f" (line {line_of(line)})" if line > 0 else ""
            alike[whose, _look(name)].append(_quoted(name) + place)
        for (whose, _), names in alike.items():
            if len(names) > 1:
                yield Problem(
                    f"{source}: {column} {some(names)}{whose} look alike. Spell them the same, "
                    + _OR_EXACT,
                    f"{column} alike",
                )
        for line, name in firsts[column].drop_duplicates().items():
            if column != "camera" and (why := _fault(name)):
                yield problem_at(source, line, f"{column} {_quoted(name)} {why}, {_OR_EXACT}")


def _fault(name: str) -> str:
    if is_missing(name) or not _look(name)[0]:
        return "looks like a missing value. Fill in the id or remove its rows"
    if _CONVERTED.fullmatch(name):
        return (
            "looks as if a spreadsheet had rounded it, or made a date of it. Format the column "
            "as text and type the ids again"
        )
    return ""


def _look(name: str) -> tuple[str, ...]:
    """Return an id's letters and numbers, without case, markup, leading zeros or a final `.0`."""
    plain = _PASTED.sub("", unicodedata.normalize("NFKC", name)).casefold()
    visible = "".join(letter for letter in plain if unicodedata.category(letter) != "Cf").strip()
    if number := re.fullmatch(r"([0-9]+)[.,]0+", visible):
        visible = number[1]
    joined = re.sub(r"(?<![0-9])[\W_]+", "", visible)  # What follows a number keeps 1.1 from 11.
    parts = re.findall(r"[0-9]+|[^\W0-9_]+", joined)
    return tuple(part.lstrip("0") or "0" for part in parts) or (visible,)


def _quoted(name: str) -> str:
    """Quote an id such that invisible characters and separate accents show."""
    return repr(name) if unicodedata.is_normalized("NFKC", name) else ascii(name)

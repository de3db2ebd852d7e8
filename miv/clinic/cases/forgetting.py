"""Erasing patients from a result: their examinations, reviews and findings."""

import difflib
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from miv.clinic.cases.arrivals import Arrival, read_arrivals, write_arrival
from miv.clinic.cases.case import CASE, Case
from miv.clinic.cases.publishing import is_page
from miv.clinic.cases.result import CASES, Result
from miv.clinic.cases.tables import CountTables
from miv.clinic.findings.forms import FINDINGS
from storage.errors import InputError, refuse
from storage.files.atomic import write_file
from storage.files.identity import hash_file
from storage.files.updates import earlier_folders, listed_files
from storage.migrations.results import EMBEDDINGS, FRAMES
from storage.tables.spreadsheets import read_table, table_text
from storage.workspace.forgetting.remains import files_naming
from storage.workspace.outputs import RECORD, parts_of

_TABLES = [f"{name}.csv" for name in (*CountTables._fields, FINDINGS)]
_TABLES += [f"{FINDINGS}/{name}.csv" for name in ("polyps", "versions")]


@dataclass(frozen=True)
class Erasure:
    """What a result holds of some patients."""

    result: Result
    patients: Collection[str]
    cases: list[Case]
    arrivals: dict[str, Arrival]

    @classmethod
    def of(cls, result: Result, patients: Collection[str]) -> "Erasure":
        """Find them. An id that the result does not have is refused, since it may be mistyped."""
        cases, arrivals = result.cases(), read_arrivals(result.folder)
        known = {case.heading.patient_id for case in cases}
        known |= {arrival.patient_id for arrival in arrivals.values()}
        problems = []
        for patient in (one for one in patients if not one or one not in known):
            close = [f" Did you mean {one!r}?" for one in difflib.get_close_matches(patient, known)]
            problems.append(f"{result.folder} has no patient {patient!r}.{''.join(close[:1])}")
        refuse(problems, "Nothing was removed.")
        theirs = {key: one for key, one in arrivals.items() if one.patient_id in patients}
        # One that was first filed under another patient has their pictures too.
        cases = [c for c in cases if {c.heading.patient_id, c.record.moved_to} & {*patients}]
        return cls(result, patients, cases, theirs)

    @property
    def pages(self) -> list[str]:
        """The review pages, which hold every examination."""
        return list(filter(is_page, listed_files("result", self.result.folder) or ()))

    def erase(self, scratch: Path) -> None:
        """Remove them. Their cases go last, so that a killed run can be repeated.

        scratch: the result's `scratch_folder`. Moving a case there removes it in one step
        """
        folder = self.result.folder
        with self.result.writing():
            for file in (*(folder / page for page in self.pages), *parts_of(folder)):
                file.unlink(missing_ok=True)
            for place in (folder, *earlier_folders(folder)):
                self._erase_in(place, is_earlier=place != folder)
            theirs = {case.folder for case in self.cases}
            for case in folder.glob(f"{CASES}/{'[0-9a-f]' * 16}/"):
                # A folder with no record is a killed run's, and may be theirs.
                if case in theirs or not (case / CASE).exists():
                    shutil.rmtree(case.rename(scratch / case.name))
            for key, arrival in read_arrivals(folder).items():
                # Another folder's failure may name them. The next intake tries that folder again.
                if key not in self.arrivals and theirs & {Path(r).parent for r in arrival.rivals}:
                    write_arrival(folder, key, None)
            for key, arrival in self.arrivals.items():
                write_arrival(folder, key, arrival.forgotten())
        self.result.publish()

    def own_files(self) -> list[Path]:
        """List the user's files in the result that seem to name them."""
        folder = self.result.folder
        listed = listed_files("result", folder) or {}
        ours = {
            folder / name
            for name in listed
            if name not in _TABLES
            or _is_unedited(folder / name, listed[name])
            or _rows(folder / name) is not None
        }
        places = (one for one in folder.glob("[!.]*") if one.name not in (CASES, "contents.json"))
        files = (file for place in places for file in (place, *place.rglob("*")))
        others = [file for file in files if file.is_file() and file not in ours]
        kept = [file for file in others if not self._is_erased(file.relative_to(folder))]
        return files_naming(folder, kept, self.patients)

    def _is_erased(self, path: Path) -> bool:
        name = Path(*path.parts[1:]).as_posix()
        is_aside = self.result.folder / path.parts[0] in earlier_folders(self.result.folder)
        if is_aside and name in _TABLES:
            return _rows(self.result.folder / path) is not None
        return is_aside and self._goes_whole(name, is_earlier=True)

    def _erase_in(self, place: Path, *, is_earlier: bool) -> None:
        """Erase them from a result's files, or from their copies in an `earlier-N` folder."""
        for name in _names(place, FINDINGS) if not is_earlier else _names(place):
            if self._goes_whole(name, is_earlier=is_earlier):
                (place / name).unlink()
        listed = listed_files("result", place) or {}
        for name in _TABLES:
            is_rewritten = not is_earlier and _is_unedited(place / name, listed.get(name))
            if not is_rewritten and (rows := _rows(place / name)) is not None:
                write_file(place / name, table_text(rows[~rows["patient_id"].isin(self.patients)]))

    def _goes_whole(self, name: str, *, is_earlier: bool) -> bool:
        stems = "|".join(re.escape(case.name) for case in self.cases) or "(?!)"
        is_finding = re.fullmatch(rf"{FINDINGS}/(\w+/)?({stems})(-v\d+)?\.(html|pdf|json)", name)
        holds_all = is_page(name) or name in (RECORD, FRAMES, EMBEDDINGS)
        return bool(is_finding or (is_earlier and holds_all))


def _names(place: Path, below: str = "") -> Iterator[str]:
    files = sorted(filter(Path.is_file, (place / below).rglob("*")))
    return (file.relative_to(place).as_posix() for file in files)


def _rows(table: Path) -> pd.DataFrame | None:
    """Read a table, unless it is missing, or an edit has left it with no column `patient_id`."""
    with suppress(InputError):
        return read_table(table, required=["patient_id"])
    return None


def _is_unedited(path: Path, listed: str | None) -> bool:
    return not path.is_file() or hash_file(path) == listed

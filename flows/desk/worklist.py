"""The work list: how far each examination has got, for one reader and for all."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from flows.desk.sittings import role_of
from miv.clinic.cases.arrivals import ARRIVALS, read_arrivals
from miv.clinic.cases.case import CASE, Case
from miv.clinic.cases.result import CASES
from miv.clinic.findings.readings import identity
from miv.clinic.findings.tables import FINDING_COLUMNS
from storage.errors import InputError
from storage.tables.examinations import Heading

_Stamp = tuple[int, ...]


@dataclass
class WorkList:
    """A record is read again only once it has changed, since the page asks every few seconds."""

    folder: Path
    _cases: dict[Path, tuple[_Stamp, Case | str]] = field(default_factory=dict)
    """Each record's case, or why that cannot be read."""
    _failures: tuple[object, Sequence[dict[str, Any]]] = (None, ())

    def rows(self, reader: str) -> list[dict[str, Any]]:
        """Return the examinations in order of arrival, and then those that failed."""
        cases, faults = self._read()
        listed = [_row_or_failure(case, reader) for case in cases if case.record.is_listed]
        return [*listed, *self._failures_now(), *(_failed(Heading("?"), fault) for fault in faults)]

    def cases_of(self, reader: str) -> list[Case]:
        """Return the examinations on which this reader has work."""
        who = identity(reader)
        return [case for case in self._read()[0] if who in {s.who for s in case.record.sittings}]

    def readers(self) -> dict[str, int]:
        """Count each reader's examinations, by `identity`."""
        cases = self._read()[0]
        return Counter(who for case in cases for who in {one.who for one in case.record.sittings})

    def _read(self) -> tuple[list[Case], list[str]]:
        known = self._cases
        self._cases = read = {
            path: known[path] if path in known and known[path][0] == stamp else (stamp, _case(path))
            for path, stamp in _stamps(self.folder.glob(f"{CASES}/*/{CASE}"))
        }
        cases = [one for _, one in read.values() if isinstance(one, Case)]
        faults = [one for _, one in read.values() if isinstance(one, str)]
        return sorted(cases, key=lambda case: case.record.number), faults

    def _failures_now(self) -> Sequence[dict[str, Any]]:
        stamps = dict(_stamps((self.folder / ARRIVALS).glob("*.json")))
        if stamps != self._failures[0]:
            self._failures = stamps, _failed_arrivals(self.folder)
        return self._failures[1]


def _stamps(paths: Iterable[Path]) -> Iterator[tuple[Path, _Stamp]]:
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            yield path, (status.st_ino, status.st_mtime_ns, status.st_size)


def _failed_arrivals(folder: Path) -> list[dict[str, Any]]:
    try:
        failed = [one for one in read_arrivals(folder).values() if one.fault]
    except InputError as error:
        return [_failed(Heading("?"), str(error))]
    return [
        _failed(Heading(one.patient_id or Path(one.folder).name, one.exam_id), one.fault)
        for one in sorted(failed, key=lambda one: one.folder)
    ]


def _case(path: Path) -> Case | str:
    try:
        return Case.read(path.parent)
    except InputError as error:
        return str(error)


def _failed(heading: Heading, fault: str) -> dict[str, Any]:
    return {"id": str(heading), **asdict(heading), "state": "failed", "fault": fault}


def _row_or_failure(case: Case, reader: str) -> dict[str, Any]:
    try:
        return _row(case, reader)
    except InputError as error:  # A signature's file is damaged.
        return _failed(case.heading, str(error))


def _row(case: Case, reader: str) -> dict[str, Any]:
    """A reader who has not signed learns who has, and nothing of what they said."""
    who, sittings, signers = identity(reader), case.sittings, case.signers
    # Reading the signatures is slow, and where nobody has had to settle, the record tells as much.
    is_plain = not case.record.dispute and not any(one.settles for one in sittings)
    settles, has_signed = ((), who in signers) if is_plain else role_of(case, reader)
    sitting = case.sitting(reader, settles)
    if sitting and sitting.is_changed and not sitting.is_signed:
        own = "begun"
    else:
        own = "signed" if has_signed else "new"
    readers = [one for one in sittings if one.is_changed or one.who in signers]
    row = {
        "key": case.key,
        "id": str(case.heading),
        **vars(case.heading),
        "state": case.state,
        "own": own,
        "hasSigned": has_signed,
        "signers": list(dict.fromkeys(one.reader for one in readers if one.who in signers)),
        "readers": list(dict.fromkeys(one.reader for one in readers)),
    }
    if case.finding and who in signers:
        stated = dict(zip(FINDING_COLUMNS, case.finding.row, strict=True))
        row["finding"] = {name: stated[name] for name in ("polyps", "referral")}
    return row

"""The work list: how far each examination has got, for one reader and for all."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from flows.desk.sittings import role_of
from miv.clinic.cases.arrivals import read_arrivals
from miv.clinic.cases.case import CASE, Case
from miv.clinic.cases.result import CASES
from miv.clinic.findings.readings import identity
from miv.clinic.findings.tables import FINDING_COLUMNS
from storage.errors import InputError
from storage.tables.examinations import Heading

_Read = tuple[tuple[int, ...], Case | str]
"""A record's stamp, and its case or why that cannot be read."""


@dataclass
class WorkList:
    """A record is read again only once it has changed, since the page asks every few seconds."""

    folder: Path
    _known: dict[Path, _Read] = field(default_factory=dict)

    def rows(self, reader: str) -> list[dict[str, Any]]:
        """Return the examinations in order of arrival, and then those that failed."""
        cases, faults = self._read()
        failed = [
            _failed(Heading(one.patient_id or Path(one.folder).name, one.exam_id), one.fault)
            for one in read_arrivals(self.folder).values()
            if one.fault and not one.is_forgotten
        ]
        damaged = [_failed(Heading("?"), fault) for fault in faults]
        return [*(_row(case, reader) for case in cases), *failed, *damaged]

    def cases_of(self, reader: str) -> list[Case]:
        """Return the examinations on which this reader has work."""
        who = identity(reader)
        return [case for case in self._read()[0] if who in {s.who for s in case.record.sittings}]

    def readers(self) -> dict[str, int]:
        """Count each reader's examinations, by `identity`."""
        cases = self._read()[0]
        return Counter(who for case in cases for who in {one.who for one in case.record.sittings})

    def _read(self) -> tuple[list[Case], list[str]]:
        known = {}
        for path in self.folder.glob(f"{CASES}/*/{CASE}"):
            try:
                status = path.stat()
            except FileNotFoundError:
                continue
            stamp, before = (
                (status.st_ino, status.st_mtime_ns, status.st_size),
                self._known.get(path),
            )
            known[path] = before if before and before[0] == stamp else (stamp, _case(path))
        self._known = known
        found = [one for _, one in known.values()]
        cases = [one for one in found if isinstance(one, Case) and one.record.is_listed]
        faults = [one for one in found if isinstance(one, str)]
        return sorted(cases, key=lambda case: case.record.number), faults


def _case(path: Path) -> Case | str:
    try:
        return Case.read(path.parent)
    except InputError as error:
        return str(error)


def _failed(heading: Heading, fault: str) -> dict[str, Any]:
    return {"id": str(heading), **asdict(heading), "state": "failed", "fault": fault}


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

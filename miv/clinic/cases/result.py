"""A result's folder. Every change to its cases goes through here, one writer at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from miv.clinic.cases import changes
from miv.clinic.cases.case import CASE, Case, key_of
from miv.clinic.cases.flags import Flags
from miv.clinic.cases.proposals import Doubts, Proposal, Terms
from miv.clinic.cases.publishing import publish, result_id
from miv.clinic.cases.record import CaseRecord
from miv.clinic.cases.recordings import own_recordings
from miv.clinic.findings.checks import faults_of
from miv.clinic.findings.readings import Work, identity
from storage.errors import DamagedError, InputError, refuse
from storage.files.formats import read_record, write_record
from storage.migrations.results import carry_embeddings, earlier_examinations, is_earlier_result
from storage.tables.examinations import Heading
from storage.workspace.outputs import RECORD, check_output, reading_output, writing_output

CASES = "cases"


def _unsaid(message: str) -> None:
    pass


class OutdatedError(InputError):
    """The examination has changed since the reader's page loaded it."""


@dataclass(frozen=True)
class Result:
    """Each method that changes something is atomic, and may be called from any thread."""

    folder: Path
    tell: Callable[[str], None] = _unsaid
    """Is told where a user's files were set aside."""

    @classmethod
    def open(
        cls, folder: str | Path, *, create: bool = False, tell: Callable[[str], None] = _unsaid
    ) -> "Result":
        """Open a result, and finish what a killed command left. With `create`, it may be new."""
        path = Path(folder).expanduser().resolve()
        with reading_output(path):
            is_new = not (path / RECORD).exists()
            if is_new and not create:
                raise InputError(
                    f"{path} is no result. Give the --out folder of `miv intake` or `identify`."
                )
            record = None if is_new else read_record("result", path / RECORD)
        result = cls(check_output("result", path), tell)
        if record and is_earlier_result(record):
            result._migrate()
        result.publish()
        return result

    def cases(self) -> list[Case]:
        """Return every examination in order of arrival, also those that `identify` took out."""
        found = (Case.read(file.parent) for file in self.folder.glob(f"{CASES}/*/{CASE}"))
        return sorted(found, key=lambda case: case.record.number)

    def case(self, key: str) -> Case:
        """Return the examination with this `Case.key`, which may be any text."""
        if not (key.isalnum() and (self.folder / CASES / key / CASE).is_file()):
            raise InputError("The result has no such examination. It may have been forgotten.")
        return Case.read(self.folder / CASES / key)

    def folder_of(self, heading: Heading) -> Path:
        return self.folder / CASES / key_of(heading)

    def find(self, heading: Heading) -> Case | None:
        folder = self.folder_of(heading)
        return Case.read(folder) if (folder / CASE).is_file() else None

    def add(self, counted: Iterable[tuple[Flags, Proposal]]) -> list[Case]:
        """Store new examinations, or new counts of known ones. `publish` then lists them."""
        with self.writing():
            return self._add(counted)

    def take_out(self, key: str, *, successor: Heading | None = None) -> None:
        """Leave an examination out of the tables and the work list. Its review stays.

        successor: the ids that it has now. If they are another patient's, its finding is withdrawn
        """
        with self.writing():
            case = self.case(key).changed(is_listed=False)
            if successor and successor.patient_id != case.heading.patient_id:
                case = changes.concluded(case.changed(moved_to=successor.patient_id))
            self._commit(case)

    def add_box(self, key: str, cells: dict[str, Any]) -> str:
        """Store a box that the detector missed, and return the detection id that names it.

        cells: its row of `Examination.rows`. The caller makes sure that its frame is this
            examination's
        """
        with self.writing():
            case, name = changes.with_box(self.case(key), cells)
            self._commit(case)
        return name

    def save(self, key: str, work: Work, answers: Any = None, *, after: int) -> int:
        """Save a reader's work from the review page. If it is signed, issue what follows.

        `after` is the revision that it builds on, or 0 if the reader had none. Returns the new one.
        """
        with self.writing():
            before = self.case(key)
            check_work(before, work)
            if not before.is_present(work.reading.groups_id):
                raise OutdatedError("This examination's boxes have changed. Open it again.")
            sitting, revision = before.sitting_of(work), after + 1
            saved = before.saved(sitting) if sitting else None
            # The same save may come twice, if the reply to the first was lost.
            if after != (saved.revision if saved else 0) and saved != (work, answers, revision):
                raise OutdatedError(
                    "This examination was changed in another window. Open it again."
                )
            # The signature is committed first, so that no kill leaves signed work without it.
            signed = self._with_signature(before, work) if work.reading.signed else before
            case = changes.with_work(signed, work, answers, revision)
            if case.record != signed.record:
                self._commit(
                    changes.concluded(case) if case.groups_id != signed.groups_id else case
                )
        if case.record != before.record:
            self.publish()
        return revision

    def take(self, key: str, works: Sequence[Work]) -> Case:
        """Record checked work from decisions files, unless the result has later work.

        works: each reader's in order of time
        """
        with self.writing():
            before = case = self.case(key)
            held = case.signatures()
            for work in works:
                own = [one for one in held if case.place(one) == case.place(work)]
                if work.reading.signed and any(work.is_same_signature(one) for one in own):
                    continue
                if work.reading.signed and all(one.moment <= work.moment for one in own):
                    case = changes.with_signature(case, work)
                    held.append(work)
                case = _with_later_work(case, work)
            case = changes.concluded(case)
            return case if case.record == before.record else self._commit(case)

    def rename(self, key: str, reader: str, corrected: str) -> Case:
        """Correct a mistyped name in one examination. A finding that has it gets a new version."""
        with self.writing():
            case, who = self.case(key), identity(reader)
            readers = {one.who for one in case.record.sittings}
            if who not in readers:
                return case
            if identity(corrected) in readers - {who}:
                raise InputError(f"{corrected} has work on {case.heading} already.")
            return self._commit(changes.concluded(changes.with_name(case, who, corrected)))

    def publish(self, *, pages: Path | None = None, boxes: pd.DataFrame | None = None) -> None:
        """Bring the tables and the findings' files up to date. See `publishing.publish`."""
        with self.writing():
            cases = self.cases()
            name = result_id(cases)
            for case in cases if pages else ():
                if case.record.is_listed and name not in case.record.named_by:
                    self._commit(
                        case.changed(named_by=case.record.named_by | {name: case.groups_id})
                    )
            publish(self.folder, cases, pages=pages, boxes=boxes, tell=self.tell)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep all other writers out. No other method that writes may be called meanwhile."""
        with writing_output("result", self.folder, tell=self.tell):
            yield

    def _add(self, counted: Iterable[tuple[Flags, Proposal]], named_by: str = "") -> list[Case]:
        number, added = max((case.record.number for case in self.cases()), default=0), []
        for flags, proposal in counted:
            if not (before := self.find(flags.heading)):
                number += 1
                record = CaseRecord(heading=flags.heading, number=number, report_id=flags.id)
                before = Case(self.folder_of(flags.heading), record)
            case = changes.with_count(before, flags, proposal)
            if named_by:
                case = case.changed(named_by={named_by: case.record.latest})
            is_same = case.record == before.record
            added.append(case if is_same else self._commit(changes.concluded(case)))
        return added

    def _with_signature(self, case: Case, work: Work) -> Case:
        counting = case.counting(case.signatures())
        if work.settles not in ((), case.record.dispute, *(one.settles for one in counting)):
            raise OutdatedError("The readers have changed what they signed. Open it again.")
        if any(work.is_same_signature(one) for one in counting):
            return case
        return self._commit(changes.concluded(changes.with_signature(case, work)))

    def _commit(self, case: Case) -> Case:
        write_record("case", case.folder / CASE, case.record.model_dump(mode="json"))
        for table in case.blobs.folder.glob("*.csv"):
            if table.name not in case.record.tables.values():
                table.unlink()
        return case

    def _migrate(self) -> None:
        with self.writing():
            if not is_earlier_result(record := read_record("result", self.folder / RECORD)):
                return  # Another command was quicker.
            earlier = earlier_examinations(self.folder, record)
            counted = []
            videos = own_recordings([(one.rows, one.listed) for one in earlier], None)
            for one, own in zip(earlier, videos, strict=True):
                facts = one.is_formed, one.set_aside
                flags = Flags(one.heading, one.rows, one.listed, *facts, recordings=own)
                boxes = one.boxes.set_axis(flags.numbers)
                counted.append(
                    (flags, Proposal(boxes, one.pairs, Terms(**one.terms), Doubts(**one.doubts)))
                )
            cases = self._add(counted, named_by=record["result_id"])
            carry_embeddings(
                self.folder, {c.folder: one.rows for c, one in zip(cases, earlier, strict=True)}
            )
            publish(self.folder, self.cases(), pages=None, boxes=None, tell=self.tell)


def is_result(folder: Path) -> bool:
    with suppress(DamagedError):
        return bool(read_record("result", folder.expanduser() / RECORD))
    return False


def check_work(case: Case, work: Work) -> None:
    """Raise unless the work fits this examination."""
    reading, heading = work.reading, case.heading
    is_its = (reading.patient_id, reading.exam_id) == (heading.patient_id, heading.exam_id)
    if not is_its or reading.groups_id not in case.record.proposals:
        raise InputError(f"This work is not on patient {heading}.")
    refuse(list(faults_of(reading, case.examination(reading))))
    if work.settles and any(
        one.who == work.who and one.stance in work.settles for one in case.signatures()
    ):
        raise InputError(
            f"{work.reader} is one of the readers who differ on patient {heading}. Another reader "
            "must settle it."
        )


def _with_later_work(case: Case, work: Work) -> Case:
    """Save work from a file, unless its reader has done later work on the same boxes."""
    if not (sitting := case.sitting_of(work)):
        return changes.with_work(case, work, None, 1)
    saved = case.saved(sitting)
    ours, theirs = ((one.moment, one.reading.signed) for one in (work, saved.work))
    is_later = ours >= theirs and work != saved.work
    return changes.with_work(case, work, None, saved.revision + 1) if is_later else case

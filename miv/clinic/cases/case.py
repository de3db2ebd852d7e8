"""One examination of a result, as it stood when it was read. `Result` changes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd
from pydantic import ValidationError

from miv.clinic.cases.flags import Flags
from miv.clinic.cases.proposals import Proposal
from miv.clinic.cases.record import CaseRecord, Sitting, StoredFlags, StoredProposal, Version
from miv.clinic.findings.examination import Examination
from miv.clinic.findings.outcomes import Outcome, counting_signatures, decide
from miv.clinic.findings.printed.page import finding_name
from miv.clinic.findings.readings import Reading, Work, identity
from storage.errors import DamagedError
from storage.files.blobs import Blobs
from storage.files.formats import content_of, read_record
from storage.files.identity import fingerprint
from storage.tables.examinations import Heading

CASE = "case.json"
State = Literal["new", "begun", "signed", "disputed"]


class SavedWork(NamedTuple):
    """A reader's work as it was last saved."""

    work: Work
    answers: Any
    """Whatever the review page saved beside the reading, or None if that came from a file."""
    revision: int
    """Counts the saves, from 1."""


def key_of(heading: Heading) -> str:
    """Name an examination's folder. The name does not show the ids."""
    return fingerprint(heading.patient_id, heading.exam_id)


@dataclass(frozen=True)
class Case:
    folder: Path
    record: CaseRecord

    @classmethod
    def read(cls, folder: Path) -> "Case":
        try:
            record = CaseRecord.model_validate(content_of(read_record("case", folder / CASE)))
        except ValidationError:
            raise DamagedError(f"{folder / CASE} is damaged. Restore it from a backup.") from None
        return cls(folder, record)

    def changed(self, **changes: object) -> "Case":
        """Return it with other entries in its record. Nothing is written."""
        return Case(self.folder, self.record.model_copy(update=changes))

    @property
    def key(self) -> str:
        return self.folder.name

    @property
    def heading(self) -> Heading:
        return self.record.heading

    @property
    def name(self) -> str:
        """The name of its finding's files, without a suffix."""
        return finding_name(self.record.number, self.heading)

    @property
    def blobs(self) -> Blobs:
        return Blobs(self.folder / "data")

    def boxes_id(self, groups_id: str) -> str:
        return self.record.proposals[groups_id].boxes_id

    def is_present(self, groups_id: str) -> bool:
        """Whether these groups are of the boxes that this patient's examination has now."""
        record = self.record
        return not record.moved_to and self.boxes_id(groups_id) == self.boxes_id(record.latest)

    @property
    def sittings(self) -> list[Sitting]:
        """The readers' sittings on the present boxes, with the most recent last."""
        return [one for one in self.record.sittings if self.is_present(one.groups_id)]

    @property
    def groups_id(self) -> str:
        """The groups in force: those that are under review, or else the latest."""
        return self.sittings[-1].groups_id if self.sittings else self.record.latest

    def newer_groups(self, groups_id: str) -> str:
        """Return the id of the latest groups if they differ from these, and else an empty text."""
        proposals, latest = self.record.proposals, self.record.latest
        return latest if proposals[latest].shape != proposals[groups_id].shape else ""

    @property
    def finding(self) -> Version | None:
        """The version that holds now."""
        return self.record.versions[self.record.standing - 1] if self.record.standing else None

    @property
    def signers(self) -> set[str]:
        """The `who` of each reader who has signed the present boxes."""
        return {one.who for one in self.record.signatures if self.is_present(one.groups_id)}

    @property
    def amenders(self) -> list[Sitting]:
        """The sittings of readers who have signed, and have gone on since."""
        signed = {
            (s.who, s.settles) for s in self.record.signatures if self.is_present(s.groups_id)
        }
        return [s for s in self.sittings if (s.who, s.settles) in signed and not s.is_signed]

    @property
    def has_earlier_review(self) -> bool:
        """Whether anyone has reviewed boxes that it no longer has."""
        return len(self.sittings) < len(self.record.sittings)

    @property
    def state(self) -> State:
        """Its state on the work list, over all readers."""
        if self.record.dispute or self.finding:
            return "disputed" if self.record.dispute else "signed"
        return "begun" if any(one.is_changed for one in self.sittings) else "new"

    def flags(self, groups_id: str = "") -> Flags:
        """Return the present boxes, or those that these groups were made of."""
        stored = self.record.flags[self.boxes_id(groups_id or self.groups_id)]
        return _flags(self.blobs, self.heading, stored)

    def proposal(self, groups_id: str = "") -> Proposal:
        return _proposal(self.blobs, self.record.proposals[groups_id or self.groups_id])

    def examination(self, *readings: Reading, groups_id: str = "") -> Examination:
        """Return it with the boxes that these readings add, and in the groups of the last one."""
        name = groups_id or (readings[-1].groups_id if readings else self.groups_id)
        stored = self.record.flags[self.boxes_id(name)], self.record.proposals[name]
        own = _examination(self.blobs, self.heading, *stored, name)
        named = {part.detection_id for reading in readings for part in reading.parts}
        return self.with_added(own, sorted(named.intersection(self.record.added)))

    def with_added(self, examination: Examination, detections: Sequence[str]) -> Examination:
        """Append boxes that readers have added, given by their detection ids."""
        rows = [self.blobs.get_table(self.record.added[name]) for name in detections]
        return examination.with_added(pd.concat(rows)) if rows else examination

    def signatures(self) -> list[Work]:
        """Return every signature, from the oldest on."""
        files = (self.blobs.get(one.file) for one in self.record.signatures)
        return list(map(Work.model_validate_json, files))

    def works(self) -> list[Work]:
        """Return every signature, and then the unsigned work on the present boxes."""
        begun = (self.saved(one).work for one in self.sittings if one.is_changed)
        return [*self.signatures(), *(work for work in begun if not work.reading.signed)]

    def counting(self, works: Sequence[Work]) -> list[Work]:
        """Return the signatures among these works that count for the present boxes."""
        return counting_signatures(self._on_present_boxes(works))

    def outcome(self, works: Sequence[Work] | None = None) -> Outcome:
        """Return the outcome of these works, by default of the stored signatures."""
        works = self.signatures() if works is None else works
        return decide(self._on_present_boxes(works), self.examination)

    def _on_present_boxes(self, works: Sequence[Work]) -> list[Work]:
        return [work for work in works if self.is_present(work.reading.groups_id)]

    def sitting(self, reader: str, settles: Sequence[str] = ()) -> Sitting | None:
        """Return a reader's own review, or with `settles` their settlement of that dispute."""
        wanted = (identity(reader), tuple(settles))
        return next((one for one in self.sittings if (one.who, one.settles) == wanted), None)

    def place(self, one: Work | Sitting) -> tuple[str, tuple[str, ...], str]:
        """Return who works, in which role, and on which boxes. Each place has one sitting."""
        groups_id = one.reading.groups_id if isinstance(one, Work) else one.groups_id
        return one.who, one.settles, self.boxes_id(groups_id)

    def sitting_of(self, work: Work) -> Sitting | None:
        """Return the sitting that this work goes on with. Its boxes may be earlier ones."""
        wanted = self.place(work)
        return next((one for one in self.record.sittings if self.place(one) == wanted), None)

    def saved(self, sitting: Sitting) -> SavedWork:
        record = read_record("work", path := self.work_file(sitting))
        try:
            return SavedWork(Work(**record["work"]), record["answers"], record["revision"])
        except (KeyError, TypeError, ValidationError):
            raise DamagedError(f"{path} is damaged. Restore it from a backup.") from None

    def work_file(self, sitting: Sitting) -> Path:
        name = fingerprint(sitting.who, sitting.groups_id, sitting.settles)
        return self.folder / "work" / f"{name}.json"


def moved_warning(case: Case, successor: Heading) -> str:
    """Say what becomes of an examination, as it stood before, now that it has other ids."""
    moved = f"The examination of patient {case.heading} is now that of patient {successor}."
    if not case.sittings:
        return moved
    if not case.finding:
        return f"{moved} Review it anew."
    if successor.patient_id == case.heading.patient_id:
        return f"{moved} Its finding stays under the earlier ids. Review it anew."
    return (
        f"{moved} Its finding is withdrawn: if you have passed it on, tell its receiver. Review "
        "it anew."
    )


def _flags(blobs: Blobs, heading: Heading, stored: StoredFlags) -> Flags:
    rows, listed = map(blobs.get_table, (stored.rows, stored.listed))
    facts = stored.formed_detections, stored.set_aside, stored.cautions, stored.recordings
    return Flags(heading, rows, listed, *facts)


def _proposal(blobs: Blobs, stored: StoredProposal) -> Proposal:
    boxes, pairs = map(blobs.get_table, (stored.boxes, stored.pairs))
    return Proposal(boxes, pairs, stored.terms, stored.doubts)


@lru_cache(8)  # The server checks each answer against its examination.
def _examination(
    blobs: Blobs, heading: Heading, flags: StoredFlags, proposal: StoredProposal, groups_id: str
) -> Examination:
    return _proposal(blobs, proposal).examination(_flags(blobs, heading, flags), groups_id)

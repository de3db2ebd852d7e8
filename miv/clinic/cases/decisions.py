"""Reading the files that readers download, and checking them against their result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from miv.clinic.cases.case import Case
from miv.clinic.cases.publishing import result_id
from miv.clinic.cases.result import check_work
from miv.clinic.findings.readings import Moment, Reading, Record, Work, identity
from miv.clinic.findings.referral import read_size
from storage.errors import DamagedError, InputError
from storage.files.formats import content_of, read_record
from storage.migrations.results import current_decisions, reviews_as_files

_AGAIN = "Download it again from the page."


class _File(Record):
    result_id: str
    reader: str
    patients: tuple[Reading, ...]
    saved_at: Moment | None = None
    formerly: tuple[str, ...] = ()
    """Mistyped names that the reader has corrected."""
    settles: tuple[Work, ...] = ()
    """In the download of a page of disagreements, the signatures that the page was made from."""


@dataclass
class Decisions:
    """The work in some files, each piece checked against its examination."""

    cases: Sequence[Case]
    works: dict[str, list[Work]] = field(default_factory=dict)
    """By `Case.key`, in the order of the files. What a reader has not touched is left out."""
    unknown: set[str] = field(default_factory=set)
    """The patients whom someone has worked on, but not in groups that the result has held."""
    renamed: dict[tuple[str, str], Work] = field(default_factory=dict)
    """A reader's latest work under their corrected name, by `Case.key` and the mistyped `who`."""
    _nameless: int = 0

    def read_file(self, path: Path) -> None:
        """Add a reader's download."""
        try:
            record = read_record("decisions", path)
        except DamagedError as error:
            raise DamagedError(f"{error} Give the file as the review page downloads it.") from None
        if not self._read(record, path):
            raise InputError(
                f"{path} belongs to another result. Give --result the folder that its review page "
                "was made from."
            )

    def read_reviewed(self, path: Path) -> None:
        """Add the work that an output of `apply-review` holds in its record."""
        record = read_record("reviewed result", path)
        try:
            fits = [self._read(file, path) for file in reviews_as_files(record)]
            works = [Work(**work) for work in record.get("works", ())]
        except (KeyError, TypeError, ValueError):
            raise DamagedError(f"{path} is damaged. Name another --out.") from None
        self._add(located := self._located(works, ""), path)
        if (works or fits) and not (located or any(fits)):
            raise InputError(
                f"{path.parent} holds the review of another result. Name another --out."
            )
        self._nameless = 0

    def name_of(self, case: Case, work: Work) -> str:
        """Return the reader's name, as a later file corrects it.

        The mistyped name may be a colleague's. So this takes only work that the file continues.
        """
        later = self.renamed.get((case.key, work.who))
        return later.reader if later and work.moment <= later.moment else work.reader

    def in_order(self) -> dict[str, list[Work]]:
        """Return `works` under corrected names, without repeats, and each reader's by time.

        Readers come in the order in which the result learned of them, or else in the files'.
        """
        ordered = {}
        for case in (case for case in self.cases if case.key in self.works):
            works = [work.by(self.name_of(case, work)) for work in self.works[case.key]]
            readers = dict.fromkeys(
                [*(s.who for s in case.record.signatures), *(w.who for w in works)]
            )
            by_time = sorted(dict.fromkeys(works), key=lambda w: (w.moment, w.reading.signed))
            ordered[case.key] = [work for who in readers for work in by_time if work.who == who]
        return ordered

    def _read(self, record: Mapping[str, Any], path: Path) -> bool:
        """Add a decisions file. Return whether any of it is on this result."""
        try:
            file = _File(**content_of(current_decisions(record, partial(self._polyp, record))))
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            raise InputError(f"{path} is damaged ({where}: {fault['msg']}). {_AGAIN}") from None
        for ids, times in Counter((one.patient_id, one.exam_id) for one in file.patients).items():
            if times > 1:
                raise InputError(f"{path}: patient {ids[0]} is listed twice. {_AGAIN}")
        seat, is_nameless = self._nameless, not file.reader.strip()
        self._nameless += is_nameless
        own = [
            Work(reader=file.reader, reading=one, seat=seat * is_nameless) for one in file.patients
        ]
        disputed, located = (self._located(one, file.result_id) for one in (file.settles, own))
        if file.settles:
            located = [
                (case, _settling(work, [one for its, one in disputed if its is case], path))
                for case, work in located
            ]
        self._add([*disputed, *located], path)
        for (case, work), old in product(located, map(identity, file.formerly)):
            known = self.renamed.get((case.key, old), work)
            if work.moment and known.moment <= work.moment:
                self.renamed[case.key, old] = work
        return bool(located)

    def _located(self, works: Sequence[Work], made_for: str) -> list[tuple[Case, Work]]:
        """Find each work's examination, and name that and its groups in the reading."""
        found = []
        for work in works:
            reading = work.reading
            place = self._place(reading.patient_id, reading.exam_id, reading.groups_id, made_for)
            if place:
                ids = {"exam_id": place[0].heading.exam_id, "groups_id": place[1]}
                found.append((place[0], work.with_reading(reading.model_copy(update=ids))))
            elif reading.signed or reading.changed_at:
                self.unknown.add(reading.patient_id)
        return found

    def _place(
        self, patient: str, exam: str, groups_id: str, made_for: object
    ) -> tuple[Case, str] | None:
        """Return a reading's case and `groups_id`, if just one fits. `made_for` is a result_id."""
        places = [
            (case, name)
            for case in self.cases
            if case.heading.patient_id == patient and exam in ("", case.heading.exam_id)
            for name in [groups_id or self._groups_named(case, made_for)]
            if name in case.record.proposals
        ]
        return places[0] if len(places) == 1 else None

    def _groups_named(self, case: Case, made_for: object) -> str:
        is_current = case.record.is_listed and made_for == result_id(self.cases)
        return case.groups_id if is_current else case.record.named_by.get(str(made_for), "")

    def _polyp(
        self, record: Mapping[str, Any], patient: str, detections: Sequence[str]
    ) -> dict[str, Any] | None:
        """Return whole detections as a polyp, with the input's entries where they can be read."""
        if not (place := self._place(patient, "", "", record.get("result_id"))):
            return None
        own = place[0].examination(groups_id=place[1])
        if unknown := [name for name in detections if name not in own.detections]:
            raise InputError(
                f"The decisions on patient {patient} name {unknown[0]!r}, which the result does "
                "not have. Download them again from the page."
            )
        polyp = own.polyp_of([own.whole(detection) for detection in detections])
        return polyp.model_dump() | {"size_mm": polyp.size_mm if read_size(polyp.size_mm) else ""}

    def _add(self, located: Sequence[tuple[Case, Work]], path: Path) -> None:
        for case, work in located:
            try:
                check_work(case, work)
            except InputError as error:
                raise type(error)(f"{path}: {error}") from None
            own = self.works.setdefault(case.key, [])
            own += [work] if case.examination(work.reading).is_begun(work.reading) else []


def _settling(work: Work, signatures: Sequence[Work], path: Path) -> Work:
    """Return a third reader's work as the settlement of these signatures."""
    settled = {stance for one in signatures for stance in one.settles}
    voices = [one for one in signatures if one.reading.signed and one.stance not in settled]
    if len(voices) < 2:
        raise InputError(f"{path} is damaged: it lacks the reviews that it settles. {_AGAIN}")
    if any(one.who == work.who for one in voices):
        raise InputError(
            f"{path}: {work.reader} is one of the readers who differ. Another must settle it."
        )
    return work.model_copy(update={"settles": tuple(sorted(one.stance for one in voices))})

"""Which examination a folder holds. No folder may take another examination's place unasked."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from miv.clinic.cases.arrivals import RECEIPT, Receipt, read_receipt
from miv.clinic.cases.case import CASE, Case, key_of, moved_warning
from miv.clinic.cases.flags import Flags
from storage.errors import InputError
from storage.files.identity import fingerprint
from storage.importers.inbox.contents import ctime_of
from storage.importers.inbox.exam_file import ExamFile
from storage.importers.inbox.layout import MOST_CAMERAS, Layout, Pair
from storage.importers.inbox.samples import Sample, Sampled
from storage.tables.examinations import Heading
from storage.tables.ids import doubtful_ids
from storage.wording import some


class RivalError(InputError):
    """A folder is refused because of something else, and may succeed once that changes."""

    def __init__(self, message: str, rivals: Iterable[Path] = ()) -> None:
        super().__init__(message)
        self.rivals = {str(path): ctime_of(path) for path in rivals}


class Held(NamedTuple):
    """An examination of the result, and where it came from."""

    case: Case
    receipt: Receipt | None

    @property
    def home(self) -> Path | None:
        """The folder that it came from, unless `identify` counted it."""
        return Path(self.receipt.folder) if self.receipt else None

    @property
    def samples(self) -> tuple[Sample, ...]:
        return self.receipt.samples if self.receipt else ()

    @property
    def recordings(self) -> list[Path]:
        return [self.home / sample.recording for sample in self.samples if self.home]

    @property
    def code(self) -> str:
        """The value for `replaces`. It changes with the recordings, so it works only once."""
        own = self.samples or self.case.boxes_id(self.case.groups_id)
        return fingerprint(self.case.key, own)[:6]

    @property
    def file(self) -> Path:
        """A file that changes when the examination moves, gives up its ids or is forgotten."""
        return self.case.folder / (RECEIPT if self.receipt else CASE)

    def has_ids_of(self, heading: Heading) -> bool:
        return self.case.key == key_of(heading)

    def is_still_at_home(self) -> bool:
        """Tell whether the folder that it came from still has its recordings."""
        return bool(Sampled(self.recordings).matching(self.samples))


@dataclass(frozen=True)
class Claim:
    """Which examination a folder holds, and which others of the result it touches."""

    folder: Path
    heading: Heading
    same: Held | None
    """The examination whose recordings it holds. Its ids may be other ones."""
    occupant: Held | None
    """The examination that has these ids, if that is not `same`."""
    has_twin: bool
    """Whether another examination's folder has the same recordings."""
    warnings: tuple[str, ...]

    def check_boxes(self, flags: Flags, stated: ExamFile) -> None:
        """Refuse to replace an examination that `identify` counted, unless it has these boxes."""
        held = self.occupant
        if held and not held.receipt and stated.replaces != held.code:
            before = held.case.heading
            if held.case.flags().id != flags.id or before.contradicts(flags.heading):
                raise _taken(self.folder, held)


def claim(folder: Path, layout: Layout, stated: ExamFile, cases: Sequence[Case]) -> Claim:
    """Decide whose recordings these are, or raise if that would merge or replace examinations."""
    held = [Held(case, read_receipt(case.folder)) for case in cases]
    held = [one for one in held if one.case.record.is_listed or one.receipt or one.case.sittings]
    sampled = Sampled([pair.recording for pair in layout.pairs])
    alike = [one for one in held if sampled.matching(one.samples)]
    same = _same(folder, _heading(folder, stated, None), alike)
    heading, others = _heading(folder, stated, same), [one for one in held if one is not same]
    occupant = next((one for one in others if one.has_ids_of(heading)), None)
    if occupant and occupant in alike:
        raise _copied(folder, occupant)
    if occupant and occupant.receipt and stated.replaces != occupant.code:
        raise _taken(folder, occupant)
    if not (stated.exact_ids or any(one.has_ids_of(heading) for one in held)):
        _check_spelling(folder, heading, others)
    warnings: list[str] = []
    twins = [one for one in alike if one is not same]
    if same:
        known, is_meant = sampled.matching(same.samples), stated.replaces == same.code
        added = [pair for pair in layout.pairs if pair.recording not in known]
        if not is_meant:
            _check_change(folder, heading, same, layout, added)
        warnings += _on_change(folder, heading, same, added, is_named=bool(stated.patient_id))
    elif twins:
        warnings.append(
            f"{folder} has the same recordings as patient {twins[0].case.heading}, and is counted "
            f"as patient {heading} too. If it is a stray copy, `miv forget --result` erases it."
        )
    warnings += (
        f"{folder} no longer has the recordings of patient {one.case.heading}, so their frames "
        "cannot be shown. To bring them back, put them in the inbox, in a folder of any name."
        for one in others
        if one.home == folder and one is not occupant
    )
    return Claim(folder, heading, same, occupant, bool(twins), tuple(warnings))


def _heading(folder: Path, stated: ExamFile, same: Held | None) -> Heading:
    """Return the stated heading. A folder's name gives the id only when it first arrives."""
    ids = same.case.heading if same else Heading(folder.name.strip())
    patient, exam = stated.patient_id or ids.patient_id, stated.exam_id or ids.exam_id
    if not (patient and patient.isprintable()) or re.search("[\ud800-\udfff]", folder.name):
        raise InputError(f"The folder's name is {folder.name!a}. Rename it in plain characters.")
    return Heading(patient, exam, stated.exam_date, stated.accession)


def _same(folder: Path, heading: Heading, alike: list[Held]) -> Held | None:
    """Choose, among examinations with these recordings, the one whose folder this is or was."""
    free = (one for one in alike if one.home == folder or not one.is_still_at_home())
    return max(free, key=lambda one: (one.has_ids_of(heading), one.home == folder), default=None)


def _check_change(
    folder: Path, heading: Heading, same: Held, layout: Layout, added: list[Pair]
) -> None:
    """Refuse a known examination's new ids or recordings, if they may be another examination's."""
    before, has_new_ids = same.case.heading, not same.has_ids_of(heading)
    confirm = f"add `replaces: {same.code}` to its exam.yaml."
    old = {pair.camera for pair in layout.pairs if pair not in added}
    is_late_camera = len(layout.cameras) <= MOST_CAMERAS and all(p.camera not in old for p in added)
    is_doubtful = same.case.sittings and not is_late_camera
    if added and (has_new_ids or before.contradicts(heading) or is_doubtful):
        raise RivalError(
            f"{folder} has the recordings of patient {before} ({same.case.state}), and now also "
            f"{added[0].recording.name}, which may be another examination's. If so, give that a "
            f"folder of its own, with an `exam_id` in an exam.yaml. If they are one, {confirm}",
            [same.file],
        )
    if has_new_ids and same.case.sittings:
        raise RivalError(
            f"{folder} was reviewed as patient {before}, and its exam.yaml now says {heading}. "
            f"Put the ids back. Or, to have it reviewed anew under the new ones, {confirm}",
            [same.file],
        )


def _on_change(
    folder: Path, heading: Heading, same: Held, added: list[Pair], *, is_named: bool
) -> Iterable[str]:
    """Yield what to say of a known examination's new ids, recordings or folder."""
    before = same.case.heading
    if added:
        yield (
            f"The examination of patient {before} now also has "
            f"{some([pair.recording.name for pair in added])}. If that is a follow-up, move it to "
            "a folder of its own."
        )
    if not same.has_ids_of(heading):
        yield moved_warning(same.case, heading)
    elif not is_named and folder.name not in (before.patient_id, same.home and same.home.name):
        yield (
            f"{folder} has the recordings of patient {before}, and keeps that id. To correct it, "
            "give `patient_id` in an exam.yaml in the folder."
        )


def _taken(folder: Path, held: Held) -> RivalError:
    origin = "recordings that this folder no longer has" if held.home == folder else held.home
    return RivalError(
        f"The result already has an examination of patient {held.case.heading} "
        f"({held.case.state}), from {origin or 'a table'}. If this is another one, put a file "
        "exam.yaml in its folder, with a line such as `exam_id: follow-up`. If it is the same one, "
        f"exported again, write `replaces: {held.code}` there instead.",
        [held.file],
    )


def _copied(folder: Path, held: Held) -> RivalError:
    return RivalError(
        f"{folder} is a copy of {held.home}, which is counted as patient {held.case.heading}. "
        "Remove one of them.",
        [held.file, *held.recordings],
    )


def _check_spelling(folder: Path, heading: Heading, others: list[Held]) -> None:
    """Refuse ids that look like those of another examination, or like none."""

    def problems(headings: list[Heading]) -> set[str]:
        """Return them without their place and their remedy, which are those for a table."""
        ids = [(one.patient_id, one.exam_id) for one in headings]
        rows = pd.DataFrame(ids, range(-len(ids), 0), ["patient_id", "exam_id"], dtype=str)
        found = (
            re.search("(patient|exam)_id .*(?=\\. [A-Z])", p) for p in doubtful_ids(Path(), rows)
        )
        return {f"{one[0]}." for one in found if one}

    known = [one.case.heading for one in others]
    if text := " ".join(sorted(problems([*known, heading]) - problems(known))):
        raise RivalError(
            f"{text} Rename the folder, or correct the ids in an exam.yaml in it. A patient's "
            "second examination also needs an `exam_id` there. If the ids are right as they are, "
            "write `exact_ids: yes`.",
            [one.file for one in others if one.case.heading.patient_id in text],
        )

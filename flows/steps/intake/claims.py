"""Which examination a folder holds. No folder may take another examination's place unasked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from miv.clinic.cases.arrivals import RECEIPT, Receipt, read_receipt
from miv.clinic.cases.case import CASE, Case, key_of
from miv.clinic.cases.flags import Flags
from storage.errors import InputError
from storage.files.identity import fingerprint
from storage.importers.inbox.contents import ctime_of
from storage.importers.inbox.exam_file import ExamFile
from storage.importers.inbox.samples import Sampled
from storage.tables.examinations import Heading
from storage.tables.ids import doubtful_ids

_FOLLOW_UP = (
    "If this is another examination, put a file exam.yaml in its folder with a line such as "
    "`exam_id: follow-up`."
)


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
    def code(self) -> str:
        """What `replaces` must be. It lapses with the recordings, so it can stay in exam.yaml."""
        own = self.receipt.samples if self.receipt else self.case.boxes_id(self.case.groups_id)
        return fingerprint(self.case.key, own)[:6]

    @property
    def file(self) -> Path:
        """A file that goes when the examination gives up its ids."""
        return self.case.folder / (RECEIPT if self.receipt else CASE)

    def is_still_at_home(self) -> bool:
        """Tell whether the folder that it came from still has its recordings."""
        samples = self.receipt.samples if self.receipt else ()
        paths = {Path(self.receipt.folder, own.recording) for own in samples if self.receipt}
        return bool(Sampled(list(paths)).matching(samples))


@dataclass(frozen=True)
class Claim:
    """What a folder is taken for."""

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
            if held.case.flags().id != flags.id or _dates_differ(before, flags.heading):
                raise _taken(self.folder, held)


def claim(folder: Path, recordings: list[Path], stated: ExamFile, cases: Sequence[Case]) -> Claim:
    """Decide whose recordings these are, or raise if that would merge or replace examinations."""
    held = [Held(case, read_receipt(case.folder)) for case in cases]
    held = [one for one in held if one.case.record.is_listed or one.receipt or one.case.sittings]
    sampled = Sampled(recordings)
    alike = [one for one in held if one.receipt and sampled.matching(one.receipt.samples)]
    heading = Heading(
        stated.patient_id or folder.name.strip(), stated.exam_id, stated.exam_date, stated.accession
    )
    same = _same(folder, heading, alike)
    if same:  # A folder's name gives the id only when it first arrives.
        ids = same.case.heading
        heading = replace(
            heading,
            patient_id=stated.patient_id or ids.patient_id,
            exam_id=stated.exam_id or ids.exam_id,
        )
    others = [one for one in held if one is not same]
    occupant = next((one for one in others if one.case.key == key_of(heading)), None)
    if occupant and occupant.receipt and (occupant in alike or stated.replaces != occupant.code):
        raise _copied(folder, occupant) if occupant in alike else _taken(folder, occupant)
    if not heading.patient_id.isprintable() or not heading.patient_id:
        raise InputError(f"{folder.name!a} cannot be a patient's id. Rename the folder.")
    if not (stated.exact_ids or occupant or (same and same.case.key == key_of(heading))):
        _check_spelling(folder, heading, others)
    warnings = list(_on_change(folder, heading, same, sampled, stated)) if same else []
    twins = [one for one in alike if one is not same]
    if twins and not same:
        warnings.append(
            f"{folder} has the same recordings as patient {twins[0].case.heading}, and is counted "
            f"as patient {heading} too. If it is a stray copy, `miv forget --result` erases it."
        )
    warnings += (
        f"{folder} no longer has the recordings of patient {one.case.heading}, so their frames "
        "cannot be shown. To bring them back, put them in the inbox, in a folder of any name."
        for one in others
        if one.receipt and one.receipt.folder == str(folder) and one is not occupant
    )
    return Claim(folder, heading, same, occupant, bool(twins), tuple(warnings))


def _same(folder: Path, heading: Heading, alike: list[Held]) -> Held | None:
    """Choose, among examinations with these recordings, the one whose folder this is or was."""

    def is_here(one: Held) -> bool:
        return bool(one.receipt and one.receipt.folder == str(folder))

    def fit(one: Held) -> tuple[bool, bool]:
        return one.case.key == key_of(heading), is_here(one)

    return max((o for o in alike if is_here(o) or not o.is_still_at_home()), key=fit, default=None)


def _on_change(
    folder: Path, heading: Heading, same: Held, sampled: Sampled, stated: ExamFile
) -> Iterable[str]:
    """Yield what to say of a known examination's new ids or recordings, or refuse them."""
    before, is_meant = same.case.heading, stated.replaces == same.code
    receipt, has_new_ids = same.receipt, same.case.key != key_of(heading)
    assert receipt
    known = sampled.matching(receipt.samples)
    if added := [path.name for path in sampled.recordings if path not in known]:
        if (has_new_ids or _dates_differ(before, heading)) and not is_meant:
            raise InputError(
                f"{folder} has the recordings of patient {before}, and also {added[0]}, while its "
                "exam.yaml now describes another examination. Give each examination a folder of "
                f"its own. If they are one, add `replaces: {same.code}` to exam.yaml."
            )
        yield (
            f"{', '.join(added)} in {folder} is taken as more of patient {before}'s examination. "
            "If it is a follow-up, move it to a folder of its own."
        )
    if has_new_ids and same.case.sittings and not is_meant:
        raise InputError(
            f"{folder} was reviewed as patient {before}, and its exam.yaml now says {heading}. "
            "Put the ids back. Or, to have it reviewed anew under the new ones, add "
            f"`replaces: {same.code}` to exam.yaml."
        )
    if has_new_ids:
        kept = "Its review and any finding stay" if same.case.sittings else "Its data stay"
        yield (
            f"The examination of patient {before} is now that of patient {heading}. {kept} under "
            "the earlier ids too, until `miv forget --result` erases that patient."
        )
    elif not stated.patient_id and folder.name not in (
        before.patient_id,
        Path(receipt.folder).name,
    ):
        yield (
            f"{folder} has the recordings of patient {before}, and keeps that id. To correct it, "
            "give `patient_id` in an exam.yaml in the folder."
        )


def _dates_differ(before: Heading, now: Heading) -> bool:
    """Tell whether both give a date or an accession number, and not the same."""
    pairs = (before.exam_date[:10], now.exam_date[:10]), (before.accession, now.accession)
    return any(a and b and a != b for a, b in pairs)


def _taken(folder: Path, held: Held) -> RivalError:
    home = held.receipt.folder if held.receipt else "a table"
    origin = "recordings that this folder no longer has" if home == str(folder) else home
    return RivalError(
        f"The result already has an examination of patient {held.case.heading} "
        f"({held.case.state}), from {origin}. {_FOLLOW_UP} If it is the same one, exported again, "
        f"write `replaces: {held.code}` there instead.",
        [held.file],
    )


def _copied(folder: Path, held: Held) -> RivalError:
    assert held.receipt
    return RivalError(
        f"{folder} is a copy of {held.receipt.folder}, which is counted as patient "
        f"{held.case.heading}. Remove one of them.",
        [held.file, Path(held.receipt.folder, held.receipt.samples[0].recording)],
    )


def _check_spelling(folder: Path, heading: Heading, others: list[Held]) -> None:
    """Refuse ids that look like those of another examination, or like none."""

    def problems(headings: list[Heading]) -> set[str]:
        ids = [(one.patient_id, one.exam_id) for one in headings]
        rows = pd.DataFrame(ids, range(-len(ids), 0), ["patient_id", "exam_id"], dtype=str)
        return {text.replace(", line -1", "") for text in doubtful_ids(folder, rows)}

    known = [one.case.heading for one in others]
    if new := sorted(problems([*known, heading]) - problems(known)):
        text = "\n".join(new)
        rivals = (one for one in others if repr(one.case.heading.patient_id) in text)
        raise RivalError(
            f"{text} Rename the folder, or give `patient_id` in an exam.yaml in it.",
            [one.file for one in rivals],
        )

"""One reader at one examination: what they are shown of it, and how their work is saved."""

import unicodedata
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from miv.clinic.cases.case import Case, SavedWork
from miv.clinic.cases.result import OutdatedError, Result
from miv.clinic.findings.readings import Reading, Record, Work, identity
from miv.clinic.review.briefs import Brief, model_brief
from miv.clinic.review.content import describe, describe_added
from miv.clinic.review.disputes import dispute_brief
from storage.errors import InputError, require


def _checked_name(name: str) -> str:
    is_text = not any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    require(name.strip() and is_text, "give the reader's name")
    return " ".join(name.split())


Name = Annotated[str, Field(max_length=200), AfterValidator(_checked_name)]


class Role(NamedTuple):
    settles: tuple[str, ...]
    """The dispute that a reader settles, or nothing if they read blind."""
    has_signed: bool
    """Whether a signature of theirs counts."""


class Save(Record):
    """What the page sends after each answer."""

    reader: Name
    reading: Reading
    settles: tuple[str, ...] = ()
    after: int
    """The revision that it builds on."""
    answers: list[Any] | None = None
    """The steps that led to the reading, for Undo."""
    tabs: tuple[str, ...] = ()
    """Names this opening of the examination in a tab, and any whose unsaved work it took over."""


class OverwriteError(InputError):
    """A save would replace work from another tab. It may, if it names this revision."""

    def __init__(self, revision: int) -> None:
        super().__init__("This examination was changed in another window.")
        self.revision = revision


def role_of(case: Case, reader: str) -> Role:
    """A reader stays with what they have signed. Any other settles the dispute, if there is one."""
    own = [work for work in case.counting(case.signatures()) if work.who == identity(reader)]
    return Role(own[-1].settles, True) if own else Role(case.record.dispute, False)


def open_sitting(case: Case, reader: str, groups_id: str = "") -> dict[str, Any]:
    """Describe an examination with this reader's saved work, and with no other's unless disputed.

    groups_id: the groups to start from, if not those that the reader has begun in
    """
    role = role_of(case, reader)
    sitting = case.sitting(reader, role.settles)
    name = groups_id or (sitting.groups_id if sitting else case.groups_id)
    brief = _dispute(case, role.settles) if role.settles else model_brief(case, known(case, name))
    own, saved = brief.examination, case.saved(sitting) if sitting else None
    work: dict[str, Any] = {"revision": saved.revision if saved else 0}
    added = {}
    if saved and saved.work.reading.groups_id == own.groups_id:
        reading = saved.work.reading
        work["reading"] = reading.model_dump(mode="json")
        work |= {name: _kept(saved, name) for name in ("answers", "tab")}
        named = {part.detection_id for part in reading.parts}.difference(own.detections)
        added = describe_added(own, case.with_added(own, sorted(named)))
    return {
        "examination": describe(brief) | {"added": added},
        "settles": role.settles,
        "hasRecording": bool(case.record.flags[case.boxes_id(own.groups_id)].recordings),
        "hasEarlierReview": case.has_earlier_review,
        **work,
        **standing(case, reader),
    }


def save_sitting(result: Result, case: Case, save: Save) -> int:
    """Save the work, and return its revision."""
    work = Work(reader=save.reader, reading=save.reading, settles=save.settles)
    sitting, after = case.sitting(save.reader, save.settles), save.after
    if sitting and (saved := case.saved(sitting)).revision != after:
        # A tab that missed the reply to its last save has overwritten nobody.
        if saved.work != work and _kept(saved, "tab") not in save.tabs:
            raise OverwriteError(saved.revision)
        after = saved.revision
    kept = {"answers": save.answers, "tab": save.tabs[0] if save.tabs else None}
    return result.save(case.key, work, kept, after=after)


def standing(case: Case, reader: str) -> dict[str, Any]:
    """Say what has become of a reader's signature, and whether a finding has another's."""
    who, counting = identity(reader), case.counting(case.signatures())
    own = [work.stance for work in counting if work.who == who]
    return {
        "hasSigned": bool(own),
        "isDisputed": bool(own and case.record.dispute),
        "isSettled": any(own[-1] in work.settles for work in counting) if own else False,
        "isSecond": bool(case.finding) and len(counting) > len(own),
        "hasFinding": who in case.signers and bool(case.finding),
    }


def known(case: Case, groups_id: str) -> str:
    """Return the id, if it names groups of the examination's present boxes."""
    if groups_id not in case.record.proposals or not case.is_present(groups_id):
        raise OutdatedError("This examination's boxes have changed. Open it again.")
    return groups_id


def _kept(saved: SavedWork, name: str) -> Any:
    """Return what `save_sitting` kept beside the reading. Work from a file has nothing."""
    return saved.answers.get(name) if isinstance(saved.answers, dict) else None


def _dispute(case: Case, stances: tuple[str, ...]) -> Brief:
    """Return the dispute between these signatures, which may have been settled since."""
    needed, works = set(stances), list[Work]()
    for work in reversed(case.counting(case.signatures())):
        if work.stance in needed:
            needed.update(work.settles)
            works.insert(0, work)
    return dispute_brief(case, case.outcome(works))

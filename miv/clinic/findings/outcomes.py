"""What an examination's signatures amount to: a finding, or the reason for none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from miv.clinic.findings.examination import Examination
from miv.clinic.findings.readings import WORDS, Polyp, Reading, Work, seconds_of
from miv.clinic.findings.referral import largest_size
from storage.files.identity import fingerprint

Status = Literal["confirmed", "corrected", "disputed", "unfinished", "not reviewed"]
Opener = Callable[..., Examination]
"""Returns the examination in the groups of the last reading given, with what all of them add."""


@dataclass(frozen=True)
class Outcome:
    """One examination after review. Without a finding, `reading` holds the matcher's groups."""

    examination: Examination
    reading: Reading
    status: Status
    signatures: tuple[Work, ...] = ()
    """Those that count, with their readings in the detections of `examination`."""
    voices: tuple[Work, ...] = ()
    """Those of `signatures` that no settlement has replaced. A finding needs them to agree."""
    stances: tuple[str, ...] = ()
    """What a settlement of these voices must name in `settles`."""
    key: str = ""
    """A hash of all that was signed."""

    @property
    def has_finding(self) -> bool:
        return self.status in ("confirmed", "corrected")

    @property
    def first_readers(self) -> list[Work]:
        """The signatures that were given blind, and so not to settle a dispute."""
        return [work for work in self.signatures if not work.settles]

    @property
    def readers(self) -> str:
        return "; ".join(dict.fromkeys(filter(None, (one.reader for one in self.signatures))))

    @property
    def signed_at(self) -> str:
        """The time of the last signature."""
        times = (one.reading.signed_at or "" for one in self.signatures)
        return max(times, key=seconds_of, default="")

    @property
    def largest_mm(self) -> str:
        """The largest of the sizes that were given."""
        return largest_size(self.reading.sizes)


def decide(works: Sequence[Work], opened: Opener) -> Outcome:
    """Return the outcome of all work on one examination's boxes, given from oldest to newest."""
    signed = counting_signatures(works)
    if not signed:
        own = opened()
        return Outcome(own, own.model_reading, "unfinished" if works else "not reviewed")
    own = opened(*(work.reading for work in signed))
    signatures = tuple(
        work.with_reading(own.taken_over(work.reading, opened(work.reading))) for work in signed
    )
    settled = {stance for work in signed for stance in work.settles}
    heard = [at for at, work in enumerate(signed) if work.stance not in settled]
    voices = tuple(signatures[at] for at in heard)
    status: Status = "disputed"
    if reading := _shared_reading(own, [voice.reading for voice in voices]):
        status = "confirmed" if own.same_grouping(reading, own.model_reading) else "corrected"
    return Outcome(
        own,
        reading or own.model_reading,
        status,
        signatures,
        voices,
        tuple(sorted(signed[at].stance for at in heard)),
        fingerprint(own.heading, sorted((w.stance, w.reader, w.moment) for w in signed)),
    )


def counting_signatures(works: Sequence[Work]) -> list[Work]:
    """Return each reader's latest signature, and the settlements of disputes among those.

    A settlement lapses if one of the readers that it settled signs something else.
    """
    latest = {(work.who, work.settles): work for work in works if work.reading.signed}
    counting = [work for work in latest.values() if not work.settles]
    for work in latest.values():
        if work.settles and {one.stance for one in counting}.issuperset(work.settles):
            counting.append(work)
    return counting


def _shared_reading(own: Examination, readings: Sequence[Reading]) -> Reading | None:
    """Combine the readings into one, or return None if the readers differ.

    They differ if their groups or their referrals do. Other entries are combined.
    """
    first, *others = readings
    if not others:
        return first
    if not all(own.same_grouping(first, other) for other in others):
        return None
    same = zip(first.polyps, *(own.counterparts(first, other) for other in others), strict=True)
    polyps = tuple(with_entries(ours, of=[ours, *filter(None, theirs)]) for ours, *theirs in same)
    shared = first.model_copy(update={"polyps": polyps})
    referrals = {own.rule.outcome(reading.sizes) for reading in (*readings, shared)}
    return shared if len(referrals) == 1 else None


def with_entries(polyp: Polyp, *, of: Sequence[Polyp]) -> Polyp:
    """Give a polyp the largest size of several, and each of their different texts."""
    entries = {
        name: " / ".join(dict.fromkeys(filter(None, (getattr(other, name) for other in of))))
        for name in WORDS
    }
    size = largest_size(other.size_mm for other in of)
    return polyp.model_copy(update={**entries, "size_mm": size})

"""What a signed finding says. Its page, its PDF and its FHIR bundle are all made from this."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from miv.clinic.findings.examination import Examination
from miv.clinic.findings.outcomes import Outcome
from miv.clinic.findings.readings import ENTRIES, WORDS, Polyp
from miv.clinic.findings.referral import Referral, ReferralRule, largest_size
from miv.clinic.pages.pictures import Picture, draw_pictures
from storage.tables.columns import corners_of, optional
from storage.wording import plural

_DISMISSED_SHOWN = 10


@dataclass(frozen=True)
class Still:
    """A frame, with the corners of its box, and its time or number."""

    picture: Picture
    box: list[float] | None
    when: str
    shows: str
    """Names the frame."""


class Line(NamedTuple):
    label: str
    text: str


@dataclass(frozen=True)
class FoundPolyp:
    """One polyp of a finding. What is not known is an empty text."""

    still: Still
    size_mm: str
    readers_sizes: str
    """A sentence with what the readers measured, if any differs from `size_mm`."""
    words: dict[str, Line]
    """The entries in words that are filled in, by their name in `Polyp`, but for the note."""
    note: str
    first: str
    last: str


@dataclass(frozen=True)
class Signer:
    role: str
    reader: str
    signed_at: str
    """In ISO 8601, or empty if it was not recorded."""
    when: str
    """The same time, as it is printed."""


@dataclass(frozen=True)
class Finding:
    """One signed examination. What is not known, or does not apply, is an empty text."""

    report_id: str
    """The same in all versions of this examination's finding."""
    version: int
    patient_id: str
    exam_id: str
    accession: str
    exam_date: str
    """As `2026-03-02`, or else as the table gives it."""
    notices: tuple[str, ...]
    """Sentences to read first: that it replaces an earlier version, and the import's warnings."""
    polyps: tuple[FoundPolyp, ...]
    without_polyps: str
    """What to say in place of the polyps, if there are none."""
    largest_mm: str
    referral: Referral
    reason: str
    rule: str
    dismissed: str
    dismissed_stills: tuple[Still, ...]
    set_aside: str
    signers: tuple[Signer, ...]
    signed_at: str
    """The time of the last signature."""
    small_print: str

    @property
    def stills(self) -> list[Still]:
        return [*(polyp.still for polyp in self.polyps), *self.dismissed_stills]


def describe_finding(
    outcome: Outcome, report_id: str, version: int, kept: Mapping[str, Picture]
) -> Finding:
    """Return a signed outcome's finding. A frame that cannot be read has an empty picture.

    kept: earlier versions' pictures, by `Still.shows`, for frames that have since been archived
    """
    own, reading = outcome.examination, outcome.reading
    flagged = [part for part in reading.dismissed if part.detection_id not in own.added]
    dismissed = sorted((own.boxes([part]) for part in flagged), key=len, reverse=True)
    longest = sorted(own.best_of(boxes) for boxes in dismissed[:_DISMISSED_SHOWN])
    stills = _stills(own, [own.box(one.best) for one in reading.polyps] + longest, kept)
    described = zip(reading.polyps, stills, _readers_sizes(outcome), strict=False)
    replaces = [f"Version {version}. It replaces all earlier versions."] if version > 1 else []
    aside = (
        f"{plural(own.set_aside, 'box')}, set aside for a low confidence or an unreadable frame."
    )
    return Finding(
        report_id=report_id,
        version=version,
        **asdict(own.heading),
        notices=(*replaces, *own.cautions),
        polyps=tuple(_found(own, *one) for one in described),
        without_polyps="" if reading.polyps else _without_polyps(own),
        largest_mm=outcome.largest_mm,
        referral=own.rule.outcome(reading.sizes),
        reason=f"{_reason(own.rule, reading.sizes)}.",
        rule=f"The rule refers for {own.rule}.",
        dismissed=_dismissed(dismissed),
        dismissed_stills=tuple(stills[len(reading.polyps) :]),
        set_aside=aside if own.set_aside else "",
        signers=tuple(_signers(outcome)),
        signed_at=outcome.signed_at,
        small_print=" ".join(_small_print(own)),
    )


def without_controls(text: str) -> str:
    """Put spaces for control characters, but for line breaks. No font or FHIR string has them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def _stills(own: Examination, boxes: list[int], kept: Mapping[str, Picture]) -> list[Still]:
    rows = own.rows.iloc[boxes]
    drawn, stills = draw_pictures(rows, among=own.rows), []
    frames = zip(optional(rows, "frame_hash"), rows["path"], rows["frame"], strict=True)
    for row, at, box, (frame_hash, *place) in zip(
        boxes, drawn.positions, corners_of(rows).tolist(), frames, strict=True
    ):
        picture, shows = drawn.pictures[at], frame_hash or str(place)
        picture = picture if picture.uri else kept.get(shows, picture)
        stills.append(Still(picture, None if np.isnan(box[0]) else box, _when(own, row), shows))
    return stills


def _when(own: Examination, box: int) -> str:
    return own.times[box] or f"frame {own.rows['frame'].iat[box]}"


def _found(own: Examination, polyp: Polyp, still: Still, theirs: list[str]) -> FoundPolyp:
    size = largest_size([polyp.size_mm])
    others = "The readers gave " + " and ".join(one or "none" for one in theirs)
    words = {
        name: Line(ENTRIES[name].title or name, text)
        for name in WORDS
        if name != "note" and (text := getattr(polyp, name).strip())
    }
    if own.added.issuperset(part.detection_id for part in polyp.parts):
        words["found_by"] = Line("Found by", "the reader. The detector did not flag it")
    first, last = (_when(own, box) for box in own.first_and_last(own.boxes(polyp.parts)))
    differ = any(theirs) and {*theirs} != {size}
    return FoundPolyp(still, size, others if differ else "", words, polyp.note.strip(), first, last)


def _readers_sizes(outcome: Outcome) -> list[list[str]]:
    """Return the sizes that the readers gave each polyp of the finding."""
    own, reading = outcome.examination, outcome.reading
    theirs = [own.counterparts(reading, one.reading) for one in outcome.first_readers]
    return [
        [largest_size([polyp.size_mm]) if polyp else "" for polyp in same]
        for same in zip(*theirs, strict=True)
    ]


def _without_polyps(own: Examination) -> str:
    if len(own.rows):
        return "The reader found no polyp among the detections."
    if own.set_aside:
        return "No detection was left to review."
    return "The detector flagged nothing in this examination."


def _dismissed(parts: list[list[int]]) -> str:
    boxes = f", with {plural(sum(map(len, parts)), 'box')}" if parts else ""
    shown = f" The {_DISMISSED_SHOWN} longest are shown." if len(parts) > _DISMISSED_SHOWN else ""
    return f"{plural(len(parts), 'detection')}{boxes}.{shown}"


def _reason(rule: ReferralRule, sizes: list[str]) -> str:
    """Say why the rule gives its outcome."""
    reached = [rule.reached_by(size) for size in sizes]
    reasons = []
    if any(reached):
        reasons.append(f"{plural(reached.count(True), 'polyp')} of {rule.size_mm:g} mm or more")
    if len(sizes) >= rule.polyps:
        reasons.append(f"{plural(len(sizes), 'polyp')} in all")
    if reasons:
        return ", and ".join(reasons)
    if None in reached:
        return f"No size that settles the rule for {plural(reached.count(None), 'polyp')}"
    return f"{plural(len(sizes), 'polyp')}, under {rule.size_mm:g} mm" if sizes else "No polyps"


def _signers(outcome: Outcome) -> Iterator[Signer]:
    for work in outcome.signatures:
        role = "Disagreement settled by" if work.settles else "Signed by"
        role = role if any(work is voice for voice in outcome.voices) else "Read by"
        name, signed_at = work.reader.strip() or "Name not recorded", work.reading.signed_at or ""
        yield Signer(role, name, signed_at, _moment(signed_at))


def _moment(text: str) -> str:
    if not text:
        return "Time not recorded"
    moment = datetime.fromisoformat(text)
    zone = f"{moment:%z}"
    return f"{moment:%Y-%m-%d %H:%M} (UTC{zone[:3]}:{zone[3:5]})"


def _small_print(own: Examination) -> Iterator[str]:
    yield f"Made by polyp-miv, with the matcher {own.matcher}, from its groups {own.groups_id}."
    if own.unfamiliar:
        yield "These frames are unlike those that the matcher learned from."
    others = ", and those that a reader added," if own.added else ""
    yield f"Only flagged frames{others} were reviewed here. The software does not estimate sizes."

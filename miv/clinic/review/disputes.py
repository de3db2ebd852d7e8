"""What a third reader starts from: all that the others have in common, and nothing else."""

from collections.abc import Sequence
from itertools import combinations

from miv.clinic.cases.case import Case
from miv.clinic.findings.examination import DISMISSED, Examination
from miv.clinic.findings.outcomes import Outcome, with_entries
from miv.clinic.findings.readings import Part, Polyp, Reading
from miv.clinic.review.briefs import Brief, results_naming

_Cell = tuple[int, ...]
"""Boxes that no reader divides, known by the label that each reader gave them."""


def dispute_brief(case: Case, outcome: Outcome) -> Brief:
    """Return what is to be settled between the voices of a disputed examination."""
    own, numbered = outcome.examination, enumerate(outcome.voices, 1)
    opinions = {voice.reader or f"reader {number}": voice.reading for number, voice in numbered}
    readings = [voice.reading for voice in outcome.voices]
    named_by = results_naming(case, own.groups_id)
    return Brief(own, _common_reading(own, readings), opinions=opinions, named_by=named_by)


def _common_reading(own: Examination, readings: Sequence[Reading]) -> Reading:
    """Make a polyp of each cell. Two differ if a reader said so, and no other denied it."""
    labels = list(zip(*(own.labels(one).tolist() for one in readings), strict=True))
    cells = {
        cell: [part.model_copy(update={"checked": DISMISSED not in cell}) for part in parts]
        for cell, parts in own.parts_by(labels).items()
    }
    dismissed = cells.pop((DISMISSED,) * len(readings), [])
    apart = []
    for (first, a), (second, b) in combinations(enumerate(cells), 2):
        said_same = {x == y for x, y in zip(a, b, strict=True) if DISMISSED not in (x, y)}
        if said_same == {False}:
            apart.append((first, second))
    polyps = (_polyp(own, readings, cell, parts) for cell, parts in cells.items())
    return own.reading_of(polyps, dismissed).model_copy(update={"apart": tuple(apart)})


def _polyp(own: Examination, readings: Sequence[Reading], cell: _Cell, parts: list[Part]) -> Polyp:
    """Give a cell the readers' words and best frame. Its size follows from the third's groups."""
    theirs = [
        reading.polyps[label - 1]
        for reading, label in zip(readings, cell, strict=True)
        if label != DISMISSED
    ]
    polyp, boxes = own.polyp_of(parts), own.boxes(parts)
    best = next((one.best for one in theirs if own.box(one.best) in boxes), polyp.best)
    return with_entries(polyp, of=theirs).model_copy(update={"best": best, "size_mm": ""})

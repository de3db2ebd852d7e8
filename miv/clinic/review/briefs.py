"""What a page starts from for an examination: a reading, and which detections look alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pandas as pd

from miv.clinic.cases.case import Case
from miv.clinic.findings.examination import LIKELY, Examination
from miv.clinic.findings.readings import Reading

_PARTNERS = 5  # A detection is linked to this many others at least, and to all likely ones.


class Link(NamedTuple):
    """Two detections, and the probability that they show one polyp if both show polyps."""

    a: str
    b: str
    likeness: float


@dataclass(frozen=True)
class Brief:
    """One examination's part of a review page."""

    examination: Examination
    start: Reading
    links: Sequence[Link] = ()
    """Between the matcher's groups. Within one, all detections count as alike."""
    opinions: Mapping[str, Reading] = field(default_factory=dict)
    """For a third reader, what each of those who differ signed, by their names."""
    newer: str = ""
    """The id of later groups that a reader may ask for."""
    named_by: Sequence[str] = ()
    """The results' ids by which a decisions file with no `groups_id` means these groups."""
    others: Sequence["Brief"] = ()
    """The same boxes in other groups, in which a reader may have begun."""


def model_brief(case: Case, groups_id: str = "") -> Brief:
    """Return an examination as the matcher left it: in these groups, or else in those in force."""
    own = case.examination(groups_id=groups_id)
    return Brief(
        own,
        own.model_reading,
        links_of(own, case.proposal(groups_id).pairs),
        newer=case.newer_groups(own.groups_id),
        named_by=results_naming(case, own.groups_id),
    )


def offline_brief(case: Case) -> Brief:
    """Return an examination in the groups in force, with all its other groups of the same boxes.

    The result cannot know in which of them a reader elsewhere has begun.
    """
    names = [name for name in case.record.proposals if case.is_present(name)]
    others = [model_brief(case, name) for name in names if name != case.groups_id]
    return replace(model_brief(case), others=others)


def results_naming(case: Case, groups_id: str) -> list[str]:
    return [result for result, name in case.record.named_by.items() if name == groups_id]


def links_of(examination: Examination, pairs: pd.DataFrame) -> list[Link]:
    """Choose the links among `Proposal.pairs`."""
    pairs = pairs[pairs["likeness"].notna()]
    group = {name: number for number, own in examination.groups.items() for name in own}
    pairs = pairs[pairs["detection_a"].map(group) != pairs["detection_b"].map(group)]
    pairs = pairs.sort_values("likeness", ascending=False, kind="stable", ignore_index=True)
    ends = pd.concat([pairs["detection_a"], pairs["detection_b"]]).sort_index(kind="stable")
    rank = ends.groupby(ends.to_numpy()).cumcount().groupby(level=0).min()
    kept = pairs[(rank < _PARTNERS) | (pairs["likeness"] >= LIKELY)]
    return list(map(Link, kept["detection_a"], kept["detection_b"], kept["likeness"]))

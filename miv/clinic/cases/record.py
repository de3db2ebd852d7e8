"""`case.json`: all that a result holds of one examination. Writing it commits any change.

What is large lies in the case's `Blobs`, and is named here. Only tables are ever removed from them.
"""

from typing import Any

from pydantic import Field

from miv.clinic.cases.proposals import Doubts, Terms
from miv.clinic.cases.recordings import NamedRecording
from miv.clinic.findings.forms import Lack
from miv.clinic.findings.readings import Record
from storage.tables.examinations import Heading


class StoredFlags(Record):
    rows: str
    listed: str
    formed_detections: bool
    set_aside: int
    cautions: tuple[str, ...]
    recordings: tuple[NamedRecording, ...] = ()


class StoredProposal(Record):
    boxes_id: str
    shape: str
    boxes: str
    pairs: str
    terms: Terms
    doubts: Doubts


class Sitting(Record):
    """One reader's progress on one set of boxes. Their answers are in `Case.work_file`."""

    who: str
    reader: str
    groups_id: str
    settles: tuple[str, ...]
    is_changed: bool
    """False if the reader has only asked for these groups."""
    is_signed: bool


class StoredSignature(Record):
    who: str
    groups_id: str
    settles: tuple[str, ...] = ()
    file: str


class Version(Record):
    """A finding as it was issued. It never changes."""

    number: int
    key: str
    """That of its `Outcome`."""
    heading: Heading
    matcher: str
    row: list[Any]
    """The values for `FINDING_COLUMNS`."""
    polyps: list[list[Any]]
    """The values for `POLYP_COLUMNS`."""
    files: dict[str, str]
    """The page, the PDF and the bundle, by their suffixes."""
    pictures: str
    """The file of its pictures, which later versions use if the frames are gone."""
    lacks: tuple[Lack, ...]

    @property
    def may_improve(self) -> bool:
        """Whether it lacks something that could turn up with no change to the examination."""
        return bool({"pictures", "font"}.intersection(self.lacks))


class CaseRecord(Record):
    heading: Heading
    number: int
    """Counts the result's examinations, in order of arrival."""
    report_id: str
    is_listed: bool = True
    """False once `identify` has been given a table without it, or it has got other ids."""
    moved_to: str = ""
    """The patient whose examination it has turned out to be. No review of it counts then."""
    flags: dict[str, StoredFlags] = Field(default_factory=dict)
    """Every set of boxes that it has had, by its id."""
    proposals: dict[str, StoredProposal] = Field(default_factory=dict)
    """Every count of those, by its `groups_id`."""
    latest: str = ""
    """The `groups_id` of the last count. Its boxes are the examination's present ones."""
    named_by: dict[str, str] = Field(default_factory=dict)
    """A `groups_id` for each earlier `result_id` by which decisions files may know it."""
    added: dict[str, str] = Field(default_factory=dict)
    """The boxes that readers have added, by their detection ids."""
    sittings: tuple[Sitting, ...] = ()
    signatures: tuple[StoredSignature, ...] = ()
    """Every signature, from the oldest on."""
    versions: tuple[Version, ...] = ()

    # The rest follows from the above.
    standing: int = 0
    """The number of the version that holds now, or 0."""
    dispute: tuple[str, ...] = ()
    """If the readers differ, their stances."""
    tables: dict[str, str] = Field(default_factory=dict)
    """Its rows of each of the result's tables."""
    labels: str = ""
    """A table of each box's detection, group and signed polyp, by the box's number."""

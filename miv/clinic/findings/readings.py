"""What a reader decides about an examination. These records are the content of a decisions file."""

import unicodedata
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool

from storage.files.identity import fingerprint

_LOOKED_AT = {"polyps": {"__all__": {"parts": {"__all__": {"seen", "checked"}}}}}


def _check_moment(text: str) -> str:
    if datetime.fromisoformat(text).tzinfo is None:
        raise ValueError("the time has no offset from UTC")
    return text


Moment = Annotated[str, AfterValidator(_check_moment)]
"""An ISO 8601 time on the reader's clock, with its offset from UTC."""


def _whole_characters(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


Typed = Annotated[str, AfterValidator(_whole_characters)]
"""A reader's text. A browser can leave half of an emoji in it, which no file can hold."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Part(Record):
    """A detection, or what a cut left of one: its boxes from `start` to before `stop`, from 0."""

    detection_id: str
    start: int
    stop: int
    seen: bool = False
    """The reader has judged it. A dismissed part without this is only doubted by the matcher."""
    checked: bool = False
    """The reader has said that it shows the polyp which it is listed under."""


class BestFrame(Record):
    """The box that pictures a polyp in a finding. `box` counts within its detection, from 0."""

    detection_id: str
    box: int


class Polyp(Record):
    """A group, with the reader's entries. An entry that is not known is an empty text.

    To add an entry, add a `Typed` field with a title here. The review page then asks for it and
    suggests its examples, an input column of that name fills it in, and `polyps.csv` has it, as do
    the finding's page, PDF and bundle.
    """

    parts: tuple[Part, ...] = Field(min_length=1)
    best: BestFrame
    size_mm: Typed = Field("", title="Size, mm")
    morphology: Typed = Field(
        "", title="Morphology", examples=["pedunculated", "sessile", "flat", "depressed", "mass"]
    )
    segment: Typed = Field(
        "",
        title="Segment",
        examples=[
            *("caecum", "ascending", "hepatic flexure", "transverse", "splenic flexure"),
            *("descending", "sigmoid", "rectum"),
        ],
    )
    note: Typed = Field("", title="Note")


ENTRIES = {name: field for name, field in Polyp.model_fields.items() if field.title}
"""What a reader enters about a polyp."""
GIVEN = [name for name in ENTRIES if name != "note"]
"""The entries that the input's columns fill in. A note is always the reader's own."""
WORDS = [name for name in ENTRIES if name != "size_mm"]
"""The entries that are free text."""


class Reading(Record):
    """One examination as one reader left it. Every box is in one polyp, or is dismissed."""

    patient_id: str
    exam_id: str = ""
    groups_id: str = ""
    """Names the matcher's groups that the reader started from, whose detections the parts name."""
    polyps: tuple[Polyp, ...]
    dismissed: tuple[Part, ...] = ()
    apart: tuple[tuple[int, int], ...] = ()
    """Pairs of polyps, by position, that the reader has said are different."""
    signed: StrictBool = False
    signed_at: Moment | None = None
    changed_at: Moment | None = None
    """None if the reader has done nothing but look."""

    @property
    def parts(self) -> list[Part]:
        return [*self.dismissed, *(part for polyp in self.polyps for part in polyp.parts)]

    @property
    def sizes(self) -> list[str]:
        return [polyp.size_mm for polyp in self.polyps]


class Work(Record):
    """One reader's work on one examination. If the reading is signed, it is a signature."""

    reader: Typed
    """Empty if the name was not recorded."""
    reading: Reading
    settles: tuple[str, ...] = ()
    """If it settles a dispute, the `stance` of each signature in it, in ascending order."""
    seat: int = 0
    """Tells readers with no name apart."""

    @property
    def who(self) -> str:
        return identity(self.reader) or f" {self.seat}"

    @property
    def stance(self) -> str:
        """A hash of who says what. Signing the same polyps again does not change it.

        Empty entries are left out, so that a release that adds an entry gives the same hash.
        """
        said = self.reading.model_dump(
            include={"groups_id", "polyps"}, exclude=_LOOKED_AT, exclude_defaults=True
        )
        return fingerprint(self.who, said, self.settles)

    @property
    def moment(self) -> float:
        """When it was signed or last changed, in seconds. It is 0 if that was not recorded."""
        return seconds_of(self.reading.signed_at or self.reading.changed_at)

    def is_same_signature(self, other: "Work") -> bool:
        return (self.stance, self.moment) == (other.stance, other.moment)

    def by(self, reader: str) -> "Work":
        return self.model_copy(update={"reader": reader})

    def with_reading(self, reading: Reading) -> "Work":
        return self.model_copy(update={"reading": reading})


def identity(reader: str) -> str:
    """Return a reader's name in a form that ignores case and spacing."""
    return " ".join(unicodedata.normalize("NFC", reader).lower().split())


def seconds_of(moment: str | None) -> float:
    return datetime.fromisoformat(moment).timestamp() if moment else 0.0

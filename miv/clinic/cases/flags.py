"""One examination's input: what a detector or a person flagged in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from miv.clinic.cases.recordings import NamedRecording, own_recordings
from storage.files.identity import fingerprint
from storage.frames.boxes import CORNERS
from storage.tables.columns import corners_of, optional
from storage.tables.examinations import Heading, examinations_in
from storage.tables.frame_table import FrameTable


@dataclass(frozen=True, eq=False)
class Flags:
    """One examination's rows of a table of boxes."""

    heading: Heading
    rows: pd.DataFrame
    """The checked rows, with their frames' hashes."""
    listed: pd.DataFrame
    """Every row as the user gave it, under the same index."""
    formed_detections: bool = True
    """Whether the table leaves the detections to the matcher."""
    set_aside: int = 0
    """Boxes that were left out of `rows`, for a low confidence or an unreadable frame."""
    cautions: Sequence[str] = ()
    """What the reader should know about the import. The review and the finding show it."""
    recordings: Sequence[NamedRecording] = ()

    @cached_property
    def _marks(self) -> pd.DataFrame:
        """The columns that identify a box. Any other, such as its time, may be corrected."""
        rows, hashes = self.rows, optional(self.rows, "frame_hash")
        marks = {
            "camera": optional(rows, "camera"),
            "frame": rows["frame"],
            "picture": hashes.where(hashes != "", rows["path"]),
            "detection": optional(rows, "detection_id") if not self.formed_detections else "",
            **dict(zip(CORNERS, corners_of(rows).round(2).T, strict=True)),
        }
        return pd.DataFrame(marks).reset_index(drop=True).sort_values(list(marks))

    @cached_property
    def id(self) -> str:
        """A hash of the examination's ids and its boxes. A review belongs to it."""
        return fingerprint(self.heading.patient_id, self.heading.exam_id, self.content)

    @cached_property
    def content(self) -> str:
        """A hash of the boxes alone, whoever they are filed under."""
        return fingerprint(self._marks.to_csv(index=False))

    @cached_property
    def numbers(self) -> np.ndarray:
        """A number for each row's box. It does not depend on the order of the table."""
        return np.argsort(self._marks.index.to_numpy())


def flags_in(checked: FrameTable) -> Iterator[Flags]:
    """Divide a table whose frames have been opened into its examinations."""
    each = []
    for heading, listed in examinations_in(checked.listed):
        places = checked.frames.index.get_indexer(listed.index)
        set_aside = int(((places < 0) & (listed["path"] != "")).sum())
        rows = checked.frames.iloc[np.sort(places[places >= 0])]
        each.append(Flags(heading, rows, listed, not checked.has_ids, set_aside))
    named = own_recordings([(one.rows, one.listed) for one in each], checked.source.parent)
    for flags, recordings in zip(each, named, strict=True):
        yield replace(flags, recordings=recordings)

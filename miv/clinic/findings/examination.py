"""An examination as a review needs it: its boxes, in the matcher's detections and groups."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import TypeVar

import numpy as np
import pandas as pd

from miv.clinic.findings.readings import GIVEN, BestFrame, Part, Polyp, Reading
from miv.clinic.findings.referral import ReferralRule, largest_size
from storage.tables.columns import QUALITY, SECONDS, clock_time, optional
from storage.tables.examinations import Heading

DISMISSED = 0
"""The label of a box that is in no polyp."""
LIKELY = 0.5
"""A group whose `p_polyp` reaches this is a likely polyp. Any other is a doubtful flag."""

Label = TypeVar("Label", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Examination:
    """One examination's boxes, as one matcher grouped them. A box is known by its position.

    `rows` has each detection's boxes together. Its index names each box, whoever groups them.
    """

    heading: Heading
    rows: pd.DataFrame
    p_polyp: Sequence[float]
    """Of each group, from group 1 on."""
    groups_id: str = ""
    matcher: str = ""
    """The matcher's name and checksum, as a finding states them."""
    rule: ReferralRule = field(default_factory=ReferralRule)
    formed_detections: bool = True
    """Whether the product formed the detections. If so, `frame` counts within the recording."""
    unfamiliar: bool = False
    set_aside: int = 0
    """Boxes that were left out, for a low confidence or an unreadable frame."""
    cautions: Sequence[str] = ()
    """What the import warned of, such as an end of the recording that was not examined."""
    added: frozenset[str] = frozenset()
    """The detections that a reader has added. Each is one box, in a group with `p_polyp` 0."""

    def with_added(self, rows: pd.DataFrame) -> "Examination":
        """Append boxes that the detector missed, each with a `detection_id` of its own."""
        if rows.empty:
            return self
        groups = len(self.p_polyp) + 1 + np.arange(len(rows))
        joined = pd.concat([self.rows, rows.assign(group_id=groups)])
        texts = joined.select_dtypes("str").columns
        return replace(
            self,
            rows=joined.fillna(dict.fromkeys(texts, "")),
            p_polyp=[*self.p_polyp, *[0.0] * len(rows)],
            added=self.added.union(rows["detection_id"]),
        )

    @cached_property
    def detections(self) -> dict[str, range]:
        """The boxes of each detection."""
        sizes = Counter(self.rows["detection_id"])
        stops = np.cumsum(list(sizes.values())).tolist()
        return {
            detection: range(stop - size, stop)
            for (detection, size), stop in zip(sizes.items(), stops, strict=True)
        }

    @cached_property
    def seconds(self) -> np.ndarray:
        """Each box's time from the start, or NaN."""
        return optional(self.rows, SECONDS, np.nan).to_numpy(float)

    @cached_property
    def times(self) -> list[str]:
        """Each box's time as it is shown. A time that could not be read is shown as given."""
        return [
            clock_time(second) or text
            for second, text in zip(self.seconds.tolist(), self.texts("time"), strict=True)
        ]

    @cached_property
    def quality(self) -> np.ndarray:
        """Ranks the boxes as best frames."""
        return optional(self.rows, QUALITY, 0).rank(method="dense").fillna(0).to_numpy(int)

    def texts(self, column: str) -> list[str]:
        """Return each box's text in one of the user's columns, which may be absent."""
        return self._texts[column]

    @cached_property
    def _texts(self) -> dict[str, list[str]]:
        columns = ("time", "camera", *GIVEN)
        return {name: optional(self.rows, name).fillna("").astype(str).tolist() for name in columns}

    def boxes(self, parts: Iterable[Part]) -> list[int]:
        return sorted(
            box
            for part in parts
            for box in self.detections[part.detection_id][part.start : part.stop]
        )

    def box(self, place: BestFrame) -> int:
        return self.detections[place.detection_id][place.box]

    def place_of(self, box: int) -> BestFrame:
        detection = self.rows["detection_id"].iat[box]
        return BestFrame(detection_id=detection, box=box - self.detections[detection].start)

    def best_of(self, boxes: Sequence[int]) -> int:
        return boxes[int(self.quality[list(boxes)].argmax())]

    def whole(self, detection: str) -> Part:
        return Part(detection_id=detection, start=0, stop=len(self.detections[detection]))

    def first_and_last(self, boxes: Sequence[int]) -> tuple[int, int]:
        """Return the earliest and the latest of these boxes."""
        timed = [box for box in boxes if not np.isnan(self.seconds[box])]
        in_order = sorted(timed, key=self.seconds.__getitem__) or boxes
        return in_order[0], in_order[-1]

    def labels(self, reading: Reading) -> np.ndarray:
        """Return each box's polyp, numbered from 1, or `DISMISSED`."""
        labels = np.full(len(self.rows), DISMISSED)
        for number, polyp in enumerate(reading.polyps, 1):
            labels[self.boxes(polyp.parts)] = number
        return labels

    def parts_by(self, labels: Sequence[Label]) -> dict[Label, list[Part]]:
        """Cut the detections wherever their boxes' label changes. Return each label's parts."""
        parts: dict[Label, list[Part]] = {}
        for name, boxes in self.detections.items():
            start = 0
            for label, run in groupby(labels[boxes.start : boxes.stop]):
                stop = start + len(list(run))
                part = Part(detection_id=name, start=start, stop=stop, seen=True, checked=True)
                parts.setdefault(label, []).append(part)
                start = stop
        return parts

    def taken_over(self, reading: Reading, made_on: "Examination") -> Reading:
        """Express a signed reading of the same boxes in these detections.

        A box that its reader never saw, since another reader added it, counts as dismissed.
        """
        if (made_on.groups_id, made_on.added) == (self.groups_id, self.added):
            return reading
        labels = pd.Series(made_on.labels(reading), made_on.rows.index)
        parts = self.parts_by(labels.reindex(self.rows.index, fill_value=DISMISSED).tolist())
        best = [made_on.rows.index[made_on.box(polyp.best)] for polyp in reading.polyps]
        polyps = tuple(
            polyp.model_copy(update={"parts": tuple(parts[number]), "best": self.place_of(box)})
            for number, (polyp, box) in enumerate(
                zip(reading.polyps, self.rows.index.get_indexer(best).tolist(), strict=True), 1
            )
        )
        dismissed = tuple(parts.get(DISMISSED, ()))
        changes = {"groups_id": self.groups_id, "polyps": polyps, "dismissed": dismissed}
        return reading.model_copy(update=changes)

    def reading_of(self, polyps: Iterable[Polyp], dismissed: Iterable[Part]) -> Reading:
        """Return a reading of this examination that nobody has signed."""
        return Reading(
            patient_id=self.heading.patient_id,
            exam_id=self.heading.exam_id,
            groups_id=self.groups_id,
            polyps=tuple(polyps),
            dismissed=tuple(dismissed),
        )

    def same_grouping(self, first: Reading, second: Reading) -> bool:
        """Whether two readings dismiss the same boxes, and make the same polyps of the rest."""
        a, b = ({tuple(self.boxes(one.parts)) for one in own.polyps} for own in (first, second))
        return a == b

    def is_begun(self, reading: Reading) -> bool:
        """Whether the reader has answered, changed or signed anything."""
        changed = reading.changed_at or not self.same_grouping(reading, self.model_reading)
        return reading.signed or bool(changed)

    def polyp_of(self, parts: Sequence[Part]) -> Polyp:
        """Make a polyp of these parts, with its entries filled from the input's columns."""
        boxes = self.boxes(parts)

        def commonest(column: str) -> str:
            counts = Counter(filter(None, map(self.texts(column).__getitem__, boxes)))
            return max(counts, key=counts.__getitem__, default="")

        return Polyp(
            parts=tuple(parts),
            best=self.place_of(self.best_of(boxes)),
            **{name: commonest(name) for name in GIVEN}
            | {"size_mm": largest_size(map(self.texts("size_mm").__getitem__, boxes))},
        )

    @cached_property
    def groups(self) -> dict[int, list[str]]:
        """The detections of each of the matcher's groups, with the likeliest polyp first."""
        groups: dict[int, list[str]] = {}
        ids = self.rows["group_id"].tolist()
        for detection, boxes in self.detections.items():
            groups.setdefault(ids[boxes.start], []).append(detection)
        return dict(sorted(groups.items(), key=lambda item: (-self.p_polyp[item[0] - 1], item[0])))

    @cached_property
    def model_reading(self) -> Reading:
        """The matcher's likely polyps, as a reading that nobody has signed."""
        polyps, doubted = [], []
        for group, detections in sorted(self.groups.items()):
            parts = [*map(self.whole, detections)]
            if self.p_polyp[group - 1] >= LIKELY:
                polyps.append(self.polyp_of(parts))
            else:
                doubted += parts
        return self.reading_of(polyps, doubted)

    def counterparts(self, reading: Reading, other: Reading) -> list[Polyp | None]:
        """For each polyp of `reading`, return the polyp of `other` that stands for the same one.

        Two do if they share boxes with each other, and with no third polyp. So the size that one
        reader gave a whole is the size of neither of another reader's halves.
        """
        labels = zip(self.labels(reading).tolist(), self.labels(other).tolist(), strict=True)
        pairs = {pair for pair in labels if DISMISSED not in pair}
        ours, theirs = (Counter(pair[side] for pair in pairs) for side in (0, 1))
        found = {a: other.polyps[b - 1] for a, b in pairs if ours[a] == theirs[b] == 1}
        return [found.get(number) for number in range(1, len(reading.polyps) + 1)]

"""The one way in for the user's frames: a cohort, detections, or a detector's boxes.

A cohort gives each frame its polyp. Detections give each frame its detection: one sighting of a
polyp whose identity is unknown. A table of boxes gives neither.

Reading has two steps. `survey` checks the rows, and `FrameTable.opened` checks the frames that they
name. Both collect problems, so that `miv check` lists exactly what other commands would refuse.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from storage.errors import InputError, by_cause, refuse
from storage.files.s3 import Place, place_of
from storage.frames.boxes import CORNERS, Box, fitted_box
from storage.tables.columns import (
    BLANK,
    DETECTION_KEYS,
    IDS,
    KEYS,
    SECONDS,
    SKETCH,
    corners_of,
    frames_of,
    natural_order,
    optional,
)
from storage.tables.examinations import examination_problems
from storage.tables.flags import confident, flag_problems, lost_sightings
from storage.tables.folders import list_folder
from storage.tables.ids import doubtful_ids
from storage.tables.inspection import Inspected, inspect_frames
from storage.tables.listing import line_of, problem_at, read_listing
from storage.tables.pictures import boxes_of, shared_images
from storage.tables.rows import Fault, parse_boxes, parse_rows, unread_boxes
from storage.wording import plural, some


class Unreadable(NamedTuple):
    """A frame that is missing or cannot be decoded, with the reason."""

    patient_id: str
    polyp_id: str
    """The polyp's id, or the detection's id if the source lists detections; empty for a box."""
    frame: int
    why: str

    @property
    def notice(self) -> str:
        owner = " / ".join(filter(None, self[:2]))
        return f"Skipped frame {self.frame} of {owner}. {self.why}"


@dataclass(frozen=True)
class FrameTable:
    """The frames of a cohort, of detections, or of a table of boxes.

    `frames` has a row per valid frame or box, sorted by key: the three keys, an absolute `path`,
    and the user's other columns. `line_of` turns a label of its index into the line in the table.
    """

    source: Place
    frames: pd.DataFrame
    listed: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Every row as the user gave it, under the same index as `frames`."""
    needs_boxes: bool = True
    """Whether a faulty box is a problem. If not, the box is ignored with a warning."""
    unreadable: tuple[Unreadable, ...] = ()
    """Frames that are listed in the source, and have been taken out of `frames`."""
    problems: tuple[str, ...] = ()
    """What stops a command, besides the unreadable frames."""
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """How the source was read, where that is no cause for doubt."""

    @property
    def is_cohort(self) -> bool:
        """Whether it was read to learn from, and not to be counted."""
        return self.frames.columns[1] == "polyp_id"

    @property
    def has_ids(self) -> bool:
        """False for a table of boxes, whose middle key is empty until detections are formed."""
        return self.frames.columns[1] in self.listed

    @property
    def patients(self) -> list[str]:
        """Every patient who is named, including those for whom nothing was flagged."""
        return sorted(set(self.listed["patient_id"]) - {""}, key=natural_order)

    @property
    def notices(self) -> tuple[str, ...]:
        """The warnings, and a line for each frame that was skipped."""
        return (*self.warnings, *(frame.notice for frame in self.unreadable))

    def valid(self) -> Self:
        """Return the table, or raise one error for all its problems."""
        refuse(self.problems, *(f"Warning: {warning}" for warning in self.warnings))
        return self

    def hashed(self, *, known: Collection[str] = (), skip_unreadable: bool = False) -> Self:
        """Like `opened`, but raise for any problem, and for unreadable frames unless skipped."""
        opened = self.opened(known=known)
        faults = [frame.why for frame in opened.unreadable]
        if opened.frames.empty:
            refuse(faults, "No frame can be read. Check the paths, and that the files are there.")
        if not skip_unreadable:
            refuse(faults, "Replace each file or correct its path, or pass --skip-unreadable.")
        if faults and not self.is_cohort:
            lost = self.frames.index.difference(opened.frames.index, sort=False)
            refuse(
                list(lost_sightings(self.frames, pd.Series(faults, lost))),
                "Skipping it could hide a polyp. Replace a frame, or remove its rows yourself.",
            )
        return opened.valid()

    def opened(self, *, known: Collection[str] = ()) -> Self:
        """Open every frame, and add `frame_hash`, `BLANK` and the times of a video's frames.

        Images whose hash is `known` are taken to be whole and not blank, and are not decoded.
        """
        rows = self.frames.assign(frame_hash=None)
        boxes = [None] * len(rows) if self.is_cohort else boxes_of(rows)
        asked = [own._replace(box=box) for own, box in zip(frames_of(rows), boxes, strict=True)]
        outcomes = dict(zip(rows.index, inspect_frames(asked, known=known), strict=True))
        unreadable = tuple(
            Unreadable(
                who, unit, frame, problem_at(self.source, line, str(outcomes[line]), file=path)
            )
            for line, who, unit, frame, path in rows.iloc[:, :4].itertuples()
            if isinstance(outcomes[line], InputError)
        )
        good = {line: seen for line, seen in outcomes.items() if isinstance(seen, Inspected)}
        seen = pd.DataFrame(list(good.values()), index=list(good), columns=Inspected._fields)
        frames = rows.loc[seen.index].assign(frame_hash=seen["frame_hash"].astype(str))
        frames[BLANK] = seen["blank"].astype(bool)
        if not self.is_cohort:
            sketched = zip(seen["sketches"], boxes_of(frames), strict=True)
            frames[SKETCH] = pd.array([own.get(box, "") for own, box in sketched], dtype=str)
        if seen["seconds"].notna().any():
            frames[SECONDS] = optional(frames, SECONDS, np.nan).fillna(seen["seconds"])
        table = replace(self, frames=frames, unreadable=unreadable)
        table = table._without_boxes(list(_misfits(frames, seen["size"])))
        return replace(
            table,
            problems=(*table.problems, *(shared_images(table.frames) if self.is_cohort else ())),
            warnings=(*table.warnings, *_blank_notices(frames)),
        )

    def _without_boxes(self, faults: list[Fault]) -> Self:
        """Add the faults as problems or, if boxes are not needed, drop those boxes and warn."""
        problems = _worded(self.source, faults)
        if self.needs_boxes or not faults:
            return replace(self, problems=(*self.problems, *problems))
        frames = self.frames.copy()
        frames.loc[[line for line, _ in faults], CORNERS] = np.nan
        ignored = f"Ignored the box in {plural(len(faults), 'row')}, as these settings use none."
        return replace(self, frames=frames, warnings=(*self.warnings, ignored, *by_cause(problems)))


def locate(source: str | Place) -> Place:
    """Return a table's or a folder's absolute path, or its address on S3.

    A symlink to a table is not followed, because frame paths are relative to the link's folder.
    """
    path = place_of(source, of="cohort")
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def read_cohort(
    source: str | Place,
    *,
    needs_boxes: bool = True,
    needs_ids: bool = True,
    exact_ids: bool = False,
) -> FrameTable:
    """Read a table with `polyp_id`, or a folder `patient/polyp/*.jpg`. No frame is opened."""
    return survey(
        source, KEYS, needs_boxes=needs_boxes, needs_ids=needs_ids, exact_ids=exact_ids
    ).valid()


def read_detections(
    source: str | Place, *, exact_ids: bool = False, min_confidence: float | None = None
) -> FrameTable:
    """Read what is to be counted: a table of boxes or of detections, or a folder of detections."""
    return survey(
        source, DETECTION_KEYS, exact_ids=exact_ids, min_confidence=min_confidence
    ).valid()


def survey(
    source: str | Place,
    keys: list[str] | None = None,
    *,
    needs_boxes: bool = True,
    needs_ids: bool = False,
    exact_ids: bool = False,
    min_confidence: float | None = None,
) -> FrameTable:
    """Read the valid rows or files, and note a problem for each other one.

    keys: `KEYS` to read a cohort, or `DETECTION_KEYS`. By default a folder or a table with
        `polyp_id` is a cohort
    needs_boxes: whether a cohort's faulty box is a problem. In what is counted it always is
    needs_ids: whether a table must have the middle key
    exact_ids: whether ids that look alike, or like a missing value, are meant as they are written
    min_confidence: rows that are counted are set aside if their confidence is lower
    """
    path = locate(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a table, or a folder of frames.")
    if path.is_dir():
        listed, remarks = list_folder(path, keys := keys or KEYS)
        frames, box_faults = listed.sort_values(keys), list[Fault]()
    else:
        # Detections may stand in for a cohort's polyps, but not the reverse.
        ids = keys[1:2] if keys == DETECTION_KEYS or (keys and needs_ids) else IDS
        listed, remarks = read_listing(path, ids, needs_ids=needs_ids)
        keys = keys or (KEYS if "polyp_id" in listed else DETECTION_KEYS)
        frames, faults, doubts = parse_rows(listed, keys, path.parent)
        frames, box_faults = parse_boxes(frames)
        # Rows with equal keys are ordered by content too, so the table's order changes nothing.
        ties = [column for column in ("camera", "path", *CORNERS) if column in frames]
        frames = frames[list(dict.fromkeys([*keys, "path", *frames]))].sort_values(keys + ties)
        remarks.problems += _worded(path, faults)
        remarks.warnings += [*_worded(path, doubts), *unread_boxes(listed)]
    if not exact_ids:
        remarks.problems += doubtful_ids(path, listed)
    if min_confidence is not None:
        frames, notice = confident(path, frames, min_confidence)
        remarks.warnings.append(notice)
    if keys == DETECTION_KEYS:
        remarks.problems += [*flag_problems(path, frames), *examination_problems(path, listed)]
    return FrameTable(
        path,
        frames,
        listed,
        needs_boxes or keys == DETECTION_KEYS,
        problems=tuple(remarks.problems),
        warnings=tuple(by_cause(remarks.warnings)),
        notes=tuple(remarks.notes),
    )._without_boxes(box_faults)


def _blank_notices(frames: pd.DataFrame) -> Iterator[str]:
    for patient, own in frames[frames[BLANK]].groupby("patient_id"):
        places = list(dict.fromkeys(map(str, frames_of(own))))
        yield (
            f"Patient {patient} has {plural(len(places), 'blank frame')} (black, white or noise), "
            f"which cannot be compared with others. Check the files: {some(places)}"
        )


def _misfits(frames: pd.DataFrame, sizes: pd.Series) -> Iterator[Fault]:
    for line, corners, size in zip(frames.index, corners_of(frames).tolist(), sizes, strict=True):
        try:
            if not math.isnan(corners[0]):
                fitted_box(Box(*corners), size)
        except InputError as error:
            yield line, str(error)


def _worded(source: Place, faults: list[Fault]) -> list[str]:
    return [problem_at(source, *fault) for fault in sorted(faults, key=lambda f: line_of(f[0]))]

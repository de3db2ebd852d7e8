"""Checks that apply only to what is counted: a detector's boxes, or detections."""

from collections.abc import Iterator

import pandas as pd

from storage.errors import InputError, Problem, refuse
from storage.files.s3 import Place
from storage.tables.boxes import MOST_MISSED
from storage.tables.columns import EXAM_ID, optional, read_numbers, streams_of
from storage.tables.listing import problem_at
from storage.wording import plural

MAX_BOXES = 50_000
"""The most boxes of one examination, or if the table gives the detections, the most of those."""


def flag_problems(source: Place, frames: pd.DataFrame) -> Iterator[str]:
    """Report patients with too many boxes, and confidences that are on no usual scale."""
    patients = frames.groupby([frames["patient_id"], optional(frames, EXAM_ID)])["detection_id"]
    is_given = (frames["detection_id"] != "").any()
    sizes, unit = (patients.nunique(), "detections") if is_given else (patients.size(), "boxes")
    for (patient, _), size in sizes[sizes > MAX_BOXES].items():
        yield (
            f"{source}: patient {patient} has {size:,} {unit}, over the limit of {MAX_BOXES:,}. "
            "Set the least sure aside with --min-confidence."
        )
    values = read_numbers(optional(frames, "confidence")).dropna()
    if not (values.between(0, 1).all() or (values.between(1, 100) | (values == 0)).all()):
        yield (
            f"{source}: confidence runs from {values.min():g} to {values.max():g}. Give all from 0 "
            "to 1, or all in per cent. To have every box taken as a polyp, remove the column."
        )


def confident(source: Place, frames: pd.DataFrame, least: float) -> tuple[pd.DataFrame, str]:
    """Set aside the rows whose confidence is below `least`, and say so. A row with none stays."""
    if "confidence" not in frames and len(frames):
        raise InputError(f"--min-confidence needs a column confidence, which {source} lacks.")
    cells = optional(frames, "confidence")
    confidence = read_numbers(cells)
    refuse(
        [
            problem_at(source, line, f"confidence is {cell!r}. Give a number, such as 0.85.")
            for line, cell in cells[confidence.isna() & (cells != "")].sort_index().items()
        ]
    )
    if not least >= 0 or least > 1 >= confidence.max():
        raise InputError(f"--min-confidence is {least:g}. Give a number from 0 to 1, such as 0.5.")
    low = confidence < least
    notice = (
        f"Set aside {int(low.sum()):,} of {plural(len(frames), 'row')}, "
        f"whose confidence is below {least:g}."
    )
    return frames[~low], Problem(notice, "set aside")


def lost_sightings(frames: pd.DataFrame, faults: pd.Series) -> Iterator[str]:
    """Name each detection, or each run of flagged frames, of which no frame can be read.

    faults: why each unreadable row is so, under its label in `frames`
    """
    rows = frames.assign(stream=streams_of(frames), why=faults).sort_values("frame", kind="stable")
    is_given = rows["detection_id"] != ""
    given = rows.assign(exam=optional(rows, EXAM_ID))[is_given]
    for (patient, _, detection), own in given.groupby(["patient_id", "exam", "detection_id"]):
        if own["why"].notna().all():
            why = own["why"].iloc[0]
            yield f"Detection {detection} of patient {patient} has no readable frame. {why}"
    for (patient, _), own in rows[~is_given].groupby(["patient_id", "stream"]):
        for _, run in own.groupby((own["frame"].diff() > MOST_MISSED + 1).cumsum()):
            if run["why"].notna().all():
                frame, why = run[["frame", "why"]].iloc[0]
                yield f"Frame {frame} of patient {patient} has no readable frame near it. {why}"

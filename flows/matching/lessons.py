"""What `calibrate` learns from: tables, and the signed examinations of results."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from flows.matching.parts import MatcherParts
from flows.runtime.progress import tell, warn
from miv.clinic.cases.case import Case
from miv.clinic.cases.result import Result, is_result
from miv.clinic.counting.grouper import needed_rows
from miv.clinic.counting.looking import originals
from miv.clinic.findings.tables import labelled_boxes
from storage.errors import InputError, refuse
from storage.tables.boxes import Boxes
from storage.tables.columns import BLANK, EXAM_ID, GUESSED, SKETCH, optional
from storage.tables.frame_table import read_cohort, read_detections
from storage.tables.pictures import picture_hashes, shared_images, shared_rows
from storage.tables.rows import is_false
from storage.wording import plural, some

EXAMINATION = "examination_number"
"""Added to the rows: equal for those of one examination."""


def read_lessons(
    sources: Sequence[Path],
    parts: MatcherParts,
    *,
    detections: bool,
    skip_unreadable: bool,
    exact_ids: bool,
) -> pd.DataFrame:
    """Return the rows to learn from, as a cohort. Without labels, `GUESSED` is set.

    The embeddings that results hold are put into the matcher's cache.
    """
    tables = []
    for number, source in enumerate(sources):
        if is_result(source):
            rows = _signed_rows(Result.open(source, tell=tell), parts)
        else:
            rows = _table_rows(source, parts, detections, skip_unreadable, exact_ids)
        tables.append(
            rows.assign(**{EXAMINATION: f"{number} " + optional(rows, EXAM_ID).fillna("")})
        )
    if len({GUESSED in rows for rows in tables}) > 1:
        raise InputError(
            "Some of these have labels, and some have none. Give only those that have labels."
        )
    frames = pd.concat(tables, ignore_index=True)
    frames = frames.fillna(dict.fromkeys(frames.select_dtypes("str"), ""))
    frames = _unseen(frames[~shared_rows(frames)], parts, some(list(map(str, sources))))
    return frames.assign(**{EXAMINATION: frames.groupby(["patient_id", EXAMINATION]).ngroup()})


def _table_rows(
    source: Path, parts: MatcherParts, detections: bool, skip_unreadable: bool, exact_ids: bool
) -> pd.DataFrame:
    has_crops = parts.spec.view != "frame"
    listed = (
        read_detections(source, exact_ids=exact_ids)
        if detections
        else read_cohort(source, needs_boxes=has_crops, needs_ids=False, exact_ids=exact_ids)
    )
    given = listed.hashed(skip_unreadable=skip_unreadable)
    for notice in given.notices:
        warn(notice)
    frames = given.frames[~given.frames[BLANK]]
    if frames.empty:
        raise InputError(f"{source} has no frame that shows anything to learn from.")
    if not given.is_cohort:  # The validator has checked a cohort for this.
        refuse(list(shared_images(frames)))
    if given.is_cohort and given.has_ids:
        return frames
    each = (own for _, own in frames.groupby(["patient_id", optional(frames, EXAM_ID)]))
    frames = pd.concat(own.iloc[needed_rows(Boxes.of(own))] for own in each)
    return frames.assign(polyp_id=np.where(is_false(frames), "", "unknown"), **{GUESSED: True})


def _signed_rows(result: Result, parts: MatcherParts) -> pd.DataFrame:
    if not (signed := [case for case in result.cases() if case.finding]):
        raise InputError(
            f"{result.folder} has no signed examination to learn from. Sign some in `miv review`."
        )
    parts.cache.take_over(case.folder for case in signed)
    if not (tables := [rows for rows in _labelled(signed, parts) if len(rows)]):
        raise InputError(f"The signed examinations in {result.folder} have no box to learn from.")
    return pd.concat(tables)


def _labelled(cases: Sequence[Case], parts: MatcherParts) -> Iterator[pd.DataFrame]:
    """Yield each examination's signed boxes: those with stored embeddings, if it has any."""
    for case in cases:
        rows = labelled_boxes(case.outcome())
        if "frame_hash" not in rows:
            warn(
                f"Left out patient {case.heading}, whose frames could not be read when the result "
                "was upgraded. To use it, calibrate on the cohort of `miv apply-review --out`."
            )
            continue
        rows = rows[~rows[BLANK].astype(bool)]
        _lend_to_repeats(case.flags().rows, rows[rows["polyp_id"] == ""], parts)
        is_stored = parts.holds(rows)
        yield rows[is_stored] if is_stored.any() else rows


def _lend_to_repeats(rows: pd.DataFrame, dismissed: pd.DataFrame, parts: MatcherParts) -> None:
    """Give dismissed repeats the embeddings that they were counted with.

    Left out, they would make false alarms seem shorter than they are.
    """
    pictures, stored = picture_hashes(rows, parts.spec.view), parts.cache.earlier
    lenders = pictures[originals(Boxes.of(rows), optional(rows, SKETCH))]
    lender_of = dict(zip(pictures.flat, lenders.flat, strict=True))
    for picture in picture_hashes(dismissed, parts.spec.view).flat:
        if (lender := lender_of.get(picture)) in stored:
            stored.setdefault(picture, stored[lender])


def _unseen(frames: pd.DataFrame, parts: MatcherParts, sources: str) -> pd.DataFrame:
    """Return the rows of the patients whom the matcher has never seen.

    It counts its own training patients too well, so they would give too bold a threshold.
    """
    seen = frames.loc[parts.files.has_seen(frames["frame_hash"]), "patient_id"].unique().tolist()
    if (frames := frames[~frames["patient_id"].isin(seen)]).empty:
        raise InputError(
            f"The matcher was made from frames of every patient in {sources}, so they cannot "
            "test it. Give other patients, or calibrate a matcher that has not seen these."
        )
    if seen:
        warn(
            f"Left out {plural(len(seen), 'patient')} whose frames the matcher was made from "
            f"({some(seen)}). To use them, calibrate a matcher that has not seen them."
        )
    return frames

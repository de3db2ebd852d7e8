"""Reviewed examinations as tables."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from miv.clinic.findings.examination import DISMISSED
from miv.clinic.findings.outcomes import Outcome
from miv.clinic.findings.readings import WORDS
from miv.clinic.findings.referral import largest_size
from storage.frames.boxes import CORNERS
from storage.frames.video import is_video
from storage.tables.columns import ADDED, EXAM_ID, IDS, IS_POLYP, KEYS, SECONDS, optional
from storage.tables.examinations import Heading
from storage.tables.pictures import shared_rows

POLYP_COLUMNS = [
    *("group_id", "detections", "boxes", "first_time", "last_time", "size_mm"),
    *(*WORDS, "best_detection", "best_frame", "best_path"),
]
FINDING_COLUMNS = ["reader", "signed_at", "polyps", "largest_mm", "referral"]

Row = list[Any]


class Tables(NamedTuple):
    """The reviewed result. Only `counts` and `groups` list the examinations with no finding."""

    counts: pd.DataFrame
    groups: pd.DataFrame
    polyps: pd.DataFrame
    findings: pd.DataFrame
    dismissed: pd.DataFrame
    cohort: pd.DataFrame
    """Only signed examinations, so that no matcher learns from its own guesses."""


def tabulate(outcomes: Sequence[Outcome]) -> Tables:
    """Lay the outcomes out as tables."""
    headings = [outcome.examination.heading for outcome in outcomes]
    signed = [outcome for outcome in outcomes if outcome.has_finding]
    polyps = [(one.examination.heading, row) for one in signed for row in polyp_rows(one)]
    boxes_of = [_reviewed_boxes(outcome) for outcome in outcomes]
    reviewed = pd.concat(boxes_of, ignore_index=True)
    boxes = _own_columns(reviewed)
    is_signed = np.repeat([one.has_finding for one in outcomes], list(map(len, boxes_of)))
    ids = ["patient_id", *([EXAM_ID] if _has_exam_ids(headings) else [])]
    return Tables(
        counts=with_ids(pd.DataFrame(map(_count, outcomes, boxes_of)), headings),
        groups=boxes.reindex(columns=[*ids, "detection_id", "group_id"]).drop_duplicates(),
        polyps=table_of(polyps, POLYP_COLUMNS, among=headings),
        findings=table_of(
            [(one.examination.heading, finding_row(one)) for one in signed],
            FINDING_COLUMNS,
            among=headings,
        ),
        dismissed=boxes[boxes["group_id"].isna() & is_signed].drop(columns="group_id"),
        cohort=_cohort(
            boxes[is_signed].drop(_filed_twice(reviewed[is_signed])),
            renumber=not all(one.examination.formed_detections for one in signed),
        ),
    )


def table_of(
    rows: Sequence[tuple[Heading, Row]], columns: Sequence[str], *, among: Sequence[Heading]
) -> pd.DataFrame:
    """Make a table of rows that each belong to an examination. See `with_ids`."""
    table = pd.DataFrame([row for _, row in rows], columns=columns)
    return with_ids(table, [heading for heading, _ in rows], among=among)


def with_ids(
    table: pd.DataFrame, headings: Sequence[Heading], *, among: Sequence[Heading] = ()
) -> pd.DataFrame:
    """Put each row's `patient_id` in front, and its `exam_id` if any examination has one."""
    names = ["patient_id", *([EXAM_ID] if _has_exam_ids(among or headings) else [])]
    ids = {name: [getattr(heading, name) for heading in headings] for name in names}
    return pd.concat([pd.DataFrame(ids, table.index, dtype=str), table], axis=1)


def _has_exam_ids(headings: Sequence[Heading]) -> bool:
    return any(heading.exam_id for heading in headings)


def _detection_names(outcome: Outcome) -> list[str]:
    """Return each box's detection. The parts of a cut `d4` become `d4.1` and `d4.2`."""
    own = outcome.examination
    labels, names = own.labels(outcome.reading), own.rows["detection_id"].tolist()
    taken = set(own.detections)
    for detection, boxes in own.detections.items():
        runs = np.split(np.array(boxes), np.flatnonzero(np.diff(labels[boxes])) + 1)
        fresh = (name for n in count(1) if (name := f"{detection}.{n}") not in taken)
        for run, name in zip(runs if len(runs) > 1 else [], fresh, strict=False):
            names[run[0] : run[-1] + 1] = [name] * len(run)
    return names


def _reviewed_boxes(outcome: Outcome) -> pd.DataFrame:
    """Return an examination's rows with their detections and groups after the review."""
    rows, labels = outcome.examination.rows, outcome.examination.labels(outcome.reading)
    reviewed = rows.assign(
        detection_id=pd.Series(_detection_names(outcome), rows.index, dtype=str),
        group_id=pd.Series(labels, rows.index, dtype="Int64").mask(labels == DISMISSED),
    )
    # A box that a reader added and then dismissed is no false alarm of the detector's.
    return reviewed[(labels != DISMISSED) | ~rows["detection_id"].isin(outcome.examination.added)]


def labelled_boxes(outcome: Outcome) -> pd.DataFrame:
    """Return the flagged boxes of a signed examination, with a `polyp_id` unless dismissed."""
    rows = _reviewed_boxes(outcome)
    rows = rows[~rows["detection_id"].isin(outcome.examination.added)]
    polyps = rows["group_id"].astype("string").fillna("").astype(str)
    return rows.drop(columns="group_id").assign(polyp_id=polyps)


def _own_columns(boxes: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns that the product added, and keep a video's times as `time`."""
    if SECONDS in boxes:
        given = optional(boxes, "time").fillna("").astype(str)
        known = boxes[SECONDS].map(lambda second: "" if pd.isna(second) else f"{second:.4f}")
        boxes = boxes.assign(time=given.where(given != "", known.astype(str)))
    return boxes.drop(columns=ADDED, errors="ignore")


def _filed_twice(boxes: pd.DataFrame) -> pd.Index:
    """Return the rows whose image lies in two polyps or patients, which training would refuse."""
    hashed = boxes[optional(boxes, "frame_hash") != ""]
    if hashed.empty:
        return hashed.index
    polyps = _in_exam(hashed, hashed["group_id"].fillna(DISMISSED))
    return hashed.index[shared_rows(hashed.assign(polyp_id=polyps))]


def _in_exam(boxes: pd.DataFrame, ids: pd.Series) -> pd.Series:
    """Put the examination before each id, since two of one patient number theirs alike."""
    exams, names = optional(boxes, EXAM_ID).fillna("").astype(str), ids.astype("string").fillna("")
    return names.mask((exams != "") & (names != ""), exams + "/" + names).astype(str)


def _count(outcome: Outcome, boxes: pd.DataFrame) -> dict[str, object]:
    # Until there is a finding, a box in no group is only doubted by the matcher.
    dismissed = boxes.loc[boxes["group_id"].isna(), "detection_id"]
    return {
        "detections": boxes.loc[boxes["group_id"].notna(), "detection_id"].nunique(),
        "polyps": len(outcome.reading.polyps),
        "polyps_before": len(outcome.examination.model_reading.polyps),
        "review": outcome.status,
        "dismissed": dismissed.nunique() if outcome.has_finding else 0,
    }


def polyp_rows(outcome: Outcome) -> Iterator[Row]:
    """Yield each polyp's values for `POLYP_COLUMNS`."""
    own, names = outcome.examination, _detection_names(outcome)
    for number, polyp in enumerate(outcome.reading.polyps, 1):
        boxes, best = own.boxes(polyp.parts), own.box(polyp.best)
        yield [
            number,
            len({names[box] for box in boxes}),
            len(boxes),
            *(own.times[box] for box in own.first_and_last(boxes)),
            largest_size([polyp.size_mm]),
            *(getattr(polyp, name) for name in WORDS),
            *(names[best], int(own.rows["frame"].iat[best]), own.rows["path"].iat[best]),
        ]


def finding_row(outcome: Outcome) -> Row:
    """Return the values for `FINDING_COLUMNS`."""
    reading, rule = outcome.reading, outcome.examination.rule
    signed = [outcome.readers, outcome.signed_at]
    return [*signed, len(reading.polyps), outcome.largest_mm, rule.outcome(reading.sizes)]


def _cohort(boxes: pd.DataFrame, *, renumber: bool) -> pd.DataFrame:
    """Build a cohort with one polyp per group. A dismissed box is in none, and `is_polyp` says no.

    With `renumber`, an image's `frame` counted within its detection. It then counts within the
    polyp, and the old number becomes `detection_frame`.
    """
    rows = boxes.drop(columns="polyp_id", errors="ignore").rename(columns={"group_id": "polyp_id"})
    rows = rows.sort_values(KEYS[:2], kind="stable")
    rows = rows.assign(**{name: _in_exam(rows, rows[name]) for name in IDS})
    rows[IS_POLYP] = np.where(rows["polyp_id"] == "", "no", "yes")
    is_image = ~rows["path"].map(is_video).astype(bool)
    if renumber and is_image.any():
        in_polyp = rows.groupby(KEYS[:2]).cumcount() + 1
        rows = rows.assign(
            detection_frame=rows["frame"], frame=rows["frame"].mask(is_image, in_polyp)
        )
    first = [*KEYS, "path"]
    # A detector can report one box twice, which a cohort may not.
    rows = rows.drop_duplicates([*first, *{EXAM_ID, "camera", *CORNERS} & {*rows}])
    return rows[first + [column for column in rows if column not in first]]

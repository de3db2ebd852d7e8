"""Dividing a study's rows into subgroups, by a column that its cohort has now or had then."""

from pathlib import Path

import pandas as pd

from flows.runtime.progress import tell
from miv.verification.results.subgroups import subgroups_of
from storage.errors import InputError
from storage.importers.embeddings import read_keys
from storage.tables.columns import EXAM_ID, GUESSED, KEYS, own_columns
from storage.tables.frame_table import survey
from storage.tables.spreadsheets import named_in
from storage.workspace.studies import StudyRecord

_STREAM = ["camera", "recording", EXAM_ID]  # Each may number its frames from the start.


def study_subgroups(record: StudyRecord, column: str) -> pd.Series:
    """Name the subgroup of each of a study's rows.

    A column may be added or corrected after training, so the cohort's table is read again. The
    study's own copy serves for the rows and columns that the table no longer has.
    """
    frames = record.frames
    try:
        now = _listed_now(record)
    except InputError as error:
        if not named_in([column], frames.columns):
            raise InputError(
                f"The study has no column {column!r}, and its cohort cannot be read again: {error}"
            ) from None
        tell("The cohort cannot be read, so the subgroups are those that it had in training.")
        return subgroups_of(frames, column)
    keys = [key for key in (*KEYS, *_STREAM) if key in now and key in frames]
    if GUESSED in frames:
        keys.remove("polyp_id")
    found = frames[keys].merge(now.drop_duplicates(keys), "left", keys).set_axis(frames.index)
    columns = {name: found[name] for name in own_columns(now) if name not in frames}
    for name in named_in([column], frames.columns.intersection(own_columns(now))):
        columns[name] = found[name].fillna(frames[name])
    return subgroups_of(frames.assign(**columns), column)


def _listed_now(record: StudyRecord) -> pd.DataFrame:
    """Read the cohort's rows, without opening a frame or refusing a row that has gone wrong."""
    if (record.frames["path"] == "").all():  # Its embeddings were imported.
        return read_keys(Path(record.cohort))
    return survey(record.cohort, KEYS, needs_boxes=False, exact_ids=True).frames

"""`miv calibrate`: write a copy of a matcher that is adjusted to a new site."""

from pathlib import Path

import numpy as np
import pandas as pd

from flows.matching.description import CalibrationRecord
from flows.matching.model_card import render_model_card
from flows.matching.parts import MatcherParts
from flows.runtime.progress import warn
from miv.counting.fitting.calibration import (
    Calibration,
    all_polyps,
    calibrate_labelled,
    calibrate_on_boxes,
)
from miv.counting.fitting.examinations import Labelled, one_thread
from miv.counting.tables import compared_rows
from storage.cohorts.cohort import blank_notices, keys_of, read_cohort, read_detections
from storage.cohorts.columns import BLANK, KEYS
from storage.errors import InputError
from storage.workspace.matchers import short_hashes, write_matcher
from storage.workspace.outputs import check_output, replacing_output


def calibrate(
    source: Path, matcher: Path, out: Path, *, detections: bool, device: str, skip_unreadable: bool
) -> Calibration:
    """Calibrate on a cohort, or on unlabelled boxes or detections. Write the matcher to `out`."""
    old, new = (folder.expanduser().resolve() for folder in (matcher, out))
    if new.is_relative_to(old) or old.is_relative_to(new):
        raise InputError(f"{out} would change the old matcher. Name a folder beside it.")
    folder, labelled = check_output("calibration", out), not detections and keys_of(source) == KEYS
    parts = MatcherParts(matcher, device)
    crops = parts.description.encoder.view != "frame"
    given = read_cohort(source, needs_boxes=crops) if labelled else read_detections(source)
    given = given.hashed(skip_unreadable=skip_unreadable)
    for notice in (*given.warnings, *blank_notices(given), *(f.notice for f in given.unreadable)):
        warn(notice)
    frames = given.frames[~given.frames[BLANK]]
    if frames.empty:
        raise InputError(f"{source} has no frame that shows anything, so nothing can be learned.")

    if given.has_ids and not labelled:
        patients = frames.groupby("patient_id")
        frames = pd.concat(
            [own.iloc[np.sort(compared_rows(own, parts.rule))] for _, own in patients]
        )
    embeddings = parts.embed_all(frames)
    with one_thread():
        if labelled:
            cohort, polyps = Labelled.of(frames), all_polyps(frames)
            calibration = calibrate_labelled(parts.rule, parts.head, embeddings, cohort, polyps)
        else:
            calibration = calibrate_on_boxes(parts.rule, frames, embeddings)

    with replacing_output("calibration", folder, {"matcher": parts.files.identity}) as draft:
        _write(parts, calibration, frames, draft)
    return calibration


def _write(
    parts: MatcherParts, calibration: Calibration, frames: pd.DataFrame, folder: Path
) -> None:
    files, before, (rule, adjusted, lacking) = parts.files, parts.description, calibration
    outdated = before.calibration.lacking if before.calibration else []
    # The study's warnings are about its threshold. If nothing is lacking, that has been refitted.
    kept = [warning for warning in before.warnings if warning not in outdated and lacking]
    record = CalibrationRecord(
        patients=frames["patient_id"].nunique(),
        frames=len(frames),
        adjusted=adjusted,
        lacking=lacking,
    )
    description = before.model_copy(
        update={
            "guard": rule.guard,
            "scorings": dict(rule.scorings),
            "warnings": [*kept, *lacking],
            "calibration": record,
        }
    )
    write_matcher(
        folder,
        description.model_dump(mode="json"),
        encoders=files.encoders,
        graphs=files.graphs() or parts.encoder.graphs,
        head=files.head(),
        site=rule.site.to_arrays(),
        seen=np.r_[files.seen(), short_hashes(frames["frame_hash"])],
        card=render_model_card(description),
        copy_of=files,
    )

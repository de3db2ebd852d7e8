"""`miv calibrate`: write a copy of a matcher that is adjusted to a new site, where that helps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from flows.matching.description import CalibrationRecord
from flows.matching.examples import examples_of, with_mucosa
from flows.matching.lessons import EXAMINATION, read_lessons
from flows.matching.model_card import render_model_card
from flows.matching.parts import MatcherParts
from flows.runtime.progress import tell
from miv.clinic.counting.fitting import choice
from miv.clinic.counting.fitting.examples import Examples
from miv.clinic.counting.threads import one_thread
from miv.settings import ENOUGH_PATIENTS
from storage.errors import InputError
from storage.frames.sources import is_readable
from storage.tables.columns import frames_of
from storage.wording import plural
from storage.workspace.matchers import short_hashes, write_matcher
from storage.workspace.outputs import check_output, replacing_output


class Calibrated(NamedTuple):
    """What `calibrate` did."""

    record: CalibrationRecord
    figures: pd.DataFrame
    """Each figure before and after, on patients that the new parts were not fitted to."""


def calibrate(
    sources: Sequence[Path],
    matcher: Path | None,
    out: Path,
    *,
    detections: bool,
    device: str,
    skip_unreadable: bool,
    exact_ids: bool,
) -> Calibrated:
    """Calibrate on results and cohorts, or on unlabelled boxes. Write the matcher to `out`."""
    parts, new = MatcherParts(matcher, device), out.expanduser().resolve()
    if new.is_relative_to(old := parts.files.folder.resolve()) or old.is_relative_to(new):
        raise InputError(
            f"--out {out} overlaps the matcher that is calibrated. Name another folder."
        )
    folder = check_output("calibration", out)
    frames = read_lessons(
        sources, parts, detections=detections, skip_unreadable=skip_unreadable, exact_ids=exact_ids
    )
    examples, has_crops = _examples(frames, parts)
    share, rng = parts.description.hidden_share, np.random.default_rng(0)
    with one_thread():
        examples = examples.guessed(parts.grouper) if examples.is_guessed else examples
        done = choice.calibrate(examples, parts.grouper, has_crops=has_crops, share=share, rng=rng)
    record = CalibrationRecord(
        patients=frames["patient_id"].nunique(),
        frames=len(frames),
        adjusted=_adjusted(done, examples),
        lacking=_lacking(done, examples),
    )
    # The study's warnings are about its threshold, which enough labelled patients have set anew.
    is_checked = done.has_new_likeness and not record.lacking
    with replacing_output(
        "calibration", folder, {"matcher": parts.files.identity}, tell=tell
    ) as draft:
        _write(
            parts,
            done,
            record,
            frames if done.before else frames[:0],
            draft,
            warnings=[] if is_checked else parts.description.warnings,
        )
    scores = {"before": done.before, "after": done.after}
    figures = pd.DataFrame({name: own.figures for name, own in scores.items() if own})
    return Calibrated(record, figures.rename_axis("figure").reset_index())


def _examples(frames: pd.DataFrame, parts: MatcherParts) -> tuple[Examples, bool]:
    """Return the examples, and whether they can teach a new probe of crops.

    That takes boxes on the mucosa beside polyps, and so frames that have not been archived.
    """
    examples = examples_of(frames.assign(patient_id=frames[EXAMINATION]), parts.embed_all(frames))
    persons = frames.drop_duplicates(EXAMINATION)["patient_id"]
    examples = replace(examples, person=pd.factorize(persons)[0])
    if parts.spec.view == "frame" or (readable := _readable_polyps(frames)).eq("").all():
        return examples, False
    return with_mucosa(examples, frames.assign(polyp_id=readable), parts.embed), True


def _readable_polyps(frames: pd.DataFrame) -> pd.Series:
    """Return `polyp_id`, emptied where the file is gone or is now another examination's."""
    readable = pd.Series("", frames.index)
    for _, rows in frames[frames["polyp_id"] != ""].groupby([EXAMINATION, "path"]):
        if is_readable(frames_of(rows.head(1))[0]):
            readable[rows.index] = rows["polyp_id"]
    return readable


def _adjusted(done: choice.Calibration, examples: Examples) -> list[str]:
    if not done.before:
        return ["Kept the matcher as it was."]
    likeness = (
        "Corrected for how this site's frames look."
        if examples.is_guessed
        else "Corrected for how this site's frames look, and learned anew when to merge."
    )
    said = [
        likeness
        if done.has_new_likeness
        else "Kept how detections are merged: a new fit was no better.",
        "Frames like these now count as familiar.",
    ]
    if done.has_new_belief:
        said.append("Learned anew which groups are polyps.")
    elif examples.alarms:
        said.append("Kept how false alarms are told from polyps: a new fit was no better.")
    return said


def _lacking(done: choice.Calibration, examples: Examples) -> list[str]:
    polyps = examples.polyps_per_patient()
    if not done.before:
        return [
            f"The data has polyps of {plural(examples.persons_with_polyps, 'patient')}. It takes "
            f"{choice.FEWEST_PATIENTS} to tell whether a change helps. Calibrate again with more."
        ]
    if examples.is_guessed:
        return [
            "The detections are unlabelled, so the threshold is unchanged. Review a few patients, "
            "and calibrate on their result."
        ]
    if (several := int((polyps > 1).sum())) < ENOUGH_PATIENTS:
        return [
            f"Only {plural(several, 'patient')} had several polyps, so the threshold for a merge "
            f"was not lowered. Calibrate again when {ENOUGH_PATIENTS} have."
        ]
    return []


def _write(
    parts: MatcherParts,
    done: choice.Calibration,
    record: CalibrationRecord,
    frames: pd.DataFrame,
    folder: Path,
    *,
    warnings: list[str],
) -> None:
    files, changes = (
        parts.files,
        {"rule": done.grouper.rule, "warnings": warnings, "calibration": record},
    )
    # The copy holds its encoder's weights, so that it needs no network.
    description = parts.description.model_copy(update=changes | {"revision": None})
    write_matcher(
        folder,
        description.model_dump(mode="json"),
        encoders=parts.weights,
        head=files.head(),
        site=done.grouper.site.to_arrays(),
        seen=np.r_[files.seen(), short_hashes(frames["frame_hash"])],
        card=render_model_card(description),
        copy_of=files,
    )

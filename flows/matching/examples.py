"""A cohort's rows as examples to fit or score a grouper on."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from torch import Tensor

from miv.clinic.counting.fitting.examples import UNFLAGGED, Examples
from miv.simulation.cameras import stray_box
from miv.simulation.recordings import FALSE, Simulator
from miv.verification.design.design import evenly_spaced
from storage.frames.boxes import CORNERS
from storage.frames.sources import FrameReader
from storage.tables.boxes import Boxes
from storage.tables.columns import GUESSED, corners_of, frames_of, optional

_MOST_MUCOSA = 512


def examples_of(frames: pd.DataFrame, embeddings: Tensor) -> Examples:
    """Read rows that have a `polyp_id`, which is empty for a false box. They are of one site."""
    patient, is_false = pd.factorize(frames["patient_id"])[0], frames["polyp_id"] == ""
    polyp = np.where(is_false, FALSE, frames.groupby(["patient_id", "polyp_id"]).ngroup())
    boxes = Boxes.of(frames)
    simulator = Simulator(boxes, polyp, np.random.default_rng(0))
    alarms = [
        len(simulator.scenes(rows)[1]) for rows in frames.groupby("patient_id").indices.values()
    ]
    is_guessed = bool(optional(frames, GUESSED, False).any())
    return Examples(
        boxes, embeddings, patient, polyp, 0 * patient, is_guessed, float(np.mean(alarms))
    )


def with_unflagged(
    examples: Examples, rows: np.ndarray, embeddings: Tensor | None, *, is_false: bool
) -> Examples:
    """Add other embeddings of these rows, which teach how things look but are in no recording."""
    if embeddings is None:
        return examples
    count = len(examples.polyp)
    more = examples.where(np.r_[np.arange(count), rows])
    more.embeddings[count:], more.site[count:] = embeddings, UNFLAGGED
    more.polyp[count:] = FALSE if is_false else more.polyp[count:]
    return more


def with_mucosa(
    examples: Examples, frames: pd.DataFrame, embed: Callable[[pd.DataFrame], Tensor | None]
) -> Examples:
    """Add false boxes beside the polyps, if there are false alarms for a probe to learn from.

    False alarms lie in other frames than polyps, so a probe could otherwise learn to tell those
    frames apart. The first rows of `examples` are the `frames`.
    """
    corners, rng = corners_of(frames), np.random.default_rng(0)
    true = np.flatnonzero((frames["polyp_id"] != "").to_numpy() & np.isfinite(corners[:, 0]))
    rows, found = true[evenly_spaced(len(true), _MOST_MUCOSA * bool(examples.alarms))], {}
    with FrameReader() as reader:
        for row, frame in zip(rows, frames_of(frames.iloc[rows]), strict=True):
            taken = corners[(frames["frame_hash"] == frame.frame_hash).to_numpy()]
            if (box := stray_box(reader.read(frame).size, taken, rng)) is not None:
                found[row] = box
    if not found:
        return examples
    beside = frames.iloc[list(found)].assign(
        **dict(zip(CORNERS, np.transpose(list(found.values())), strict=True))
    )
    return with_unflagged(examples, np.array(list(found)), embed(beside), is_false=True)

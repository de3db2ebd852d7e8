"""Turning a pretraining's table of frames into what it learns from, and what it is checked on."""

import numpy as np
import pandas as pd
from torch import Tensor

from features.pretraining.material import NO_CLIP, Check, PretrainingFrames
from features.settings import View
from flows.planning.encoders import passages_of
from miv.verification.design.design import evenly_spaced
from miv.verification.design.exemplars import Polyps
from miv.verification.training.passages import match_passages
from storage.tables.columns import frames_of
from storage.tables.pictures import picture_hashes, pictures_of

# The check runs after every epoch, so it takes no more frames than these.
_WHITENED_FRAMES, _SCORED_FRAMES = 1000, 600
_LEAST_LENGTH = 4


def material_of(frames: pd.DataFrame, view: View) -> PretrainingFrames:
    """Return the training and held-out pictures. Crops follow the whole frames."""
    training, held_out = frames[~frames["held_out"]], frames[frames["held_out"]]
    crops = [picture for picture in pictures_of(training, view).values() if picture.box]
    clips = np.append(training["clip"].to_numpy(int), np.full(len(crops), NO_CLIP))
    owners = dict(zip(training["frame_hash"], pd.factorize(training["patient_id"])[0], strict=True))
    pictures = frames_of(training) + crops
    return PretrainingFrames(
        pictures,
        frames_of(held_out),
        clips if (clips != NO_CLIP).any() else None,
        np.array([owners[picture.frame_hash] for picture in pictures]),
    )


def check_of(frames: pd.DataFrame, view: View) -> Check:
    """Return the check of how well an encoder with this view matches the held-out passages."""
    passages = passages_of(frames)
    held = frames["held_out"].to_numpy()[[rows[0] for rows in passages]]
    taken = [
        *_thinned([passages[place] for place in np.flatnonzero(~held)], _WHITENED_FRAMES),
        *_thinned([passages[place] for place in np.flatnonzero(held)], _SCORED_FRAMES),
    ]
    rows, firsts = frames.iloc[np.concatenate(taken)], frames.iloc[[own[0] for own in taken]]
    lengths, patients = np.array(list(map(len, taken))), pd.factorize(firsts["patient_id"])[0]
    checked, held_out = (
        Polyps(np.arange(len(rows)), lengths, patients),
        firsts["held_out"].to_numpy(),
    )
    pictures = pictures_of(rows, view)
    places = pd.Index(pictures).get_indexer(pd.Index(picture_hashes(rows, view).ravel()))

    def score(embeddings: Tensor) -> list[float]:
        return match_passages(embeddings[places].view(len(rows), -1), checked, held_out)

    return Check(list(pictures.values()), score)


def _thinned(passages: list[np.ndarray], frames: int) -> list[np.ndarray]:
    """Keep so many frames: of the first passages, so that a patient's stay together."""
    passages = passages[: frames // _LEAST_LENGTH]
    return [rows[evenly_spaced(len(rows), frames // len(passages))] for rows in passages]

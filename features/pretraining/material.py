"""What pretraining learns from, and what it is checked on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from storage.frames.sources import Frame

NO_CLIP = -1


@dataclass(frozen=True)
class Check:
    """A measure of how well an encoder matches held-out frames."""

    pictures: Sequence[Frame]
    score: Callable[[Tensor], list[float]]
    """Maps the pictures' embeddings (picture, width) to an AUC for each held-out passage."""


@dataclass(frozen=True)
class PretrainingFrames:
    """The pictures of one run."""

    training: Sequence[Frame]
    held_out: Sequence[Frame]
    clips: np.ndarray | None = None
    """The number of each training picture's clip, or NO_CLIP. A clip's frames are in order."""
    patients: np.ndarray | None = None
    """The number of each training picture's patient."""


def partners(places: np.ndarray, clips: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each picture's positive: the frame before or after it in its clip, or else itself."""
    other = (places + rng.choice([-1, 1], places.shape)).clip(0, len(clips) - 1)
    return np.where((clips[places] != NO_CLIP) & (clips[other] == clips[places]), other, places)

"""Encoding a picture for `nearest`. `storage` finds this through an entry point."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from features.devices import choose_device
from features.encoder import Encoder
from features.settings import IMPORTED, EncoderSpec
from storage.errors import InputError
from storage.files.layout import Workspace
from storage.frames.sources import Frame


def picture_encoder(
    record: Mapping[str, Any], weights: Workspace | Path | None
) -> Callable[[Frame], np.ndarray]:
    """Return a function that encodes a frame and its box as a feature set's rows were encoded.

    `weights` is the set's workspace, or the folder of the matcher that counted a result, or None
    for the built-in matcher.
    """
    spec = EncoderSpec.from_record(record)
    if spec.model == IMPORTED:
        raise InputError("These embeddings were imported, and have no encoder. Give a vector.")
    is_study = isinstance(weights, Workspace)
    if spec != spec.revised():
        raise InputError(
            "Pictures are now prepared in another way than when this set was encoded. "
            + ("Run `miv extract`." if is_study else "Count the examinations again.")
        )
    # In a notebook without widgets, tqdm says this when a model's library imports it.
    warnings.filterwarnings("ignore", "IProgress not found")
    if isinstance(weights, Workspace):
        encoder = _of_workspace(spec, weights.encoder_files(record))
    else:
        encoder = _of_matcher(spec, weights)

    def encode(frame: Frame) -> np.ndarray:
        whole = frame._replace(box=None)
        pictures = {"frame": [whole], "box": [frame], "both": [whole, frame]}[spec.view]
        return np.concatenate([values.ravel() for values, _ in encoder.encode(pictures)])

    return encode


def _of_workspace(spec: EncoderSpec, files: list[Path]) -> Encoder:
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(
            f"The encoder's weights are missing: {missing[0]}. Run `miv extract` with this set's "
            "settings, or give a vector."
        )
    return Encoder(spec, files, choose_device())


def _of_matcher(spec: EncoderSpec, folder: Path | None) -> Encoder:
    from flows.matching.parts import MatcherParts  # A workspace's query needs none of its imports.

    parts = MatcherParts(folder, "auto")
    if not parts.shares_encoder(spec):
        raise InputError(
            f"{folder or 'The built-in matcher'} no longer has the encoder that counted these "
            "examinations. Ask with a stored frame, or count them again."
        )
    return parts.encoder

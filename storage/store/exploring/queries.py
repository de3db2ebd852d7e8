"""Checking a query that is not in the store: a picture's file, or a vector."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from storage.errors import InputError
from storage.files.identity import fingerprint
from storage.files.s3 import place_of
from storage.frames.boxes import CORNERS, Box, fitted_box
from storage.frames.sources import Frame, FrameReader
from storage.frames.video import is_video
from storage.tables.columns import frame_number


def query_frame(picture: Any, frame: Any, box: Any, *, view: str) -> Frame:
    """Return the frame and box that a user named, or raise before the encoder is loaded."""
    if not isinstance(picture, str | os.PathLike):
        raise InputError("picture is a file's path. Save the picture first, or give a vector.")
    path, number = str(place_of(picture, of="picture").absolute()), frame_number(str(frame))
    if is_video(path) and number is None:
        raise InputError(f"{path} is a video. Add frame=NUMBER, counted from 0.")
    if box is not None and view == "frame":
        raise InputError("This set encodes whole frames, and no boxes. Leave `box` out.")
    found = Frame(path, number=number or 0)
    with FrameReader() as reader:
        size = reader.read(found).size
    if box is None:
        return found
    corners = _numbers(box)
    if corners.shape != (4,):
        raise InputError(f"box is {box!r}. Give four numbers, in pixels: {', '.join(CORNERS)}.")
    try:
        fitted_box(own := Box(*corners.round(2).tolist()), size)
    except InputError as error:
        raise InputError(f"{found}: {error}") from None
    return found._replace(box=own)


def query_vector(vector: Any, provenance: Mapping[str, Any]) -> np.ndarray:
    """Return one embedding, or the mean of several, as (channel,), if it suits this set."""
    values, width, own = _numbers(vector), provenance["width"], encoder_id(provenance["encoder"])
    if getattr(vector, "attrs", {}).get("encoder", own) != own:
        raise InputError(
            "The vector was selected from another encoder's set, and the two cannot be compared. "
            "Ask with picture=FILE instead."
        )
    if values.ndim not in (1, 2) or values.shape[-1] != width or not values.size:
        raise InputError(
            f"The vector must be {width:,} numbers, as this set's embeddings are, or rows of so "
            f"many. Its shape is {values.shape}."
        )
    mean = values.reshape(-1, width).mean(axis=0)
    if not (np.isfinite(mean).all() and mean.any()):
        raise InputError("The vector is all zeros, or not finite, so nothing is similar to it.")
    return mean / np.abs(mean).max()  # Only its direction counts, and float32 must hold it.


def encoder_id(encoder: Mapping[str, Any]) -> str:
    """Name an encoder whatever its precision, which depends on the machine and only rounds."""
    networks = (encoder, *encoder["joined"])
    return fingerprint([{**own, "precision": None, "joined": None} for own in networks])


def _numbers(given: Any) -> np.ndarray:
    """Return an array of floats, or one of no shape if these are no numbers."""
    try:
        return np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        return np.array(np.nan)

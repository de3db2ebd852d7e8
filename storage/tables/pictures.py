"""The pictures that a feature set encodes for each row: its whole frame, its crop, or both.

A picture is known by its hash: the frame's, or for a crop, that of the frame and the box together.
"""

import hashlib
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from storage.errors import Problem
from storage.frames.boxes import Box
from storage.frames.sources import Frame
from storage.frames.video import is_video
from storage.tables.columns import BLANK, CROP_HASH, GUESSED, corners_of, frames_of, optional
from storage.tables.listing import line_of
from storage.wording import some

HASH_COLUMNS = {"frame": ["frame_hash"], "box": [CROP_HASH], "both": ["frame_hash", CROP_HASH]}


def viewed(frames: pd.DataFrame, view: str) -> pd.DataFrame:
    """Return hashed frames with `CROP_HASH` if this view crops, and without it otherwise.

    A row with no box has its whole frame as its crop.
    """
    if view == "frame":
        return frames.drop(columns=CROP_HASH, errors="ignore")
    crops = [
        hashlib.sha256(f"{frame} {list(box)}".encode()).hexdigest() if box else frame
        for frame, box in zip(frames["frame_hash"], boxes_of(frames), strict=True)
    ]
    return frames.assign(**{CROP_HASH: pd.Series(crops, frames.index, dtype=str)})


def picture_hashes(frames: pd.DataFrame, view: str) -> np.ndarray:
    """Return the hashes of each row's pictures, as (row, view)."""
    return viewed(frames, view)[HASH_COLUMNS[view]].to_numpy(dtype=object)


def pictures_of(frames: pd.DataFrame, view: str) -> dict[str, Frame]:
    """Return each distinct picture by its hash, in an order that reads every video once.

    Images are ordered by hash, so that their names cannot change a batch and its rounding.
    """
    found = {}
    rows = zip(frames_of(frames), boxes_of(frames), picture_hashes(frames, view), strict=True)
    for frame, box, hashes in rows:
        for name in hashes:
            found[name] = frame if name == frame.frame_hash else frame._replace(box=box)

    def order(name: str) -> tuple[str, int, str]:
        return (*(found[name].place if is_video(found[name].path) else ("", 0)), name)

    return {name: found[name] for name in sorted(found, key=order)}


def shared_rows(frames: pd.DataFrame) -> pd.Series:
    """Mark the rows of a cohort whose image is filed under several patients or polyps.

    It could lie on both sides of a split. One patient's polyps may share a frame if each has a box
    of its own.
    """
    return pd.Series(frames.index.isin(_shared(frames).index), frames.index)


def shared_images(frames: pd.DataFrame) -> Iterator[Problem]:
    """Report each image of `shared_rows`."""
    for _, rows in _shared(frames).drop_duplicates().groupby("picture"):
        kind = "patients" if rows["patient"].nunique() > 1 else "polyps"
        places = []
        for line, patient, polyp in rows[["patient", "polyp"]].itertuples():
            owner, path = " / ".join(filter(None, (patient, polyp))), frames["path"][line]
            places.append(f"{owner} (line {line_of(line)}, {path})" if line > 0 else path)
        yield Problem(
            f"The same image is filed under {len(rows):,} {kind}: {some(places)}. Keep one.", kind
        )


def _shared(frames: pd.DataFrame) -> pd.DataFrame:
    shown = frames[frames.duplicated("frame_hash", keep=False) & ~optional(frames, BLANK, False)]
    is_own = shown.groupby("frame_hash")["patient_id"].transform("nunique") == 1
    filed = pd.DataFrame(
        {
            "picture": viewed(shown, "box")[CROP_HASH].where(is_own, shown["frame_hash"]),
            "patient": shown["patient_id"],
            "polyp": optional(shown, "polyp_id").mask(optional(shown, GUESSED, False), ""),
        }
    )
    owners = filed.drop_duplicates()["picture"]
    return filed[filed["picture"].isin(owners[owners.duplicated()])]


def boxes_of(frames: pd.DataFrame) -> list[Box | None]:
    """Return each row's box, if it has one."""
    corners = (corners_of(frames).round(2) + 0.0).tolist()  # Adding zero turns -0.0 into 0.0.
    return [None if math.isnan(box[0]) else Box(*box) for box in corners]

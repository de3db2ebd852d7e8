"""Where and when each box was seen, as arrays."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from storage.cohorts.columns import BLANK, SECONDS, corners_of, optional, streams_of


@dataclass(frozen=True)
class Boxes:
    """What a table says of its rows, apart from their appearance. A row may lack a box."""

    picture: np.ndarray  # (row,): equal for rows that show the same frame.
    corners: np.ndarray  # (row, 4): NaN for no box.
    stream: np.ndarray  # (row,): equal for the rows of one camera's recording.
    frame: np.ndarray  # (row,)
    seconds: np.ndarray  # (row,): NaN if unknown.
    segment: np.ndarray  # (row,): the number of the colon's segment, or -1 if unknown.
    blank: np.ndarray  # (row,): whether the frame shows nothing.
    skipped: np.ndarray  # (row,): whether it was not encoded, and has a key frame's embedding.

    @classmethod
    def of(cls, frames: pd.DataFrame) -> "Boxes":
        segments = optional(frames, "segment").astype(str).str.casefold()
        pictures = optional(frames, "frame_hash", np.arange(len(frames)))
        return cls(
            picture=pd.factorize(pictures, sort=True)[0],
            corners=corners_of(frames),
            stream=pd.factorize(streams_of(frames), sort=True)[0],
            frame=frames["frame"].to_numpy(int),
            seconds=optional(frames, SECONDS, np.nan).to_numpy(float),
            segment=pd.factorize(segments.where(segments != ""))[0],
            blank=optional(frames, BLANK, False).to_numpy(bool),
            skipped=np.zeros(len(frames), dtype=bool),
        )

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: np.ndarray) -> "Boxes":
        return Boxes(*(array[rows] for array in vars(self).values()))

    @property
    def has_box(self) -> np.ndarray:
        return np.isfinite(self.corners[:, 0])

    @property
    def is_one_recording(self) -> bool:
        """Whether `frame` is a place in a recording, and not a count of the table's own rows.

        Then no number stands for two pictures of one camera, all exceed the number of rows, and
        some are skipped.
        """
        shown = np.unique(np.c_[self.stream, self.frame, self.picture], axis=0)
        is_distinct = len(np.unique(shown[:, :2], axis=0)) == len(shown)
        numbers = np.unique(self.frame)
        return is_distinct and bool(numbers[0] > len(self) and (np.diff(numbers) > 1).any())


def rows_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """Return the positions of each distinct label, in ascending order of the labels."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []

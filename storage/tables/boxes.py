"""A table's rows as arrays: where and when each box was seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from storage.tables.columns import BLANK, SECONDS, corners_of, optional, read_numbers, streams_of

MOST_MISSED = 3
"""The frames that a detector may miss in one detection; more if they take `_MOST_SECONDS`."""
RATE = 4
"""A colon capsule's slowest rate, in frames a second."""
_MOST_SECONDS = 0.5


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
    confidence: np.ndarray  # (row,): the detector's, from 0 to 1, or NaN.
    detection: np.ndarray  # (row,): the number of its detection, or -1 if the table gives none.

    @classmethod
    def of(cls, frames: pd.DataFrame) -> "Boxes":
        def numbered(cells: pd.Series) -> np.ndarray:
            return pd.factorize(cells.where(cells != ""), sort=True)[0]

        confidence = read_numbers(optional(frames, "confidence").astype(str)).to_numpy(float)
        is_percent = (confidence > 1).any()
        return cls(
            picture=numbered(optional(frames, "frame_hash", np.arange(len(frames)))),
            corners=corners_of(frames),
            stream=numbered(streams_of(frames)),
            frame=frames["frame"].to_numpy(int),
            seconds=optional(frames, SECONDS, np.nan).to_numpy(float),
            segment=numbered(optional(frames, "segment").astype(str).str.casefold()),
            blank=optional(frames, BLANK, False).to_numpy(bool),
            confidence=(confidence / (100 if is_percent else 1)).clip(0, 1),
            detection=numbered(optional(frames, "detection_id")),
        )

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: np.ndarray) -> "Boxes":
        return Boxes(*(array[rows] for array in vars(self).values()))

    @property
    def has_box(self) -> np.ndarray:
        return np.isfinite(self.corners[:, 0])

    @property
    def has_detections(self) -> bool:
        """Whether the table gives the detections. If so, `frame` may count within each of them."""
        return bool((self.detection >= 0).all())

    @property
    def in_order(self) -> np.ndarray:
        """The rows in the order in which each camera took them."""
        return np.lexsort((*self.corners.T[::-1], self.frame, self.seconds, self.stream))

    def are_neighbours(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return whether one camera took these rows so close together that a detection may go on.

        `a` and `b` broadcast. Where the table gives the detections, only their times can tell.
        """
        step, seconds = np.abs(self.frame[a] - self.frame[b]), self.seconds[a] - self.seconds[b]
        soon = np.abs(seconds) <= _MOST_SECONDS
        in_order = (step <= MOST_MISSED + 1) & (self.detection[a] < 0)
        return (self.stream[a] == self.stream[b]) & (in_order | soon)

    def gaps(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the seconds between rows, which broadcast, or NaN if nothing tells.

        Without times, one recording's frames are counted at a capsule's slowest rate.
        """
        seconds = np.abs(self.seconds[a] - self.seconds[b])
        in_order = np.isnan(seconds) & (self.stream[a] == self.stream[b]) & (self.detection[a] < 0)
        return np.where(in_order, np.abs(self.frame[a] - self.frame[b]) / RATE, seconds)


def rows_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """Return the positions of each distinct label, in ascending order of the labels."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []

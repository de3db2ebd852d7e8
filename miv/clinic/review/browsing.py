"""Stepping through an examination's recordings, and describing a box that a reader adds there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from miv.clinic.cases.recordings import NamedRecording, rows_in
from miv.clinic.findings.examination import Examination
from miv.clinic.pages.pictures import draw_pictures
from storage.errors import InputError, UnreachableError
from storage.files.s3 import place_of
from storage.frames.boxes import CORNERS, Box, fitted_box
from storage.frames.images import open_frame, read_header
from storage.frames.sources import Frame, FrameReader, is_readable
from storage.frames.video import is_video
from storage.importers.boxes.recordings import FolderRecording, VideoRecording, open_recording
from storage.tables.columns import (
    BLANK,
    OF_EXAMINATION,
    SECONDS,
    clock_time,
    corners_of,
    frame_number,
    optional,
    read_times,
)

_SAME_TIME = 0.1  # Seconds. Times are shown, and often written, in tenths.
_NO_FRAMES = pd.DataFrame(columns=["path", "frame", SECONDS], dtype=float)


@dataclass(frozen=True, eq=False)
class Reel:
    """One recording's frames in order. A frame's place is its position among them, from 0."""

    examination: Examination
    camera: str
    frames: pd.DataFrame
    """path, frame and `SECONDS`, as the examination's table would give them."""
    fault: str = ""
    """Why it cannot be shown. It then has no frames."""

    @cached_property
    def flagged(self) -> pd.DataFrame:
        """The examination's rows in this recording, with their `place`."""
        return self.placed(self.examination.rows)

    def placed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return those of the rows that lie in this recording, with their `place`."""
        rows = rows[rows["path"].isin(set(self.frames["path"]))]
        key = "frame" if len(rows) and is_video(rows["path"].iat[0]) else "path"
        return rows.assign(
            place=pd.Index(self.frames[key]).get_indexer(rows[key]) if len(rows) else 0
        )

    @property
    def is_timed(self) -> bool:
        return bool(self.frames[SECONDS].notna().any())

    def summary(self) -> dict[str, Any]:
        length = len(self.frames)
        return {
            "camera": self.camera,
            "length": length,
            "ends": [self._when(0), self._when(length - 1)] if length else [],
            "isTimed": self.is_timed,
            "fault": self.fault,
        }

    def nearest(self, text: str) -> tuple[float, int]:
        """Return how far the nearest frame is from a time or a frame number, and its place."""
        if (number := frame_number(text)) is not None:
            gaps = (self.frames["frame"] - number).abs()
        else:
            clock = f"0:{text.zfill(5)}" if text.count(":") == 1 else text
            gaps = (self.frames[SECONDS] - read_times(pd.Series([clock], dtype=str)).iat[0]).abs()
        return (np.inf, 0) if gaps.isna().all() else (float(gaps.min()), int(gaps.argmin()))

    def show(self, places: Sequence[int]) -> tuple[list[dict[str, Any]], list[str]]:
        """Draw these frames, each with the detector's boxes. Return also why any is missing."""
        flagged = self.flagged[self.flagged["place"].isin(places)]
        rows = self._rows(places)
        drawn = draw_pictures(
            pd.concat([rows, flagged.reindex(columns=["path", "frame", *CORNERS])]),
            among=self.examination.rows,
        )
        shown = [
            {
                "picture": drawn.pictures[at],
                "frame": int(self.frames["frame"].iat[place]),
                "time": clock_time(self.frames[SECONDS].iat[place]),
                "flagged": [
                    None if np.isnan(box[0]) else box
                    for box in corners_of(flagged[flagged["place"] == place]).tolist()
                ],
            }
            for place, at in zip(places, drawn.positions, strict=False)
        ]
        return shown, drawn.faults

    def cells(self, place: int, corners: Sequence[float] | None) -> dict[str, Any]:
        """Return the row of a box in this frame, or with no corners, of the whole frame."""
        path, number, seconds = self._rows([place]).iloc[0]
        if is_video(path):
            with FrameReader() as reader:
                image, frame_hash = reader.from_video(Frame(path, number=int(number)))
        else:
            image, frame_hash = open_frame(place_of(path)), read_header(place_of(path)).frame_hash
        heading = self.examination.heading
        texts = {name: getattr(heading, name) for name in ("patient_id", *OF_EXAMINATION)}
        texts |= {"path": path, "frame_hash": frame_hash, "camera": self.camera}
        cells = {name: text for name, text in texts.items() if text}
        cells |= {"frame": int(number), BLANK: False}
        if not np.isnan(seconds):
            cells[SECONDS] = float(seconds)
        if corners:
            box = fitted_box(Box(*corners), image.size)
            cells |= {name: round(float(at), 1) for name, at in zip(CORNERS, box, strict=True)}
        return cells

    def _rows(self, places: Sequence[int]) -> pd.DataFrame:
        if not all(0 <= place < len(self.frames) for place in places):
            raise InputError(self.fault or "The recording has no such frame.")
        return self.frames.iloc[list(places)]

    def _when(self, place: int) -> str:
        _, number, seconds = self.frames.iloc[place]
        return clock_time(seconds) or f"frame {number}"


def open_reels(own: Examination, recordings: Sequence[NamedRecording]) -> list[Reel]:
    """Open an examination's recordings. A camera's parts go on from one another."""
    reels: list[Reel] = []
    ends: dict[str, float] = {}
    for named in recordings:
        flagged, start = rows_in(named.path, own.rows), ends.get(named.camera, 0)
        try:
            if isinstance(recording := _opened(named), VideoRecording):
                frames = _video_frames(recording, flagged, start)
                ends[named.camera] = frames[SECONDS].iat[0] + recording.video.duration
            else:
                frames = _folder_frames(recording, flagged, start)
                ends[named.camera] = frames["frame"].max() + 1
            reels.append(Reel(own, named.camera, frames))
        except UnreachableError:
            raise
        except InputError as error:
            ends[named.camera] = np.nan
            reels.append(Reel(own, named.camera, _NO_FRAMES, str(error)))
    return reels


def _opened(named: NamedRecording) -> VideoRecording | FolderRecording:
    recording = open_recording(place_of(named.path))
    if not is_readable(Frame(*named.witness)):
        raise InputError(f"{named.path} is not the recording that was counted. Put that one back.")
    return recording


def _video_frames(recording: VideoRecording, flagged: pd.DataFrame, start: float) -> pd.DataFrame:
    """If the table's times do not run with the video's, a frame that it lacks has no time."""
    video = recording.video
    seconds = np.array([video.seconds(number) for number in range(len(video))])
    shifts = (optional(flagged, SECONDS, np.nan) - seconds[flagged["frame"].to_numpy(int)]).dropna()
    if len(shifts):
        start = shifts.median() if np.ptp(shifts) <= _SAME_TIME else np.nan
    columns = {"path": str(recording.path), "frame": range(len(video)), SECONDS: start + seconds}
    return pd.DataFrame(columns)


def _folder_frames(recording: FolderRecording, flagged: pd.DataFrame, start: float) -> pd.DataFrame:
    """Take only the images that are named like the flagged ones: others may be another's."""
    numbers = dict(zip(flagged["path"], flagged["frame"], strict=True))
    rows = []
    for place, copies in enumerate(recording.images):
        image = next((one for one in copies if str(one.path) in numbers), copies[0])
        rows.append((str(image.path), recording.number(place), image.name.prefix))
    frames = pd.DataFrame(rows, columns=["path", "frame", "series"])
    known = frames[frames["path"].isin(numbers)]
    if len(known):
        frames = frames[frames["series"].isin(known["series"])]
        shift = (known["path"].map(numbers) - known["frame"]).mode().iat[0]
    elif frames["series"].nunique() == 1:
        shift = int(np.fmax(0, start - recording.number(0)))
    else:
        raise InputError(
            f"The names in {recording.path} are of several series, so some frames may be another "
            "examination's. Give each recording a folder of its own."
        )
    columns = {"frame": (frames["frame"] + shift).clip(lower=0), SECONDS: np.nan}
    return frames[["path"]].assign(**columns).reset_index(drop=True)

"""A camera's recording that comes in several files or folders: their order, and their times."""

import filecmp
import re
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from storage.errors import InputError
from storage.files.s3 import Place, place_of
from storage.frames.video import Video, is_video
from storage.importers.boxes.options import Earlier
from storage.importers.boxes.recordings import FolderRecording, VideoRecording, open_recording
from storage.tables.columns import frame_number, natural_order, optional
from storage.wording import some

RECORDING = "recording"
"""The column that names a row's recording where its `path` does not, as when it has none."""


class RecordingPart(NamedTuple):
    """A video or a folder of frames, with its rows of the table."""

    path: Place | None  # None for a row that only says that nothing was flagged.
    rows: pd.DataFrame


def parts_in(rows: pd.DataFrame, folder: Path) -> list[RecordingPart]:
    """Split one camera's rows by recording, in the table's order. Paths start at `folder`."""

    @cache
    def recording(path: str, named: str) -> str:
        place = _place(named or path, folder)
        return str(place if named or is_video(place) else place.parent)

    cells = zip(optional(rows, "path"), optional(rows, RECORDING), strict=True)
    keys = [recording(path, named) if path or named else "" for path, named in cells]
    groups = rows.groupby(pd.Series(keys, rows.index, dtype=str), sort=False)
    return [RecordingPart(place_of(key) if key else None, own) for key, own in groups]


def kept_parts(
    parts: list[RecordingPart], new: Place, earlier: Earlier | None
) -> tuple[list[RecordingPart], int]:
    """Return the parts that stay beside a new one, and its position. Ask if that is open."""
    same = [at for at, part in enumerate(parts) if part.path is None or _is_same(part.path, new)]
    others = [part for at, part in enumerate(parts) if at not in same]
    if earlier is Earlier.REPLACE or not others:
        return [], 0
    if any(parts[at].path for at in same):
        return others, min(same[0], len(others))
    if earlier is Earlier.APPEND:
        return others, len(others)
    paths = [part.path for part in others if part.path]
    if not all(_are_parts(other, new) and not _is_copy(other, new) for other in paths):
        raise InputError(
            f"The table already has {some(list(map(str, paths)))} for this patient and camera. If "
            f"{new} is another camera's, pass --camera. If it goes on after that, pass --earlier "
            "append. To drop all of those rows, pass --earlier replace. If it is a later "
            "examination's, pass --exam."
        )
    return others, sum(natural_order(path.name) < natural_order(new.name) for path in paths)


def continued(parts: list[RecordingPart], changed: int, folder: Path) -> list[pd.DataFrame]:
    """Return each part's rows, so that time goes on from part to part.

    Videos get a `time`. Images have none, so their frame numbers go on. What the user has entered
    stays in the parts before the one that has `changed`.
    """
    if len(parts) == 1:
        return [parts[0].rows]
    recordings = [_opened(part.path) for part in parts if part.path]
    if len(set(map(type, recordings))) > 1:
        raise InputError("A recording's parts must be all videos, or all folders of frames.")
    tables, start = [], 0.0
    for at, (recording, (_, rows)) in enumerate(zip(recordings, parts, strict=True)):
        if isinstance(recording, VideoRecording):
            given = optional(rows, "time") if at < changed else pd.Series("", rows.index)
            times = [_time(recording.video, cell, start) for cell in rows["frame"]]
            tables.append(rows.assign(time=given.where(given != "", times)))
            start += recording.video.duration
        else:
            shift = max(0, int(start) - recording.number(0))
            tables.append(rows if at < changed else _renumbered(rows, recording, shift, folder))
            start = shift + recording.number(recording.length - 1) + 1
    return tables


def _place(cell: str, folder: Path) -> Place:
    place = place_of(cell.replace("\\", "/"))
    return folder / place if isinstance(place, Path) else place


def _is_same(a: Place, b: Place) -> bool:
    return a.resolve() == b.resolve()


def _is_copy(a: Place, b: Place) -> bool:
    are_files = isinstance(a, Path) and isinstance(b, Path) and a.is_file() and b.is_file()
    return are_files and filecmp.cmp(str(a), str(b), shallow=False)


def _are_parts(a: Place, b: Place) -> bool:
    """Tell whether two names differ in one count, as `front_1.mp4` and `front_2.mp4` do.

    Two dates do not, and may be two examinations.
    """
    one, other = (re.split("([0-9]{4}(?:[-_.][0-9]{2}){2}|[0-9]+)", path.name) for path in (a, b))
    changes = [pair for pair in zip_longest(one, other, fillvalue="") if pair[0] != pair[1]]
    return len(changes) == 1 and all(re.fullmatch("0*[0-9]{1,3}", text) for text in changes[0])


def _opened(path: Place) -> VideoRecording | FolderRecording:
    if not path.exists():
        raise InputError(
            f"The table has {path} as a part of this recording, and it is not there to be "
            "measured. Put it back, or pass --earlier replace to drop its rows."
        )
    return open_recording(path)


def _time(video: Video, cell: str, start: float) -> str:
    number = frame_number(cell)
    return "" if number is None else f"{start + video.seconds(number):.4f}"


def _renumbered(
    rows: pd.DataFrame, recording: FolderRecording, shift: int, folder: Path
) -> pd.DataFrame:
    numbers = {
        image.path.name: str(shift + recording.number(place))
        for place, copies in enumerate(recording.images)
        for image in copies
    }
    names = rows["path"].map(lambda cell: _place(cell, folder).name)
    return rows.assign(frame=names.map(numbers).fillna(rows["frame"]))

"""Which recordings are an examination's own, so that a reader may look beyond the flags."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import pandas as pd

from miv.clinic.findings.readings import Record
from storage.errors import InputError
from storage.files.s3 import Place, place_of
from storage.frames.images import read_header
from storage.frames.sources import Frame, FrameReader
from storage.frames.video import Video, is_video
from storage.importers.boxes.recordings import FolderRecording, open_recording
from storage.tables.columns import optional


class NamedRecording(Record):
    """A video, or a folder of frames that the column `recording` names."""

    camera: str
    path: str
    witness: tuple[str, str | None, int]
    """The path, hash and number of one frame. It tells if another recording takes this place."""

    def moved(self, new_path: Callable[[str], str]) -> "NamedRecording":
        witness = (new_path(self.witness[0]), *self.witness[1:])
        return NamedRecording(camera=self.camera, path=new_path(self.path), witness=witness)


def own_recordings(
    examinations: Sequence[tuple[pd.DataFrame, pd.DataFrame]], folder: Place | None
) -> list[list[NamedRecording]]:
    """Return each examination's recordings, without any that holds frames of another one too.

    examinations: the `rows` and `listed` of each `Flags`
    folder: the table's, where relative paths start. Without it, only flagged videos are found
    """
    named = [_named(rows, listed, folder) for rows, listed in examinations]
    users = Counter(
        place
        for own, (rows, _) in zip(named, examinations, strict=True)
        for place in _with_folders({*rows["path"], *(path for _, path in own)})
    )
    return [
        list(_witnessed([(camera, path) for camera, path in own if users[path] == 1], rows))
        for own, (rows, _) in zip(named, examinations, strict=True)
    ]


def rows_in(path: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows whose frames lie in this video or folder."""
    paths = rows["path"].astype(str)
    return rows[(paths == path) | paths.str.startswith(f"{path}/")]


def _named(rows: pd.DataFrame, listed: pd.DataFrame, folder: Place | None) -> list[tuple[str, str]]:
    """Return each recording's camera and path, in the order of the table."""
    table = listed if folder else rows
    checked = rows["path"].reindex(table.index).fillna("")  # A row that was set aside has none.
    cells = (optional(table, name).fillna("") for name in ("camera", "path", "recording"))
    found = []
    for path, camera, given, named in dict.fromkeys(zip(checked, *cells, strict=True)):
        with suppress(InputError):  # A cell may hold an address that is not supported.
            own = path or _absolute(given, folder)
            found.append((camera, own if own and is_video(own) else _absolute(named, folder)))
    return [(camera, path) for camera, path in dict.fromkeys(found) if path]


@lru_cache(256)
def _absolute(cell: str, folder: Place | None) -> str:
    if not (cell and folder):
        return ""
    place = place_of(cell.replace("\\", "/"))
    return str(folder / str(place) if isinstance(place, Path) else place)


def _with_folders(paths: set[str]) -> set[str]:
    above = {path.rpartition("/")[0] for path in paths} - {""}
    return paths | _with_folders(above) if above else paths


def _witnessed(named: Sequence[tuple[str, str]], rows: pd.DataFrame) -> Iterator[NamedRecording]:
    for camera, path in named:
        with suppress(InputError, OSError):  # No box needs it, so it may be gone.
            witness = _witness(path, rows_in(path, rows))
            yield NamedRecording(camera=camera, path=path, witness=witness[:3])


def _witness(path: str, flagged: pd.DataFrame) -> Frame:
    if len(flagged):
        row = flagged.iloc[0]
        return Frame(row["path"], row.get("frame_hash"), int(row["frame"]))
    if isinstance(recording := open_recording(place_of(path)), FolderRecording):
        image = recording.images[recording.length // 2][0].path
        return Frame(str(image), read_header(image).frame_hash)
    frame = Frame(path, number=len(Video.open(place_of(path))) // 2)
    with FrameReader() as reader:
        return frame._replace(frame_hash=reader.from_video(frame)[1])

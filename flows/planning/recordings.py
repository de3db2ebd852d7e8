"""Sampling clips from a site's unlabelled recordings, for pretraining to learn from."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from features.settings import SimclrSettings
from flows.runtime.progress import tell, warn
from storage.errors import InputError, refuse
from storage.files.litter import is_litter
from storage.frames.images import SUFFIXES
from storage.frames.sources import Frame
from storage.frames.video import Video, looks_like_video
from storage.importers.inbox.exam_file import read_exam_file
from storage.tables.columns import natural_order
from storage.tables.inspection import Inspected, inspect_frames
from storage.wording import plural
from storage.workspace.forgetting.register import Forgotten
from storage.workspace.recording_names import folded, ids_in

_CLIP = 8  # Frames.
_LAYOUT = "Give each patient a video or a folder there, named by the patient's id."

_Stream = list[Frame]
"""The frames of one video, or of one folder of images, in order."""


@dataclass(frozen=True)
class _Entry:
    """One patient's videos and images, and every id that their names may hold."""

    files: list[Path] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)


def recorded_frames(
    cohort: pd.DataFrame,
    learners: set[str],
    forgotten: Forgotten,
    settings: SimclrSettings,
    *,
    skip_unreadable: bool,
) -> pd.DataFrame:
    """Sample the recordings. Of the cohort's patients, only `learners` are sampled.

    The columns are patient_id, path, frame, frame_hash and clip. A clip pairs neighbours in time,
    which teaches as labels do. So a patient of the cohort, who is validated on, has the clip -1.
    """
    owners, entries = _Owners(cohort), _entries(Path(settings.recordings or ""))
    known = {name: owners.of_entry(entry) for name, entry in entries.items()}
    wanted = [
        name
        for name, entry in entries.items()
        if known[name] <= learners and not forgotten.resembles(entry.ids)
    ]
    parts = []
    for name in wanted:
        streams = list(_streams(entries[name].files, skip_unreadable))
        clips = _clips(streams, settings.recorded_frames / len(wanted), settings.frame_step)
        rows = _inspected(clips, skip_unreadable)
        own = known[name] | owners.of_frames(rows["frame_hash"])
        if len(rows) and own <= learners and not forgotten.shows(rows["frame_hash"]).any():
            parts.append(rows.assign(patient_id=min(own, default=name), is_paired=not own))
    frames = pd.concat(parts or [_inspected([], True).assign(patient_id="", is_paired=False)])
    clip = frames.groupby(["patient_id", "clip"], sort=False).ngroup().to_numpy()
    frames = frames.assign(clip=np.where(frames.pop("is_paired"), clip, -1))
    tell(
        f"Sampled {plural(len(frames), 'frame')} from {len(parts):,} of "
        f"{plural(len(entries), 'unlabelled recording')}. Test and held-out patients stay out."
    )
    return frames.drop_duplicates("frame_hash")


class _Owners:
    """Finds the cohort's patients in a recording by its name, its files or its frames."""

    def __init__(self, cohort: pd.DataFrame) -> None:
        def patients_by(key: pd.Series) -> Mapping[object, set[str]]:
            found: dict[object, set[str]] = {}
            for own, patient in zip(key, cohort["patient_id"], strict=True):
                found.setdefault(own, set()).add(patient)
            return found

        self._by_id = patients_by(cohort["patient_id"].map(folded))
        self._by_file = patients_by(cohort["path"].map(os.path.realpath))
        self._by_hash = patients_by(cohort["frame_hash"])

    def of_entry(self, entry: _Entry) -> set[str]:
        named = (self._by_id.get(folded(own), set()) for own in entry.ids)
        listed = (self._by_file.get(os.path.realpath(file), set()) for file in entry.files)
        return set().union(*named, *listed)

    def of_frames(self, hashes: pd.Series) -> set[str]:
        return set().union(*(self._by_hash.get(own, set()) for own in hashes))


def _entries(folder: Path) -> dict[str, _Entry]:
    """List each patient's videos and images. As in an inbox, an exam.yaml can name the patient."""
    if not folder.is_dir():
        raise InputError(f"simclr.recordings: {folder} is not a folder. {_LAYOUT}")
    by_top: dict[Path, list[Path]] = {}
    for file in _files(folder):
        if file.parent == folder and not looks_like_video(file):
            raise InputError(f"simclr.recordings: {file} belongs to no patient. {_LAYOUT}")
        by_top.setdefault(folder / file.relative_to(folder).parts[0], []).append(file)
    if not by_top:
        raise InputError(f"simclr.recordings: {folder} holds no video or image. {_LAYOUT}")
    entries: dict[str, _Entry] = {}
    for top, files in by_top.items():
        name, stated = (
            (top.name, read_exam_file(top).patient_id) if top.is_dir() else (top.stem, "")
        )
        entry = entries.setdefault(stated or name, _Entry())
        entry.files.extend(files)
        entry.ids.update(ids_in(name), ids_in(stated or name), _ids_below(top, files))
    return entries


def _ids_below(top: Path, files: Iterable[Path]) -> set[str]:
    """Return the ids in the names of inner folders and videos, as in `2024/P7_front.mp4`.

    A bare number counts only as a whole name, since `front_1.mp4` is a part and not patient 1.
    """
    places = {file if looks_like_video(file) else file.parent for file in files}
    parts = {part for place in places for part in place.relative_to(top).parts}
    names = {Path(part).stem if looks_like_video(part) else part for part in parts}
    return {own for name in names for own in ids_in(name) if own == name or not own.isdigit()}


def _files(folder: Path) -> Iterator[Path]:
    try:
        paths = sorted(folder.iterdir(), key=lambda path: natural_order(path.name))
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None
    for path in paths:
        if is_litter(path.name) or path.name.startswith("."):
            continue
        if path.suffix.lower() in SUFFIXES or looks_like_video(path):
            yield path
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            yield from _files(path)


def _streams(files: list[Path], skip_unreadable: bool) -> Iterator[_Stream]:
    images: dict[Path, _Stream] = {}
    for file in files:
        if not looks_like_video(file):
            images.setdefault(file.parent, []).append(Frame(str(file)))
            continue
        try:
            yield [Frame(str(file), number=number) for number in range(len(Video.open(file)))]
        except InputError as error:
            _unreadable([error], skip_unreadable)
    yield from images.values()


def _clips(streams: list[_Stream], frames: float, step: int) -> list[_Stream]:
    """Take about so many frames, in evenly spaced clips. A short stream is taken as one clip."""
    total, clips = sum(map(len, streams)), []
    for stream in (own[::step] for own in streams):
        count = math.ceil(frames / _CLIP * len(stream) * step / total)
        if count * _CLIP >= len(stream):
            clips.append(stream)
        else:
            starts = ((np.arange(count) + 0.5) * len(stream) / count - _CLIP / 2).astype(int)
            clips += [stream[start : start + _CLIP] for start in starts]
    return clips


def _inspected(clips: list[_Stream], skip_unreadable: bool) -> pd.DataFrame:
    """Hash the clips' frames, and leave the blank ones out."""
    numbered = [(frame, number) for number, clip in enumerate(clips) for frame in clip]
    frames = tuple(frame for frame, _ in numbered)
    found = _inspect(frames, tuple(_state(frame.path) for frame in frames))
    _unreadable([own for own in found if isinstance(own, InputError)], skip_unreadable)
    rows = [
        (frame.path, frame.number, own.frame_hash, clip)
        for (frame, clip), own in zip(numbered, found, strict=True)
        if not (isinstance(own, InputError) or own.blank)
    ]
    return pd.DataFrame(rows, columns=["path", "frame", "frame_hash", "clip"])


@lru_cache(maxsize=4096)  # Each stage of a run plans again.
def _inspect(frames: tuple[Frame, ...], _states: object) -> list[Inspected | InputError]:
    return inspect_frames(frames, known=())


def _state(path: str) -> tuple[int, int] | None:
    status = Path(path).stat() if Path(path).exists() else None
    return status and (status.st_size, status.st_mtime_ns)


def _unreadable(errors: list[InputError], skip: bool) -> None:
    messages = list(dict.fromkeys(map(str, errors)))
    if not skip:
        refuse(messages, "Or pass --skip-unreadable.")
    for message in messages:
        warn(f"Left out of pretraining: {message}")

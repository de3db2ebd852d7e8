"""Sampling clips from a site's unlabelled recordings, for pretraining to learn from."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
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
from storage.tables.columns import natural_order
from storage.tables.inspection import Inspected, inspect_frames
from storage.wording import plural

_CLIP = 8  # Frames.
_LAYOUT = "Give each patient a video or a folder there, named by the patient's id."

_Stream = list[Frame]
"""The frames of one video, or of one folder of images, in order."""


def recorded_frames(
    cohort: pd.DataFrame, learners: set[str], settings: SimclrSettings, *, skip_unreadable: bool
) -> pd.DataFrame:
    """Sample the recordings. Of the cohort's patients, only `learners` are sampled.

    The columns are patient_id, path, frame, frame_hash and clip. A clip pairs neighbours in time,
    which teaches as labels do. So a patient of the cohort, who is validated on, has the clip -1.
    """
    owners, entries = _Owners(cohort), _entries(Path(settings.recordings or ""))
    known = {name: owners.of_files(name, files) for name, files in entries.items()}
    wanted = [name for name in entries if known[name] <= learners]
    parts = []
    for name in wanted:
        streams = list(_streams(entries[name], skip_unreadable))
        clips = _clips(streams, settings.recorded_frames / len(wanted), settings.frame_step)
        rows = _inspected(clips, skip_unreadable)
        if len(rows) and (own := known[name] | owners.of_frames(rows["frame_hash"])) <= learners:
            parts.append(rows.assign(patient_id=min(own, default=name), is_paired=not own))
    frames = pd.concat(parts or [_inspected([], True).assign(patient_id="", is_paired=False)])
    clip = frames.groupby(["patient_id", "clip"], sort=False).ngroup().to_numpy()
    frames = frames.assign(clip=np.where(frames.pop("is_paired"), clip, -1))
    tell(
        f"Sampled {plural(len(frames), 'frame')} from {len(parts):,} of "
        f"{plural(len(entries), 'unlabelled recording')}. Test and held-out patients stay out."
    )
    return frames.drop_duplicates("frame_hash")


def ids_in(name: str) -> list[str]:
    """Return every id that a name may hold: for `P7_front`, that is P7, front, and the whole."""
    starts, ends = ([word.span()[end] for word in re.finditer(r"[^\W_]+", name)] for end in (0, 1))
    return [name, *(name[start:end] for start in starts for end in ends if start < end)]


def patients_named(names: Iterable[str], patients: Iterable[str]) -> set[str]:
    """Return the patients whose id is in one of these recordings' names, however it is spelled."""
    spelled = {_folded(own) for name in names for own in ids_in(name)}
    return {patient for patient in patients if _folded(patient) in spelled}


class _Owners:
    """Finds the cohort's patients in a recording by its name, its files or its frames."""

    def __init__(self, cohort: pd.DataFrame) -> None:
        def patients_by(key: pd.Series) -> Mapping[object, set[str]]:
            found: dict[object, set[str]] = {}
            for own, patient in zip(key, cohort["patient_id"], strict=True):
                found.setdefault(own, set()).add(patient)
            return found

        self._by_id = patients_by(cohort["patient_id"].map(_folded))
        self._by_file = patients_by(cohort["path"].map(os.path.realpath))
        self._by_hash = patients_by(cohort["frame_hash"])

    def of_files(self, name: str, files: list[Path]) -> set[str]:
        named = (self._by_id.get(_folded(own), set()) for own in ids_in(name))
        listed = (self._by_file.get(os.path.realpath(file), set()) for file in files)
        return set().union(*named, *listed)

    def of_frames(self, hashes: pd.Series) -> set[str]:
        return set().union(*(self._by_hash.get(own, set()) for own in hashes))


def _folded(name: str) -> str:
    """Spell an id without case, punctuation or leading zeros, which differ between systems."""
    return " ".join(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", name.casefold()))


def _entries(folder: Path) -> dict[str, list[Path]]:
    """List each patient's videos and images."""
    if not folder.is_dir():
        raise InputError(f"simclr.recordings: {folder} is not a folder. {_LAYOUT}")
    entries: dict[str, list[Path]] = {}
    for file in _files(folder):
        top, *inner = file.relative_to(folder).parts
        if inner or looks_like_video(file):
            entries.setdefault(top if inner else file.stem, []).append(file)
        else:
            raise InputError(f"simclr.recordings: {file} belongs to no patient. {_LAYOUT}")
    if not entries:
        raise InputError(f"simclr.recordings: {folder} holds no video or image. {_LAYOUT}")
    return entries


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

"""Pair the recordings in an examination's folder with their boxes, by their names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from storage.errors import InputError, refuse
from storage.frames.images import SUFFIXES
from storage.frames.video import Video, looks_like_video
from storage.importers.boxes.formats.known import FORMATS, format_of
from storage.importers.boxes.formats.parsing import LabelFile, entries
from storage.importers.boxes.names import folded, frame_names, is_named_after
from storage.importers.boxes.sources import ARCHIVES, is_companion, read_source
from storage.importers.inbox.contents import EXAM_FILE
from storage.importers.inbox.exam_file import ExamFile
from storage.wording import some

MOST_CAMERAS = 2
"""A colon capsule has one at either end."""

_LABEL_SUFFIXES = {".csv", *(kind.suffix for kind in FORMATS)}
_LABELS = re.compile(r"(^|-)(labels?|boxes|annotations?|predict(ions)?|detections?)[0-9]*(-|$)")
_NUMBERED = re.compile(r"(.*?)[\W_]*(?<![0-9])([0-9]{1,3})")
_PART = re.compile(r"(.*?)[\W_]*(?<![a-z])(?:part|pt|seg|segment)|(.*(?:front|rear|back))", re.I)
_CAMERA = re.compile(r".*(?<![a-z])(c|cam|camera|ch|channel|head|lens)", re.IGNORECASE)
_DATE = re.compile("(?<![0-9])(20[0-9]{2})[-_.]?([01][0-9])[-_.]?([0-3][0-9])")
_DEEPEST = 5
_OR_IGNORE = "If it is something else, list it under `ignore:` in exam.yaml."


class Pair(NamedTuple):
    """A camera's recording, or one part of it, and where its boxes are."""

    camera: str
    recording: Path
    source: Path


class Layout(NamedTuple):
    pairs: list[Pair]
    """A camera's parts are in their order."""
    unread: list[Path]
    """The entries that are neither recordings nor boxes."""

    @property
    def cameras(self) -> list[str]:
        return sorted({pair.camera for pair in self.pairs})


def read_layout(folder: Path, stated: ExamFile) -> Layout:
    """Give each recording its boxes. Raise if either is left over, since that may hide a polyp."""
    ignored = [*stated.ignore, *stated.coco_images.values()]
    found = [
        path
        for path in entries(folder)
        if not EXAM_FILE.fullmatch(path.name)
        and not any(path.name == own or fnmatch(path.name, own.rstrip("/\\")) for own in ignored)
    ]
    refuse(
        [f"{path} is a link to something that is not there." for path in found if _is_gone(path)]
    )
    recordings = _recordings(found)
    sources = [path for path in found if path not in recordings and _holds_boxes(path, recordings)]
    unread = [path for path in found if path not in recordings and path not in sources]
    unpacked = {_name(path) for path in (*recordings, *sources)}
    for path in unread:
        if path.suffix.lower() in ARCHIVES and _name(path).removesuffix("-tar") not in unpacked:
            raise InputError(f"{path} is an archive. Unpack it. {_OR_IGNORE}")
    if not recordings:
        raise InputError(
            f"{folder} holds no recording. Put each camera's video or folder of frames directly in "
            "it, as front.mp4 or front/. Each examination needs a folder of its own in the inbox."
        )
    cameras, boxes = _cameras(recordings), _boxes_of(recordings, sources)
    in_order = sorted(recordings, key=cameras.__getitem__)
    return Layout([Pair(cameras[path][0], path, boxes[path]) for path in in_order], unread)


def is_examination(found: list[Path]) -> bool:
    """Tell by their names whether a folder's entries are a recording and its labels."""
    labels = [path for path in found if _LABELS.search(_name(path))]
    return any(_owner(path, [own for own in found if own not in labels]) for path in labels)


def _is_gone(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def _stem(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def _name(path: Path) -> str:
    return folded(_stem(path)).strip("-")


def _suffixes(folder: Path, depth: int = 0) -> Iterator[str]:
    for path in entries(folder):
        suffix = path.suffix.lower()
        if suffix in SUFFIXES or not path.is_dir():
            yield suffix
        elif depth < _DEEPEST:
            yield from _suffixes(path, depth + 1)


def _has_labels(folder: Path) -> bool:
    return not _LABEL_SUFFIXES.isdisjoint(_suffixes(folder))


def _is_video(file: Path) -> bool:
    """Go by a usual suffix, so that a damaged video is reported. Any other file is tried."""
    if looks_like_video(file) or file.suffix.lower() in {*_LABEL_SUFFIXES, *SUFFIXES, *ARCHIVES}:
        return looks_like_video(file)
    with suppress(InputError):
        return len(Video.open(file)) > 1
    return False


def _recordings(found: list[Path]) -> list[Path]:
    """Return the videos and the folders of frames. An export with images may be a video's boxes."""
    videos = [path for path in found if path.is_file() and _is_video(path)]
    folders = [
        path
        for path in found
        if path.is_dir()
        and not _LABELS.search(_name(path))
        and not SUFFIXES.isdisjoint(_suffixes(path))
    ]
    owners = {path: _owner(path, [*videos, *(f for f in folders if f != path)]) for path in folders}
    frames = [path for path in folders if not (owners[path] and _has_labels(path))]
    return [path for path in found if path in videos or path in frames]


def _holds_boxes(path: Path, recordings: Collection[Path]) -> bool:
    is_its = _name(path) in map(_name, recordings) or bool(_LABELS.search(_name(path)))
    if path.is_dir():
        return is_its or (_has_labels(path) and _is_source(path))
    if not path.is_file() or path.suffix.lower() not in _LABEL_SUFFIXES:
        return False
    if path.suffix.lower() in (".txt", ".csv") and not is_its:
        return not is_companion(path, path.parent) and _is_source(path)
    kind = format_of(LabelFile.read(path))
    return is_its or bool(kind and not kind.has_file_per_frame)


def _is_source(path: Path) -> bool:
    try:
        read_source(path)
    except InputError:
        return path.is_dir() and any(_LABELS.search(_name(own)) for own in entries(path))
    return True


def _owner(path: Path, recordings: Collection[Path]) -> Path | None:
    """Return the recording that an entry is named after: `front_2` and not `front`, if both fit."""
    fitting = [own for own in recordings if f"-{_name(own)}-" in f"-{_name(path)}-"]
    return max(fitting, key=lambda own: len(_name(own)), default=None)


def _boxes_of(recordings: list[Path], sources: list[Path]) -> dict[Path, Path]:
    named = defaultdict(list)
    for source in sources:
        named[_owner(source, recordings)].append(source)
    spare = named.pop(None, [])
    for recording, own in named.items():
        if len(own) > 1:
            raise InputError(
                f"{recording} has boxes in several places: {some([path.name for path in own])}. "
                "Keep one, or list the others under `ignore:` in exam.yaml."
            )
    boxes = {recording: own[0] for recording, own in named.items() if recording}
    for source in spare:
        lacking = [path for path in recordings if path not in boxes]
        boxes |= dict.fromkeys(_covered(source, lacking, is_alone=len(recordings) == 1), source)
    boxes |= {p: p for p in recordings if p not in boxes and p.is_dir() and _has_labels(p)}
    bare = (
        f"{path} has no boxes beside it. Add them as {_stem(path)}_labels/, {_stem(path)}.json or "
        f"{_stem(path)}.txt, or an empty {_stem(path)}_labels/ if nothing was flagged. {_OR_IGNORE}"
        for path in recordings
        if path not in boxes
    )
    orphans = (
        f"{path} holds boxes whose recording is not there. Add it, or name the boxes after it. "
        f"{_OR_IGNORE}"
        for path in spare
        if path not in boxes.values()
    )
    refuse([*bare, *orphans])
    return boxes


def _covered(source: Path, recordings: list[Path], *, is_alone: bool) -> list[Path]:
    """Return the recordings of a source that is named after none, if they explain all its boxes.

    Ultralytics writes `labels/front_1.txt` and `labels/rear_1.txt`.
    """
    frames = read_source(source).frames if recordings else []
    names = frame_names([frame.name for frame in frames if frame.labels])
    owners = [[own for own in recordings if is_named_after(name, _stem(own))] for name in names]
    if any(owners):
        return [own for own in recordings if any(own in o for o in owners)] if all(owners) else []
    is_anyones = not _LABELS.sub("", _name(source))  # `labels` is, and `rear_labels` is not.
    return recordings if is_anyones and (is_alone or not names) else []


def _cameras(recordings: list[Path]) -> dict[Path, tuple[str, int]]:
    """Return each recording's camera and part. `front_1` and `front_2` are one camera's."""
    stems = {path: _stem(path) for path in recordings}
    listed = some([path.name for path in recordings])
    if len(set(map(_name, recordings))) < len(recordings):
        raise InputError(
            f"{recordings[0].parent} has two recordings of one name: {listed}. Keep the one that "
            "the detector saw, or list the other under `ignore:` in exam.yaml."
        )
    if len({day for stem in stems.values() for day in _DATE.findall(stem)}) > 1:
        raise InputError(
            f"{recordings[0].parent} has recordings of several days: {listed}. Give each "
            "examination a folder of its own. If they are one, take the dates out of the names."
        )
    series: dict[str, dict[Path, int]] = defaultdict(dict)
    for path, stem in stems.items():
        if (numbered := _NUMBERED.fullmatch(stem)) and not _CAMERA.fullmatch(numbered[1]):
            series[numbered[1]][path] = int(numbered[2])
    cameras = {path: (stem, 1) for path, stem in stems.items()}
    for start, numbers in series.items():
        numbers |= {path: min(numbers.values()) - 1 for path in stems if stems[path] == start}
        if len(numbers) > 1:
            camera = _camera_of_parts(start, numbers)
            cameras |= {path: (camera, number) for path, number in numbers.items()}
    return cameras


def _camera_of_parts(start: str, numbers: dict[Path, int]) -> str:
    where, listed = next(iter(numbers)).parent, some([path.name for path in numbers])
    if not (part := _PART.fullmatch(start)):
        raise InputError(
            f"{where}: {listed} may be of several cameras, or parts of one recording. Name them "
            "like camera1 and camera2, or like front_part1 and front_part2, and their boxes too."
        )
    if max(numbers.values()) >= len(numbers) + min(1, *numbers.values()):
        raise InputError(f"{where} has the parts {listed}, so one is missing. Add it.")
    return part[1] or part[2] or ""

"""Find the label files in a source, which may be a whole export as it was unpacked."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from storage.errors import InputError
from storage.frames.images import SUFFIXES
from storage.frames.video import looks_like_video
from storage.importers.boxes.formats.known import COCO, FORMATS, MOT, YOLO, Format, format_of
from storage.importers.boxes.formats.parsing import Export, LabelFile, entries
from storage.importers.boxes.labels import LabelledFrame, Source, check_count
from storage.importers.boxes.names import folded, is_layout
from storage.wording import some

ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")

_READ = f"These formats are read: {', '.join(sorted(kind.name for kind in FORMATS))}."
_SUFFIXES = {kind.suffix for kind in FORMATS}
_DEEPEST = 5
_PREDICTIONS = "predictions.json"
_LABEL_LINE = re.compile(rb"\W*[0-9][0-9.e+]*\W?[ ,;\t]+\W?[0-9]")
_CVAT_FRAME = re.compile("frame_[0-9]{6,}")
_MOVES_BOXES = re.compile(
    r"^\* .*(flip|rotat|crop|shear|mosaic|til(e|ing)|fit \(|isolate)", re.I | re.M
)


def read_source(path: Path, *, recording: str = "", coco_images: Path | None = None) -> Source:
    """Read a file or folder of labels. `recording` is the name of the one that is wanted."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a file or a folder of labels. {_READ}")
    root = path if path.is_dir() else path.parent
    found = list(_files_in(path)) if path.is_dir() else []
    companions = [file for file in found if is_companion(file, root)]
    if path.is_dir():
        labels = set(found) - set(companions) - {coco_images}
        kind, files = _of_one_format(path, [file for file in found if file in labels], recording)
    else:
        kind, files = _of_file(path)
    if coco_images and kind is not COCO:
        raise InputError(f"{path} is not COCO JSON. Leave --coco-images out.")
    if kind is None:
        return Source([])
    source = kind.read(Export(root, files, LabelFile.read(coco_images) if coco_images else None))
    check_count(len(source.labels), path)
    return replace(
        source,
        format_name=kind.name,
        frames=source.frames + _listed_frames(source, companions),
        is_altered=_is_altered(files[0].path.resolve()),
    )


def _files_in(folder: Path, depth: int = 0) -> Iterator[Path]:
    for path in entries(folder):
        if path.suffix.lower() in _SUFFIXES and not path.is_dir():
            yield path
        elif depth < _DEEPEST and path.suffix.lower() not in SUFFIXES and path.is_dir():
            yield from _files_in(path, depth + 1)


def is_companion(path: Path, root: Path) -> bool:
    """Tell the lists and notes that exports hold beside the labels, such as `train.txt`.

    A file with a number in its name is taken for a label, so that damage to it is reported,
    unless the labels have a folder of their own beside it.
    """
    if path.suffix.lower() != ".txt":
        return False
    if "ImageSets" in path.relative_to(root).parts or path.stem.lower() == "classes":
        return True
    is_numbered = re.search("[0-9]", path.stem) and not is_layout(path.stem)
    if is_numbered and not path.with_name("labels").is_dir():
        return False
    text = LabelFile.read(path).data
    return not _LABEL_LINE.match(text) if text.strip() else is_layout(path.stem)


def _of_file(path: Path) -> tuple[Format, list[LabelFile]]:
    suffix = path.suffix.lower()
    if suffix in ARCHIVES:
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    if looks_like_video(path) or suffix in {*SUFFIXES, ".xlsx"}:
        raise InputError(f"{path} is not a detector's output that can be imported. {_READ}")
    file = LabelFile.read(path)
    is_json = suffix == ".json" or bool(re.match(rb"\W*?[\[{]", file.data))
    kind = format_of(replace(file, path=path.with_suffix(".json")) if is_json else file)
    if kind and kind.has_file_per_frame and suffix == ".xml":
        raise InputError(f"{path} describes one frame. Give the folder that holds it.")
    if kind is None or kind.has_file_per_frame:
        kind = COCO if is_json else MOT  # Their readers say what is wrong with it.
    return kind, [file]


def _of_one_format(
    folder: Path, paths: list[Path], recording: str
) -> tuple[Format | None, list[LabelFile]]:
    by_format = defaultdict(list)
    for file in map(LabelFile.read, paths):
        if kind := format_of(file):
            by_format[kind].append(file)
    if MOT in by_format and not any(file.data.strip() for file in by_format.get(YOLO, [])):
        by_format[MOT] += by_format.pop(YOLO, [])  # An empty file shows no format.
    # An Ultralytics run may hold its boxes twice. Without save_conf only this file has the
    # confidences, which alone tell an evaluation run's boxes from flags.
    if YOLO in by_format and [one.path.name for one in by_format.get(COCO, [])] == [_PREDICTIONS]:
        lines = (line for file in by_format[YOLO] for _, line in file.lines())
        del by_format[YOLO if len(next(lines, "").split()) % 2 else COCO]
    if len(by_format) > 1:
        kinds = (f"{kind.name} ({files[0].path})" for kind, files in by_format.items())
        raise InputError(
            f"{folder} holds both {' and '.join(kinds)}. Give only the one that you mean."
        )
    for kind, files in by_format.items():
        return kind, files if kind.has_file_per_frame else _wanted(folder, files, kind, recording)
    # A detector that flags nothing leaves its folder `labels` empty.
    labels = folder / "labels" if (folder / "labels").is_dir() else folder
    if any(path.name.lower() != "classes.txt" for path in entries(labels)):
        raise InputError(
            f"{folder} holds no labels. {_READ} If nothing was flagged, give an empty folder."
        )
    return None, []


def _wanted(folder: Path, files: list[LabelFile], kind: Format, recording: str) -> list[LabelFile]:
    """Choose among files that each cover a recording, unless they are one data set's splits."""
    parts = [file.path.relative_to(folder).with_suffix("").parts for file in files]
    rests = {tuple(part for part in own if not is_layout(part)) for own in parts}
    if len(files) == 1 or (kind is COCO and len(rests) == 1):
        return files
    named = [
        f for f, own in zip(files, parts, strict=True) if folded(recording) in map(folded, own)
    ]
    if len(named) != 1:
        listed = some([str(file.path) for file in files], 5)
        raise InputError(f"{folder} holds several {kind.name} files: {listed}. Give one of them.")
    return named


def _listed_frames(source: Source, companions: list[Path]) -> list[LabelledFrame]:
    """Return the frames of a video that CVAT lists. It may write no file for an empty one."""
    paths = (PurePosixPath(frame.name) for frame in source.frames)
    if not (like := next((path for path in paths if _CVAT_FRAME.fullmatch(path.name)), None)):
        return []
    return [
        LabelledFrame(str(path), str(like.with_name(name)), [])
        for path in companions
        for name in _CVAT_FRAME.findall(path.read_text("utf-8", "replace"))
    ]


def _is_altered(label_file: Path) -> bool:
    """Tell whether Roboflow's note on an export lists a step that moves the boxes."""
    notes = (folder / "README.roboflow.txt" for folder in label_file.parents[:3])
    return any(n.is_file() and _MOVES_BOXES.search(n.read_text("utf-8", "replace")) for n in notes)

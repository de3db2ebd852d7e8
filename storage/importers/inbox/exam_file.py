"""`exam.yaml`: whose examination a folder holds, and how to import it."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from storage.errors import InputError, refuse, require
from storage.importers.boxes.options import ImportOptions, Numbering
from storage.importers.inbox.contents import exam_files

T = TypeVar("T")

_MAX_BYTES = 16 << 10
_HOW = "Write each line as `key: value`, with a space after the colon and none before the key."
_ALL = ""  # Stands for every camera.
_OF_ONE = ("patient_id", "exam_id", "exam_date", "accession", "replaces")


def _printable(text: str) -> str:
    require(text.isprintable(), "should be one line of printable characters")
    return text


_Text = Annotated[str, AfterValidator(_printable)]
_Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
_ByCamera = Annotated[
    dict[str, T], BeforeValidator(lambda v: v if isinstance(v, dict) else {_ALL: v})
]


class ExamFile(BaseModel):
    """What an `exam.yaml` says. An option of the import may have a value for each camera."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    patient_id: _Text = ""
    exam_id: _Text = ""
    exam_date: _Text = ""
    accession: _Text = ""
    replaces: _Text = ""
    """The code of the examination whose place this one takes, as an error gave it."""
    exact_ids: bool = False
    skip_unreadable: bool = False
    ignore: _Names = ()
    """Names or patterns of entries that are neither recordings nor boxes."""
    classes: _ByCamera[_Names] = {}
    frame_numbers: _ByCamera[Numbering] = {}
    vid_stride: _ByCamera[Annotated[int, Field(ge=1)]] = {}
    min_confidence: _ByCamera[Annotated[float, Field(ge=0, allow_inf_nan=False)]] = {}
    coco_images: _ByCamera[_Text] = {}

    @property
    def given(self) -> dict[str, Any]:
        """The keys that were given, with plain values."""
        return self.model_dump(mode="json", exclude_unset=True)

    @property
    def cameras(self) -> set[str]:
        """The cameras that have a value of their own."""
        by_camera = (own for own in self.given.values() if isinstance(own, dict))
        return {camera for own in by_camera for camera in own} - {_ALL}

    def over(self, defaults: Mapping[str, Any]) -> "ExamFile":
        """Return it with these values for the keys that it does not give."""
        return ExamFile(**{**defaults, **self.given})

    def options(self, camera: str, folder: Path) -> ImportOptions:
        def own(values: Mapping[str, T]) -> T | None:
            return values.get(camera, values.get(_ALL))

        listing = own(self.coco_images)
        return ImportOptions(
            classes=own(self.classes) or (),
            frame_numbers=own(self.frame_numbers),
            vid_stride=own(self.vid_stride),
            min_confidence=own(self.min_confidence),
            coco_images=folder / listing.replace("\\", "/") if listing else None,
        )


def read_exam_file(folder: Path) -> ExamFile:
    """Read a folder's `exam.yaml`, if it has one."""
    if not (paths := exam_files(folder)):
        return ExamFile()
    if len(paths) > 1:
        raise InputError(f"{folder} has both {paths[0].name} and {paths[1].name}. Keep one.")
    values: dict[str, Any] = {}
    lines: dict[str, int] = {}
    for line, name, value in _entries(path := paths[0]):
        key = re.sub(r"[-\s]+", "_", name.lower()).strip("_")
        key = "classes" if key == "class" else key
        if key in lines:
            raise InputError(f"{path}, line {line}: {name} is set twice. Keep one.")
        if key not in ExamFile.model_fields:
            raise InputError(f"{path}, line {line}: there is no key {name!r}. {_known_keys(key)}")
        if key == "patient_id" and not value:  # The folder's name would stand in unnoticed.
            raise InputError(f"{path}, line {line}: {name} has no value. Give one, in quotes.")
        lines[key] = line
        values |= {key: value} if value else {}
    try:
        return ExamFile(**values)
    except ValidationError as error:
        faults = [(str(one["loc"][0]), one["input"], one["msg"]) for one in error.errors()]
        refuse([_explained(path, lines[fault[0]], *fault) for fault in faults])
        raise


def read_defaults(inbox: Path) -> ExamFile:
    """Read the inbox's own `exam.yaml`, whose options hold for every folder."""
    stated = read_exam_file(inbox)
    if keys := [key for key in _OF_ONE if key in stated.given]:
        raise InputError(
            f"{exam_files(inbox)[0]} gives {keys[0]}, which belongs in one examination's folder. "
            "If this is such a folder, give the folder above it as the inbox."
        )
    return stated


def _entries(path: Path) -> list[tuple[int, str, Any]]:
    """Return each key with its line and value. Every value is text, so `007` keeps its zeros."""
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is not a file of at most {_MAX_BYTES >> 10} KiB. {_HOW}")
    try:
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line}: {error.problem}. {_HOW} Put a value with signs in single quotes."
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path} is not plain UTF-8 text. Save it as UTF-8.") from None
    if root and root.value and not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}, line {root.start_mark.line + 1}: this is no key. {_HOW}")
    pairs = root.value if root else []
    return [(k.start_mark.line + 1, _plain(k, path, 0), _plain(v, path, 2)) for k, v in pairs]


def _plain(node: yaml.Node, path: Path, depth: int) -> Any:
    """Return text, or lists and mappings of it that are nested at most `depth` deep."""
    where = f"{path}, line {node.start_mark.line + 1}"
    if isinstance(node, yaml.ScalarNode) and not node.tag.startswith("!"):
        if not node.style and node.value and node.end_mark.line > node.start_mark.line:
            raise InputError(f"{where}: the next line is taken for a part of this value. {_HOW}")
        return node.value.strip()
    if isinstance(node, yaml.SequenceNode) and depth:
        return [_plain(item, path, 0) for item in node.value]
    if isinstance(node, yaml.MappingNode) and depth > 1:
        return {_plain(key, path, 0): _plain(value, path, 1) for key, value in node.value}
    raise InputError(f"{where}: plain text belongs here. Put it in single quotes.")


def _known_keys(key: str) -> str:
    close = difflib.get_close_matches(key, ExamFile.model_fields, 1)
    return f"Did you mean {close[0]}?" if close else f"Give {', '.join(ExamFile.model_fields)}."


def _explained(path: Path, line: int, key: str, value: object, message: str) -> str:
    wanted = message.removeprefix("Value error, ").removeprefix("Input ").partition(", unable")[0]
    return f"{path}, line {line}: {key} is {value!r}, but {wanted}."

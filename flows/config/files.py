"""Reading settings from a preset and a user's YAML file, with errors that name the line."""

import difflib
from collections.abc import Iterator, Mapping
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError

from features.settings import TRANSFORMERS
from flows.config.settings import Config, Preset
from flows.runtime.workers.settings import Slurm
from storage.errors import InputError, refuse
from storage.files.addresses import local_path, scheme_of
from storage.workspace.studies import settings_in

MAX_BYTES = 64 * 2**10
_MAX_VALUES = 5_000
_MAX_DEPTH = 8

_Place = tuple[str | int, ...]


class _Loader(yaml.SafeLoader):
    """Reads `4:00:00` as text. YAML 1.1 would make it the number 14,400."""

    def construct_number_or_time(self, node: yaml.ScalarNode) -> int | str:
        return node.value if ":" in node.value else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number_or_time)


def load_config(preset: str, config: str | Path | Mapping[str, Any] | None) -> Config:
    """Load a preset, overridden by `config`: a YAML file or a mapping. Lists are replaced whole."""
    if preset not in get_args(Preset):
        raise InputError(f"Unknown preset {preset!r}. Choose {', '.join(get_args(Preset))}.")
    base = yaml.safe_load((files("flows.config") / "presets" / f"{preset}.yaml").read_text("utf-8"))
    lines: dict[_Place, int] = {}
    if config is None or isinstance(config, Mapping):
        source, folder, given = "config", Path.cwd(), dict(config or {})
    else:
        path = local_path(config, of="settings file").absolute()
        source, folder, (given, lines) = str(path), path.parent, _read(path)
    if "format_version" in given:  # A study's own config.yaml, given again.
        given = settings_in(given, Path(source))
        if isinstance(made_from := given.pop("study", None), dict):
            given.setdefault("revisions", made_from.get("revisions"))
    settings = _merged(base, given)
    if preset == "paper":
        settings["features"] = _whole_by_default(settings["features"])
    try:
        return _anchored(Config.model_validate(settings), folder)
    except ValidationError as error:
        faults = [fault for fault in error.errors() if not _follows_from_another(fault, error)]
        refuse([_explain(fault, source, lines) for fault in faults])
        raise


def _read(path: Path) -> tuple[dict[str, Any], dict[_Place, int]]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 10} KiB for settings.")
        text = path.read_text(encoding="utf-8-sig")
        # Count the values before loading them, since YAML aliases can expand a short file hugely.
        places = list(islice(_places(yaml.compose(text), (), path), _MAX_VALUES + 1))
        if len(places) > _MAX_VALUES:
            raise InputError(f"{path} is over the limit of {_MAX_VALUES:,} values for settings.")
        given = yaml.load(text, _Loader)
    except OSError as error:
        raise InputError(f"Cannot read the settings {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line}: {error.problem}. Write `key: value`, indent with spaces, and "
            "put Windows paths in single quotes."
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML ({error}).") from None
    if not isinstance(given, dict | None):
        raise InputError(f"{path}, line 1: expected settings such as `splits: {{folds: 5}}`.")
    return given or {}, dict(places)


def _places(node: yaml.Node | None, place: _Place, path: Path) -> Iterator[tuple[_Place, int]]:
    """Yield the line of every key and list item."""
    children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
    if isinstance(node, yaml.MappingNode):
        children = [(k.value if k.id == "scalar" else "?", k, value) for k, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]
    seen = set()
    for key, start, value in children:
        line = start.start_mark.line + 1
        if key in seen:
            raise InputError(f"{path}, line {line}: {key} is set twice. Keep one.")
        if len(place) > _MAX_DEPTH:
            raise InputError(f"{path}, line {line}: no setting is nested this deeply.")
        seen.add(key)
        yield (*place, key), line
        yield from _places(value, (*place, key), path)


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        is_section = isinstance(_defaults().get(key), dict)
        if is_section and isinstance(value, Mapping | None):  # None: all its lines are comments.
            merged[key] = {**base.get(key, {}), **(value or {})}
        else:
            merged[key] = value
    return merged


def _whole_by_default(listed: Any) -> Any:
    """Default each feature set to `framing: whole`, since the paper encodes unmasked frames."""
    if not isinstance(listed, list | tuple):
        return listed
    named = ({"name": entry} if isinstance(entry, str) else entry for entry in listed)
    return [{"framing": "whole"} | entry if isinstance(entry, dict) else entry for entry in named]


def _anchored(config: Config, folder: Path) -> Config:
    """Make the paths in the settings absolute, relative to the folder of the settings file."""

    def absolute(path: str | None) -> str | None:
        return path and str(folder / local_path(path.replace("\\", "/"), of=f"file {path}"))

    settings = config.model_dump()
    if scheme_of(config.splits.file) != "s3":
        settings["splits"]["file"] = absolute(config.splits.file)
    settings["simclr"]["recordings"] = absolute(config.simclr.recordings)
    for network in (n for features in settings["features"] for n in (features, *features["join"])):
        network["weights"] = absolute(network["weights"])
        if network["model"].startswith((f"{TRANSFORMERS}.", f"{TRANSFORMERS}~")):
            source = network["model"].removeprefix(TRANSFORMERS)
            network["model"] = f"{TRANSFORMERS}{absolute(source)}"
    return Config.model_validate(settings)


def _defaults() -> dict[str, Any]:
    features = {"name": "resnet50", "join": [{"model": "resnet50"}]}
    return Config.model_validate({"features": [features]}).model_dump(mode="json")


def _setting_names(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        yield prefix + key
        inner = value[0] if isinstance(value, list) else value
        if isinstance(inner, dict):
            yield from _setting_names(inner, f"{prefix}{key}.")


def _follows_from_another(fault: Mapping[str, Any], error: ValidationError) -> bool:
    """Detect a spurious error: pydantic also calls a list too short if its only item is invalid."""
    return fault["type"] == "too_short" and error.error_count() > 1


def _explain(fault: Mapping[str, Any], source: str, lines: Mapping[_Place, int]) -> str:
    place = tuple(fault["loc"])
    name = ".".join(part for part in place if isinstance(part, str) and "[" not in part)
    known = [place[:depth] for depth in range(len(place), 0, -1) if place[:depth] in lines]
    where = f"{source}, line {lines[known[0]]}" if known else source
    if fault["type"] in {"extra_forbidden", "unexpected_keyword_argument"}:
        return f"{where}: unknown setting {name}. Did you mean {_nearest(name)}?"
    why = fault["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{where}: {name}: {why}." if name else f"{where}: {why}."


def _nearest(name: str) -> str:
    def similarity(known: str) -> float:
        pairs = ((name, known), (name.rpartition(".")[2], known.rpartition(".")[2]))
        return sum(difflib.SequenceMatcher(None, a.casefold(), b).ratio() for a, b in pairs)

    names = [*_setting_names(_defaults()), *(f"slurm.{key}" for key in Slurm.model_fields)]
    return max(names, key=similarity)

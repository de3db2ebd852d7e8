"""Studies on disk. `train` writes a plan, from which `aggregate` builds the study's folder."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from storage.errors import DamagedError, InputError
from storage.files.access import make_folder
from storage.files.atomic import replacing_folder
from storage.files.formats import check_format, read_record, stamped, write_record
from storage.files.identity import fingerprint, hash_file
from storage.files.layout import Workspace
from storage.files.updates import CONTENTS, listed_files
from storage.migrations.records import current_settings
from storage.tables.frame_table import Unreadable
from storage.workspace.outputs import pictures_in
from storage.workspace.splits import TEST, read_splits, write_splits

PREDICTIONS, TALLIES = "predictions.parquet", "counting.parquet"
FIGURES, SUBGROUPS, SUMMARY = "figures.csv", "subgroups.csv", "summary.txt"
HISTORY = ".history"
_REPORT = "report.html"
_MADE_FROM = ("cohort", "versions", "revisions")
_USUAL = [PREDICTIONS, _REPORT, "results.csv", "tables.md", "tables.tex", TALLIES]
_USUAL += [FIGURES, SUBGROUPS, SUMMARY, "matcher/matcher.json", "matcher/MODEL_CARD.md"]
_STAMP = "%Y-%m-%dT%H%M%SZ"


@dataclass(frozen=True)
class StudyRecord:
    """A study's inputs: its cohort, settings, feature set versions, splits and fits."""

    cohort: str
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    revisions: Mapping[str, str]
    """The commit of each repository on the Hub that its encoders came from."""
    splits: Mapping[str, int]
    frames: pd.DataFrame
    fits: Mapping[str, list[list[str]]]
    """The fits' keys by feature set, head and fold."""
    unreadable: Sequence[Unreadable]

    @property
    def fit_keys(self) -> list[str]:
        return [key for by_head in self.fits.values() for by_fold in by_head for key in by_fold]

    @property
    def test_frames(self) -> pd.DataFrame:
        return self.frames[self.frames["patient_id"].map(self.splits) == TEST]

    def write(self, folder: Path) -> None:
        made_from = {
            "cohort": self.cohort,
            "versions": dict(self.versions),
            "revisions": dict(self.revisions),
        }
        record = stamped("study", {"study": made_from, **self.settings})
        text = yaml.safe_dump(record, sort_keys=False, allow_unicode=True)
        (folder / "config.yaml").write_text(text, encoding="utf-8")
        write_splits(self.splits, folder / "splits.csv")
        self.frames.to_parquet(folder / "frames.parquet", index=False)
        write_record(
            "study", folder / "fits.json", {"fits": self.fits, "unreadable": self.unreadable}
        )

    @classmethod
    def read(cls, folder: Path) -> "StudyRecord":
        settings = read_settings(folder)
        made_from = settings.pop("study")
        try:
            frames = pd.read_parquet(folder / "frames.parquet")
        except (FileNotFoundError, ValueError) as error:
            raise DamagedError(f"{folder} is damaged ({error}). Run `miv train` again.") from None
        splits = read_splits(folder / "splits.csv")
        record = read_record("study", folder / "fits.json")
        unreadable = [Unreadable(*frame) for frame in record["unreadable"]]
        cohort, versions, revisions = (made_from[k] for k in _MADE_FROM)
        fits = record["fits"]
        return cls(cohort, settings, versions, revisions, splits, frames, fits, unreadable)


def read_settings(folder: Path) -> dict[str, Any]:
    """Read a study's or a plan's settings. The key `study` holds what it was made from."""
    path = folder / "config.yaml"
    try:
        settings = settings_in(yaml.safe_load(path.read_text(encoding="utf-8")), path)
    except (FileNotFoundError, UnicodeDecodeError, yaml.YAMLError) as error:
        raise DamagedError(f"{path} is missing or damaged ({error}).") from None
    made_from = settings.get("study")
    if not (isinstance(made_from, dict) and made_from.keys() >= set(_MADE_FROM)):
        raise DamagedError(f"{path} is damaged: it lacks all or part of `study`. Put that back.")
    return settings


def settings_in(parsed: Any, path: Path) -> dict[str, Any]:
    """Like `read_settings`, for a study's config.yaml that has been parsed already."""
    record = current_settings(check_format("study", parsed, path))
    return {key: value for key, value in record.items() if key not in {"format_version", "kind"}}


def study_folders(parent: Path) -> list[Path]:
    """List the studies or plans in `parent`."""
    return sorted(path.parent for path in parent.glob("[!.]*/config.yaml"))


def keep_in_history(workspace: Workspace, name: str, successor: Path) -> Path | None:
    """Copy a study into its history if `successor` has other fits or another matcher.

    So too if its report has fewer pictures, as it does once the frames are archived.
    """
    folder = workspace.studies / name

    def made_of(study: Path) -> list[bytes]:
        files = (study / "fits.json", study / "matcher" / "matcher.json")
        return [file.read_bytes() for file in files if file.is_file()]

    is_poorer = pictures_in(successor / _REPORT) < pictures_in(folder / _REPORT)
    if made_of(folder) in ([], made_of(successor)) and not is_poorer:
        return None
    files = list(filter(Path.is_file, study_files(folder)))
    written = datetime.fromtimestamp(max(file.stat().st_mtime for file in files), UTC)
    kept = (
        workspace.studies
        / HISTORY
        / name
        / f"{written:{_STAMP}}-{fingerprint(repr(made_of(folder)))[:6]}"
    )
    if not kept.exists():
        with replacing_folder(kept, scratch=workspace.scratch / "studies") as draft:
            for file in files:
                make_folder((copy := draft / file.relative_to(folder)).parent)
                shutil.copyfile(file, copy)
    return kept


def earlier_studies(workspace: Workspace) -> list[Path]:
    """List the earlier versions of all studies, oldest first within a name."""
    return [
        own
        for name in sorted((workspace.studies / HISTORY).glob("*/"))
        for own in study_folders(name)
    ]


def trained_plan(workspace: Workspace, name: str) -> Path:
    """Return the folder of the plan that `train` wrote for this study, or raise if missing."""
    trained = study_folders(workspace.plans)
    if workspace.plans / name not in trained:
        others = ", ".join(folder.name for folder in trained) or "none"
        raise InputError(
            f"{workspace.root} has no trained study {name!r} (it has: {others}). "
            "Correct the name, or run `miv train` first."
        )
    return workspace.plans / name


def study_files(folder: Path) -> list[Path]:
    """List the files that were written in a study's or plan's folder. Some may be missing.

    Deleted in this order, what is left at any point still counts as a study, and as a damaged one.
    """
    listed: Iterable[str] | None = listed_files("study", folder)
    if listed is None:  # A plan has no list, and a study's may be damaged.
        listed = [*_USUAL, *(f"matcher/{f.name}" for f in folder.glob("matcher/*.safetensors"))]
    inside = {name for name in listed if (folder / name).resolve().is_relative_to(folder.resolve())}
    first, last = ["frames.parquet", "splits.csv"], ["config.yaml", CONTENTS, "fits.json"]
    return [folder / name for name in (*first, *sorted(inside - {*first, *last}), *last)]


def users_entries(folder: Path) -> list[Path]:
    """List the files and folders in a study's or plan's folder that are the user's own."""
    ours = study_files(folder)
    places = {file.parent for file in ours}
    entries = (entry for place in places if place.is_dir() for entry in place.iterdir())
    return [entry for entry in entries if entry not in ours and entry not in places]


def is_up_to_date(folder: Path, key: str) -> bool:
    """Return whether the folder was built from `key`, and its files are unchanged."""
    try:
        record = read_record("study", folder / CONTENTS)
        files = record["files"].items()
        return record["key"] == key and all(hash_file(folder / name) == h for name, h in files)
    except (DamagedError, FileNotFoundError):
        return False

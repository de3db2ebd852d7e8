"""Checking a workspace's store, and clearing out what nothing uses."""

import shutil
from collections.abc import Collection
from pathlib import Path

from storage.atomic import UNFINISHED
from storage.errors import DamagedError
from storage.extractions import frames_file, list_extractions, record_file
from storage.feature_set import FeatureSet, examine
from storage.feature_store import FeatureStore, current_version, version_folders
from storage.pretrainings import PretrainingFolder
from storage.studies import read_settings, study_folders
from storage.workspace import Workspace


def verify_store(workspace: Workspace) -> dict[str, list[str]]:
    """Read every value of every version. Returns the faults of each `SET/VERSION`."""
    store, faults = FeatureStore.open(workspace.store).path, {}
    current = {folder / current_version(folder) for folder in store.glob("*/")} - {
        *store.glob("*/")
    }
    for folder in sorted({*version_folders(store), *current}):
        try:
            faults[f"{folder.parent.name}/{folder.name}"] = examine(FeatureSet(folder))[1]
        except DamagedError as error:
            faults[f"{folder.parent.name}/{folder.name}"] = [str(error)]
    return faults


def study_records(workspace: Workspace) -> list[Path]:
    """List the published studies, and those that are trained and wait to be."""
    return study_folders(workspace.studies) + study_folders(workspace.plans)


def unused_paths(workspace: Workspace, *, used_fits: Collection[str]) -> list[Path]:
    """List what can go. A version stays if it is current, its cohort's latest, or in a study."""
    store, extractions = FeatureStore.open(workspace.store).path, list_extractions(workspace)
    kept = {store / extraction.name / extraction.version for extraction in extractions}
    kept |= {folder / current_version(folder) for folder in store.glob("*/")}
    for folder in study_records(workspace):
        kept |= {
            store / n / version for n, version in read_settings(folder)["study"]["versions"].items()
        }
    versions = version_folders(store)

    weights = {FeatureSet(v).provenance["encoder"]["weights"] for v in versions if v in kept}
    runs = (PretrainingFolder(path).result() for path in workspace.pretraining.glob("*"))
    weights |= {result["weights"] for result in runs if result}
    kept |= {workspace.weights(name) for name in weights}
    kept |= {file(workspace, e) for e in extractions for file in (record_file, frames_file)}
    fits = (path for path in workspace.fits.glob("*.safetensors") if path.stem not in used_fits)
    others = [
        *workspace.encoders.glob(f"{'?' * 32}.safetensors"),
        *workspace.extractions.glob("*.parquet"),
    ]
    drafts = [p for depth in ("*", "*/*") for p in workspace.root.glob(f"{depth}/.*{UNFINISHED}")]
    return sorted({*versions, *others, *fits, *drafts} - kept)


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def remove(workspace: Workspace, path: Path) -> None:
    if path.is_dir():
        # Moved out first, so that no reader meets half a version.
        aside = workspace.scratch / f".{path.name}{UNFINISHED}"
        workspace.scratch.mkdir(exist_ok=True)
        shutil.rmtree(path if path == aside else path.rename(aside))
    else:
        path.unlink()

"""A workspace's records of earlier formats, as the current ones. No file is changed.

Earlier formats left out a setting while it had its default. The tables below say what such a gap
meant. They never follow a default that changes later.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pandas as pd
import yaml

from storage.files.identity import fingerprint
from storage.files.layout import Workspace

ENCODER_GAPS = {
    "revision": 0,
    "view": "frame",
    "context": 1.25,
    "readout": "",
    "spread": False,
    "centre": False,
    "upright": False,
}
EXEMPLAR_GAPS = {"stable": False}
_NETWORK = {
    "weights": None,
    "layers": ["output"],
    "spread": False,
    "centre": False,
    "mean": None,
    "std": None,
}
_FEATURES = {"view": "frame", "context": 1.25, "upright": False, "adapter": False}
_PRETRAINING = {"keep": "loss", "recordings": None, "recorded_frames": 8000, "frame_step": 1}
_REQUESTED = {
    "join": [],
    "image_size": 224,
    "framing": "masked",
    "levelled": False,
    "turns": 1,
    "precision": "auto",
    "simclr": False,
    "optimiser": "lars",
    "projection": False,
}
_STUDY = {
    "study": {"revisions": {}},
    "splits": {"frozen": False},
    "exemplars": EXEMPLAR_GAPS,
    "counting": {"recordings": 600},
    "simclr": _PRETRAINING,
    "adapter": {"pictures": 24_000, "steps": 1000, "rate": 3e-3, "temperature": 0.15},
    "exact_ids": False,
}
_SIMCLR = {
    **_PRETRAINING,
    "epochs": 200,
    "patience": 20,
    "held_out_share": 0.1,
    "batch_size": 64,
    "temperature": 0.5,
    "warmup_epochs": 10,
    "lars_rate": 0.3,
    "lars_momentum": 0.9,
    "lars_decay": 1e-6,
    "adamw_rate": 3e-4,
    "adamw_decay": 0.05,
    "final_rate": 1e-5,
    "views": {
        "least_area": 0.4,
        "rotation": 180.0,
        "jitter": 0.4,
        "jitter_chance": 0.8,
        "grey_chance": 0.2,
        "blur_chance": 0.5,
    },
}


def current_encoder(encoder: Mapping[str, Any]) -> dict[str, Any]:
    """Return an encoder's record with every field."""
    return {**ENCODER_GAPS, **encoder, "joined": list(map(current_encoder, encoder["joined"]))}


def current_exemplars(exemplars: Mapping[str, Any]) -> dict[str, Any]:
    """Return a record of exemplar settings with every field."""
    return {**EXEMPLAR_GAPS, **exemplars}


def current_provenance(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a feature set's version as format 3."""
    if record["format_version"] >= 3:
        return record
    encoder = current_encoder(record["encoder"])
    return record | {"format_version": 3, "encoder": encoder, "fingerprint": fingerprint(encoder)}


def current_extraction(record: dict[str, Any], workspace: Workspace) -> dict[str, Any]:
    """Return an extraction's record as format 2."""
    if record["format_version"] >= 2:
        return record
    features = _REQUESTED | _features(record["request"]["features"])
    gaps = {"simclr": _SIMCLR, "seed": 0} if features["simclr"] else {}
    compute = record["compute"] if "compute" in record else _compute_of_plan(record, workspace)
    return record | {
        "request": _filled(record["request"], gaps) | {"features": features},
        "encoder": current_encoder(record["encoder"]),
        "revisions": {},
        "reading": {"skip_unreadable": record["skips_unreadable"], "exact_ids": False},
        "compute": compute,
    }


def current_settings(record: dict[str, Any]) -> dict[str, Any]:
    """Return a study's config.yaml as format 2. A user may have edited it."""
    if record["format_version"] >= 2:
        return record
    settings = _filled(record, _STUDY)
    if isinstance(settings.get("features"), list):
        settings["features"] = list(map(_features, settings["features"]))
    return settings


def current_splits(record: dict[str, Any], workspace: Workspace) -> dict[str, Any]:
    """Return a record of splits as format 2, which lists all of a test patient's frames.

    Format 1 listed a few. The rest are in the tables of the cohorts that were extracted.
    """
    if record["format_version"] >= 2:
        return record
    for file in workspace.extractions.glob("*.parquet"):
        with suppress(OSError, ValueError):  # A damaged table only adds no frames.
            table = pd.read_parquet(file, columns=["patient_id", "frame_hash"])
            for patient, marks in table["frame_hash"].str[:12].groupby(table["patient_id"]):
                for entry in record["patients"].get(patient, []):
                    if entry["test"] and marks.isin(entry["frames"]).any():
                        entry["frames"] = sorted({*entry["frames"], *marks})
    return record


def unrecorded_exemplars(workspace: Workspace) -> dict[str, Any] | None:
    """Return the record of how test exemplars are drawn, for a workspace from before that record.

    Its fits are scored on exemplars that were not drawn stably, and so its later ones must be.
    """
    return EXEMPLAR_GAPS if any(workspace.fits.glob("*.safetensors")) else None


def current_pretraining_frames(frames: pd.DataFrame) -> pd.DataFrame:
    """Return a SimCLR run's frames with all columns. An id that was not recorded is empty."""
    gaps = {"patient_id": "", "frame": 0, "is_recorded": False}
    return frames.assign(**{name: gap for name, gap in gaps.items() if name not in frames})


def _features(features: Any) -> Any:
    features = _filled(features, _NETWORK | _FEATURES)
    if isinstance(features, dict) and isinstance(features.get("join"), list):
        features["join"] = [_filled(network, _NETWORK) for network in features["join"]]
    return features


def _filled(given: Any, gaps: Any) -> Any:
    """Add what a mapping lacks, at any depth."""
    if not (isinstance(given, dict) and isinstance(gaps, dict)):
        return given
    return given | {name: _filled(given.get(name, gap), gap) for name, gap in gaps.items()}


def _compute_of_plan(extraction: Mapping[str, Any], workspace: Workspace) -> dict[str, Any]:
    """Return the device and workers of a study that was trained on this extraction."""
    for file in sorted(workspace.plans.glob("[!.]*/config.yaml")):
        with suppress(OSError, ValueError, KeyError, TypeError, yaml.YAMLError):
            plan = yaml.safe_load(file.read_text(encoding="utf-8"))
            cohort, versions = plan["study"]["cohort"], plan["study"]["versions"]
            if cohort == extraction["cohort"] and extraction["name"] in versions:
                names = ("device", "workers", "slurm", "worker_wait_minutes")
                return {name: plan[name] for name in names if name in plan}
    return {}

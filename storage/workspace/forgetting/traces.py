"""Finding what in a workspace holds a patient, or has learned from one. Nothing is changed."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from safetensors import SafetensorError

from storage.errors import DamagedError
from storage.files.atomic import UNFINISHED
from storage.files.identity import HASH
from storage.files.layout import Workspace
from storage.store.extractions import Extraction, frames_file
from storage.store.feature_set import FeatureSet, examine
from storage.workspace.fits import fit_file
from storage.workspace.forgetting.holdings import Holdings
from storage.workspace.forgetting.register import Forgotten
from storage.workspace.matchers import learned_from
from storage.workspace.pretrainings import PretrainingFolder, recordings_in
from storage.workspace.recording_names import ids_in, patients_named
from storage.workspace.studies import StudyRecord


@dataclass(frozen=True)
class Traces:
    """All that forgetting changes or removes."""

    forgotten: Forgotten
    """The register, with the new patients in it."""
    known: Collection[str]
    """Every patient whom the workspace names."""
    sharing: list[str]
    """Other patients who have some of the same frames. They keep them."""
    cohorts: list[str]
    """The user's tables and folders that the patients came from."""
    cut_versions: list[FeatureSet]
    """Versions that are published again without the patients."""
    versions: list[Path]
    """Versions that go whole."""
    cut_extractions: list[tuple[Extraction, pd.DataFrame]]
    extractions: list[Path]
    """Records and snapshots of extractions, to remove once the others are rewritten."""
    splits: dict[Path, list[str]]
    studies: dict[Path, StudyRecord | None]
    matchers: list[Path]
    pretrainings: list[Path]
    weights: list[Path]
    fits: list[Path]
    """A fit does not record its patients, so all go that no remaining study uses."""
    unfinished: list[Path]
    """Drafts and unpublished embeddings, which do not record their patients either."""
    runs: list[Path]


def find_traces(workspace: Workspace, patients: Collection[str]) -> Traces:
    """Find the traces of these patients, and any that an interrupted `forget` has left."""
    held, before = Holdings.read(workspace), Forgotten.read(workspace)
    forgotten, frames = before.adding(patients=patients), held.frames_by_patient()
    named = {who for who, gone in zip(frames, forgotten.names(frames), strict=True) if gone}
    own = set().union(*(frames[who] for who in named))
    sharing = sorted(who for who in frames.keys() - named if own & frames[who])
    forgotten = forgotten.adding(frames=own.difference(*(frames[who] for who in sharing)))
    forgotten, pretrainings = _pretrainings(held, forgotten)
    cut, versions = _versions(held, forgotten)
    going = [*cut, *filter(None, map(held.versions.get, versions))]
    forgotten = forgotten.adding(versions=[features.version for features in going])
    matchers = dict(_matchers(workspace, forgotten))
    studies = {
        folder: record
        for folder, record in held.studies.items()
        if record is None or folder / "matcher" in matchers or _has_learned(record, forgotten)
    }
    # A test patient leaves no mark in the matcher, but it goes with its study.
    in_studies = [*_identities(folder / "matcher" for folder in studies)]
    forgotten = forgotten.adding(matchers=[*matchers.values(), *in_studies])
    cut_extractions, extractions = _extractions(workspace, held, forgotten, versions)
    is_news = bool(named) or forgotten.patients != before.patients or workspace.forgetting.exists()
    kept = {folder: r for folder, r in held.studies.items() if r and folder not in studies}
    tables = (table for table in held.pretrainings.values() if table is not None)
    recordings = (name for table in tables for name in recordings_in(table))
    return Traces(
        forgotten=forgotten,
        known=frames.keys() | patients_named(recordings, patients),
        sharing=sharing,
        cohorts=_cohorts(held, forgotten),
        cut_versions=cut,
        versions=versions,
        cut_extractions=cut_extractions,
        extractions=extractions,
        splits={
            path: gone for path, own in held.splits.items() if (gone := sorted(named & {*own}))
        },
        studies=studies,
        matchers=[m for m in matchers if not (m.name == "matcher" and m.parent in studies)],
        pretrainings=pretrainings,
        weights=_weights(workspace, held, forgotten, pretrainings),
        fits=_unused_fits(workspace, kept.values()) if is_news else [],
        unfinished=_unfinished(workspace, held.studies) if is_news else [],
        runs=sorted(workspace.runs.glob("prefect.db*")),
    )


def _names(table: pd.DataFrame, forgotten: Forgotten) -> bool:
    return bool(forgotten.names(table["patient_id"]).any())


def _cohorts(held: Holdings, forgotten: Forgotten) -> list[str]:
    tables = [(f.provenance["cohort"], f.keys) for f in held.versions.values() if f]
    tables += [(study.cohort, study.frames) for study in held.studies.values() if study]
    return sorted({cohort for cohort, table in tables if _names(table, forgotten)})


def _result(run: Path) -> dict[str, str]:
    with suppress(DamagedError):
        return PretrainingFolder(run).result() or {}
    return {}


def _pretrainings(held: Holdings, forgotten: Forgotten) -> tuple[Forgotten, list[Path]]:
    """Find the SimCLR runs that saw a patient, and those that started from such a run's weights."""
    found = {
        run
        for run, table in held.pretrainings.items()
        if table is None
        or _names(table, forgotten)
        or forgotten.resembles(own for name in recordings_in(table) for own in ids_in(name))
        or forgotten.shows(table["frame_hash"]).any()
    }
    results = {run: _result(run) for run in held.pretrainings}
    while True:
        forgotten = forgotten.adding(weights=[results[r]["weights"] for r in found if results[r]])
        later = {run for run in results if results[run].get("start") in forgotten.weights}
        if later <= found:
            break
        found |= later
    if any(results[run] for run in found):  # An unfinished run does not record its start.
        found |= {run for run in results if not results[run]}
    return forgotten, sorted(found, key=lambda run: (bool(results[run]), run))


def _weights(
    workspace: Workspace, held: Holdings, forgotten: Forgotten, pretrainings: list[Path]
) -> list[Path]:
    present = set(workspace.encoders.glob(f"{HASH * 2}.safetensors"))
    found = present & {workspace.weights(weights) for weights in forgotten.weights}
    if not all(map(_result, pretrainings)):
        # A run may have been killed after it wrote its weights, and before it recorded their name.
        encoders = (f.provenance["encoder"] for f in held.versions.values() if f)
        used = {file for encoder in encoders for file in workspace.encoder_files(encoder)}
        results = filter(None, map(_result, held.pretrainings))
        used |= {workspace.weights(r[key]) for r in results for key in ("start", "weights")}
        found |= present - used
    return sorted(found)


def _versions(held: Holdings, forgotten: Forgotten) -> tuple[list[FeatureSet], list[Path]]:
    cut, whole = [], []
    for folder, features in held.versions.items():
        if features is None or forgotten.trained(features.provenance["encoder"]):
            whole.append(folder)
        elif (rows := forgotten.names(features.keys["patient_id"])).any():
            if rows.all() or examine(features)[1]:
                whole.append(folder)
            else:
                cut.append(features)
    return cut, whole


def _extractions(
    workspace: Workspace, held: Holdings, forgotten: Forgotten, versions: list[Path]
) -> tuple[list[tuple[Extraction, pd.DataFrame]], list[Path]]:
    cut, whole = [], []
    for path, extraction in held.extractions.items():
        table = held.snapshots.get(frames_file(workspace, extraction)) if extraction else None
        if (
            extraction is None
            or table is None
            or forgotten.trained(extraction.encoder)
            or workspace.store / extraction.name / extraction.version in versions
            or forgotten.names(table["patient_id"]).all()
        ):
            whole.append(path)
        elif _names(table, forgotten) or _skips(extraction, forgotten):
            cut.append((extraction, table))
    snapshots = held.snapshots.items()
    return cut, whole + [p for p, table in snapshots if table is None or _names(table, forgotten)]


def _skips(record: Extraction | StudyRecord, forgotten: Forgotten) -> bool:
    return bool(forgotten.names(frame.patient_id for frame in record.unreadable).any())


def _has_learned(study: StudyRecord, forgotten: Forgotten) -> bool:
    is_built_on = not forgotten.versions.isdisjoint(study.versions.values())
    return is_built_on or _names(study.frames, forgotten) or _skips(study, forgotten)


def _matchers(workspace: Workspace, forgotten: Forgotten) -> Iterator[tuple[Path, str]]:
    """Yield each matcher in the workspace that has learned from a patient, with its identity."""
    for record in sorted(workspace.root.rglob("matcher.json")):
        with suppress(DamagedError, SafetensorError, KeyError):
            identity, frames, weights = learned_from(record.parent)
            if (
                identity in forgotten.matchers
                or forgotten.weights.intersection(weights)
                or forgotten.shows(frames).any()
            ):
                yield record.parent, identity


def _identities(folders: Iterator[Path]) -> Iterator[str]:
    for folder in folders:
        with suppress(DamagedError, SafetensorError, KeyError):
            yield learned_from(folder)[0]


def _unused_fits(workspace: Workspace, studies: Collection[StudyRecord]) -> list[Path]:
    used = {fit_file(workspace, key) for study in studies for key in study.fit_keys}
    return sorted(set(workspace.fits.glob(f"{HASH}.safetensors")) - used)


def _unfinished(workspace: Workspace, studies: Collection[Path]) -> list[Path]:
    own = [folder for folder in workspace.folders if folder != workspace.scratch]
    drafts = [draft for folder in own for draft in folder.rglob(f".*{UNFINISHED}")]
    drafts += workspace.root.glob(f".*.json.*{UNFINISHED}")
    scratch = [path for path in workspace.scratch.glob("*/*") if path not in studies]
    return sorted({*drafts, *scratch, *workspace.scratch.glob(".*")})

"""The `refresh` flow: re-extract where weights, preprocessing or frames have changed."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from prefect.artifacts import create_table_artifact
from pydantic import Field

from features.settings import EncoderSpec
from flows.cluster import Workers, working
from flows.config import Config, Features
from flows.encoders import adopt, published_checkpoint
from flows.extract import extract_set
from flows.inputs import hash_cohort
from flows.job import DEFAULT_WORKSPACE, WorkspaceParameter
from flows.progress import counted, tell, warn
from flows.runs import pipeline_flow
from flows.study import study
from flows.study_plan import encoder_request
from storage.cohort import Cohort, read_cohort
from storage.errors import InputError
from storage.extractions import Extraction, extracted_frames, list_extractions
from storage.feature_set import SNAPSHOT, snapshot_id
from storage.publishing import is_published
from storage.studies import read_settings, study_folders
from storage.workspace import Workspace

_UNCHANGED, _UNCHECKED = "no change", "could not check"


@pipeline_flow
def refresh(
    workspace: WorkspaceParameter = DEFAULT_WORKSPACE,
    retrain: Annotated[bool, Field(description="Also run the stale studies again.")] = False,
) -> list[str]:
    """Re-extract the feature sets whose inputs have changed. Returns the studies found stale.

    The run fails, after doing all that it can, if any feature set could not be checked.
    """
    place = Workspace.at(workspace)
    extractions = list_extractions(place)
    if not extractions:
        tell(f"{place.root} has no feature set yet.")
        return []
    with working(place, device="auto", processes=None) as workers:
        with place.lock("refresh", tell=tell):
            outcomes = {e.key: _refresh(place, e, workers) for e in list_extractions(place)}
        rows = [
            {
                "features": e.name,
                "cohort": e.cohort,
                "version": e.version,
                "outcome": outcomes[e.key],
            }
            for e in list_extractions(place)
            if e.key in outcomes
        ]
        create_table_artifact(rows, "refresh", "What the last refresh found")
        stale = _stale_studies(place)
        tell(f"Stale studies: {', '.join(folder.name for folder in stale) or 'none'}.")
        for folder in stale if retrain else []:
            settings = read_settings(folder)
            cohort = settings.pop("study")["cohort"]
            study(cohort, config=settings, workspace=str(place.root), name=folder.name)
    if failed := [row for row in rows if row["outcome"].startswith(_UNCHECKED)]:
        raise InputError("\n".join(f"{row['features']}: {row['outcome']}" for row in failed))
    return [folder.name for folder in stale]


def _refresh(workspace: Workspace, extraction: Extraction, workers: Workers) -> str:
    try:
        cohort = hash_cohort(read_cohort(extraction.cohort), workspace)
        spec, unchecked = _encoder_now(workspace, extraction, workers)
        changes = _changes(workspace, extraction, cohort, spec)
        if changes:
            extract_set(workspace, cohort, extraction.name, extraction.request, spec, workers)
    except InputError as error:
        changes, unchecked = [], f"{_UNCHECKED}: {error}"
    outcome = "; ".join([unchecked] * bool(unchecked) + changes) or _UNCHANGED
    (warn if unchecked else tell)(f"{extraction.name} of {extraction.cohort}: {outcome}")
    return outcome


def _encoder_now(
    workspace: Workspace, extraction: Extraction, workers: Workers
) -> tuple[EncoderSpec, str]:
    """Give the encoder that the settings name today; or the last one, and why that had to do."""
    features = Features.model_validate(extraction.request["features"])
    last = EncoderSpec.from_record(extraction.encoder)
    try:
        now = adopt(workspace, published_checkpoint(features, workers.precision, "latest"))
    except InputError as error:
        return last, f"{_UNCHECKED} the weights: {error}"
    if not features.simclr:
        return now, ""
    # Hours of SimCLR are not for a schedule to start: new frames go through the trained encoder.
    return replace(now, weights=last.weights, projection=last.projection), ""


def _changes(
    workspace: Workspace, extraction: Extraction, cohort: Cohort, spec: EncoderSpec
) -> list[str]:
    before, now = asdict(EncoderSpec.from_record(extraction.encoder)), asdict(spec)
    differing = [field for field in now if now[field] != before[field]]
    changes = ["the weights changed"] * ("weights" in differing)
    if steps := [field for field in differing if field != "weights"]:
        changes.append(f"the preprocessing changed ({', '.join(steps)})")
    if snapshot_id(cohort.frames) != extraction.snapshot:
        tables = (extracted_frames(workspace, extraction), cohort.frames)
        old, new = (set(table[SNAPSHOT].itertuples(index=False)) for table in tables)
        gone = len({row[:3] for row in old} - {row[:3] for row in new})
        changes.append(f"{counted(len(new - old), 'frame')} new or changed, and {gone} gone")
    if not changes and not is_published(workspace, extraction.name, extraction.version):
        changes.append("the stored version was damaged")
    return changes


def _stale_studies(workspace: Workspace) -> list[Path]:
    latest = {extraction.key: extraction for extraction in list_extractions(workspace)}

    def is_stale(folder: Path) -> bool:
        settings = read_settings(folder)
        made_from, config = settings.pop("study"), Config.model_validate(settings)
        for features in config.features:
            key = Extraction.key_of(
                made_from["cohort"], features.name, encoder_request(features, config)
            )
            if key in latest and latest[key].version != made_from["versions"][features.name]:
                return True
        return False

    return [folder for folder in study_folders(workspace.studies) if is_stale(folder)]

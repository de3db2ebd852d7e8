"""Finding the embeddings that a study trains on, without opening an image."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from flows.config.settings import Features
from flows.planning.fits import encoder_request
from flows.planning.imported import imported_versions
from flows.planning.inputs import listed_cohort
from flows.planning.job import Job
from storage.errors import InputError, refuse
from storage.files.layout import Workspace
from storage.files.s3 import place_of
from storage.store.extractions import Extraction, extracted_frames, list_extractions
from storage.store.feature_store import FeatureStore
from storage.tables.columns import KEYS, corners_of
from storage.tables.pictures import shared_images
from storage.workspace.pretrainings import learned_frames, recorded_patients
from storage.workspace.recording_names import patients_named
from storage.workspace.splits import TEST


def find_extractions(job: Job) -> list[Extraction]:
    """Find the latest extraction of this cohort for each feature set. No image is opened."""
    if not job.config.encoded_features:
        return []
    known = list_extractions(job.workspace)
    # A folder is not listed again, since its images may have been moved away.
    listed = listed_cohort(job).frames if job.source.is_file() else None
    found = [
        _extraction_of(job, features, known, listed) for features in job.config.encoded_features
    ]
    if len({extraction.snapshot for extraction in found}) > 1:
        raise InputError(
            "The feature sets were extracted from different versions of the cohort. "
            "Run `miv extract`."
        )
    return found


def study_rows(job: Job, extractions: list[Extraction]) -> tuple[dict[str, str], pd.DataFrame]:
    """Return the version of each of the study's feature sets, and the rows that they share."""
    # Only a feature set that crops is sure to hold today's boxes.
    cropping_first = sorted(extractions, key=lambda extraction: not extraction.has_crops)
    encoded = extracted_frames(job.workspace, cropping_first[0]) if extractions else None
    versions, frames = imported_versions(job, encoded)
    versions |= {extraction.name: extraction.version for extraction in extractions}
    return {features.name: versions[features.name] for features in job.config.features}, frames


def _extraction_of(
    job: Job, features: Features, known: list[Extraction], listed: pd.DataFrame | None
) -> Extraction:
    def rows(frames: pd.DataFrame) -> Counter[tuple[Any, ...]]:
        boxes = [] if features.view == "frame" else np.nan_to_num(corners_of(frames)).T
        return Counter(zip(*(frames[key] for key in KEYS), *boxes, strict=True))

    def has_keys(extraction: Extraction) -> bool:
        if listed is None:
            return False
        stored, skipped = rows(extracted_frames(job.workspace, extraction)), extraction.unreadable
        absent = sorted(row[:3] for row in (rows(listed) - stored).elements())
        return stored <= rows(listed) and absent == sorted(frame[:3] for frame in skipped)

    requests = [encoder_request(features, job.config)]
    if features.simclr and not features.adapter and job.config.simclr.keep is None:
        requests.append(requests[0] | {"simclr": requests[0]["simclr"] | {"keep": "loss"}})
    alike = [
        e
        for request in requests
        for e in known
        if e.request == request
        and all(job.config.revisions.get(name, own) == own for name, own in e.revisions.items())
    ]
    if own := next((e for e in alike if e.cohort == str(job.source)), None):
        if listed is None or has_keys(own):
            return own
        raise InputError(f"{job.source} has changed since it was extracted. Run `miv extract`.")
    # The table may have been moved: it is gone from where it was, and lists the same frames.
    moved = [e for e in alike if not place_of(e.cohort).exists() and has_keys(e)]
    if len({extraction.snapshot for extraction in moved}) == 1:
        return moved[-1]
    raise InputError(
        f"{job.workspace.root} holds no {features.name} embeddings of {job.source} with these "
        "settings. Run `miv extract` with the same cohort and options first."
    )


def refuse_leaks(
    workspace: Workspace,
    versions: Mapping[str, str],
    frames: pd.DataFrame,
    splits: Mapping[str, int],
) -> None:
    """Raise if an image has several owners, or SimCLR has seen a test patient's frames."""
    # A stored table has no line numbers, which negative labels say.
    shared = shared_images(frames.set_axis(-1 - np.arange(len(frames))))
    refuse(list(shared), "Then run `miv extract`.")
    store = FeatureStore.open(workspace.store)
    test = frames[frames["patient_id"].map(splits) == TEST]
    for name, version in versions.items():
        encoder = store[f"{name}/{version}"].provenance["encoder"]
        recorded = patients_named(recorded_patients(workspace, encoder), set(test["patient_id"]))
        if recorded or test["frame_hash"].isin(learned_frames(workspace, encoder)).any():
            raise InputError(
                f"The encoder of {name} was trained on frames of patients who are in this study's "
                "test set. Use the split that it was trained with, or retrain it with `miv run`."
            )

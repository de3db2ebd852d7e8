"""`--dry-run`: what a study would do. It downloads nothing and writes nothing."""

from dataclasses import asdict, dataclass

import pandas as pd

from features.settings import EncoderSpec, Precision
from features.weights import HubError
from flows.config.settings import Features
from flows.planning.encoders import (
    PretrainingPlan,
    job_revisions,
    pretraining_frames,
    published_checkpoint,
)
from flows.planning.fits import plan_fits, resolved, split_cohort
from flows.planning.imported import imported_versions
from flows.planning.inputs import check_models, hashed_cohort, warn_of_frames
from flows.planning.job import Job
from flows.runtime.cluster import planned_precision
from miv.verification.design.design import polyps_per_patient
from storage.store.encoded_frames import EncodedFrames
from storage.store.publishing import version_id
from storage.tables.columns import count_polyps
from storage.tables.pictures import pictures_of
from storage.workspace.fits import is_fitted


@dataclass(frozen=True)
class SetPlan:
    """The work that is done and that remains for one feature set."""

    name: str
    is_downloaded: bool
    pretraining: str
    """The state of SimCLR: "to do", "to resume", "done", or empty if the set does not use it."""
    frames: int
    """The distinct frames and crops that the set holds."""
    frames_to_encode: int
    fits_done: int


@dataclass(frozen=True)
class Plan:
    """The size of a study, and the remaining work for each of its feature sets."""

    patients: int
    polyps: int
    polyps_left_out: int
    heads: int
    folds: int
    sets: list[SetPlan]


def plan_study(job: Job) -> Plan:
    check_models(job.config)
    cohort = hashed_cohort(job) if job.config.encoded_features else None
    if cohort:
        warn_of_frames(cohort)
    imported, frames = imported_versions(job, cohort.frames if cohort else None)
    splits = split_cohort(job.workspace, job.source, frames, job.config, keep=False)
    job = resolved(job, frames, keep=False)
    usable = polyps_per_patient(frames, job.config.exemplars)
    precision = planned_precision(job.workspace, job.config.compute)

    def plan_set(features: Features) -> SetPlan:
        if features.name not in imported:
            return _plan_encoded(job, features, frames, splits, precision)
        done = _fits_done(job, imported[features.name], frames, splits)
        return SetPlan(features.name, True, "", len(frames), 0, done)

    return Plan(
        patients=len(usable),
        polyps=sum(usable.values()),
        polyps_left_out=count_polyps(frames) - sum(usable.values()),
        heads=len(job.config.heads),
        folds=max(splits.values()),
        sets=list(map(plan_set, job.config.features)),
    )


def _plan_encoded(
    job: Job, features: Features, frames: pd.DataFrame, splits: dict[str, int], auto: Precision
) -> SetPlan:
    spec: EncoderSpec | None
    try:
        spec = published_checkpoint(features, auto, "cached", job_revisions(job)).spec
    except HubError:
        spec = None
    is_downloaded, pretraining, hashes = spec is not None, "", pictures_of(frames, features.view)
    if features.simclr:
        seen, pretraining = pretraining_frames(job, frames, splits), "to do"
        if spec:
            run = PretrainingPlan.of(job.workspace, features, spec, seen, job.config)
            spec = run.trained(job.workspace)
            pretraining = "done" if spec else "to resume" if run.folder.epochs_done() else "to do"
    if spec is None:
        return SetPlan(features.name, is_downloaded, pretraining, len(hashes), len(hashes), 0)
    done = _fits_done(job, version_id(job.workspace, asdict(spec), frames), frames, splits)
    missing = EncodedFrames(job.workspace, asdict(spec), hashes).missing
    return SetPlan(features.name, is_downloaded, pretraining, len(hashes), len(missing), done)


def _fits_done(job: Job, version: str, frames: pd.DataFrame, splits: dict[str, int]) -> int:
    (fits,) = plan_fits(job, {"": version}, frames, splits)
    return sum(
        is_fitted(job.workspace, fits.key(h, f)) for h in job.config.heads for f in fits.folds
    )

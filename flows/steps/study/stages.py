"""The four stages of a study, and their order. Flows and commands both call these."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from flows.planning.fits import split_cohort
from flows.planning.inputs import check_models, hashed_cohort, warn_of_frames
from flows.planning.job import Job
from flows.planning.sizes import refuse_too_few
from flows.runtime.progress import tell, warn
from flows.steps.study.aggregation import NO_MATCHER, publish_study
from flows.steps.study.extraction import extract_sets
from flows.steps.study.pretraining import (
    fetch_weights,
    plan_pretraining,
    report_pretraining,
    run_pretraining,
)
from flows.steps.study.training import train_heads
from storage.errors import InputError
from storage.files.layout import Workspace
from storage.workspace.activity import doing
from storage.workspace.matchers import MatcherFiles
from storage.workspace.studies import StudyRecord, trained_plan


def pretrain_stage(job: Job) -> dict[str, str]:
    """Train the encoders that ask for SimCLR, and return each one's weights file."""
    if not any(features.simclr for features in job.config.features):
        raise InputError(
            "No feature set asks for SimCLR. Use --preset paper, or put "
            "`features: [resnet50_simclr]` in a --config file."
        )
    check_models(job.config)
    with job.workers("the pretraining") as workers:
        cohort = hashed_cohort(job)
        warn_of_frames(cohort)
        plans = plan_pretraining(job, cohort, workers)
        run_pretraining(job, plans, workers)
        return {plan.features.name: report_pretraining(job, plan) for plan in plans}


def extract_stage(job: Job) -> dict[str, str]:
    """Encode the frames that the store lacks, and return each feature set's version."""
    check_models(job.config)
    if not job.config.encoded_features:
        return {}
    with job.workers("the extraction") as workers:
        cohort = hashed_cohort(job)
        warn_of_frames(cohort)
        return extract_sets(job, cohort, workers)


def train_stage(job: Job) -> int:
    """Run the fits that the study lacks, and return their number."""
    with job.workers("the training") as workers:
        return train_heads(job, workers)


def aggregate_stage(workspace: Workspace, name: str, by: str | None) -> Path:
    """Write a trained study's tables, report and matcher, and return its folder."""
    plan = trained_plan(workspace, name)
    with (
        workspace.in_use(),
        doing(workspace, f"the report of the study {name}"),
        workspace.lock(f"study-{name}", tell=tell),
    ):
        folder = publish_study(workspace, name, StudyRecord.read(plan), by)
        has_matcher = (folder / "matcher").exists()
        for warning in MatcherFiles.open(folder).warnings if has_matcher else [NO_MATCHER]:
            warn(warning)
    return folder


@dataclass(frozen=True)
class Stages:
    """What to call for each stage: the functions above, or the flows that Prefect records."""

    pretrain: Callable[[Job], dict[str, str]] = pretrain_stage
    extract: Callable[[Job], dict[str, str]] = extract_stage
    train: Callable[[Job], int] = train_stage
    aggregate: Callable[[Workspace, str, str | None], Path] = aggregate_stage


def run_study(job: Job, stages: Stages) -> Path:
    """Run every stage on the same workers, and return the study's folder."""
    refuse_too_few(job)
    check_models(job.config)
    if not job.config.encoded_features:
        return train_and_aggregate(job, stages)
    split_cohort(job.workspace, job.source, hashed_cohort(job).frames, job.config, keep=False)
    with job.workers("a whole run") as workers:
        if any(features.simclr for features in job.config.features):
            fetch_weights(job, workers)
            stages.pretrain(job)
        stages.extract(job)
        return train_and_aggregate(job, stages)


def train_and_aggregate(job: Job, stages: Stages) -> Path:
    """Run the last two stages under one lock, so that no other run can replace the plan."""
    with job.workspace.lock(f"name-{job.name}", tell=tell):
        stages.train(job)
        return stages.aggregate(job.workspace, job.name, None)

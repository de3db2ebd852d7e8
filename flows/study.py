"""The `study` flow: every stage, from frames to a report and a matcher."""

from pathlib import Path

from flows.aggregate import aggregate
from flows.extract import extract
from flows.planning.fits import split_cohort
from flows.planning.inputs import check_models, hashed_cohort
from flows.planning.job import Job
from flows.pretrain import pretrain
from flows.runtime.progress import tell
from flows.steps.study.parameters import stage_flow
from flows.steps.study.pretraining import fetch_weights
from flows.train import train


@stage_flow
def study(job: Job) -> Path:
    """Pretrain, extract, train and aggregate, reusing finished work. Returns the study's folder."""
    check_models(job.config)
    if not job.config.encoded_features:
        return train_and_aggregate(job)
    split_cohort(job.workspace, job.source, hashed_cohort(job).frames, job.config, keep=False)
    with job.workers() as workers:
        if any(features.simclr for features in job.config.features):
            fetch_weights(job, workers)
            pretrain(**job.parameters)
        extract(**job.parameters)
        return train_and_aggregate(job)


def train_and_aggregate(job: Job) -> Path:
    """Run `train` and `aggregate` under one lock, so that no other run can replace the plan."""
    with job.workspace.lock(f"name-{job.name}", tell=tell):
        train(**job.parameters)
        return aggregate(workspace=str(job.workspace.root), name=job.name)

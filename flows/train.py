"""The `train` flow: heads over folds and configurations, from embeddings alone."""

from dataclasses import replace

from flows.planning.extractions import find_extractions, refuse_leaks, study_rows
from flows.planning.fits import FitPlan, resolved, split_cohort
from flows.planning.job import Job
from flows.steps.study.parameters import stage_flow
from flows.steps.study.training import run_fits, save_plan


@stage_flow
def train(job: Job) -> int:
    """Fit every head on every fold of the extracted feature sets. Returns how many fits it ran."""
    with job.workers() as workers:
        extractions = find_extractions(job)
        versions, frames = study_rows(job, extractions)
        splits = split_cohort(job.workspace, job.source, frames, job.config, keep=True)
        refuse_leaks(job.workspace, versions, frames, splits)
        job = replace(job, config=resolved(job.config, frames))
        plans = [FitPlan.of(*version, splits, job.config) for version in versions.items()]
        fitted = run_fits(job, plans, workers)
        save_plan(job, frames, plans, extractions[0].unreadable if extractions else ())
    return fitted

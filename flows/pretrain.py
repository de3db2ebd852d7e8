"""The `pretrain` flow: SimCLR for each feature set that asks for it."""

from flows.planning.inputs import check_models, hashed_cohort, warn_of_frames
from flows.planning.job import Job
from flows.steps.study.parameters import stage_flow
from flows.steps.study.pretraining import plan_pretraining, report_pretraining, run_pretraining
from storage.errors import InputError


@stage_flow
def pretrain(job: Job) -> dict[str, str]:
    """Train encoders with SimCLR on the non-test frames. Returns each encoder's weights file."""
    if not any(features.simclr for features in job.config.features):
        raise InputError(
            "No feature set asks for SimCLR. Use --preset paper, or put "
            "`features: [resnet50_simclr]` in a --config file."
        )
    check_models(job.config)
    with job.workers() as workers:
        cohort = hashed_cohort(job)
        warn_of_frames(cohort)
        plans = plan_pretraining(job, cohort, workers)
        run_pretraining(job, plans, workers)
        return {plan.features.name: report_pretraining(job, plan) for plan in plans}

"""Refusing a cohort that is too small for a study, before any frame is opened."""

from flows.planning.inputs import listed_cohort
from flows.planning.job import Job
from miv.verification.design.design import polyps_per_patient
from miv.verification.design.splits import assign_splits


def refuse_too_few(job: Job) -> None:
    """Raise if the table lists fewer patients than the study has splits.

    Whether a larger cohort can be split depends on its frames, and on the workspace's test set.
    """
    settings = job.config.splits
    if job.config.encoded_features and not settings.file:
        polyps = polyps_per_patient(listed_cohort(job).frames, job.config.exemplars)
        if len(polyps) <= settings.folds:
            assign_splits(polyps, settings, {})

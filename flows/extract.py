"""The `extract` flow: encode a cohort's frames into the feature store."""

from flows.planning.fits import encoder_request
from flows.planning.inputs import check_models, hashed_cohort, warn_of_frames
from flows.planning.job import Job
from flows.steps.study.extraction import extract_set, find_encoders
from flows.steps.study.parameters import stage_flow


@stage_flow
def extract(job: Job) -> dict[str, str]:
    """Encode the frames that are not in the store yet. Returns each feature set's version."""
    check_models(job.config)
    if not job.config.encoded_features:
        return {}
    with job.workers() as workers:
        cohort = hashed_cohort(job)
        warn_of_frames(cohort)
        return {
            features.name: extract_set(
                job.workspace,
                cohort,
                features.name,
                encoder_request(features, job.config),
                spec,
                workers,
                skips_unreadable=job.config.skip_unreadable,
            )
            for features, spec in find_encoders(job, cohort, workers).items()
        }

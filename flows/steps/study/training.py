"""The steps of training: run the missing fits on workers, and record the study's plan."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from flows.planning.extractions import find_extractions, refuse_leaks, study_rows
from flows.planning.fits import FitPlan, plan_fits, resolved, split_cohort
from flows.planning.job import Job
from flows.planning.plugins import unchanged_plugins
from flows.runtime.cluster import Workers
from flows.runtime.progress import progress_bar, tell
from flows.steps.study.tasks import fit_head
from miv.settings import HeadSettings
from storage.files.atomic import replacing_folder
from storage.store.extractions import Extraction
from storage.wording import plural
from storage.workspace.fits import is_fitted
from storage.workspace.studies import StudyRecord

_TASKS_PER_WORKER = 8


def train_heads(job: Job, workers: Workers) -> int:
    """Plan the study, run the fits that it lacks, and save it. Return how many fits were run."""
    extractions = find_extractions(job)
    versions, frames = study_rows(job, extractions)
    splits = split_cohort(job.workspace, job.source, frames, job.config, keep=True)
    refuse_leaks(job.workspace, versions, frames, splits)
    job = resolved(job, frames, keep=True)
    plans = plan_fits(job, versions, frames, splits)
    if blank := len(plans[0].blank):
        tell(f"Left {plural(blank, 'blank frame')} out of training and testing.")
    with unchanged_plugins(job.workspace, "head", job.config.grid.poolings):
        fitted = _run_fits(job, plans, workers)
    _save_plan(job, frames, splits, plans, extractions)
    return fitted


def _run_fits(job: Job, plans: list[FitPlan], workers: Workers) -> int:
    """Run the fits that are not saved yet, and return their number."""
    todo = [
        (plan, head, [f for f in plan.folds if not is_fitted(job.workspace, plan.key(head, f))])
        # A pretraining that kept its start gives the same embeddings, and so the same fits.
        for plan in {plan.version: plan for plan in plans}.values()
        for head in job.config.heads
    ]
    count, total = (sum(len(folds) for *_, folds in todo), len(todo) * len(plans[0].folds))
    if count:
        # A GPU trains all folds of a head as one stack. On CPUs, smaller tasks balance the load.
        size = count if workers.has_gpu else max(1, count // (_TASKS_PER_WORKER * workers.count))
        calls = [call for group in todo for call in _calls(job, workers.device, *group, size=size)]
        with progress_bar("Fitting heads", count) as bar:
            # All on GPUs if there are any, so that scheduling does not decide a fit's device.
            for done in workers.run(fit_head, calls, gpu=True):
                bar.advance(done)
    tell(f"Ran {count:,} of {plural(total, 'fit')}.")
    return count


def _calls(
    job: Job, device: str, plan: FitPlan, head: HeadSettings, folds: list[int], *, size: int
) -> Iterator[dict[str, Any]]:
    for start in range(0, len(folds), size):
        group = folds[start : start + size]
        yield {
            "label": f"{plan.features} · {head.label} · fold {', '.join(map(str, group))}",
            "workspace": job.workspace,
            "plan": plan,
            "head": head,
            "folds": group,
            "device": device,
        }


def _save_plan(
    job: Job,
    frames: pd.DataFrame,
    splits: Mapping[str, int],
    plans: list[FitPlan],
    extractions: list[Extraction],
) -> None:
    """Record the study's inputs and fit keys, for `aggregate` to read."""
    record = StudyRecord(
        cohort=str(job.source),
        settings=job.config.model_dump(mode="json", exclude={"revisions"}),
        versions={plan.features: plan.version for plan in plans},
        revisions={name: own for e in extractions for name, own in e.revisions.items()},
        splits=splits,
        frames=frames,
        fits={
            plan.features: [[plan.key(head, f) for f in plan.folds] for head in job.config.heads]
            for plan in plans
        },
        unreadable=extractions[0].unreadable if extractions else (),
    )
    folder = job.workspace.plans / job.name
    with job.workspace.lock(f"study-{job.name}"), replacing_folder(folder) as draft:
        record.write(draft)

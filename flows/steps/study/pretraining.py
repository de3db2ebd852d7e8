"""The steps of SimCLR pretraining: plan the runs, send them to workers, and report them."""

from features.pretraining.history import LEAST_PASSAGES, History
from features.settings import ADAPTER_EPOCHS
from flows.planning.encoders import PretrainingPlan, pretrained_encoder, pretraining_frames
from flows.planning.fits import split_cohort
from flows.planning.job import Job
from flows.runtime.cluster import Workers
from flows.runtime.progress import progress_bar, tell
from flows.steps.study.tasks import train_encoder
from storage.tables.frame_table import FrameTable
from storage.wording import plural


def run_pretraining(job: Job, plans: list[PretrainingPlan], workers: Workers) -> None:
    """Train every planned encoder that is not finished yet."""
    todo = [p for p in {p.folder: p for p in plans}.values() if not p.trained(job.workspace)]
    while todo:
        group = todo[: workers.large_at_once]
        _train(job, group, workers)
        todo = todo[len(group) :]


def fetch_weights(job: Job, workers: Workers) -> None:
    """Download every feature set's weights, so that a missing one fails before hours of SimCLR."""
    for features in job.config.encoded_features:
        pretrained_encoder(job, features, workers.precision)


def plan_pretraining(job: Job, cohort: FrameTable, workers: Workers) -> list[PretrainingPlan]:
    """Plan a SimCLR run for each feature set that asks for one, and save the split that it uses."""
    wanted = [features for features in job.config.features if features.simclr]
    if not wanted:
        return []
    splits = split_cohort(job.workspace, job.source, cohort.frames, job.config, keep=True)
    frames = pretraining_frames(job, cohort.frames, splits)
    starts = [pretrained_encoder(job, f, workers.precision) for f in wanted]
    return [
        PretrainingPlan.of(job.workspace, features, start, frames, job.config)
        for features, start in zip(wanted, starts, strict=True)
    ]


def report_pretraining(job: Job, plan: PretrainingPlan) -> str:
    """Say what a finished run gained, and return the path of the weights that it kept."""
    tell(f"{plan.features.name}: {_outcome(plan, job.config.simclr.keep)}")
    return str(job.workspace.weights((plan.trained(job.workspace) or plan.start).weights))


def _outcome(plan: PretrainingPlan, keep: str | None) -> str:
    if plan.is_futile:
        return (
            "kept the starting weights, since too few passages are held out to show that SimCLR "
            f"helps. It takes {LEAST_PASSAGES}: add patients, or raise simclr.held_out_share."
        )
    history = History.from_record(plan.folder.result() or {})
    kept, of = history.kept_epoch or history.best_epoch, history.epochs
    if not plan.is_checked:
        return (
            f"held-out loss {history.initial_loss:.3f} before SimCLR, "
            f"{history.held_out_loss[kept - 1]:.3f} at epoch {kept} of {of}."
        ) + ("" if keep else " To check that it matches better, set simclr.keep: matching.")
    figures = (
        f"Matching AUC on {plural(len(history.matching[0]), 'held-out passage')}: "
        f"{history.auc[0]:.3f} before SimCLR, {history.auc[kept]:.3f} at epoch {kept} of {of}."
    )
    if history.kept_epoch:
        return f"gained {history.auc[kept] - history.auc[0]:.3f}. {figures}"
    return f"kept the starting weights, since no epoch was clearly better. {figures}"


def _train(job: Job, todo: list[PretrainingPlan], workers: Workers) -> None:
    calls = []
    for plan in todo:
        plan.folder.begin(plan.frames)
        verb = "resuming" if plan.folder.checkpoint.exists() else "starting"
        tell(f"{plan.features.name}: {verb} SimCLR on {plural(len(plan.frames), 'frame')}.")
        calls.append(
            {
                "label": plan.features.name,
                "workspace": job.workspace,
                "folder": plan.folder,
                "start": plan.start,
                "features": plan.features,
                "config": job.config,
                "is_checked": plan.is_checked,
                "device": workers.device,
                "threads": workers.threads(large=True),
            }
        )
    most = sum(ADAPTER_EPOCHS if p.features.adapter else job.config.simclr.epochs for p in todo)
    with progress_bar("SimCLR epochs, at most", most) as bar:

        def show() -> None:
            bar.move_to(sum(plan.folder.epochs_done() for plan in todo))

        for _ in workers.run(train_encoder, calls, gpu=True, while_waiting=show):
            show()

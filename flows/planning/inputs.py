"""Reading a job's cohort, and validating inputs before any long computation starts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from flows.config.settings import Config
from flows.planning.job import Job
from flows.runtime.progress import tell, warn
from miv.verification.design.runs import short_runs
from storage.errors import InputError
from storage.files.layout import Workspace
from storage.plugins import PLUGIN, find_plugin
from storage.store.extractions import sound_frames
from storage.store.feature_store import FeatureStore
from storage.tables.boxes import Boxes
from storage.tables.columns import GUESSED, KEYS, optional
from storage.tables.frame_table import FrameTable, read_cohort
from storage.tables.rows import is_false
from storage.workspace.forgetting.register import Forgotten

_cohorts: ContextVar[dict[object, FrameTable] | None] = ContextVar("cohorts", default=None)


@contextmanager
def reading_once() -> Iterator[None]:
    """Let the stages of one run share the cohort that the first of them reads.

    So a table that is edited during a run counts only from the next run.
    """
    outer = _cohorts.get()
    token = _cohorts.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cohorts.reset(token)


def hashed_cohort(job: Job) -> FrameTable:
    """Read the job's cohort, and hash and check its frames."""
    skips = job.config.skip_unreadable
    return _once(
        job, ("hashed", skips), lambda: hash_cohort(listed_cohort(job), job.workspace, skips)
    )


def listed_cohort(job: Job) -> FrameTable:
    """Read the job's cohort, without opening a frame. It may lack polyp ids, if the heads allow."""

    def read() -> FrameTable:
        cohort = read_cohort(
            job.source,
            needs_boxes=job.config.needs_boxes,
            needs_ids=False,
            exact_ids=job.config.exact_ids,
        )
        if job.config.needs_labels and not cohort.has_ids:
            raise InputError(
                f"{job.source} has no column polyp_id, which these heads are trained on. Add it, "
                "or pass --preset best, which can learn without labels. To count these boxes' "
                "polyps with the built-in matcher, run `miv identify`."
            )
        return with_stand_in_polyps(Forgotten.read(job.workspace).left_out(cohort))

    return _once(job, "listed", read)


def _once(job: Job, what: object, make: Callable[[], FrameTable]) -> FrameTable:
    if (known := _cohorts.get()) is None:
        return make()
    needs = job.config.needs_boxes, job.config.needs_labels, job.config.exact_ids
    # A patient may have been forgotten while the run waited for the workspace.
    key = (what, str(job.source), job.workspace, needs, Forgotten.read(job.workspace).patients)
    if key not in known:
        known[key] = make()
    return known[key]


def with_stand_in_polyps(cohort: FrameTable) -> FrameTable:
    """If a cohort has no polyp ids, let its detections, or short runs of its boxes, stand in."""
    if cohort.has_ids:
        return cohort
    frames = cohort.frames
    ids = optional(frames, "detection_id").copy()
    if (ids == "").any():
        for _, own in frames.groupby("patient_id"):
            ids.loc[own.index] = [f"run {number + 1}" for number in short_runs(Boxes.of(own))]
    guessed = frames.assign(polyp_id=ids.astype(str).mask(is_false(frames), ""), **{GUESSED: True})
    return replace(cohort, frames=guessed.sort_values(KEYS, kind="stable"))


def hash_cohort(cohort: FrameTable, workspace: Workspace, skip_unreadable: bool) -> FrameTable:
    """Hash a cohort's frames, and check that those not seen before decode and are not blank."""
    if (workspace.store / "zarr.json").exists():
        FeatureStore.open(workspace.store)
    hashed = cohort.hashed(known=sound_frames(workspace), skip_unreadable=skip_unreadable)
    Forgotten.read(workspace).refuse_frames(hashed)
    return hashed


def check_models(config: Config) -> None:
    """Raise if the settings name an unknown model, or a plug-in that is missing."""
    from features.checkpoints import check_model

    for features in config.encoded_features:
        for network in (features, *features.join):
            check_model(network.model)
    for head in config.heads:
        if head.pooling.startswith(PLUGIN):
            find_plugin("head", head.pooling)


def warn_of_frames(cohort: FrameTable) -> None:
    """Say how the cohort was read, and warn of doubts and skipped frames."""
    for note in cohort.notes:
        tell(note)
    for notice in cohort.notices:
        warn(notice)

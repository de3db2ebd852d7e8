"""Planning a study's split and fits, without training anything."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from flows.config.settings import Config, Features
from flows.planning.job import Job
from flows.runtime.progress import tell
from miv.settings import ExemplarSettings, HeadSettings, TrainingSettings
from miv.verification.design.design import (
    Design,
    complete_settings,
    polyps_per_patient,
    usable_polyps,
)
from miv.verification.design.splits import assign_splits, check_splits
from storage.files.layout import Workspace
from storage.files.s3 import Place, place_of
from storage.tables.columns import BLANK, GUESSED, optional
from storage.wording import plural
from storage.workspace.fits import FitKeys
from storage.workspace.splits import TEST, KeptSplits, draws_stable_exemplars, read_splits

_TRAINER = 1
"""The training code's revision. Increment it when results change, so old fits are not reused."""


@dataclass(frozen=True)
class FitPlan:
    """The inputs that all fits on one feature set share."""

    features: str
    version: str
    splits: Mapping[str, int]
    """The split of each patient who has a usable polyp."""
    blank: tuple[int, ...]
    """The rows that are listed as a polyp's, and show nothing."""
    exemplars: ExemplarSettings
    training: TrainingSettings
    seed: int
    workspace: Workspace

    @property
    def folds(self) -> range:
        return range(1, max(self.splits.values()) + 1)

    def design(self, keys: pd.DataFrame) -> Design:
        """Return the study's design, given the keys of the feature set's rows."""
        frames = keys.assign(**{BLANK: np.isin(np.arange(len(keys)), self.blank)})
        return Design(frames, self.splits, self.exemplars, self.seed)

    def key(self, head: HeadSettings, fold: int) -> str:
        """Return the cache key of one fit: a hash of everything that affects its result."""
        return self._keys.of(head, fold)

    @cached_property
    def _keys(self) -> FitKeys:
        inputs = asdict(self) | {"trainer": _TRAINER}
        del inputs["features"], inputs["workspace"]
        return FitKeys(self.workspace, inputs)


def plan_fits(
    job: Job, versions: Mapping[str, str], frames: pd.DataFrame, splits: Mapping[str, int]
) -> list[FitPlan]:
    """Plan the fits on each feature set's version. The job's settings must be `resolved`."""
    config = job.config
    usable = {patient: splits[patient] for patient in usable_polyps(frames, config.exemplars)[1]}
    blank = np.flatnonzero(optional(frames, BLANK, False) & (frames["polyp_id"] != ""))
    shared = (usable, tuple(blank.tolist()), config.exemplars, config.training, config.seed)
    return [FitPlan(name, version, *shared, job.workspace) for name, version in versions.items()]


def encoder_request(features: Features, config: Config) -> dict[str, Any]:
    """Return the settings that define a feature set's encoder, used to look up its extraction."""
    request = {"features": features.model_dump(mode="json")}
    if features.simclr:
        request |= config.model_dump(mode="json", include={"simclr", "seed"})
    if features.adapter:
        request |= config.model_dump(mode="json", include={"adapter"})
    return request


def resolved(job: Job, frames: pd.DataFrame, *, keep: bool) -> Job:
    """Return the job with the exemplar settings that follow from its cohort and its workspace.

    With `keep`, later studies inherit the workspace's way to draw test exemplars.
    """
    asked, usual = job.config.exemplars, draws_stable_exemplars(job.workspace, keep=keep)
    exemplars = replace(
        complete_settings(asked, usable_polyps(frames, asked)[0]),
        stable=job.config.splits.frozen or (usual if asked.stable is None else asked.stable),
        negative_bags="other_patient" if GUESSED in frames else asked.negative_bags,
    )
    return replace(job, config=job.config.model_copy(update={"exemplars": exemplars}))


def split_cohort(
    workspace: Workspace, source: Place, frames: pd.DataFrame, config: Config, *, keep: bool
) -> dict[str, int]:
    """Split the patients of these hashed frames. With `keep`, later studies inherit the split.

    A patient with no usable polyp gets no split, but a test patient always stays one.
    """
    polyps, settings = polyps_per_patient(frames, config.exemplars), config.splits
    known: Mapping[str, int | None]
    if settings.file:
        known = read_splits(place_of(settings.file))
        return check_splits(polyps, known, settings.file) | _test_patients(frames, known)
    path = workspace.splits / f"seed-{settings.seed}-test-{settings.test_share}.json"
    with workspace.lock("splits") if keep else nullcontext():
        kept = KeptSplits(workspace, path, source, frames)
        known = kept.recall(settings.folds)
        splits = assign_splits(polyps, settings, known) | _test_patients(frames, known)
        if keep:
            if new := kept.new_test_ids():
                more = plural(len(new), "more patient")
                tell(f"Kept {more} out of training, since their frames have been tested on.")
            kept.keep(splits, settings.folds)
    return splits


def _test_patients(frames: pd.DataFrame, known: Mapping[str, int | None]) -> dict[str, int]:
    return {who: TEST for who in frames["patient_id"].unique() if known.get(who) == TEST}

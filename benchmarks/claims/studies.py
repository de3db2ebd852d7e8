"""Running a benchmark's two studies: the paper's recipe, and ours on the same backbone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from flows.planning.extractions import find_extractions, refuse_leaks, study_rows
from flows.planning.fits import FitPlan, plan_fits, resolved, split_cohort
from flows.planning.job import Job
from flows.steps.study.stages import extract_stage, pretrain_stage
from flows.steps.study.tasks import fit_head
from miv.settings import HeadSettings
from miv.verification.design.design import Design
from miv.verification.design.exemplars import draw_exemplars
from miv.verification.heads.loading import load_head
from miv.verification.heads.scoring import score_exemplars
from miv.verification.results.controls import CONTROLS
from miv.verification.results.metrics import auc
from miv.verification.results.study import Model
from storage.store.feature_set import FeatureSet, read_all
from storage.workspace.fits import is_fitted, load_scores, load_weights
from storage.workspace.splits import TEST

_RESNET = {"model": "resnet18.a1_in1k", "image_size": 64, "precision": "float32"}
_LAYERS = _RESNET | {"layers": [2, 3], "centre": True}
_PAPERS_HEADS = ["mean", "max", "vema", "dba_l1", "dba_l2"]
_OUR_HEADS = ["whitened", "attentive"]


@dataclass(frozen=True)
class Benchmark:
    """A cohort, its unlabelled recordings if any, and the settings that both studies share."""

    cohort: Path
    recordings: Path | None
    workspace: Path
    settings: Mapping[str, Any]
    epochs: int
    """Of the paper's SimCLR."""
    held_out_share: float
    """Of our pretraining."""
    turns: bool = False
    """Whether to add the middle layers averaged over five turns."""


class Probes(NamedTuple):
    """A fitted head's test AUC on altered exemplars. They show what it takes from the bag."""

    any_query: float
    """With the queries shuffled, so that no bag shows its query's polyp."""
    single_bags: float
    """With each negative bag showing one polyp, in the roles of the positive bag."""


@dataclass(frozen=True)
class Scored:
    """A benchmark's design, and all that was scored on it."""

    design: Design
    patients: np.ndarray
    """The id of each row's patient."""
    models: list[Model]
    controls: dict[tuple[str, str], np.ndarray]
    """The test scores by feature set and control."""
    probes: dict[tuple[str, str], Probes]
    """By feature set and head."""


def run_benchmark(benchmark: Benchmark, folds: int | None) -> Scored:
    """Do whatever the workspace lacks. Heads are fitted in the first `folds` folds, or in all."""
    jobs = list(_jobs(benchmark))
    with jobs[0].workers("a benchmark"):
        parts = [part for job in jobs for part in _run(job, folds)]
    controls = {key: scores for part in parts for key, scores in part.controls.items()}
    models = [model for part in parts for model in part.models]
    probes = {key: own for part in parts for key, own in part.probes.items()}
    return Scored(parts[0].design, parts[0].patients, models, controls, probes)


def _jobs(benchmark: Benchmark) -> Iterator[Job]:
    def job(features: list[dict[str, Any]], heads: list[str], **simclr: Any) -> Job:
        grid = {"poolings": [*heads, *_OUR_HEADS], "heads": [2]}
        settings = {**benchmark.settings, "features": features, "grid": grid, "simclr": simclr}
        return Job.of(benchmark.cohort, "paper", settings, benchmark.workspace, None)

    ours = [_LAYERS | {"name": "layers"}, _LAYERS | {"name": "adapter", "adapter": True}]
    share = benchmark.held_out_share
    yield job(ours, [], held_out_share=share)
    if benchmark.recordings:
        features = [_LAYERS | {"name": "adapter_recordings", "adapter": True}]
        recordings = str(benchmark.recordings)
        yield job(features, [], held_out_share=share, recordings=recordings)
    if benchmark.turns:
        yield job([_LAYERS | {"name": "layers_turns", "turns": 5, "framing": "disc"}], [])
    yield job(
        [_RESNET | {"name": "pretrained"}, _RESNET | {"name": "simclr", "simclr": True}],
        _PAPERS_HEADS,
        epochs=benchmark.epochs,
        warmup_epochs=max(1, benchmark.epochs // 20),  # The paper's share: 10 of 200.
    )


def _run(job: Job, folds: int | None) -> Iterator[Scored]:
    with job.workers("the fits") as workers:
        if any(features.simclr for features in job.config.features):
            pretrain_stage(job)
        extract_stage(job)
        versions, frames = study_rows(job, find_extractions(job))
        splits = split_cohort(job.workspace, job.source, frames, job.config, keep=True)
        refuse_leaks(job.workspace, versions, frames, splits)
        workspace, heads = job.workspace, job.config.heads
        for plan in plan_fits(resolved(job, frames, keep=True), versions, frames, splits):
            shared = {"workspace": workspace, "plan": plan, "device": workers.device}
            calls = [
                shared | {"label": head.label, "head": head, "folds": [fold]}
                for head in heads
                for fold in plan.folds[:folds]
                if not is_fitted(workspace, plan.key(head, fold))
            ]
            if calls:
                list(workers.run(fit_head, calls, gpu=True))
            yield _scored(plan, heads, plan.folds[:folds])


def _scored(plan: FitPlan, heads: list[HeadSettings], folds: range) -> Scored:
    workspace, name = plan.workspace, plan.features
    stored = FeatureSet(workspace.store / name / plan.version)
    design, encoded = plan.design(stored.keys), read_all(stored)
    test, rng = design.exemplars(TEST), np.random.default_rng(0)
    single = replace(design.settings, negative_bags="single")
    altered = (
        replace(test, query=rng.permutation(test.query)),
        draw_exemplars(design.polyps_in(TEST), single, rng),
    )

    def probes(model: Model) -> Probes:
        weights = load_weights(workspace, plan.key(model.head, model.best_fold))
        embeddings = torch.from_numpy(encoded.embedding)
        head = load_head(model.head, weights, embeddings.device)
        return Probes(*(auc(e.labels, score_exemplars(head, embeddings, e).logit) for e in altered))

    models = [
        Model(name, head, {fold: load_scores(workspace, plan.key(head, fold)) for fold in folds})
        for head in heads
    ]
    return Scored(
        design,
        stored.keys["patient_id"].to_numpy(),
        models,
        {(name, own.name): own.scores(getattr(encoded, own.reads), test) for own in CONTROLS},
        {(name, model.head.name): probes(model) for model in models},
    )

"""The work that runs on Dask workers. Arguments are small, and results go to the workspace."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from features.pretraining.history import History
from features.settings import EncoderSpec
from flows.config.settings import Config, Features
from flows.planning.fits import FitPlan
from flows.runtime.progress import tell, warn
from flows.runtime.workers.limits import free_memory
from miv.settings import HeadSettings
from storage.files.atomic import write_file
from storage.files.layout import Workspace
from storage.frames.sources import Frame
from storage.store.encoded_frames import save_part
from storage.store.feature_set import Encoded, FeatureSet, read_all
from storage.workspace.fits import is_fitted, save_fit
from storage.workspace.pretrainings import PretrainingFolder

if TYPE_CHECKING:
    import torch

    from features.encoder import Encoder


def encode_frames(
    label: str,
    workspace: Workspace,
    spec: EncoderSpec,
    pictures: dict[str, Frame],
    device: str,
    threads: int | None,
) -> int:
    """Encode the pictures, keyed by hash. Save them as a part, and return their number."""
    encoder = _encoder(spec, workspace, _prepare(device, threads))
    batches = encoder.encode(list(pictures.values()))
    encoded = Encoded(*map(np.concatenate, zip(*batches, strict=True)))
    save_part(workspace, spec.fingerprint, list(pictures), encoded)
    return len(pictures)


def fit_head(
    label: str,
    workspace: Workspace,
    plan: FitPlan,
    head: HeadSettings,
    folds: Sequence[int],
    device: str,
) -> int:
    """Fit one head on some folds, and save each fit as it ends."""
    from features.devices import native_precision
    from miv.verification.training.fitting import fit_folds

    # One thread, so that floating-point results do not depend on the number of cores.
    on, version = _prepare(device, threads=1), workspace.store / plan.features / plan.version
    asked = plan.training.precision
    for fold, fitted, scores in fit_folds(
        _embeddings(version, on),
        plan.design(FeatureSet(version).keys),
        [fold for fold in folds if not is_fitted(workspace, plan.key(head, fold))],
        head=head,
        training=plan.training,
        bfloat16=(native_precision(on) if asked == "auto" else asked) == "bfloat16",
    ):
        save_fit(workspace, plan.key(head, fold), scores, fitted.to_arrays())
    return len(folds)


def train_encoder(
    label: str,
    workspace: Workspace,
    folder: PretrainingFolder,
    start: EncoderSpec,
    features: Features,
    config: Config,
    is_checked: bool,
    device: str,
    threads: int | None,
) -> None:
    """Run SimCLR on the frames that `folder` lists, from its checkpoint if it has one."""
    from safetensors.torch import save

    from features.checkpoints import Checkpoint
    from features.pretraining.adapting import train_adapter
    from features.pretraining.run import Pretraining
    from features.weights import hash_tensors
    from flows.planning.encoders import holds_weights
    from flows.steps.study.material import check_of, material_of

    def report(history: History) -> None:
        tell(f"{label}: {history.latest}")

    frames, first = folder.frames(), Checkpoint(start, workspace.weights(start.weights))
    # The task holds the lock, because a task on a cluster can outlive the run that started it.
    with workspace.lock(folder.path.name, tell=tell):
        done = folder.result()
        if done and (not done["weights"] or holds_weights(workspace, done["weights"])):
            return
        on = _prepare(device, threads)
        if features.adapter:
            history, kept = train_adapter(
                first,
                material_of(frames, start.view),
                check_of(frames, start.view),
                settings=config.adapter,
                seed=config.seed,
                device=on,
                memory=free_memory(),
                on_epoch=report,
            )
        else:
            run = Pretraining(
                first,
                optimiser=features.optimiser,
                settings=config.simclr,
                seed=config.seed,
                device=on,
                memory=None if on.type == "cuda" else free_memory(),
                projection=features.projection,
            )
            if run.is_checkpointed:
                tell(f"{label}: memory is short, so activations are computed twice, more slowly.")
            check = check_of(frames, start.view) if is_checked else None
            run.run(
                material_of(frames, "frame"), check, checkpoint=folder.checkpoint, on_epoch=report
            )
            history, kept = run.history, run.best
        if weights := hash_tensors(kept) if kept else "":
            write_file(workspace.weights(weights), save(kept))
        folder.finish(weights, vars(history) | {"start": start.weights})


def _prepare(device: str, threads: int | None) -> "torch.device":
    import torch

    from features.devices import worker_device

    torch.set_num_threads(threads or int(os.environ.get("OMP_NUM_THREADS", "1")))
    return worker_device(device, warn)


@lru_cache(maxsize=1)
def _encoder(spec: EncoderSpec, workspace: Workspace, device: "torch.device") -> "Encoder":
    from features.encoder import Encoder

    return Encoder(spec, workspace.encoder_files(asdict(spec)), device)


@lru_cache(maxsize=1)
def _embeddings(version: Path, device: "torch.device") -> "torch.Tensor":
    import torch

    return torch.from_numpy(read_all(FeatureSet(version)).embedding).to(device)

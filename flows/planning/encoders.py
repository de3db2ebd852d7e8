"""Resolving a feature set's settings to an encoder, and planning its SimCLR pretraining."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from features.checkpoints import Checkpoint, find_checkpoint
from features.pretraining.history import LEAST_PASSAGES
from features.settings import OUTPUT, EncoderSpec, Precision
from features.weights import Hub, hash_weights
from flows.config.settings import Config, Features, Network
from flows.planning.job import Job
from flows.planning.recordings import recorded_frames
from storage.errors import InputError
from storage.files.atomic import replacing_file
from storage.files.layout import Workspace
from storage.frames.boxes import CORNERS
from storage.tables.columns import BLANK, optional
from storage.tables.pictures import picture_hashes
from storage.workspace.forgetting.register import Forgotten
from storage.workspace.pretrainings import RECORDED, PretrainingFolder
from storage.workspace.revisions import pin_revisions, pinned_revisions
from storage.workspace.splits import TEST

_UNTRAINED = ("keep", "recordings", "recorded_frames", "frame_step")
"""The settings of `simclr` that act only through the frames, or through the choice of an epoch."""


def published_checkpoint(
    features: Features,
    auto: Precision,
    hub: Hub = "if missing",
    revisions: Mapping[str, str] | None = None,
) -> Checkpoint:
    """Find the pretrained encoder, before SimCLR. `auto` is the value for `precision: auto`."""
    commits: dict[str, str] = {}

    def find(network: Network) -> Checkpoint:
        found = find_checkpoint(
            network.model,
            weights=Path(network.weights) if network.weights else None,
            image_size=features.image_size,
            precision=auto if features.precision == "auto" else features.precision,
            hub=hub,
            revisions=revisions,
        )
        commits.update(found.revisions)
        spec = replace(
            found.spec,
            layers=network.layers,
            spread=network.spread,
            centre=network.centre,
            mean=network.mean or found.spec.mean,
            std=network.std or found.spec.std,
        )
        return Checkpoint(spec, found.file)

    first, joined = find(features), [find(network) for network in features.join]
    spec = replace(
        first.spec,
        framing=features.framing,
        levelled=features.levelled,
        upright=features.upright,
        turns=features.turns,
        view=features.view,
        context=EncoderSpec.context if features.view == "frame" else features.context,
        joined=tuple(other.spec for other in joined),
    )
    return Checkpoint(spec.revised(), first.file, tuple(other.file for other in joined), commits)


def job_revisions(job: Job) -> dict[str, str]:
    """Return the commits that a job takes Hub models from: its settings', else the workspace's."""
    return pinned_revisions(job.workspace) | job.config.revisions


def pinned_checkpoint(job: Job, features: Features, auto: Precision) -> Checkpoint:
    """Bring a feature set's pretrained weights into the workspace, and pin a new Hub model."""
    found = published_checkpoint(features, auto, revisions=job_revisions(job))
    adopt(job.workspace, found)
    pin_revisions(job.workspace, found.revisions, move=False)
    return found


def pretrained_encoder(job: Job, features: Features, auto: Precision) -> EncoderSpec:
    """Like `pinned_checkpoint`, but return only the encoder."""
    return pinned_checkpoint(job, features, auto).spec


def adopt(workspace: Workspace, checkpoint: Checkpoint) -> EncoderSpec:
    """Check that the weights fit their model, and copy them into the workspace.

    Workers then need neither the network nor the user's file, and a matcher can be exported after
    that file has been replaced.
    """
    for network, file in zip(checkpoint.spec.networks, checkpoint.files, strict=True):
        if not holds_weights(workspace, network.weights):
            from features.networks import load_frozen

            load_frozen(network, file)
            with replacing_file(workspace.weights(network.weights)) as draft:
                shutil.copyfile(file, draft)
    return checkpoint.spec


def holds_weights(workspace: Workspace, weights: str) -> bool:
    """Return whether the workspace has an intact copy of the weights with this hash."""
    try:
        return hash_weights(workspace.weights(weights)) == weights
    except InputError:
        return False


@dataclass(frozen=True)
class PretrainingPlan:
    """One SimCLR run: its feature set, initial encoder, frames and output folder."""

    features: Features
    start: EncoderSpec
    frames: pd.DataFrame
    folder: PretrainingFolder
    is_checked: bool
    """Whether the epoch is chosen by matching, with the starting weights as a candidate."""

    @classmethod
    def of(
        cls,
        workspace: Workspace,
        features: Features,
        start: EncoderSpec,
        frames: pd.DataFrame,
        config: Config,
    ) -> "PretrainingPlan":
        """Plan a run on `frames` from `pretraining_frames`, in a folder named by its inputs."""
        inputs, keep = _inputs(features, start, frames, config), config.simclr.keep
        by_loss = cls(features, start, frames, PretrainingFolder.of(workspace, inputs), False)
        if not features.adapter and (keep == "loss" or (not keep and by_loss.trained(workspace))):
            return by_loss
        inputs["check"] = {
            "encoder": asdict(replace(start, precision="float32", joined=())),
            "projection": features.projection,
            "pictures": picture_hashes(frames, start.view).tolist(),
            "passages": [rows.tolist() for rows in passages_of(frames)],
        }
        return cls(features, start, frames, PretrainingFolder.of(workspace, inputs), True)

    @property
    def is_futile(self) -> bool:
        """Whether there are too few passages for the check to show any gain."""
        held = self.frames["held_out"].iloc[[rows[0] for rows in passages_of(self.frames)]]
        return self.is_checked and (held.sum() < LEAST_PASSAGES or bool(held.all()))

    def trained(self, workspace: Workspace) -> EncoderSpec | None:
        """Return the encoder that the run kept, which may be its start, or None until it ends."""
        result = self.folder.result()
        if self.is_futile or (result and not result["weights"]):
            return self.start
        if result is None or not holds_weights(workspace, result["weights"]):
            return None
        return replace(self.start, weights=result["weights"], projection=self.features.projection)


def _inputs(
    features: Features, start: EncoderSpec, frames: pd.DataFrame, config: Config
) -> dict[str, Any]:
    """Return all that decides a run's weights after each epoch."""
    # These fields affect only encoding, so changing them must not restart training.
    trained = replace(start, precision="float32", upright=False, turns=1, joined=())
    trained = replace(trained, layers=OUTPUT, spread=False, centre=False)
    trained = replace(trained, view="frame", context=EncoderSpec.context)
    simclr = {name: own for name, own in asdict(config.simclr).items() if name not in _UNTRAINED}
    inputs = {
        "start": asdict(trained.revised()),
        "optimiser": "adamw" if features.adapter else features.optimiser,
        "simclr": asdict(config.adapter) if features.adapter else simclr,
        "seed": config.seed,
        "frames": frames[["frame_hash", "held_out"]].to_numpy().tolist(),
    }
    return inputs | ({"clips": frames["clip"].tolist()} if (frames["clip"] >= 0).any() else {})


def passages_of(frames: pd.DataFrame) -> list[np.ndarray]:
    """Return the places of each passage's rows in `pretraining_frames`, if it has two or more."""
    passages = frames.groupby(["patient_id", "polyp_id"], sort=False).indices
    shown = (frames["polyp_id"] != "").to_numpy()
    return sorted((rows for rows in passages.values() if len(rows) > 1 and shown[rows[0]]), key=min)


def pretraining_frames(job: Job, frames: pd.DataFrame, splits: Mapping[str, int]) -> pd.DataFrame:
    """Select SimCLR's training and held-out frames, from the cohort and any recordings.

    Blank frames are left out, and so is every image that a test patient has.
    """
    config = job.config
    split, settings = frames["patient_id"].map(splits), config.simclr
    forbidden = frames.loc[split == TEST, "frame_hash"]
    chosen = frames[split.notna() & ~frames["frame_hash"].isin(forbidden)]
    chosen = chosen[~optional(chosen, BLANK, False)].drop_duplicates("frame_hash")
    patients = np.random.default_rng(config.seed).permutation(chosen["patient_id"].unique())
    count = max(1, round(settings.held_out_share * len(patients)))
    chosen = chosen.filter(["patient_id", "polyp_id", "path", "frame_hash", "frame", *CORNERS])
    chosen = chosen.assign(held_out=chosen["patient_id"].isin(patients[:count]), clip=-1)
    chosen[RECORDED] = False
    if settings.recordings:
        learners, forgotten = set(patients[count:]), Forgotten.read(job.workspace)
        skip = config.skip_unreadable
        more = recorded_frames(frames, learners, forgotten, settings, skip_unreadable=skip)
        more = more[~more["frame_hash"].isin(chosen["frame_hash"])]
        more = more.assign(polyp_id="", held_out=False, **{RECORDED: True})
        chosen = pd.concat([chosen, more], ignore_index=True) if len(more) else chosen
    held_out, batch = int(chosen["held_out"].sum()), settings.batch_size
    trains_all = any(features.simclr and not features.adapter for features in config.features)
    if trains_all and (len(chosen) - held_out < batch or held_out < 2):
        raise InputError(
            "The cohort is too small for SimCLR. Without the test patients it has "
            f"{len(chosen) - held_out} frames to train on and {held_out} held out; one contrastive "
            f"batch needs {batch}, and the held-out loss 2. Lower simclr.batch_size, or add "
            "patients."
        )
    return chosen

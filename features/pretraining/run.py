"""The SimCLR training loop. A resumed run gives the same result as an uninterrupted one."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from features.backbones import PROJECTION, backbone_weights
from features.checkpoints import Checkpoint
from features.devices import autocast, native_precision
from features.encoder import Encoder
from features.networks import load_network
from features.pixels import as_shown, decode_batches
from features.pretraining.history import History
from features.pretraining.material import Check, PretrainingFrames, partners
from features.pretraining.memory import fit_in_memory, keeping_statistics, too_large
from features.pretraining.simclr import Schedule, make_optimiser, nt_xent
from features.pretraining.views import draw_views
from features.projection import Projection
from features.settings import EncoderSpec, Optimiser, SimclrSettings
from features.weights import hash_tensors, under
from storage.errors import DamagedError, InputError
from storage.files.atomic import write_file
from storage.files.bundles import read_bundle, write_bundle
from storage.frames.sources import Frame


class Pretraining:
    """One SimCLR run. All its randomness is derived from the seed and the epoch number."""

    def __init__(
        self,
        start: Checkpoint,
        *,
        optimiser: Optimiser,
        settings: SimclrSettings,
        seed: int,
        device: torch.device,
        memory: int | None = None,
        projection: bool = False,
    ) -> None:
        """Prepare a run. `memory` is the bytes that it may take; a CUDA card tells its own.

        `projection` says that the trained encoder will keep the projection as its last layer.
        """
        self._file, self._projection = start.file, projection
        self._spec, self._settings, self._seed, self._device = start.spec, settings, seed, device
        network = load_network(start.spec, start.file).eval()
        blank = torch.zeros(4, 3, start.spec.image_size, start.spec.image_size)
        with torch.no_grad():
            width = network(blank[:1]).shape[1]
        torch.manual_seed(seed)
        network.append(Projection(width))
        self._network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = make_optimiser(network, optimiser, settings)
        self._precision = native_precision(device)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._precision == "float16")
        if device.type == "cuda":
            torch.cuda.empty_cache()
            memory = memory or torch.cuda.mem_get_info(device)[0]
        self.is_checkpointed = memory is not None and fit_in_memory(
            network.train(),
            lambda views: self._loss(blank[:views].to(device)),
            2 * settings.batch_size,
            memory,
        )
        self.history = History()
        self.best: dict[str, Tensor] = {}
        """The backbone's and the projection's weights to keep. Empty if the start is as good."""

    def run(
        self,
        frames: PretrainingFrames,
        check: Check | None = None,
        *,
        checkpoint: Path,
        on_epoch: Callable[[History], None] = lambda history: None,
    ) -> None:
        """Train until done. Resume from `checkpoint` if it exists, and save it every epoch.

        With `check`, the epoch is chosen by matching, and otherwise by the held-out loss.
        """
        settings = self._settings
        schedule = Schedule(self._optimiser, settings, len(frames.training) // settings.batch_size)
        if checkpoint.exists():
            self._resume(checkpoint)
        else:
            self.history.initial_loss = self.held_out_loss(frames.held_out)
            if check:
                self.history.matching.append(self._matching(check, self._spec, self._file))
        history = self.history
        while history.epochs < min(settings.epochs, history.best_epoch + settings.patience):
            epoch = history.epochs
            losses = self._train_epoch(frames, epoch, schedule), self.held_out_loss(frames.held_out)
            if not all(map(math.isfinite, losses)):
                kept = f"The checkpoint of epoch {epoch} is kept. " if epoch else ""
                raise InputError(
                    f"SimCLR's loss for {self._spec.model} is no longer finite in epoch "
                    f"{epoch + 1}. {kept}Lower simclr.lars_rate or simclr.adamw_rate."
                )
            history.train_loss.append(losses[0])
            history.held_out_loss.append(losses[1])
            if check:
                history.matching.append(self._present_matching(check, checkpoint.parent))
            if history.kept_epoch == history.epochs:
                self.best = self.weights()
            self.save(checkpoint)
            on_epoch(history)

    def _present_matching(self, check: Check, folder: Path) -> list[float]:
        """Check the present weights by way of a file, so that they encode as they will later."""
        weights, file = self.weights(), folder / "checked.safetensors"
        spec = replace(self._spec, weights=hash_tensors(weights), projection=self._projection)
        try:
            write_file(file, save(weights))
            return self._matching(check, spec, file)
        finally:
            file.unlink(missing_ok=True)

    def _matching(self, check: Check, spec: EncoderSpec, file: Path) -> list[float]:
        spec = replace(spec, joined=(), precision=self._precision)
        batches = Encoder(spec, [file], self._device, traced=False).encode(check.pictures)
        return check.score(torch.from_numpy(np.concatenate([own for own, _ in batches])))

    def step(self, views: Tensor) -> Tensor:
        """Take one step on views: (2 × image, 3, size, size), and return the loss."""
        self._optimiser.zero_grad()
        try:
            loss = self._loss(views)
            # Checkpointing runs each block twice, and its statistics must move only once.
            with keeping_statistics(self._network) if self.is_checkpointed else nullcontext():
                self._scaler.scale(loss).backward()
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error):
                raise too_large("does not fit in memory") from error
            raise
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return loss.detach()

    def _train_epoch(self, frames: PretrainingFrames, epoch: int, schedule: Schedule) -> float:
        rng = np.random.default_rng((self._seed, 1, epoch))
        torch.manual_seed(int(rng.integers(2**62)))  # For any dropout in the backbone.
        size, count = self._settings.batch_size, len(frames.training)
        batches = rng.permutation(count)[: count // size * size].reshape(-1, size)
        if frames.clips is not None:
            batches = np.hstack([batches, partners(batches, frames.clips, rng)])
        drawn = self._views(frames.training, list(batches), rng, 2 * size // batches.shape[1])
        self._network.train()
        losses = []
        for step, views in enumerate(drawn):
            schedule.move_to(epoch * len(batches) + step)
            losses.append(self.step(views))
        return float(torch.stack(losses).mean())

    @torch.no_grad()
    def held_out_loss(self, frames: Sequence[Frame]) -> float:
        rng = np.random.default_rng((self._seed, 2))
        parts = math.ceil(len(frames) / max(self._settings.batch_size, 3))
        batches = np.array_split(rng.permutation(len(frames)), parts)
        self._network.eval()
        losses = [self._loss(views) for views in self._views(frames, batches, rng, 2)]
        return float(torch.stack(losses).mean())

    def _views(
        self,
        frames: Sequence[Frame],
        batches: list[np.ndarray],
        rng: np.random.Generator,
        each: int,
    ) -> Iterator[Tensor]:
        """Yield each batch's views, `each` of every frame."""
        size = self._spec.image_size
        decoded = decode_batches(
            ([frames[place] for place in batch] for batch in batches),
            self._spec,
            size=size * 8 // 7,  # Some room for the crop.
            threads=2 if self._device.type == "cpu" else 12,
        )
        for pixels in decoded:
            there = pixels.to(self._device, non_blocking=self._device.type == "cuda")
            copies = as_shown(there, self._spec).repeat(each, 1, 1, 1)
            yield draw_views(copies, size=size, settings=self._settings.views, rng=rng)

    def _loss(self, views: Tensor) -> Tensor:
        with autocast(self._device, self._precision):
            projected = self._network(views.contiguous(memory_format=torch.channels_last))
        return nt_xent(projected, self._settings.temperature)

    def weights(self) -> dict[str, Tensor]:
        _, backbone, projection = self._network
        weights = backbone_weights(backbone) | projection.state_dict(prefix=PROJECTION)
        return {name: weight.to("cpu", copy=True).contiguous() for name, weight in weights.items()}

    def save(self, checkpoint: Path) -> None:
        tensors = self._network.state_dict(prefix="network.")
        tensors |= {f"best.{name}": weight for name, weight in self.best.items()}
        for place, state in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{place}.{name}": value for name, value in state.items()}
        arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        record = {"history": asdict(self.history), "scaler": self._scaler.state_dict()}
        write_bundle("pretraining", checkpoint, arrays, record)

    def _resume(self, checkpoint: Path) -> None:
        try:
            arrays, record = read_bundle("pretraining", checkpoint)
        except DamagedError as error:
            raise DamagedError(f"{error} Delete it to start this pretraining again.") from None
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        self.history, self.best = History.from_record(record["history"]), under("best.", tensors)
        self._network.load_state_dict(under("network.", tensors))
        if record["scaler"]:  # Only float16 has one, and the run may resume in another precision.
            self._scaler.load_state_dict(record["scaler"])
        saved = self._optimiser.state_dict()
        for key, value in under("optimiser.", tensors).items():
            place, name = key.split(".")
            saved["state"].setdefault(int(place), {})[name] = value
        self._optimiser.load_state_dict(saved)

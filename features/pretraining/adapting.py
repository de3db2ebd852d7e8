"""Training an adapter with SimCLR. The backbone is frozen, so each view is encoded only once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from features.adapter import Adapter, coarse
from features.backbones import ADAPTER
from features.checkpoints import Checkpoint
from features.devices import autocast, native_precision
from features.networks import load_frozen
from features.pixels import as_shown, decode_batches, upright
from features.pretraining.history import History
from features.pretraining.material import NO_CLIP, Check, PretrainingFrames, partners
from features.pretraining.simclr import nt_xent
from features.pretraining.views import draw_views
from features.settings import ADAPTER_EPOCHS, AdapterSettings, ViewSettings
from features.weights import read_weights
from storage.errors import InputError
from storage.frames.sources import Frame

# Any roll and flip, but milder crops and colours than SimCLR's: the backbone cannot adapt to them.
_VIEWS = ViewSettings(least_area=0.6, jitter=0.2, grey_chance=0)
_FEWEST_VIEWS, _MOST_VIEWS = 2, 9
_PAIRS, _DECAY = 64, 0.05
_MOST_PASSES = 25  # With more, an adapter learns a few hundred frames by heart.
_RUN = 8  # Pictures are sampled in runs of this many, so that most keep their neighbours.

Activations = list[Tensor]
"""For each layer, (picture, place, channel) in float16."""


def train_adapter(
    start: Checkpoint,
    frames: PretrainingFrames,
    check: Check,
    *,
    settings: AdapterSettings,
    seed: int,
    device: torch.device,
    memory: int | None = None,
    on_epoch: Callable[[History], None] = lambda history: None,
) -> tuple[History, dict[str, Tensor]]:
    """Return the run's history, and the weights to keep: none, if the start matches as well.

    `memory` is the bytes that the cached activations may take.
    """
    rng, backbone = np.random.default_rng(seed), _Backbone(start, device)
    checked, embeddings = backbone.plain(check.pictures)
    pictures, clips, patients = _sample(frames, settings.pictures // _FEWEST_VIEWS, rng)
    views = min(settings.pictures // len(pictures), _MOST_VIEWS)
    _check_memory(checked, views * len(pictures), memory)
    cache = backbone.views(pictures, views, rng)
    held_out = backbone.views(frames.held_out[:: math.ceil(len(frames.held_out) / _PAIRS)], 2, rng)

    torch.manual_seed(seed)
    layers = zip(start.spec.layers, cache, strict=True)
    adapter = Adapter({int(number): layer.shape[-1] for number, layer in layers})
    adapter.standardise([layer[:: math.ceil(len(layer) / 1024)] for layer in cache])
    adapter.to(device)
    steps = math.ceil(min(settings.steps, _MOST_PASSES * len(pictures) / _PAIRS) / ADAPTER_EPOCHS)
    optimiser = torch.optim.AdamW(adapter.parameters(), settings.rate, weight_decay=_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, settings.rate, total_steps=steps * ADAPTER_EPOCHS, pct_start=0.15
    )

    def embed(activations: Iterable[Tensor]) -> Tensor:
        return adapter([layer.to(device) for layer in activations])

    def loss_of(activations: Iterable[Tensor], owners: Tensor | None = None) -> Tensor:
        return nt_xent(normalize(embed(activations), dim=1), settings.temperature, owners)

    def step() -> float:
        rows = _draw_pairs(clips, views, rng)
        # Two frames of one patient may show one polyp, so they are not pushed apart.
        owners = patients[rows[: len(rows) // 2] % len(pictures)].to(device)
        optimiser.zero_grad()
        (loss := loss_of((layer[rows] for layer in cache), owners)).backward()
        optimiser.step()
        schedule.step()
        return loss.item()

    with torch.no_grad():
        history = History(initial_loss=loss_of(held_out).item(), matching=[check.score(embeddings)])
    best: dict[str, Tensor] = {}
    for _ in range(ADAPTER_EPOCHS):
        adapter.train()
        history.train_loss.append(float(np.mean([step() for _ in range(steps)])))
        if not math.isfinite(history.train_loss[-1]):
            raise InputError("The adapter's loss is no longer finite. Lower adapter.rate.")
        adapter.eval()
        with torch.no_grad():
            history.held_out_loss.append(loss_of(held_out).item())
            blocks = zip(*(layer.split(256) for layer in checked), strict=True)
            history.matching.append(check.score(torch.cat(list(map(embed, blocks))).cpu()))
        if history.kept_epoch == history.epochs:
            state = adapter.state_dict(prefix=ADAPTER)
            best = {name: weight.to("cpu", copy=True) for name, weight in state.items()}
        on_epoch(history)
    return history, read_weights(start.file) | best if best else {}


class _Backbone:
    """A frozen network, which gives the activations that an adapter reads."""

    def __init__(self, start: Checkpoint, device: torch.device) -> None:
        self._spec, self._device = start.spec, device
        (network,) = load_frozen(replace(start.spec, precision="float32"), start.file)
        self._network: Any = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def plain(self, pictures: Sequence[Frame]) -> tuple[Activations, Tensor]:
        """Return the activations of the pictures as they are, and their embeddings."""
        cached, embeddings, middle = [], [], self._network[1]
        for pixels in self._decoded(pictures, self._spec.image_size):
            layers = self._layers(self._as_encoded(pixels))
            cached.append([coarse(layer).half().cpu() for layer in layers])
            embeddings.append(middle.embedding(layers).cpu())
        return list(map(torch.cat, zip(*cached, strict=True))), torch.cat(embeddings)

    @torch.no_grad()
    def views(self, pictures: Sequence[Frame], count: int, rng: np.random.Generator) -> Activations:
        """Return the activations of all pictures as they are, and then in `count` − 1 views."""
        size, done = self._spec.image_size, 0
        cache: Activations = []
        sizes = (size, size * 8 // 7)  # Some room for the crop.
        for plain, large in zip(*(self._decoded(pictures, own) for own in sizes), strict=True):
            drawn = (
                draw_views(large, size=size, settings=_VIEWS, rng=rng) for _ in range(1, count)
            )
            for view, pixels in enumerate([self._as_encoded(plain), *drawn]):
                layers = list(map(coarse, self._layers(pixels)))
                shapes = ((count, len(pictures), *layer.shape[1:]) for layer in layers)
                cache = cache or [torch.empty(shape, dtype=torch.float16) for shape in shapes]
                for whole, layer in zip(cache, layers, strict=True):
                    whole[view, done : done + len(layer)] = layer
            done += len(plain)
        return [whole.flatten(0, 1) for whole in cache]

    def _decoded(self, pictures: Sequence[Frame], size: int) -> Iterator[Tensor]:
        is_cpu = self._device.type == "cpu"
        count = 16 if is_cpu else 128
        batches = (pictures[first : first + count] for first in range(0, len(pictures), count))
        for pixels in decode_batches(batches, self._spec, size=size, threads=2 if is_cpu else 12):
            yield as_shown(pixels.to(self._device), self._spec)

    def _as_encoded(self, pixels: Tensor) -> Tensor:
        return upright(pixels / 255) if self._spec.upright else pixels / 255

    def _layers(self, pixels: Tensor) -> list[Tensor]:
        normalise, middle = self._network
        with autocast(self._device, native_precision(self._device)):
            shown = normalise(pixels).contiguous(memory_format=torch.channels_last)
            return middle.activations(shown)


def _sample(
    frames: PretrainingFrames, most: int, rng: np.random.Generator
) -> tuple[list[Frame], np.ndarray, Tensor]:
    """Return at most so many training pictures, in their order, and their clips and patients."""
    count = len(frames.training)
    order = rng.random(math.ceil(count / _RUN)).repeat(_RUN)[:count].argsort(kind="stable")
    taken = np.sort(order[:most])
    clips = np.full(len(taken), NO_CLIP) if frames.clips is None else frames.clips[taken]
    # A clip is cut where frames were left out, since those on either side are no neighbours.
    pieces = np.cumsum((np.diff(taken, prepend=0) > 1) | (np.diff(clips, prepend=0) != 0))
    clips = np.where(clips == NO_CLIP, NO_CLIP, pieces)
    patients = taken if frames.patients is None else frames.patients[taken]
    return [frames.training[place] for place in taken], clips, torch.from_numpy(patients)


def _draw_pairs(clips: np.ndarray, views: int, rng: np.random.Generator) -> Tensor:
    """Draw a batch's rows of the cache: some pictures, and then their positives in another view."""
    count = len(clips)
    first = rng.choice(count, min(_PAIRS, count), replace=False)
    view = rng.integers(views, size=len(first))
    other = (view + rng.integers(1, views, len(first))) % views
    return torch.from_numpy(
        np.r_[view * count + first, other * count + partners(first, clips, rng)]
    )


def _check_memory(checked: Activations, views: int, free: int | None) -> None:
    needed = views * sum(layer[0].nbytes for layer in checked)
    if free is not None and needed > free:
        raise InputError(
            f"The adapter's activations need {needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB "
            "are free. Lower adapter.pictures."
        )

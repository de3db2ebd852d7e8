"""Computing frame embeddings with frozen networks."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from features.devices import autocast, exact_float32, supported
from features.graphs import CompiledGraph, graphs_of
from features.networks import load_frozen
from features.pixels import (
    Retouch,
    as_shown,
    colour_histograms,
    decode_batches,
    map_ahead,
    turned,
    upright,
)
from features.settings import EncoderSpec, Precision
from storage.errors import InputError
from storage.frames.sources import Frame
from storage.plugins import PLUGIN

# At 224 px. On a CPU, small batches keep the activations in the cache.
_BATCH_SIZES = {"cpu": 2, "mps": 32, "cuda": 128}
_DECODERS = {"mps": 4, "cuda": 12}
_LEAST_TRACED_SIZE = 96  # Smaller pictures are encoded sooner than a network is traced.

Stage = Callable[[Tensor], Tensor]


class Encoder:
    """One or more frozen networks that map frames to embeddings.

    The networks' outputs are concatenated, and averaged over `spec.turns` rotations of the frame.
    On a CPU they run as OpenVINO graphs if they can, with a batch on each of torch's threads.
    """

    def __init__(
        self,
        spec: EncoderSpec,
        files: Sequence[Path],
        device: torch.device,
        *,
        cache: Path | None = None,
        traced: bool = True,
    ) -> None:
        """Load the networks. `files` holds the weights of each of `spec.networks`.

        `cache` is a folder on this machine that keeps graphs, which take seconds to trace. With
        `traced` off, the networks run in torch.
        """
        self.spec, self.device, self._threads = spec, device, torch.get_num_threads()
        work = spec.turns * (spec.image_size / 224) ** 2
        self._batch_size = math.ceil(_BATCH_SIZES[device.type] / work)
        self._networks = [
            (self._compiled(network, file, cache) if traced else [])
            or self._in_torch(network, file)
            for network, file in zip(spec.networks, files, strict=True)
        ]

    @property
    def runs_graphs(self) -> bool:
        """Whether any network runs in OpenVINO."""
        return any(isinstance(stages[0], CompiledGraph) for stages in self._networks)

    @torch.inference_mode()
    def embed(self, pixels: Tensor) -> Tensor:
        """Map a batch (image, 3, size, size), in uint8 on the device, to (image, width)."""
        count = len(pixels)
        # A graph takes one shape. Rounding also varies with the shape, and bfloat16 amplifies that.
        if self.runs_graphs or (pixels.is_cpu and self.spec.precision != "float32"):
            pixels = pixels[torch.arange(max(count, self._batch_size)) % count]
        shown, turns = as_shown(pixels, self.spec) / 255, self.spec.turns
        if self.spec.upright:
            shown = upright(shown)
        if turns > 1:
            shown = turned(shown, turns).contiguous(memory_format=torch.channels_last)
        with exact_float32(self.device, self.spec.precision):
            outputs = [_through(stages, shown) for stages in self._networks]
        return torch.cat(outputs, dim=1).unflatten(0, (turns, -1)).mean(0)[:count]

    def encode(
        self, frames: Sequence[Frame], retouch: Retouch | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield embeddings and colour histograms, a batch at a time."""
        size, is_cpu = self._batch_size, self.device.type == "cpu"
        batches = [frames[start : start + size] for start in range(0, len(frames), size)]
        decoded = decode_batches(
            batches,
            self.spec,
            size=self.spec.image_size,
            threads=_DECODERS.get(self.device.type, self._threads),
            retouch=retouch,
        )
        # A plug-in may keep state between the steps of one call.
        threads = self._threads if is_cpu and not _has_plugin(self.spec) else 1
        with closing(map_ahead(self._encoded, decoded, threads=threads)) as encoded:
            for batch, (embeddings, colours) in zip(batches, encoded, strict=True):
                if not (finite := np.isfinite(embeddings).all(1)).all():
                    raise InputError(
                        f"{self.spec.model} gives values that are not finite for "
                        f"{batch[finite.argmin()]}. Check its weights, or set precision: float32."
                    )
                yield embeddings, colours

    def _encoded(self, pixels: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Encode a batch. Whenever the GPU's memory runs out, halve what it gets at once."""
        while True:
            with suppress(torch.OutOfMemoryError):
                parts = (part.to(self.device) for part in pixels.split(self._batch_size))
                done = [(self.embed(part), colour_histograms(part)) for part in parts]
                embeddings, colours = map(torch.cat, zip(*done, strict=True))
                return embeddings.numpy(force=True), colours.numpy(force=True)
            if (tried := min(self._batch_size, len(pixels))) == 1:
                raise InputError(
                    f"{self.device} has too little free memory to encode one frame with "
                    f"{self.spec.model}. Stop what else uses it, or choose the device cpu."
                )
            self._batch_size = tried // 2

    def _compiled(self, spec: EncoderSpec, file: Path, cache: Path | None) -> list[Stage]:
        """Return a network's stages as graphs, or none if it must run in torch."""
        # Where the CPU lacks bfloat16, torch emulates it, but OpenVINO would compute in float32.
        is_native = supported(spec.precision, self.device) == spec.precision != "float16"
        size, count = self.spec.image_size, self._batch_size * self.spec.turns
        # A plug-in's code may branch on its input, which a trace would miss.
        is_traced = size >= _LEAST_TRACED_SIZE and not _has_plugin(self.spec)
        if not (self.device.type == "cpu" and is_native and is_traced):
            return []
        try:
            graphs = graphs_of(spec, file, (count, 3, size, size), cache)
            stages = zip(graphs, _precisions(spec, len(graphs)), strict=True)
            return [CompiledGraph(*stage, self._threads) for stage in stages]
        except InputError:
            raise
        except Exception as error:  # noqa: BLE001  Tracing fails in many ways.
            logging.getLogger(__name__).info("%s runs in torch: %s", spec.model, error)
            return []

    def _in_torch(self, spec: EncoderSpec, file: Path) -> list[Stage]:
        modules = load_frozen(spec, file)
        return [
            partial(_call, module.to(self.device, memory_format=torch.channels_last), precision)  # type: ignore[call-overload]
            for module, precision in zip(modules, _precisions(spec, len(modules)), strict=True)
        ]


def _has_plugin(spec: EncoderSpec) -> bool:
    return any(network.model.startswith(PLUGIN) for network in spec.networks)


def _precisions(spec: EncoderSpec, stages: int) -> list[Precision]:
    return ["float32" if stage < stages - 1 else spec.precision for stage in range(stages)]


def _call(module: nn.Module, precision: Precision, values: Tensor) -> Tensor:
    with autocast(values.device, precision):
        return module(values).float()


def _through(stages: Sequence[Stage], values: Tensor) -> Tensor:
    for stage in stages:
        values = stage(values)
    return values

"""An encoder: frames in, embeddings out."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from features.backbones import PROJECTION, MisfitError, build_backbone
from features.checkpoints import hash_tensors, read_weights
from features.devices import autocast
from features.pixels import Frame, colour_histograms, decode_batches
from features.settings import EncoderSpec
from features.simclr import Projection
from storage.errors import DamagedError, InputError

# At 224 px. On a CPU, small batches keep the activations in the cache.
_BATCH_SIZES = {"cpu": 4, "mps": 32, "cuda": 128}
_DECODERS = {"cpu": 1, "mps": 4, "cuda": 12}


class Normalise(nn.Module):
    """The checkpoint's own scaling, of pixels from 0 to 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std).view(-1, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


def load_network(spec: EncoderSpec, file: Path) -> nn.Sequential:
    """Build the scaling, the backbone and, if the encoder has one, the projection."""
    weights = read_weights(file)
    if hash_tensors(weights) != spec.weights:
        raise DamagedError(f"{file} is damaged, or has been replaced: it holds other weights.")
    try:
        network = nn.Sequential(Normalise(spec), build_backbone(spec, weights))
    except MisfitError as error:
        raise InputError(f"{file}: {error}") from None
    if spec.projection:
        own = {
            n.removeprefix(PROJECTION): w for n, w in weights.items() if n.startswith(PROJECTION)
        }
        network.append(Projection(own["0.weight"].shape[1]))
        network[-1].load_state_dict(own)
    return network


class Encoder:
    def __init__(self, spec: EncoderSpec, file: Path, device: torch.device) -> None:
        self.spec, self.device = spec, device
        network = load_network(spec, file).eval().requires_grad_(False)
        self._network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def embed(self, pixels: Tensor) -> Tensor:
        """Map pixels (image, 3, size, size), in uint8 on the device, to (image, width)."""
        with autocast(self.device, self.spec.precision):
            return self._network(pixels / 255).float()

    def encode(self, frames: Sequence[Frame]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield embeddings and colour histograms, a batch at a time."""
        size = math.ceil(_BATCH_SIZES[self.device.type] * (224 / self.spec.image_size) ** 2)
        batches = [frames[start : start + size] for start in range(0, len(frames), size)]
        decoded = decode_batches(
            batches,
            size=self.spec.image_size,
            interpolation=self.spec.interpolation,
            threads=_DECODERS[self.device.type],
        )
        for batch, pixels in zip(batches, decoded, strict=True):
            pixels = pixels.to(self.device)
            embeddings = self.embed(pixels).numpy(force=True)
            if not (finite := np.isfinite(embeddings).all(1)).all():
                raise InputError(
                    f"{self.spec.model} gives values that are not finite for "
                    f"{batch[finite.argmin()].path}. Check its weights, or set precision: float32."
                )
            yield embeddings, colour_histograms(pixels).numpy(force=True)

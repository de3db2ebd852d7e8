"""Loading frozen encoders, and computing frame embeddings with them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from features.backbones import PROJECTION, MiddleLayers, build_backbone
from features.devices import autocast
from features.pixels import Retouch, as_shown, colour_histograms, decode_batches
from features.projection import Projection
from features.settings import OUTPUT, EncoderSpec
from features.weights import MisfitError, hash_tensors, read_weights
from storage.errors import DamagedError, InputError
from storage.frames.sources import Frame

# At 224 px. On a CPU, small batches keep the activations in the cache.
_BATCH_SIZES = {"cpu": 4, "mps": 32, "cuda": 128}
_DECODERS = {"cpu": 1, "mps": 4, "cuda": 12}


class Normalise(nn.Module):
    """Normalises pixels in [0, 1] with the checkpoint's mean and standard deviation."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std).view(-1, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


def load_network(spec: EncoderSpec, file: Path) -> nn.Sequential:
    """Build the normalisation, the backbone and, if the encoder has one, the projection."""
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


def load_frozen(spec: EncoderSpec, file: Path) -> nn.Module:
    """Build one of an encoder's networks for inference, with `spec.layers` as its output."""
    network = load_network(spec, file).eval().requires_grad_(False)
    if spec.precision == "bfloat16":
        _keep_first_block_exact(network[1])
    if spec.layers != OUTPUT:
        network[1] = MiddleLayers(network[1], spec.layers)
        try:
            network(torch.zeros(1, 3, spec.image_size, spec.image_size))
        except (AssertionError, AttributeError, IndexError, TypeError) as error:
            raise InputError(
                f"{spec.model} cannot give the layers {list(spec.layers)} ({error}). "
                "Change `layers` in the feature set's settings."
            ) from None
    return network


def _keep_first_block_exact(backbone: nn.Module) -> None:
    """Compute a ResNet's first layers in float32, since later layers amplify rounding errors.

    These layers are a twelfth of ResNet-50's arithmetic. Keeping them exact raises the lowest
    cosine similarity to the float32 embeddings from 0.996 to 0.9997.
    """
    from timm.models import ResNet

    def exactly(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        with autocast(x.device, "float32"):
            return forward(x)

    if isinstance(backbone, ResNet):
        for layer in map(backbone.get_submodule, ("conv1", "layer1.0")):
            layer.forward = partial(exactly, layer.forward)


class Encoder:
    """One or more frozen networks that map frames to embeddings.

    The networks' outputs are concatenated, and averaged over `spec.turns` rotations of the frame.
    """

    def __init__(self, spec: EncoderSpec, files: Sequence[Path], device: torch.device) -> None:
        """Load the networks. `files` holds the weights of each of `spec.networks`."""
        self.spec, self.device = spec, device
        self._networks = [
            load_frozen(network, file).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            for network, file in zip(spec.networks, files, strict=True)
        ]

    @torch.inference_mode()
    def embed(self, pixels: Tensor) -> Tensor:
        """Map pixels (image, 3, size, size), in uint8 on the device, to (image, width)."""
        shown, turns = as_shown(pixels, self.spec) / 255, self.spec.turns
        if turns > 1:
            turned = torch.cat([shown.rot90(4 // turns * turn, (2, 3)) for turn in range(turns)])
            shown = turned.contiguous(memory_format=torch.channels_last)
        with autocast(self.device, self.spec.precision):
            outputs = [network(shown).float() for network in self._networks]
        return torch.cat(outputs, dim=1).unflatten(0, (turns, -1)).mean(0)

    def encode(
        self, frames: Sequence[Frame], retouch: Retouch | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield embeddings and colour histograms, a batch at a time."""
        work = self.spec.turns * (self.spec.image_size / 224) ** 2
        size = math.ceil(_BATCH_SIZES[self.device.type] / work)
        batches = [frames[start : start + size] for start in range(0, len(frames), size)]
        decoded = decode_batches(
            batches,
            self.spec,
            size=self.spec.image_size,
            threads=_DECODERS[self.device.type],
            retouch=retouch,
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

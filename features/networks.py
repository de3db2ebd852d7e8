"""Loading an encoder's networks with torch."""

from pathlib import Path

import torch
from torch import Tensor, nn

from features.adapter import Adapter
from features.backbones import ADAPTER, PROJECTION, MiddleLayers, build_backbone
from features.projection import Projection
from features.settings import OUTPUT, EncoderSpec
from features.weights import MisfitError, hash_tensors, read_weights, under
from storage.errors import DamagedError, InputError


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
    return _load(spec, file)[0]


def _load(spec: EncoderSpec, file: Path) -> tuple[nn.Sequential, Adapter | None]:
    weights = read_weights(file)
    if hash_tensors(weights) != spec.weights:
        raise DamagedError(f"{file} is damaged, or has been replaced: it holds other weights.")
    try:
        network = nn.Sequential(Normalise(spec), build_backbone(spec, weights))
    except MisfitError as error:
        raise InputError(f"{file}: {error}") from None
    if spec.projection:
        own = under(PROJECTION, weights)
        network.append(Projection(own["0.weight"].shape[1]))
        network[-1].load_state_dict(own)
    adapter = under(ADAPTER, weights)
    return network, Adapter.from_weights(adapter).eval().requires_grad_(False) if adapter else None


def load_frozen(spec: EncoderSpec, file: Path) -> list[nn.Module]:
    """Build one of an encoder's networks for inference, with `spec.layers` as its output.

    It comes in stages, each of which feeds the next. All but the last must compute in float32.
    """
    network, adapter = _load(spec, file)
    network.eval().requires_grad_(False)
    if adapter is not None and (layers := adapter.layers.tolist()) != list(spec.layers):
        raise InputError(f"{file} holds an adapter for other layers. Set `layers: {layers}`.")
    exact = _split_off_first_block(network) if _needs_exact_start(spec, network[1]) else []
    if spec.layers != OUTPUT:
        middle = MiddleLayers(network[1], spec.layers, spread=spec.spread, centre=spec.centre)
        network[1], middle.adapter = middle, adapter
        try:
            nn.Sequential(*exact, network)(torch.zeros(1, 3, spec.image_size, spec.image_size))
        except (AssertionError, AttributeError, IndexError, TypeError) as error:
            raise InputError(
                f"{spec.model} cannot give the layers {list(spec.layers)} ({error}). "
                "Change `layers` in the feature set's settings."
            ) from None
    return [*exact, network]


def _needs_exact_start(spec: EncoderSpec, backbone: nn.Module) -> bool:
    """Return whether this is one of timm's ResNets, which amplify early rounding errors.

    The first block is a twelfth of ResNet-50's arithmetic. Keeping it exact raises the lowest
    cosine similarity to the float32 embeddings from 0.996 to 0.9997.
    """
    is_resnet = type(backbone).__module__ == "timm.models.resnet"
    return is_resnet and spec.precision == "bfloat16" and 0 not in spec.layers


def _split_off_first_block(network: nn.Sequential) -> list[nn.Module]:
    first = nn.Sequential()
    for name in ("0", "1.conv1", "1.bn1", "1.act1", "1.maxpool", "1.layer1.0"):
        first.append(network.get_submodule(name))
        network.set_submodule(name, nn.Identity())
    return [first.eval()]

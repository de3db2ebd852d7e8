"""Building a backbone from an encoder specification and weights that match it exactly."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from features.adapter import Adapter, centre_weights, coarse
from features.libraries.choice import library_of
from features.libraries.transformers_models import HubBackbone
from features.settings import EncoderSpec, Layers

PROJECTION = "simclr_projection."
"""The name prefix of the SimCLR projection's weights, in a file that also holds a backbone's."""
ADAPTER = "simclr_adapter."
"""The same for an adapter's weights."""
_ADDED = (PROJECTION, ADAPTER)


def build_backbone(spec: EncoderSpec, weights: Mapping[str, Tensor]) -> nn.Module:
    """Build the network that maps (image, 3, size, size) to (image, width)."""
    own = {name: weight for name, weight in weights.items() if not name.startswith(_ADDED)}
    return library_of(spec.model).build(spec, own)


def backbone_weights(backbone: nn.Module) -> dict[str, Tensor]:
    """Return the weights under the names that `build_backbone` expects."""
    return (backbone.model if isinstance(backbone, HubBackbone) else backbone).state_dict()


class MiddleLayers(nn.Module):
    """Concatenates the chosen layers of a backbone, each pooled over the picture.

    If `adapter` is set, it maps the layers to the embedding instead.
    """

    def __init__(self, backbone: nn.Module, layers: Layers, *, spread: bool, centre: bool) -> None:
        super().__init__()
        self.backbone, self._layers, self._spread, self._centre = backbone, layers, spread, centre
        self.adapter: Adapter | None = None
        if isinstance(backbone, HubBackbone) and "output" not in layers:
            backbone.drop_blocks_after(max(map(int, layers)))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.embedding(self.activations(pixels))

    def activations(self, pixels: Tensor) -> list[Tensor]:
        """Return each chosen layer as (image, place, channel), or the output as (image, width)."""
        numbers = sorted(layer for layer in self._layers if isinstance(layer, int))
        backbone: Any = self.backbone
        output: Any
        if isinstance(backbone, HubBackbone):
            output, middle = backbone.with_layers(pixels, numbers)
        else:
            # The later layers are skipped if nothing needs them.
            whole = "output" in self._layers
            found = backbone.forward_intermediates(
                pixels, numbers, norm=True, stop_early=not whole, intermediates_only=not whole
            )
            output = backbone.forward_head(found[0]) if whole else None
            middle = [
                layer.float().flatten(2).transpose(1, 2) for layer in (found[1] if whole else found)
            ]
        by_layer = dict(zip(numbers, middle, strict=True)) | {"output": output}
        return [by_layer[layer] for layer in self._layers]

    def embedding(self, layers: list[Tensor]) -> Tensor:
        """Map `activations` to (image, width)."""
        if self.adapter is not None:
            return self.adapter(list(map(coarse, layers)))
        parts = (self._pooled(layer) if layer.ndim == 3 else layer for layer in layers)
        return torch.cat([part.float() for part in parts], dim=1)

    def _pooled(self, layer: Tensor) -> Tensor:
        """Map (image, place, channel) to (image, width)."""
        pooled = [mean := layer.mean(1)]
        if self._spread:
            pooled.append((layer - mean[:, None]).square().mean(1).sqrt())
        if self._centre:
            pooled.append(centre_weights(math.isqrt(layer.shape[1])).to(layer.device) @ layer)
        return torch.cat(pooled, dim=1)

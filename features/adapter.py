"""An adapter: a small network that turns a frozen backbone's middle layers into an embedding."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, linear

_WIDTH = 256
_GRID = 8  # Finer layers are averaged down to this many places a side, so that many can be cached.


class Adapter(nn.Module):
    """Pools each layer by attention over its places, and maps the results to 256 channels."""

    layers: Tensor
    """The numbers of the layers that it reads."""

    def __init__(self, channels: Mapping[int, int]) -> None:
        """Make an untrained adapter, given the number of channels of each layer."""
        super().__init__()
        self.register_buffer("layers", torch.tensor(list(channels)))
        self.poolings = nn.ModuleList(map(_AttentionPooling, channels.values()))
        pooled = _WIDTH * len(channels)
        self.output = nn.Sequential(nn.BatchNorm1d(pooled, affine=False), nn.Linear(pooled, _WIDTH))

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor]) -> "Adapter":
        layers = enumerate(weights["layers"].tolist())
        adapter = cls({layer: len(weights[f"poolings.{place}.mean"]) for place, layer in layers})
        adapter.load_state_dict(weights)
        return adapter

    def standardise(self, layers: Sequence[Tensor]) -> None:
        """Take each channel's mean and SD from these activations."""
        for pooling, layer in zip(self.poolings, layers, strict=True):
            sd, mean = torch.std_mean(layer.float(), (0, 1))
            pooling.get_buffer("mean").copy_(mean)
            pooling.get_buffer("sd").copy_(sd + 1e-3)  # Some channels are dead.

    def forward(self, layers: Sequence[Tensor]) -> Tensor:
        """Map `coarse` layers, each (image, place, channel), to (image, width)."""
        pooled = [pooling(layer) for pooling, layer in zip(self.poolings, layers, strict=True)]
        return self.output(torch.cat(pooled, dim=1))


class _AttentionPooling(nn.Module):
    """Σ a_i h_i over places i, with h_i = relu(W x_i + b) and a = softmax(u · h_i + prior_i)."""

    mean: Tensor
    sd: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("sd", torch.ones(channels))
        self.hidden, self.score = nn.Linear(channels, _WIDTH), nn.Linear(_WIDTH, 1, bias=False)

    def forward(self, layer: Tensor) -> Tensor:
        weight = self.hidden.weight / self.sd  # Cheaper than standardising every place.
        hidden = linear(layer.float(), weight, self.hidden.bias - weight @ self.mean).relu()
        # The prior is a Gaussian twice as wide as `centre`'s. Corners hold no picture.
        prior = centre_weights(math.isqrt(layer.shape[1])).to(layer.device).log() / 4
        attention = (self.score(hidden).squeeze(-1) + prior).softmax(1)
        return (attention.unsqueeze(1) @ hidden).squeeze(1)


def coarse(layer: Tensor) -> Tensor:
    """Average a square layer (image, place, channel) down to at most 8 × 8 places."""
    if (side := math.isqrt(layer.shape[1])) <= _GRID:
        return layer
    square = layer.transpose(1, 2).unflatten(2, (side, side))
    return avg_pool2d(square, math.ceil(side / _GRID), ceil_mode=True).flatten(2).transpose(1, 2)


def centre_weights(side: int) -> Tensor:
    """Return a Gaussian over a square grid, with three standard deviations from centre to edge."""
    offsets = 3 * ((2 * torch.arange(side) + 1) / side - 1)
    return (-(offsets.square() + offsets[:, None].square()) / 2).flatten().softmax(0)

"""A cross-attention head that is the whitened cosine until it is trained."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from miv.verification.heads.cosine import CosineHead
from miv.verification.heads.interface import Verdict

VECTORS = ("member", "channel", "query")
_NUMBERS = ("sharpness", "scale", "shift")
# These bring a weight's useful range to about 1, so that one learning rate serves all.
_SHARPNESS, _MEMBER = 10, 3


@dataclass(frozen=True)
class AttentiveHead:
    """A `Head` on the whitened unit vectors q of the query and t_i of the bag.

    a = softmax_i(sharpness q · t_i + member · t_i)       which members count
    c = Σ (1 + channel) q unit(Σ_i a_i t_i)
    logit = exp(scale + query · q) (slope c + bias) + shift       a poor query says less

    With all `weights` at zero, this is `start`.
    """

    start: CosineHead
    weights: Mapping[str, Tensor]

    @classmethod
    def initial(cls, start: CosineHead) -> "AttentiveHead":
        like = start.whitening["centre"]
        vectors = {name: torch.zeros_like(like) for name in VECTORS}
        return cls(start, vectors | {name: like.new_zeros(1) for name in _NUMBERS})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], device: torch.device) -> "AttentiveHead":
        weights = {name: torch.tensor(arrays[name], device=device) for name in VECTORS + _NUMBERS}
        rest = {name.removeprefix("start."): arrays[name] for name in arrays.keys() - weights}
        return cls(CosineHead.from_arrays(rest, device), weights)

    def transform(self, embeddings: Tensor) -> Tensor:
        return self.start.transform(embeddings)

    def compare(self, query: Tensor, bag: Tensor, mask: Tensor) -> Verdict:
        w = self.weights
        sought = _SHARPNESS * w["sharpness"] * query + _MEMBER * w["member"]
        scores = torch.einsum("...c,...mc->...m", sought, bag)
        attention = torch.where(mask, scores, -math.inf).softmax(-1)
        pooled = normalize(torch.einsum("...m,...mc->...c", attention, bag), dim=-1)
        cosine = ((1 + w["channel"]) * query * pooled).sum(-1)
        trust = (w["scale"][0] + query @ w["query"]).exp()
        logit = trust * (self.start.slope * cosine + self.start.bias) + w["shift"][0]
        return Verdict(logit, attention)

    def to_arrays(self) -> dict[str, np.ndarray]:
        start = {f"start.{name}": array for name, array in self.start.to_arrays().items()}
        return start | {name: weight.numpy(force=True) for name, weight in self.weights.items()}

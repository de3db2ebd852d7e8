"""An encoder and a head for polyp-miv. Neither needs to import it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


class Textures(nn.Sequential):
    """Random filters, averaged over a grid of 2 × 2. Load your own weights in `__init__`."""

    mean, std = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)

    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(3, 32, 5, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
        )


@dataclass
class Nearest:
    """Scores a query by its cosine to the bag's nearest member, after centring."""

    centre: Tensor

    @classmethod
    def fit(
        cls, embeddings: Tensor, polyp: np.ndarray, patient: np.ndarray, seed: int
    ) -> "Nearest":
        """Learn from a fold's training frames: (frame, width), each with its polyp and patient."""
        return cls(embeddings.mean(0))

    def transform(self, embeddings: Tensor) -> Tensor:
        """Map (frame, width) to (frame, channel)."""
        return normalize(embeddings - self.centre, dim=-1)

    def compare(self, query: Tensor, bag: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logit (exemplar,) and the attention (exemplar, member).

        query: (exemplar, channel); bag: (exemplar, member, channel); mask: False for padding.
        """
        cosine = (bag @ query[..., None])[..., 0].masked_fill(~mask, -torch.inf)
        return 10 * (cosine.amax(-1) - 0.7), (10 * cosine).softmax(-1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"centre": self.centre.numpy(force=True)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], device: torch.device) -> "Nearest":
        return cls(torch.tensor(arrays["centre"], device=device))

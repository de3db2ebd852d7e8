"""Within-polyp whitening: the directions in which one polyp's frames vary count for less."""

from collections.abc import Mapping

import torch
from torch import Tensor

_HALF_TRUST = 100  # Frames.
_CHANGES_WEIGHT = 0.6


def fit_whitening(
    frames: Tensor, lengths: list[int], *, changes: Tensor | None = None
) -> dict[str, Tensor]:
    """Fit a whitening that standardises the channels, then multiplies by (I + C / c)^(-1/2).

    C is the within-polyp covariance, and c its mean eigenvalue. frames: (frame, width), polyp after
    polyp, with these `lengths`. changes: (any, width), further differences to discount, which
    are added to C.
    """
    centre, variance = frames.mean(0), frames.var(0)
    scale = (variance + 1e-3 * variance.median() + 1e-12).sqrt()  # Some channels are dead.
    polyps = ((frames - centre) / scale).split(lengths)
    within = torch.cat([polyp - polyp.mean(0) for polyp in polyps]).cpu()
    if changes is not None and changes.any():
        added = (changes / scale).cpu()
        within = torch.cat([within, added * within.norm() / added.norm() * _CHANGES_WEIGHT**0.5])
    if len(within) > within.shape[1]:
        spreads, directions = torch.linalg.eigh(within.T @ within)
    else:
        directions, singular, _ = torch.linalg.svd(within.T, full_matrices=False)
        spreads = singular.square()
    gains = (1 + spreads.clamp(min=0) / (spreads.sum() / within.shape[1] + 1e-12)).rsqrt()
    rest = {"directions": directions.contiguous(), "gains": gains}
    return {"centre": centre, "scale": scale} | {k: v.to(frames.device) for k, v in rest.items()}


def whiten(embeddings: Tensor, whitening: Mapping[str, Tensor]) -> Tensor:
    """Apply a whitening from `fit_whitening` to embeddings: (..., width)."""
    x, directions = (embeddings - whitening["centre"]) / whitening["scale"], whitening["directions"]
    return x + ((x @ directions) * (whitening["gains"] - 1)) @ directions.mT


def adapt_whitening(
    whitening: Mapping[str, Tensor], frames: Tensor, lengths: list[int], *, most: float
) -> dict[str, Tensor]:
    """Mix a new site's within-polyp covariance into a whitening, with a share of up to `most`.

    frames: (frame, width), polyp after polyp or detection after detection, with these `lengths`.
    """
    parts = (frames / whitening["scale"]).split(lengths)
    within = torch.cat([part - part.mean(0) for part in parts]).cpu()
    directions, gains = whitening["directions"].cpu(), whitening["gains"].cpu()
    old, new = (directions * (gains**-2 - 1)) @ directions.T, within.T @ within
    pairs = len(frames) - len(lengths)
    share = most * pairs / (pairs + _HALF_TRUST)
    spreads, directions = torch.linalg.eigh(
        (1 - share) * old + share * new / (new.diagonal().mean() + 1e-12)
    )
    rest = {"directions": directions.contiguous(), "gains": (1 + spreads.clamp(min=0)).rsqrt()}
    return {**whitening} | {name: tensor.to(frames.device) for name, tensor in rest.items()}

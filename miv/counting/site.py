"""The embeddings that a matcher knows: their whitening, and the offset of a new site."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from miv.design.design import evenly_spaced
from miv.design.exemplars import Polyps
from miv.heads.whitening import fit_whitening, whiten

_MOST_VALUES, _LEAST_FRAMES = 2_000_000, 1000
_BLOCK = 256  # Rows that are whitened at once, so that they stay in the cache.
_CROP = "crop."


class Altered(NamedTuple):
    """Some of a cohort's rows, encoded again as other equipment might have shown them."""

    rows: np.ndarray  # (altered,)
    embeddings: Tensor  # (altered, width)


@dataclass(frozen=True)
class Site:
    """The distribution of a matcher's training embeddings, and a site's offset from it."""

    whitenings: tuple[Mapping[str, Tensor], ...]
    """Whitening statistics of the training frames for each view: an equal part of an embedding."""
    shift: Tensor
    """(width,): the site's mean embedding minus the training mean. Zero until calibration."""

    @classmethod
    def fit(
        cls, embeddings: Tensor, polyps: Polyps, *, views: int = 1, altered: Altered | None = None
    ) -> "Site":
        """Fit the whitening on a sample of these polyps' frames. embeddings: (row, width).

        It also learns to discount the changes in those `altered` rows that belong to these polyps.
        """
        rows, lengths = sample_frames(polyps, width=embeddings.shape[1] // views)
        changes = embeddings[:0]
        if altered:
            own = np.flatnonzero(np.isin(altered.rows, polyps.rows))
            changes = altered.embeddings[own] - embeddings[altered.rows[own]]
        parts = zip(embeddings[rows].chunk(views, dim=1), changes.chunk(views, dim=1), strict=True)
        fitted = tuple(fit_whitening(frames, lengths, changes=some) for frames, some in parts)
        return cls(fitted, torch.zeros_like(embeddings[0]))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], device: torch.device) -> "Site":
        tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        shift, crop = tensors.pop("shift"), [name for name in tensors if name.startswith(_CROP)]
        crops = {name.removeprefix(_CROP): tensors.pop(name) for name in crop}
        return cls((tensors, crops) if crops else (tensors,), shift)

    def to_arrays(self) -> dict[str, np.ndarray]:
        views = zip(("", _CROP), self.whitenings, strict=False)
        tensors = {prefix + name: own[name] for prefix, own in views for name in own}
        return {n: t.numpy(force=True) for n, t in {**tensors, "shift": self.shift}.items()}

    def centred(self, embeddings: Tensor) -> Tensor:
        """Subtract the site's shift, which aligns embeddings with the head's training data."""
        return embeddings - self.shift

    def whitened(self, embeddings: Tensor) -> "Whitened":
        """Recentre and whiten embeddings: (row, width)."""
        centred = self.centred(embeddings)
        views = centred.unflatten(1, (len(self.whitenings), -1)).transpose(0, 1)
        unit, distance = views.new_empty(views.shape), views.new_empty(views.shape[:2])
        for view, start in product(range(len(views)), range(0, len(centred), _BLOCK)):
            block = view, slice(start, start + _BLOCK)
            white = whiten(views[block], self.whitenings[view])
            unit[block], distance[block] = normalize(white, dim=-1), white.square().mean(-1)
        return Whitened(centred, unit.numpy(force=True), distance.numpy(force=True))


class Whitened(NamedTuple):
    """Embeddings in the forms that counting reads."""

    centred: Tensor  # (row, width): what a head is given.
    unit: np.ndarray  # (view, row, width): whitened, and of length 1.
    distance: np.ndarray  # (view, row): from the training data, as the mean square after whitening.

    def take(self, rows: np.ndarray) -> "Whitened":
        return Whitened(self.centred[rows], self.unit[:, rows], self.distance[:, rows])

    def cosines(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the cosines of two lists of rows: (view, a, b)."""
        return self.unit[:, a] @ self.unit[:, b].swapaxes(1, 2)


def sample_frames(polyps: Polyps, *, width: int) -> tuple[np.ndarray, list[int]]:
    """Return few enough rows to fit a whitening of this width quickly, and each polyp's number."""
    most = max(_MOST_VALUES // width, _LEAST_FRAMES)
    chosen = evenly_spaced(len(polyps), most // 2)
    sequences, each = polyps.sequences, most // len(chosen)
    rows = [sequences[p][evenly_spaced(len(sequences[p]), each)] for p in chosen]
    return np.concatenate(rows), list(map(len, rows))

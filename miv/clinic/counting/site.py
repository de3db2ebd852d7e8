"""Reading embeddings as counting needs them: whitened, and rated for novelty and for a polyp."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from miv.clinic.counting.rule import LEAST_LIMIT
from miv.verification.design.design import evenly_spaced
from miv.verification.design.exemplars import PADDING
from miv.verification.heads.interface import Head
from miv.verification.heads.scoring import transform_rows
from miv.verification.heads.whitening import whiten
from storage.tables.boxes import Boxes

_CROP, _PROBE = "crop.", "probe."
_BLOCK = 256  # Rows that are read at once, so that they stay in the cache.
_UNRELATED = 0.3  # With few polyps many pairs of frames show the same, so this is below the median.


class Looks(NamedTuple):
    """How an examination's rows look. View 0 is the frame; 1 is the crop, if there are two."""

    unit: np.ndarray  # (row, view, width): whitened, and of length 1.
    probe: np.ndarray  # (row,): the probe's log odds that the box shows a polyp.
    trust: np.ndarray  # (row,): how far the probe counts, from 0 to 1.
    novelty: float
    """The frames' median distance from the training frames, relative to the usual one."""
    head: Head | None
    transformed: Tensor  # (row, channel): what the head compares.

    @property
    def views(self) -> int:
        return self.unit.shape[1]

    @torch.no_grad()
    def head_scores(self, own: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
        """Return the head's mean logit between the rows `own` and each of `others`.

        Each frame of one side is a query against the other side as a bag, in both directions.
        """
        assert self.head is not None
        sizes, frames = np.array([len(rows) for rows in others]), self.transformed
        bags = np.full((len(others), sizes.max()), PADDING)
        bags[np.arange(sizes.max()) < sizes[:, None]] = rows = np.concatenate(others)
        mask = torch.from_numpy(bags != PADDING).to(frames.device)
        there = self.head.compare(frames[own][:, None], frames[bags][None], mask[None]).logit
        back = self.head.compare(frames[rows], frames[own][None], mask.new_ones(1, len(own))).logit
        means = np.add.reduceat(back.numpy(force=True), sizes.cumsum() - sizes) / sizes
        return (there.mean(0).numpy(force=True) + means) / 2


@dataclass(frozen=True)
class Site:
    """What a matcher has learned of its embeddings."""

    whitenings: tuple[Mapping[str, Tensor], ...]
    """One for each view, which is an equal part of an embedding."""
    shift: Tensor
    """(width,): how far a calibrated site's mean embedding lies from the training frames'."""
    probe: Mapping[str, Tensor] = field(default_factory=dict)
    """A linear classifier of true boxes against false ones, on standardised crops, if any."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], device: torch.device) -> "Site":
        tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        crop, probe = (
            {name.removeprefix(part): tensors.pop(name) for name in arrays if name.startswith(part)}
            for part in (_CROP, _PROBE)
        )
        shift = tensors.pop("shift")
        return cls((tensors, crop) if crop else (tensors,), shift, probe)

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = [*zip(("", _CROP), self.whitenings, strict=False), (_PROBE, self.probe)]
        tensors = {prefix + name: own[name] for prefix, own in parts for name in own}
        return {n: t.numpy(force=True) for n, t in {**tensors, "shift": self.shift}.items()}

    @property
    def centre(self) -> Tensor:
        """(width,): the training frames' mean embedding."""
        return torch.cat([whitening["centre"] for whitening in self.whitenings])

    def zeros(self, rows: int) -> Tensor:
        """Return embeddings for rows that are not encoded: (row, width)."""
        return self.shift.new_zeros(rows, len(self.shift))

    def distances(self, embeddings: Tensor) -> np.ndarray:
        """Return each view's median distance from the training frames: a whitened mean square."""
        white = self._whitened(embeddings - self.shift)
        return np.median(white.square().mean(-1).numpy(force=True), axis=0).clip(min=1e-12)

    def looks(
        self, boxes: Boxes, embeddings: Tensor, usual: Sequence[float], head: Head | None = None
    ) -> Looks:
        """Read one examination's embeddings: (row, width). Rows that were not encoded are zero."""
        rows = np.flatnonzero(embeddings.any(1).numpy(force=True))
        rows = rows[np.argsort(boxes.picture[rows], kind="stable")][
            evenly_spaced(len(rows), _BLOCK)
        ]
        novelty = self.distances(embeddings[rows]) / usual
        # A row with no box has its whole frame as its crop, which says nothing about the site.
        seen = novelty if boxes.has_box[rows].all() else novelty[:1]
        shift = self.shift + self._common(embeddings[rows] - self.shift, float(seen.max()))
        unit = np.empty((len(boxes), len(usual), len(shift) // len(usual)), np.float32)
        for place, block in enumerate(embeddings.split(_BLOCK)):
            white = normalize(self._whitened(block - shift), dim=-1)
            unit[place * _BLOCK : (place + 1) * _BLOCK] = white.numpy(force=True)
        probe, trust = self.probed(embeddings)
        everything = np.arange(len(boxes))
        transformed = transform_rows(head, embeddings - shift, everything) if head else shift[:0]
        return Looks(unit, probe, trust * boxes.has_box, float(novelty[0]), head, transformed)

    def _whitened(self, centred: Tensor) -> Tensor:
        views = zip(centred.chunk(len(self.whitenings), dim=1), self.whitenings, strict=True)
        return torch.stack([whiten(*view) for view in views], dim=1)

    def _common(self, centred: Tensor, novelty: float) -> Tensor:
        """Return the part of an examination's mean embedding that is due to its site and its colon.

        That part makes different polyps look alike. It is taken to be as large as gives the
        examination's unrelated frames their cosine. One polyp that is seen often raises that cosine
        too, so it counts only as far as the novelty explains it: a shift that multiplies distances
        by n gives a cosine of 1 − 1 / n.
        """
        if novelty <= 1:
            return torch.zeros_like(self.shift)
        unit = normalize(self._whitened(centred), dim=-1).transpose(0, 1)
        cosines = (unit @ unit.mT).flatten(1)
        common = cosines.quantile(_UNRELATED, dim=1).clamp(0, 1 - 1 / novelty)
        # Taking the share s of the mean away lowers every product by (2s − s²) times the mean one.
        share = 1 - (1 - common / cosines.mean(1).clamp(min=1e-6)).clamp(min=0).sqrt()
        return share.repeat_interleave(unit.shape[-1]) * (centred.mean(0) - self.centre)

    def probed(self, embeddings: Tensor) -> np.ndarray:
        """Return each row's log odds of a polyp, and a trust that falls to 0 with novelty."""
        if not self.probe:
            return np.zeros((2, len(embeddings)))
        found = []
        for crops in embeddings.chunk(len(self.whitenings), dim=1)[-1].split(_BLOCK):
            standard = (crops - self.probe["centre"]) / self.probe["scale"]
            trust = (2 - standard.square().mean(1) / LEAST_LIMIT).clamp(0, 1)
            found.append(
                torch.stack([standard @ self.probe["weights"] + self.probe["bias"], trust])
            )
        return torch.cat(found, dim=1).numpy(force=True).astype(float)

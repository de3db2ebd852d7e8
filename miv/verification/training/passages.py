"""How well embeddings match the two halves of a passage. It chooses pretraining's epoch.

A passage is a run of frames of one thing, so time alone can tell it, and no label is needed.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from miv.verification.design.exemplars import Polyps
from miv.verification.heads.whitening import fit_whitening, whiten


def match_passages(embeddings: Tensor, passages: Polyps, held_out: np.ndarray) -> list[float]:
    """Return an AUC for each held-out passage. embeddings: (row, width); held_out: (passage,).

    Each frame is compared with the other half of its own passage, and with that half of each rival:
    the patient's other passages, or the other held-out ones if there is none. Training frames would
    be too easy as rivals. The embeddings are whitened first, on the passages that are not held out,
    since any head can learn that much by itself.
    """
    learned = passages.where(~held_out)
    whitening = fit_whitening(embeddings[learned.rows], learned.length.tolist())
    unit = normalize(whiten(embeddings, whitening), dim=1)
    halves = [np.array_split(rows, 2) for rows in passages.sequences]
    bags = torch.stack([unit[half].mean(0) for both in halves for half in both])
    bags = normalize(bags, dim=1).unflatten(0, (-1, 2))

    def auc(own: int) -> float:
        first, second = halves[own]
        cosines = torch.cat([unit[first] @ bags[:, 1].T, unit[second] @ bags[:, 0].T])
        others = held_out & (np.arange(len(passages)) != own)
        near = others & (passages.patient == passages.patient[own])
        rivals = cosines[:, near if near.any() else others].flatten()
        return (1 + (cosines[:, own, None] - rivals).sign().mean().item()) / 2

    return list(map(auc, np.flatnonzero(held_out).tolist()))

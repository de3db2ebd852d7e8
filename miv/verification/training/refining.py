"""Training the attentive head, from a fitted whitened cosine."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from miv.settings import ExemplarSettings
from miv.verification.design.exemplars import PADDING, Exemplars, Polyps, draw_exemplars
from miv.verification.heads.attentive import VECTORS, AttentiveHead
from miv.verification.heads.cosine import CosineHead
from miv.verification.heads.scoring import cross_entropy, score_exemplars, transform_rows
from miv.verification.heads.whitening import fit_whitening
from miv.verification.training.trainer import Fit, Fold

_PARTS, _EPOCHS, _STEPS, _PAIRS, _RATE = 4, 10, 20, 64, 0.02


def refine(start: Fit, embeddings: Tensor, fold: Fold, exemplars: ExemplarSettings) -> Fit:
    """Train an attentive head. Its first epoch is `start`, so validation can only choose better."""
    assert isinstance(start.head, CosineHead)
    rng, head = np.random.default_rng(fold.seed), AttentiveHead.initial(start.head)
    fit = Fit(AttentiveHead.initial(start.head), start.train_loss, start.val_loss)
    parts, unit = _cross_fitted(embeddings, fold.training, rng)
    weights = [weight.requires_grad_() for weight in head.weights.values()]
    optimiser = torch.optim.Adam(weights, _RATE)

    def step(drawn: Exemplars) -> float:
        taken = rng.integers(len(drawn), size=_PAIRS)
        query, bags = (
            torch.from_numpy(a[taken]).to(unit.device) for a in (drawn.query, drawn.bags)
        )
        logit = head.compare(unit[query[:, None]], unit[bags], bags != PADDING).logit
        loss = (softplus(-logit[:, 0]) + softplus(logit[:, 1])).mean() / 2
        # A normal prior, against which each polyp counts as one observation.
        prior = sum(head.weights[name].square().sum() for name in VECTORS) / len(fold.training)
        optimiser.zero_grad()
        (loss + prior).backward()
        optimiser.step()
        return loss.item()

    for _ in range(_EPOCHS if parts else 0):
        drawn = [draw_exemplars(part, exemplars, rng) for part in parts]
        fit.train_loss.append(float(np.mean([step(drawn[n % _PARTS]) for n in range(_STEPS)])))
        logit = score_exemplars(head, embeddings, fold.validation).logit
        fit.val_loss.append(cross_entropy(logit, fold.validation.labels))
        if fit.epochs_since_best == 0:
            kept = {name: weight.detach().clone() for name, weight in head.weights.items()}
            fit.head = AttentiveHead(head.start, kept)
    return fit


def _cross_fitted(
    embeddings: Tensor, polyps: Polyps, rng: np.random.Generator
) -> tuple[list[Polyps], Tensor]:
    """Split the patients into parts, and whiten each part's rows as the other parts would.

    A whitening pulls its own polyps' frames together, which leaves nothing to learn from them.
    With too few polyps for that, there are no parts.
    """
    patients = np.unique(polyps.patient, return_inverse=True)[1]
    part = rng.permutation(patients.max() + 1)[patients] % _PARTS
    unit = torch.zeros_like(embeddings)
    if np.bincount(part, minlength=_PARTS).min() < 2:
        return [], unit
    parts = [polyps.where(part == number) for number in range(_PARTS)]
    for number, own in enumerate(parts):
        rest = polyps.where(part != number)
        whitened = CosineHead(fit_whitening(embeddings[rest.rows], rest.length.tolist()))
        unit[own.rows] = transform_rows(whitened, embeddings, own.rows)
    return parts, unit

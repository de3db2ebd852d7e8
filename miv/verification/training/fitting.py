"""Fitting any kind of head to the folds of a study."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from miv.settings import ExemplarSettings, HeadSettings, TrainingSettings
from miv.verification.design.design import Design
from miv.verification.design.exemplars import draw_exemplars
from miv.verification.heads.cosine import CosineHead
from miv.verification.heads.interface import Head
from miv.verification.heads.platt import PlattScaling
from miv.verification.heads.plugin import PluginHead
from miv.verification.heads.scoring import cross_entropy, score_exemplars
from miv.verification.training.refining import refine
from miv.verification.training.trainer import Fit, Fold, fit_heads
from storage.workspace.fits import FitScores
from storage.workspace.splits import TEST

_HOLD_OUT_EVERY = 4


def fit_folds(
    embeddings: Tensor,
    design: Design,
    folds: Sequence[int],
    *,
    head: HeadSettings,
    training: TrainingSettings,
    bfloat16: bool,
) -> Iterator[tuple[int, Head, FitScores]]:
    """Yield each fold's number, its fitted head and its scores, as soon as the fit ends."""

    def fold(number: int) -> Fold:
        polyps = design.training_polyps(number)
        return Fold(polyps, design.exemplars(number), design.training_seed(number))

    def fit(stack: Sequence[int]) -> Iterable[tuple[int, Fit]]:
        own, exemplars = list(map(fold, stack)), design.settings
        if head.is_trained:
            return fit_heads(
                embeddings,
                own,
                head=head,
                exemplars=exemplars,
                training=training,
                bfloat16=bfloat16,
            )
        fit_one = _FITTERS.get(head.pooling, _fit_plugin)
        return enumerate(fit_one(embeddings, f, head, exemplars) for f in own)

    # On a GPU, stacked folds share kernel launches, the bottleneck. On a CPU, stacking adds work.
    for stack in [folds] if embeddings.is_cuda and folds else [[number] for number in folds]:
        for place, done in fit(stack):
            scores = FitScores(
                np.array(done.train_loss),
                np.array(done.val_loss),
                *score_exemplars(done.head, embeddings, design.exemplars(stack[place])),
                *score_exemplars(done.head, embeddings, design.exemplars(TEST)),
            )
            yield stack[place], done.head, scores


def _fit_cosine_head(
    embeddings: Tensor, fold: Fold, settings: HeadSettings, exemplars: ExemplarSettings
) -> Fit:
    """Fit the whitening on all training polyps, and the slope and bias on a held-out quarter.

    Whitening pulls its own polyps' frames together, so a slope fitted there is overconfident.
    """
    polyps, rng = fold.training, np.random.default_rng(fold.seed)
    held = rng.permutation(len(polyps)) % _HOLD_OUT_EVERY == 0
    rest, asked = (polyps.where(~held), polyps.where(held)) if held.sum() > 1 else (polyps, polyps)
    drawn = draw_exemplars(asked, exemplars, rng)
    cosine = score_exemplars(CosineHead.fit(settings, embeddings, rest), embeddings, drawn).logit
    line = PlattScaling.fit(drawn.labels, cosine)
    head = replace(
        CosineHead.fit(settings, embeddings, polyps), slope=line.slope, bias=line.intercept
    )
    validation = score_exemplars(head, embeddings, fold.validation).logit
    return Fit(
        head,
        [cross_entropy(line.slope * cosine + line.intercept, drawn.labels)],
        [cross_entropy(validation, fold.validation.labels)],
    )


def _fit_attentive_head(
    embeddings: Tensor, fold: Fold, settings: HeadSettings, exemplars: ExemplarSettings
) -> Fit:
    start = _fit_cosine_head(embeddings, fold, replace(settings, pooling="whitened"), exemplars)
    return refine(start, embeddings, fold, exemplars)


def _fit_plugin(
    embeddings: Tensor, fold: Fold, settings: HeadSettings, exemplars: ExemplarSettings
) -> Fit:
    rng = np.random.default_rng(fold.seed)
    head = PluginHead.fit(settings.pooling, embeddings, fold.training, int(rng.integers(2**31)))
    training, validation = (
        cross_entropy(score_exemplars(head, embeddings, own).logit, own.labels)
        for own in (draw_exemplars(fold.training, exemplars, rng), fold.validation)
    )
    return Fit(head, [training], [validation])


_FITTERS = {
    "cosine": _fit_cosine_head,
    "whitened": _fit_cosine_head,
    "attentive": _fit_attentive_head,
}

"""Verification metrics (does the query show the bag's polyp?) of a head on a labelled cohort."""

import numpy as np
from torch import Tensor

from miv.settings import ExemplarSettings
from miv.verification.design.design import Design, complete_settings
from miv.verification.design.exemplars import Polyps, draw_exemplars
from miv.verification.heads.interface import Head
from miv.verification.heads.platt import PlattScaling
from miv.verification.heads.scoring import score_exemplars
from miv.verification.results.intervals import Interval
from miv.verification.results.metrics import Matching
from miv.verification.results.study import Model


def verification_figures(
    head: Head, scaling: PlattScaling, embeddings: Tensor, polyps: Polyps, *, seed: int
) -> dict[str, Interval]:
    """Return accuracy and AUC with intervals, on exemplars drawn with the default settings."""
    settings = complete_settings(ExemplarSettings(), polyps)
    exemplars = draw_exemplars(polyps, settings, np.random.default_rng(seed))
    scores = score_exemplars(head, embeddings, exemplars).logit
    patient = np.zeros(len(embeddings), dtype=int)
    patient[polyps.rows] = polyps.patient.repeat(polyps.length)
    figures = Matching.of(exemplars, patient).figures(scaling.slope * scores + scaling.intercept)
    return {name: own.interval for name, own in figures.items()}


def out_of_fold_scaling(design: Design, model: Model) -> PlattScaling:
    """Fit the map from logit to probability on the validation exemplars of all folds."""
    labels = np.concatenate([design.exemplars(fold).labels for fold in model.fits])
    return PlattScaling.fit(labels, np.concatenate([fit.val_logit for fit in model.fits.values()]))

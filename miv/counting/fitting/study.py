"""Fitting the counting rule on simulated examinations of patients that its parts have not seen."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import median_low

import numpy as np
from torch import Tensor

from miv.counting.boxes import Boxes, rows_by_label
from miv.counting.evidence import InputKind
from miv.counting.fitting.alignment import aligned
from miv.counting.fitting.examinations import Labelled, Simulated, Simulator, repeated_folds
from miv.counting.fitting.figures import Scored, pooled_pairs
from miv.counting.fitting.imitation import STYLES
from miv.counting.fitting.promise import count_range, operating_points, standard_error
from miv.counting.fitting.weights import fit_weights
from miv.counting.groupwise import Similarities
from miv.counting.guard import Guard
from miv.counting.rule import Rule
from miv.counting.site import Altered, Site
from miv.counting.thresholds import Scoring
from miv.counting.tracking import link_boxes
from miv.design.design import Design
from miv.design.exemplars import Polyps
from miv.heads.cosine import CosineHead
from miv.heads.interface import Head
from miv.heads.platt import PlattScaling
from miv.settings import HeadSettings

LEARNED_POOLINGS = ("whitened",)
"""The heads whose matchers group by the learned score. All others group by pairs."""

_STREAM = 3  # Keeps these random draws apart from the design's.
_ENOUGH_POLYPS = 120
_MOST_REPEATS = 8
_CROWDING = 0.7  # In log odds.


def fit_rule(
    design: Design,
    cohort: Labelled,
    heads: Mapping[int, Head],
    embeddings: Tensor,
    *,
    settings: HeadSettings,
    chosen: int,
    views: int = 1,
    altered: Altered | None = None,
) -> tuple[Rule, list[Simulated]]:
    """Fit the rule on out-of-fold examinations, and return both.

    Each fold's head scores the patients that it was not trained on. `chosen` is the fold whose head
    will be used with the rule. A whitened head groups by the learned score, which reads each of the
    embedding's `views` by itself.

    A small cohort's folds hold few pairs of different polyps. So for heads that are cheap to fit,
    cross-validation is repeated with new random folds, until most pairs have shared a fold.
    """
    polyps, is_learned = design.validation_polyps, settings.pooling in LEARNED_POOLINGS
    views = views if is_learned else 1
    fit_site = partial(Site.fit, embeddings, views=views, altered=altered)
    site = fit_site(polyps if is_learned else design.training_polyps(chosen))
    known = form_detections(cohort.boxes, site, embeddings, polyps) if cohort.is_guessed else polyps
    enough = len(polyps.per_patient) if cohort.is_guessed else len(polyps)
    repeats = min(math.ceil(_ENOUGH_POLYPS / enough), _MOST_REPEATS) if settings.is_cosine else 1
    simulator = Simulator.of(
        cohort, embeddings, known, styles=STYLES, repeats=repeats, seed=(design.seed, _STREAM)
    )
    heads = heads if settings.is_cosine else aligned(heads, design, embeddings, to=chosen)
    folds = [
        (design.training_polyps(fold), design.polyps_in(fold), heads.get(fold)) for fold in heads
    ]
    again = repeated_folds(polyps, folds=len(heads), repeats=repeats - 1, rng=simulator.rng)
    simulated = []
    for training, held, head in [*folds, *((*fold, None) for fold in again)]:
        head = None if is_learned else head or CosineHead.fit(settings, embeddings, training)
        own = known.where(np.isin(known.patient, held.patient))
        simulated += simulator.simulate(fit_site(training), head, own)
    return rule_from(site, simulated, cohort, known), simulated


def form_detections(boxes: Boxes, site: Site, embeddings: Tensor, runs: Polyps) -> Polyps:
    """Join unlabelled runs into whole detections, which then stand in for polyps."""
    whitened = site.whitened(embeddings[runs.rows])
    usual = usual_views(whitened.distance.T)
    guard, boxes, found = Guard(usual[0], 1, views=usual), boxes.take(runs.rows), []
    for patient in rows_by_label(np.repeat(runs.patient, runs.length)):
        own = whitened.take(patient)
        detection = link_boxes(boxes.take(patient), guard.likeness(own, np.arange(len(patient))))
        linked = [runs.rows[patient[rows]] for rows in rows_by_label(detection)]
        found.append([rows for rows in linked if len(rows) > 1] or linked)
    lengths = np.array([len(rows) for own in found for rows in own])
    patients = np.repeat(np.unique(runs.patient), [len(own) for own in found])
    return Polyps(np.concatenate([rows for own in found for rows in own]), lengths, patients)


def rule_from(site: Site, simulated: Sequence[Simulated], cohort: Labelled, polyps: Polyps) -> Rule:
    """Fit the guard, and the weights and thresholds for each kind of input that the cohort has."""
    guard, scorings = fit_guard(simulated), {}
    for kind, own in by_input_kind(simulated).items():
        size = sample_size(cohort, polyps)
        weights = fit_weights(own, guard, polyps=size) if guard.views else None
        scored = [Scored(one, *one.compared.merged(guard, weights)) for one in own]
        pairs = PlattScaling.fit(*pooled_pairs((s.examination.polyp, s.score) for s in scored))
        # A head's scores have a scale of their own. The cap is for a head that is near chance.
        scale = 1 if weights else min(1 / pairs.slope, (guard.identical - guard.unrelated) / 4)
        crowding = _CROWDING * scale
        scored = [one._replace(merges=one.merges.crowded(crowding)) for one in scored]
        margin = standard_error(scored, size) * _standard_errors(own, is_learned=bool(weights))
        scorings[kind] = Scoring(
            operating_points(scored, margin=margin, patients=cohort.several(polyps)),
            pairs,
            weights,
            crowding,
            count_range(scored, margin),
            cohort.several(polyps),
        )
    return Rule(site, guard, scorings)


def _standard_errors(simulated: Sequence[Simulated], *, is_learned: bool) -> float:
    """Return the threshold's margin, in standard errors of the mean score of different polyps.

    Borrowed examinations hold many more pairs than polyps, and are pooled over all styles. For
    recordings, whose detections are seldom brief, the brief styles then act as a margin too.
    """
    if not any(one.is_borrowed for one in simulated):
        return 2.65  # One and a half standard errors of a normal distribution's 98th percentile.
    if not is_learned or len({one.style for one in simulated}) == 1:
        return 2
    return 0.25 if simulated[0].compared.evidence.kind.timing else 1.25


def sample_size(cohort: Labelled, polyps: Polyps) -> int:
    """Return the number of distinct polyps that examinations could hide."""
    each = polyps.per_patient
    if cohort.is_guessed:
        return len(each)
    return int(each.sum() if cohort.must_borrow(polyps) else each[each > 1].sum())


def by_input_kind(simulated: Sequence[Simulated]) -> dict[str, list[Simulated]]:
    """Return the examinations as each kind of input would show them, if most have what it needs."""
    several = [one.compared for one in simulated if one.polyp.any()]
    learned = [one for one in several if isinstance(one.likeness, Similarities)]
    boxed = sum(one.evidence.has_boxes and len(one.distance) > 1 for one in learned)
    timing = median_low([one.evidence.kind.timing for one in learned] or [0])

    def shown(one: Simulated, kind: InputKind) -> Simulated:
        evidence = one.compared.evidence.reduced_to(kind)
        # Segments only lower scores, so thresholds that are set without them hold with them.
        evidence = evidence._replace(segments=evidence.segments[:, :0])
        return one._replace(compared=one.compared._replace(evidence=evidence))

    kinds = InputKind(2 * boxed > len(several), timing).and_less()
    return {str(kind): [shown(one, kind) for one in simulated] for kind in reversed(kinds)}


def fit_guard(simulated: Sequence[Simulated]) -> Guard:
    """Measure what is usual in examinations of the matcher's own site."""
    distances = np.array([one.compared.distance for one in simulated])
    usual, limit = Guard.familiar(distances[:, 0].tolist())
    likeness = [one.compared.likeness for one in simulated]
    if isinstance(likeness[0], Similarities):
        return Guard(usual, limit, views=usual_views(distances))
    scores = [own for own in likeness if isinstance(own, np.ndarray)]
    same, pooled = pooled_pairs(zip((one.polyp for one in simulated), scores, strict=True))
    unrelated = np.median(pooled[~same]) if not same.all() else 0.0
    identical = np.mean([score.diagonal().mean() for score in scores])
    return Guard(usual, limit, float(unrelated), float(max(identical, unrelated + 1e-3)))


def usual_views(distances: np.ndarray) -> tuple[float, ...]:
    """Return each view's median distance from the training data. distances: (any, view)."""
    return tuple(np.median(distances, axis=0).clip(min=1e-12).tolist())

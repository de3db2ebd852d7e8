"""Calibrating a matcher's rule to a new site, as far as the amount of data allows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from miv.counting.boxes import Boxes
from miv.counting.fitting.examinations import (
    Labelled,
    Simulated,
    Simulator,
    repeated_folds,
)
from miv.counting.fitting.figures import Scored
from miv.counting.fitting.imitation import find_passages
from miv.counting.fitting.promise import operating_points, standard_error
from miv.counting.fitting.study import by_input_kind, rule_from, sample_size, usual_views
from miv.counting.guard import Guard
from miv.counting.rule import Rule
from miv.counting.site import Site, sample_frames
from miv.counting.tables import find_detections
from miv.design.design import evenly_spaced
from miv.design.exemplars import Polyps
from miv.heads.interface import Head
from miv.heads.whitening import adapt_whitening, whiten
from miv.settings import ENOUGH_PATIENTS
from storage.cohorts.columns import DETECTION_KEYS

FEWEST_PATIENTS = 5
"""The patients needed to refit the guard. With fewer, the site's mean embedding is too noisy."""

_FOLDS, _REPEATS = 3, 4
_MOST_DETECTIONS = 200
_SEED = 0
# The site's share in the whitening. A large one lowers all cosines, so it needs a new threshold.
_SHARE_WITH_NEW_THRESHOLD, _SHARE_WITH_OLD_THRESHOLD = 0.5, 0.05
_LEFT_TO_GUARD = 0.1  # The squared shift that stays, relative to the variance between patients.


class Calibration(NamedTuple):
    """A calibrated rule, with messages for the user on what was and was not adjusted."""

    rule: Rule
    adjusted: list[str]
    lacking: list[str]
    """Warnings, each on something that the data lacks and its consequence."""


def calibrate_on_boxes(rule: Rule, frames: pd.DataFrame, embeddings: Tensor) -> Calibration:
    """Adapt the rule to unlabelled boxes or detections, and keep its thresholds."""
    linked = [
        find_detections(
            frames.iloc[rows].set_axis(rows), rule.site.whitened(embeddings[rows]), rule.guard
        )
        for rows in frames.groupby("patient_id").indices.values()
    ]
    frames = pd.concat(linked).sort_values(DETECTION_KEYS, kind="stable")
    cohort = Labelled(Boxes.of(frames), is_guessed=True)
    calibration = _adapt(
        rule, embeddings[frames.index.tolist()], cohort, all_polyps(frames, "detection_id")
    )
    calibration.lacking.append(
        "The detections are unlabelled, so the threshold is unchanged, and unchecked at this site. "
        "Review a few patients, and calibrate on the cohort that `miv apply-review` writes."
    )
    return calibration


def all_polyps(frames: pd.DataFrame, column: str = "polyp_id") -> Polyps:
    """Return the polyps that `column` names in sorted rows, however few frames they have."""
    lengths = frames.groupby(["patient_id", column], sort=False).size()
    patients = pd.factorize(lengths.index.get_level_values(0))[0]
    return Polyps(np.arange(len(frames)), lengths.to_numpy(), patients)


def calibrate_labelled(
    rule: Rule, head: Head, embeddings: Tensor, cohort: Labelled, polyps: Polyps
) -> Calibration:
    """Calibrate the rule on labelled polyps. With little data, thresholds can rise but not fall."""
    moved, adjusted, lacking = _adapt(rule, embeddings, cohort, polyps)
    several = cohort.several(polyps)
    if not _has_duplicates(cohort, polyps):
        lacking.append(
            "The data holds no duplicates: no polyp is seen twice. So the probabilities are "
            "unchanged, and it is unknown how many duplicates are found at this site."
        )
    if len(polyps) < 2:
        lacking.append("The data holds no two distinct polyps, so the threshold is unchanged.")
        return Calibration(moved, adjusted, lacking)

    simulated = _simulate(rule, None if rule.is_learned else head, embeddings, cohort, polyps)
    if _can_set_threshold(cohort, polyps):
        adjusted.append(f"Set the threshold and the probabilities anew, on {len(polyps)} polyps.")
        refitted, seen = rule_from(moved.site, simulated, cohort, polyps), _views_seen(rule, cohort)
        views = refitted.guard.views[:seen] + rule.guard.views[seen:]
        return Calibration(
            replace(refitted, guard=replace(refitted.guard, views=views)), adjusted, lacking
        )

    adjusted.append(f"Checked the threshold on {len(polyps)} polyps, and raised it where needed.")
    if several < ENOUGH_PATIENTS:
        stand_in = " Other patients' polyps stood in, which are easier." * (
            len(polyps.per_patient) > 1
        )
        lacking.append(
            f"Too few patients have several distinct polyps ({several}, where {ENOUGH_PATIENTS} "
            f"are needed), so the threshold could rise but not fall.{stand_in}"
        )
    return Calibration(
        _raised(moved, simulated, sample_size(cohort, polyps), several), adjusted, lacking
    )


def _can_set_threshold(cohort: Labelled, polyps: Polyps) -> bool:
    """Return whether the data is enough to set the threshold anew, and not only to raise it."""
    return cohort.several(polyps) >= ENOUGH_PATIENTS and _has_duplicates(cohort, polyps)


def _has_duplicates(cohort: Labelled, polyps: Polyps) -> bool:
    """Return whether any polyp was seen twice. With no real detections, a frame is a sighting."""
    sighting = cohort.boxes.picture if cohort.detection is None else cohort.detection
    return any(len(set(sighting[rows])) > 1 for rows in polyps.sequences)


def _raised(rule: Rule, simulated: list[Simulated], polyps: int, patients: int) -> Rule:
    """Raise each threshold that these examinations show to be too low.

    A kind of input that they cannot check rises as far as any other.
    """
    rises = {}
    for kind, own in by_input_kind(simulated).items():
        if scoring := rule.scorings.get(kind):
            scored = [
                Scored(s, *s.compared.merged(rule.guard, scoring.weights, scoring.crowding))
                for s in own
            ]
            needed = np.array(
                operating_points(
                    scored, margin=2 * standard_error(scored, polyps), patients=patients
                )
            )
            rises[kind] = (needed - np.array(scoring.points))[:, 1].clip(min=0)
    scorings = {}
    for kind, scoring in rule.scorings.items():
        rise = rises.get(kind, np.max(list(rises.values()), axis=0)).tolist()
        points = (
            p._replace(threshold=p.threshold + up)
            for p, up in zip(scoring.points, rise, strict=True)
        )
        scorings[kind] = replace(scoring, points=tuple(points))
    return replace(rule, scorings=scorings)


def _adapt(rule: Rule, embeddings: Tensor, cohort: Labelled, polyps: Polyps) -> Calibration:
    """Estimate the site's mean shift and whitening and, given enough patients, refit the guard."""
    patients = len(polyps.per_patient)
    # The study's patients say nothing about this site, so the conformal bound no longer holds.
    scorings = {kind: replace(own, patients=0) for kind, own in rule.scorings.items()}
    site_of = _site_estimator(rule, embeddings, cohort, polyps)
    moved = replace(rule, site=site_of(polyps), scorings=scorings)
    adjusted = [
        "Removed the site's mean embedding."
        if moved.site.shift.any()
        else "Removed no mean embedding: it is no further from the matcher's than chance explains."
    ]
    if patients < FEWEST_PATIENTS:
        few = (
            f"The data is small ({patients} of the {FEWEST_PATIENTS} patients needed), so the "
            "site's mean is rough, and the guard still judges by the frames that it knew before."
        )
        return Calibration(moved, adjusted, [few])
    if rule.is_learned:
        adjusted.append("Learned how one polyp's frames vary at this site.")
    distances = []
    for rest, held in repeated_folds(polyps, folds=10, repeats=1, rng=np.random.default_rng(_SEED)):
        site = site_of(rest)
        for patient in np.unique(held.patient):
            sequences = held.where(held.patient == patient).sequences
            real = (find_passages(rows, cohort.boxes, cohort.detection) for rows in sequences)
            samples = [p[evenly_spaced(len(p), rule.most_frames)] for own in real for p in own][
                :_MOST_DETECTIONS
            ]
            whitened = site.whitened(embeddings[np.concatenate(samples)])
            distances.append(np.median(whitened.distance, axis=1))
    adjusted.append("Taught the guard which frames are familiar at this site.")
    usual, limit = Guard.familiar([float(own[0]) for own in distances])
    if rule.is_learned:
        seen = _views_seen(rule, cohort)
        views = usual_views(np.array(distances))[:seen] + rule.guard.views[seen:]
        return Calibration(
            replace(moved, guard=replace(rule.guard, usual=usual, limit=limit, views=views)),
            adjusted,
            [],
        )
    # Domain shift that remains after recentring no longer warns, but still lowers the scores.
    least = min(usual, rule.guard.usual)
    guard = replace(rule.guard, usual=least, limit=limit * usual / least)
    return Calibration(replace(moved, guard=guard), adjusted, [])


def _views_seen(rule: Rule, cohort: Labelled) -> int:
    """Return how many of the rule's views the data shows. Without boxes, it shows no crops."""
    return len(rule.site.whitenings) if cohort.boxes.has_box.mean() > 0.5 else 1


def _site_estimator(
    rule: Rule, embeddings: Tensor, cohort: Labelled, polyps: Polyps
) -> Callable[[Polyps], Site]:
    """Return a function that estimates the site from some of these polyps, always in one way."""
    is_anew = _can_set_threshold(cohort, polyps)
    share = _SHARE_WITH_NEW_THRESHOLD if is_anew else _SHARE_WITH_OLD_THRESHOLD
    whitens = rule.is_learned and len(polyps.per_patient) >= FEWEST_PATIENTS
    return partial(_site_of, rule, embeddings, cohort, share=share * whitens)


def _site_of(
    rule: Rule, embeddings: Tensor, cohort: Labelled, polyps: Polyps, *, share: float
) -> Site:
    """Estimate the site's shift: the mean over patients, shrunk towards zero (James–Stein).

    That mean also holds the looks of these few patients, whose cosines would fall if all of it were
    removed. So under the learned score a small part stays, which the guard takes away as needed.
    The site's own within-polyp covariance is mixed into the whitening, by up to `share`.
    """
    if not len(polyps):
        return rule.site
    whitenings = list(rule.site.whitenings)
    shifts, views = (
        list(values.chunk(len(whitenings), dim=-1)) for values in (rule.site.shift, embeddings)
    )
    for view, values in enumerate(views[: _views_seen(rule, cohort)]):
        means = torch.stack([values[rows].mean(0) for rows in polyps.sequences])
        patients = torch.stack([own.mean(0) for own in means.split(polyps.per_patient.tolist())])
        white = whiten(patients, whitenings[view])
        distance = float(white.mean(0).square().mean())
        spread = float(white.square().mean()) - distance
        chance = spread / (len(patients) - 1) if len(patients) > 1 else rule.guard.usual
        distance = max(distance, 1e-12)
        left = chance / distance
        if rule.is_learned and len(patients) > 1:
            left = max(left, (_LEFT_TO_GUARD * spread / distance) ** 0.5)
        shifts[view] = max(0.0, 1 - left) * (patients.mean(0) - whitenings[view]["centre"])
        if share:
            rows, lengths = sample_frames(polyps, width=values.shape[1])
            whitenings[view] = adapt_whitening(whitenings[view], values[rows], lengths, most=share)
    return Site(tuple(whitenings), torch.cat(shifts))


def _simulate(
    rule: Rule, head: Head | None, embeddings: Tensor, cohort: Labelled, polyps: Polyps
) -> list[Simulated]:
    """Simulate each patient's examinations, with a site that was estimated without that patient."""
    simulator = Simulator.of(
        cohort, embeddings, polyps, styles=cohort.styles, repeats=_REPEATS, seed=_SEED
    )
    folds = max(min(_FOLDS, len(polyps.per_patient) // 2), 1) if simulator.borrow else _FOLDS
    simulated, site_of = [], _site_estimator(rule, embeddings, cohort, polyps)
    for rest, held in repeated_folds(polyps, folds=folds, repeats=_REPEATS, rng=simulator.rng):
        simulated += simulator.simulate(site_of(rest), head, held)
    return simulated

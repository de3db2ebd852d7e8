"""Fitting a grouper, and keeping the parts of an earlier one wherever the new are no better."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from miv.clinic.counting.fitting.crossfit import UNFITTED, CrossFit
from miv.clinic.counting.fitting.examples import Examples
from miv.clinic.counting.fitting.figures import Scores
from miv.clinic.counting.fitting.sites import fit_site, recentred
from miv.clinic.counting.grouper import Grouper
from miv.verification.heads.interface import Head

FEWEST_PATIENTS = 5
"""With fewer patients who have polyps, nothing can tell whether one grouper is better."""
_CHANCE = 0.05  # A gain must be this unlikely to be luck.

# For each part: the tally of its harm, the tally that it is a share of, and that of its nuisance.
_LIKENESS, _BELIEF = ("hidden", "hideable", "extra"), ("doubted", "polyps", "believed")


class Calibration(NamedTuple):
    """A calibrated grouper, which of its parts are new, and how held-out patients were counted."""

    grouper: Grouper
    has_new_likeness: bool = False
    has_new_belief: bool = False
    before: Scores | None = None
    after: Scores | None = None


def fit_grouper(
    examples: Examples,
    start: Grouper,
    *,
    has_crops: bool,
    share: float,
    rng: np.random.Generator,
    heads: Sequence[tuple[np.ndarray, Head]] = (),
) -> CrossFit:
    """Fit a grouper to these examples. See `CrossFit.of` for `heads`.

    `start` lends its `p_polyp` unless the examples teach a better one, and its other weights where
    they teach none.
    """
    views = len(start.site.whitenings)
    fit = CrossFit.of(examples, start, rng, heads)
    fit = fit.with_site(lambda old, own: replace(fit_site(own, views), probe=old.probe))
    return _with_better_belief(fit.with_likeness(), share, has_crops=has_crops).with_thresholds()


def calibrate(
    examples: Examples, old: Grouper, *, has_crops: bool, share: float, rng: np.random.Generator
) -> Calibration:
    """Adapt a grouper to a site, as far as that counts its held-out patients better."""
    if examples.persons_with_polyps < FEWEST_PATIENTS:
        return Calibration(old)
    start = CrossFit.of(examples, old, rng)
    believing = _with_better_belief(start, share, has_crops=has_crops)
    moved = believing.with_site(recentred)
    # Guessed polyps show no true revisit, so they cannot teach what one looks like.
    moved = moved if examples.is_guessed else moved.with_likeness().with_thresholds()
    before, new = start.scores(share), moved.scores(share)
    kept = before if believing is start else believing.scores(share)
    chosen = choose(before, kept, new, share)
    if chosen is new:
        return Calibration(moved.grouper, True, believing is not start, before, new)
    fit = start if chosen is before else believing
    return Calibration(fit.with_limit().grouper, False, fit is not start, before, chosen)


def choose(before: Scores, believing: Scores, moved: Scores, share: float) -> Scores:
    """Pick among the old grouper, the one with a better `p_polyp`, and that with new merging too.

    Likely polyps are merged more readily, so a better `p_polyp` can hide more of them. No choice
    may hide more than both the old grouper and the allowed `share`.
    """
    most = max(_harm(before, _LIKENESS), share)
    is_safe, is_moved_safe = (_harm(own, _LIKENESS) <= most for own in (believing, moved))
    if is_moved_safe and (not is_safe or _is_better(moved, believing, _LIKENESS, share)):
        return moved
    return believing if is_safe else before


def _harm(scores: Scores, part: tuple[str, str, str]) -> float:
    harm, whole, _ = part
    return float(scores.tallies[harm].sum() / max(scores.tallies[whole].sum(), 1e-9))


def _with_better_belief(fit: CrossFit, share: float, *, has_crops: bool) -> CrossFit:
    if not fit.examples.alarms or len(fit.examples.polyps_per_patient()) < FEWEST_PATIENTS:
        return fit
    new = fit.with_belief(has_crops=has_crops)
    is_first = fit.grouper.rule.polyps == UNFITTED.polyps
    return (
        new if is_first or _is_better(new.scores(share), fit.scores(share), _BELIEF, share) else fit
    )


def _is_better(new: Scores, old: Scores, part: tuple[str, str, str], allowed: float) -> bool:
    """Return whether a new part is no less safe than the old, and makes fewer errors.

    Where the old one's harm exceeds the `allowed` share, less harm is enough.
    """
    harm, _, nuisance = part
    now, before = _harm(new, part), _harm(old, part)
    gains = old.tallies - new.tallies

    def is_sure(gain: np.ndarray) -> bool:
        """A paired t-test over the patients."""
        error = gain.std(ddof=1) / np.sqrt(len(gain))
        return bool(gain.mean() > stats.t.ppf(1 - _CHANCE, len(gain) - 1) * error)

    is_safer = before > allowed and is_sure(gains[harm].to_numpy())
    return now <= max(before, allowed) and (
        is_safer or is_sure((gains[harm] + gains[nuisance]).to_numpy())
    )

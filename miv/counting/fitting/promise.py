"""Setting thresholds so that no more than a given share of polyps is hidden.

Only examinations with several polyps count, and given enough such patients, the share must hold in
every style of detections.

With `CONFORMAL_PATIENTS` such patients, the threshold also obeys conformal risk control
(Angelopoulos et al., 2024), with the patient as the unit: if n patients lose a mean share R of
their polyps, the next is expected to lose at most (n R + 1) / (n + 1). With fewer patients, or for
a share below 1 / (n + 1), the threshold is the best estimate plus a margin.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from miv.counting.fitting.figures import Scored, pooled_pairs
from miv.counting.thresholds import OperatingPoint

CONFORMAL_PATIENTS = 49
"""The fewest patients with several polyps that can bound the share at 2%."""

_SHARES = np.arange(201) / 400
_OUTSIDE_RANGE = 0.03  # On each side.


def is_bounded(patients: int, share: float) -> bool:
    """Return whether this many patients with several polyps give `share` a conformal bound."""
    return patients >= CONFORMAL_PATIENTS and (patients + 1) * share >= 1 - 1e-9


def operating_points(
    scored: Sequence[Scored], *, margin: float, patients: int
) -> tuple[OperatingPoint, ...]:
    """Return an operating point for each allowed hidden share from 0 to `MOST_HIDDEN`.

    The examinations were simulated from this many `patients` who have several polyps of their own.
    `margin` is added to a threshold that has no conformal bound.
    """
    steps = [one.steps() for one in scored]
    owner = np.repeat(np.arange(len(scored)), [len(hides) for hides, _ in steps])
    level = np.concatenate([one.merges.level for one in scored])
    order = np.argsort(-level, kind="stable")
    hides, finds = (np.concatenate(part)[order] for part in zip(*steps, strict=True))
    level, owner = level[order], owner[order]
    table = pd.DataFrame(
        [(one.polyps, *one.examination[2:]) for one in scored],
        columns=["polyps", "patient", "style", "borrowed"],
    )
    several = table[table["polyps"] > 1]

    def lowest(weights: pd.Series, shares: np.ndarray) -> np.ndarray:
        """Return the lowest thresholds at which the weighted sum of hidden polyps fits `shares`."""
        loss = np.cumsum(hides * weights.reindex(table.index, fill_value=0).to_numpy()[owner])
        first_excess = loss.searchsorted(shares + 1e-12, side="right")
        return np.r_[level + 1e-6, level.min(initial=0)][first_excess]

    estimate, conformal = np.full((2, len(_SHARES)), level.min(initial=0))
    # With so few patients that polyps were borrowed, one pair of polyps would decide each style.
    styles = (
        [several] if several["borrowed"].any() else [own for _, own in several.groupby("style")]
    )
    for own in styles:
        pooled = pd.Series(1 / own["polyps"].sum(), own.index)
        estimate = np.maximum(estimate, lowest(pooled, _SHARES))
        if patients >= CONFORMAL_PATIENTS:
            rounds = own.groupby("patient")["polyps"].transform("size")
            allowed = ((patients + 1) * _SHARES - 1).clip(min=0)
            conformal = np.maximum(conformal, lowest(1 / (own["polyps"] * rounds), allowed))
    has_margin = np.array([not is_bounded(patients, share) for share in _SHARES])
    thresholds = np.maximum(estimate + margin * has_margin, conformal)

    made = (-level).searchsorted(-thresholds, side="right")
    hidden = np.r_[0, hides.cumsum()][made] / max(several["polyps"].sum(), 1)
    duplicates = sum(one.tally(np.inf).duplicates for one in scored)
    found = np.r_[0, finds.cumsum()][made] / max(duplicates, 1)
    return tuple(OperatingPoint(*row) for row in np.c_[_SHARES, thresholds, hidden, found].tolist())


def standard_error(scored: Sequence[Scored], polyps: int) -> float:
    """Return the standard error of different-polyp scores, with `polyps` as the sample size."""
    same, scores = pooled_pairs((one.examination.polyp, one.score) for one in scored)
    scores = scores if same.all() else scores[~same]
    return float(scores.std() / np.sqrt(polyps)) if len(scores) else 0.0


def count_range(scored: Sequence[Scored], margin: float) -> tuple[float, float]:
    """Return two thresholds whose counts enclose the true count in nearly all examinations."""
    needed, excess = defaultdict(list), defaultdict(list)
    for one in scored:
        right, level = one.merges.size - one.polyps, one.merges.level
        needed[one.examination.style].append(level[:right].min(initial=np.inf))
        excess[one.examination.style].append(level[right:].max(initial=-np.inf))
    low = min(np.quantile(own, _OUTSIDE_RANGE, method="lower") for own in needed.values())
    high = max(np.quantile(own, 1 - _OUTSIDE_RANGE, method="higher") for own in excess.values())
    levels = np.concatenate([[0], *(one.merges.level for one in scored)])
    return float(min(low, levels.max()) - margin), float(max(high, levels.min()) + margin)

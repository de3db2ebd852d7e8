"""Learning the weights of the score that compares two groups."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from miv.counting.fitting.examinations import Simulated
from miv.counting.groupwise import LearnedLinkage, Terms
from miv.counting.guard import Guard

# Each term's default weight, its prior SD, and its lowest and highest weight.
#
# A weight stays near its default if the cohort says little about it. A fit treats all mistakes
# alike, though only a merge of two whole polyps hides one, so the terms of size are held tightly.
# Without times or segments in the cohort, their defaults can only make a merge more doubtful, so a
# threshold that was set without those terms still holds with them.
_PRIORS = Terms(
    frame_mean=(6, 1, 1, 40),
    frame_best=(21, 1, 0, 40),
    crop_mean=(0, 1, 0, 40),
    crop_best=(0, 1, 0, 40),
    crop_shortfall=(-4, 4, -30, 0),
    smaller=(-3.6, 0.05, -6, 4),
    larger=(-3.9, 0.05, -6, 4),
    touching=(0.5, 0.3, 0, 3),
    fragment=(7.5, 0.3, 0, 12),
    gap=(-0.7, 0.2, -1, 0),
    other_segment=(-1, 0.5, -3, 0),
)
_DEFAULT, _SPREAD, _LOWEST, _HIGHEST = (Terms(*own) for own in zip(*_PRIORS, strict=True))
_WITH_CROPS = _DEFAULT._replace(frame_mean=3, frame_best=12, crop_mean=3, crop_best=11)
_MOST_EXAMINATIONS = 500
_CASES_PER_POLYP = 10


def fit_weights(simulated: Sequence[Simulated], guard: Guard, *, polyps: int) -> Terms:
    """Fit a logistic regression to the merges that are right, and to pairs of groups that differ.

    The examinations reuse this many distinct `polyps`, which limits how far they are trusted.
    """
    compared = simulated[0].compared
    has_crops = len(compared.distance) > 1 and any(s.compared.evidence.has_boxes for s in simulated)
    default = np.array(_WITH_CROPS if has_crops else _DEFAULT, dtype=float)
    if not any(one.compared.evidence.touching is not None for one in simulated):
        default[[Terms._fields.index("touching"), Terms._fields.index("fragment")]] = 0
    chosen = np.random.default_rng(0).permutation(len(simulated))[:_MOST_EXAMINATIONS]
    cases = [case for place in chosen for case in _cases(simulated[place], guard, Terms(*default))]
    if len({same for same, _ in cases}) < 2:
        return Terms(*default.tolist())
    same, terms = (np.array(part, dtype=float) for part in zip(*cases, strict=True))
    trust, spread = _CASES_PER_POLYP * polyps / len(cases), np.array(_SPREAD)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        logit, off = terms @ values[1:] + values[0], (values[1:] - default) / spread
        error = trust * (expit(logit) - same)
        entropy = np.logaddexp(0, (1 - 2 * same) * logit).sum()
        return trust * entropy + off @ off / 2, np.r_[error.sum(), error @ terms + off / spread]

    bounds = [(None, None), *zip(_LOWEST, _HIGHEST, strict=True)]
    fitted = minimize(loss, np.r_[0, default], jac=True, bounds=bounds, method="L-BFGS-B").x[1:]
    return Terms(*np.where(terms.any(0), fitted, default).tolist())


def _cases(one: Simulated, guard: Guard, weights: Terms) -> Iterator[tuple[bool, np.ndarray]]:
    """Merge rightly, best pair first. Yield each merge, and wrong pairs midway and at the end."""
    groups, left = one.compared.groups(guard, weights), np.arange(len(one.polyp))
    assert isinstance(groups, LearnedLinkage)
    midway = (len(left) + one.polyp.max() + 1) // 2
    while True:
        terms, may = groups.terms(left)[:, :, left], np.isfinite(groups.scores(left)[:, left])
        same = one.polyp[left, None] == one.polyp[left]
        right, wrong = np.triu(may & same, 1), np.triu(may & ~same, 1)
        if len(left) == midway or not right.any():
            yield from ((False, case) for case in terms[:, wrong].T[:60])
        if not right.any():
            return
        score = np.where(right, np.einsum("t,tab->ab", np.array(weights), terms), -np.inf)
        a, b = np.unravel_index(score.argmax(), score.shape)
        yield True, terms[:, a, b]
        groups.join(left[a], left[b])
        left = np.delete(left, b)

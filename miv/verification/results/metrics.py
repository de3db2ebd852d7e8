"""Accuracy and AUC: how well a model tells whether a query shows its bag's polyp."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from miv.verification.design.exemplars import PADDING, Exemplars
from miv.verification.results.intervals import Jackknife, Replicates


def accuracy(labels: np.ndarray, logit: np.ndarray) -> float:
    """Return the accuracy at a probability threshold of 0.5."""
    return float(((logit >= 0) == labels).mean())


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the area under the ROC curve, or NaN unless both classes are present."""
    return float(weighted_auc(labels, scores, np.ones((1, len(labels))))[0])


def weighted_auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the AUC under each row of weights: (replicate, exemplar), sorting only once."""
    order = np.argsort(scores[~labels])
    negatives, positives = scores[~labels][order], scores[labels]
    below = np.pad(weights[:, ~labels][:, order].cumsum(1), ((0, 0), (1, 0)))
    beaten = (
        sum(below[:, negatives.searchsorted(positives, side)] for side in ("left", "right")) / 2
    )
    with np.errstate(invalid="ignore"):
        pairs = weights[:, labels].sum(1) * below[:, -1]
        return (weights[:, labels] * beaten).sum(1) / pairs


def mean_and_sd(values: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1))


@dataclass(frozen=True)
class Matching:
    """The figures of any model's scores on fixed exemplars.

    Scores, and the masks `among` that restrict a figure, have the shape (exemplar,).
    """

    labels: np.ndarray
    within_patient: np.ndarray
    """Marks the negatives from the query's own patient, and the positives paired with them."""
    jackknife: Jackknife

    @classmethod
    def of(
        cls, exemplars: Exemplars, patients: np.ndarray, everyone: Iterable[str] | None = None
    ) -> "Matching":
        """`patients` holds the id of each row's patient. See `Jackknife` for `everyone`."""
        bags = exemplars.bags.reshape(2 * len(exemplars), -1)
        members = [patients[bag[bag != PADDING]] for bag in bags]
        jackknife = Jackknife(patients[exemplars.query].repeat(2).tolist(), members, everyone)
        return cls(exemplars.labels, exemplars.within_patient.repeat(2), jackknife)

    def auc(self, scores: np.ndarray, among: np.ndarray | bool = True) -> Replicates:
        among = np.broadcast_to(among, scores.shape)
        return self.jackknife.replicates(partial(weighted_auc, self.labels, scores), among)

    def accuracy(self, logit: np.ndarray, among: np.ndarray) -> Replicates:
        is_right = (logit >= 0) == self.labels
        return self.jackknife.replicates(lambda kept: kept @ is_right / kept.sum(1), among)

    def figures(self, logit: np.ndarray, among: np.ndarray | bool = True) -> dict[str, Replicates]:
        """Return accuracy and AUC: on all exemplars, and on each kind of negative."""
        kinds = {
            "": np.ones_like(self.labels),
            "_within_patient": self.within_patient,
            "_cross_patient": ~self.within_patient,
        }
        return {
            name + kind: figure(logit, among & own)
            for kind, own in kinds.items()
            for name, figure in {"accuracy": self.accuracy, "auc": self.auc}.items()
        }

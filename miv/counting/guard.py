"""Detecting and correcting domain shift, from one patient's frames alone.

At a new site all embeddings shift together, so that different polyps look similar. The ranking of a
patient's pairs survives this, but a fixed threshold does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from miv.counting.groupwise import Similarities
from miv.counting.site import Whitened
from miv.counting.tracking import Likeness
from miv.design.design import evenly_spaced

_LEAST_LIMIT = 1.5
_SLACK = 1.3  # The novelty of familiar examinations varies by about this factor.
# These three are on the scale of `_strength`.
_UNSEEN = 0.12  # A shift may be this much larger than a distance shows.
_ORDINARY = 0.3  # A shift up to this size is believed, whatever the detections' own frames show.
_DISTINCT = 0.55  # How much less alike two polyps are than the frames of one passage.
_MOST_SHARED = 0.95


@dataclass(frozen=True)
class Guard:
    """Detects out-of-distribution examinations, and lowers their scores to avoid wrong merges."""

    usual: float
    """The median distance of held-out examinations from the training data."""
    limit: float
    """The novelty above which an examination is flagged as unfamiliar."""
    unrelated: float = 0.0
    """The typical score of two different polyps. Only grouping by pairs uses it."""
    identical: float = 1.0
    """The typical score of a detection against itself."""
    views: tuple[float, ...] = ()
    """`usual` for each view. Only grouping by a learned score uses these."""

    @staticmethod
    def familiar(distances: Sequence[float]) -> tuple[float, float]:
        """Return `usual` and `limit`, given the distances of in-distribution examinations."""
        usual, rare = np.quantile(distances, [0.5, 0.99]).clip(1e-12).tolist()
        return usual, max(rare / usual, _LEAST_LIMIT)

    def novelty(self, distance: float) -> float:
        """Return the distance relative to `usual`: about 1 for in-distribution frames."""
        return distance / self.usual

    def lowered(self, score: np.ndarray, distance: float) -> np.ndarray:
        """Correct pair scores: subtract the similarity common to a patient's detections.

        No score rises. On a scale where `unrelated` is 0 and `identical` is 1, let b and b′ be two
        detections' median scores against the others. Their score c becomes the partial correlation
        (c − √(b b′)) / √((1 − b)(1 − b′)).

        One polyp seen many times also has a high b, so b is capped at what the novelty n explains:
        a shift that multiplies distances by n gives unrelated frames a cosine of 1 − 1 / n.
        """
        novelty, span = self.novelty(distance), self.identical - self.unrelated
        if novelty <= 1 or len(score) < 2:
            return score
        cap = min(1 - 1 / (novelty * min(novelty**2, _SLACK)), _MOST_SHARED)
        rescaled = (score - self.unrelated) / span
        others = rescaled[~np.eye(len(score), dtype=bool)].reshape(len(score), -1)
        shared = np.median(others, axis=1).clip(0, cap)
        common, own = (np.sqrt(np.outer(part, part)) for part in (shared, 1 - shared))
        return np.minimum(score, self.unrelated + span * (rescaled - common) / own)

    def shared(
        self, similarities: Similarities, distance: np.ndarray, touching: np.ndarray | None
    ) -> np.ndarray:
        """Estimate the cosine that all of a patient's frames have in common, for each view.

        It is a low cosine between detections. One polyp seen often raises that too. So it is capped
        at what the distance from the training data can explain, and a large value must stay clearly
        below the cosine within a passage, as that of different polyps does.
        """
        if len(similarities.sizes) < 2:
            return np.zeros(len(distance))
        far = np.log(distance.clip(min=1e-12) / self.views)
        distinct = np.maximum(_strength(similarities.within(touching)) - _DISTINCT, _ORDINARY)
        cap = np.minimum(_UNSEEN + far, distinct)
        return _cosine(np.minimum(_strength(similarities.between()), cap))

    def likeness(self, whitened: Whitened, rows: np.ndarray) -> Likeness:
        """Return the cosine of single frames, less what a shift may add. `rows` are not blank."""
        some = rows[evenly_spaced(len(rows), 256)]
        usual = self.views or [self.usual]
        far = np.log(np.median(whitened.distance[:, some], axis=1).clip(min=1e-12) / usual)
        between = np.median(whitened.cosines(some, some), axis=(1, 2))
        shared = _cosine(np.minimum(_strength(between), far))[:, None, None]
        return lambda a, b: (whitened.cosines(a, b) - shared) / (1 - shared)


def _strength(cosine: np.ndarray) -> np.ndarray:
    """Return -log(1 - cosine). A shift adds the same to it as to the log of the distance."""
    return -np.log1p(-np.minimum(cosine, _MOST_SHARED))


def _cosine(strength: np.ndarray) -> np.ndarray:
    return (-np.expm1(-strength)).clip(0, _MOST_SHARED)

"""The rule that turns one patient's embeddings and evidence into groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from miv.counting.evidence import LEARNED_FRAMES, MOST_FRAMES, Evidence, InputKind
from miv.counting.groupwise import LearnedLinkage, Similarities, Terms
from miv.counting.guard import Guard
from miv.counting.merging import Brevity, Groups, Merges, agglomerate
from miv.counting.pairwise import CompleteLinkage, score_pairs
from miv.counting.site import Site, Whitened
from miv.counting.thresholds import Scoring
from miv.heads.interface import Head

APPEARANCE = str(InputKind())


class Compared(NamedTuple):
    """How alike one patient's detections look, before the guard and the weights are applied."""

    likeness: np.ndarray | Similarities
    """The head's pair scores, or the cosines that the learned score reads."""
    distance: np.ndarray  # (view,): the median distance of the frames from the training data.
    evidence: Evidence

    @classmethod
    def of(cls, whitened: Whitened, evidence: Evidence, head: Head | None) -> "Compared":
        """Compare by the head's pair scores or, without a head, for the learned score."""
        samples = evidence.samples
        rows = np.concatenate(samples)
        distance = np.median(whitened.distance[:, rows], axis=1)
        if head is None:
            sizes = np.array([len(own) for own in samples])
            return cls(Similarities.of(whitened.unit[:, rows], sizes), distance, evidence)
        return cls(score_pairs(head, whitened.centred, samples), distance, evidence)

    def groups(self, guard: Guard, weights: Terms | None) -> Groups:
        """Return a group for each detection, ready to be merged."""
        if isinstance(self.likeness, Similarities):
            assert weights is not None
            shared = guard.shared(self.likeness, self.distance, self.evidence.touching)
            return LearnedLinkage(self.likeness.less(shared), self.evidence, weights)
        lowered = guard.lowered(self.likeness, float(self.distance[0]))
        return CompleteLinkage(lowered, self.evidence.apart)

    def merged(
        self, guard: Guard, weights: Terms | None, crowding: float = 0.0
    ) -> tuple[np.ndarray, Merges]:
        """Return the score of each pair of detections, and the merges."""
        groups = self.groups(guard, weights)
        score = groups.scores(np.arange(len(self.evidence.samples)))
        score = (score + score.T) / 2  # Rounding must not make a pair's two scores differ.
        frames, is_timed = sum(map(len, self.evidence.samples)), self.evidence.kind.timing > 0
        brevity = Brevity(frames, is_timed) if weights else None
        return score, agglomerate(groups, score, crowding=crowding, brevity=brevity)


@dataclass(frozen=True)
class Rule:
    """Everything that a matcher needs to group detections, besides its encoder and head."""

    site: Site
    guard: Guard
    scorings: Mapping[str, Scoring]
    """By `InputKind`, for the kinds that the cohort could teach. `APPEARANCE` is always there."""

    @property
    def is_learned(self) -> bool:
        """Whether it groups by a learned score, and not by its head's pair scores."""
        return self.scorings[APPEARANCE].weights is not None

    @property
    def most_frames(self) -> int:
        """How many frames of a detection it compares."""
        return LEARNED_FRAMES if self.is_learned else MOST_FRAMES

    def scoring(self, evidence: Evidence) -> Scoring:
        """Return the scoring that uses the most of this evidence."""
        kinds = map(str, evidence.kind.and_less())
        return next(self.scorings[kind] for kind in kinds if kind in self.scorings)

    def merged(self, compared: Compared) -> tuple[np.ndarray, Merges]:
        """Return the score of each pair of detections, and the merges."""
        scoring = self.scoring(compared.evidence)
        return compared.merged(self.guard, scoring.weights, scoring.crowding)

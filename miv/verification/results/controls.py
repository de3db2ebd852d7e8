"""Controls: baselines that need no training, and that a useful head must beat."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from miv.verification.design.exemplars import PADDING, Exemplars

_BLOCK_PAIRS = 256


class Control(NamedTuple):
    """A training-free baseline, with the texts that describe it in the report."""

    name: str
    method: str
    claim: str
    """What a study shows of its model only if that clearly beats the control."""
    reads: str
    """The field of `Encoded` that the control scores: "embedding" or "colour"."""
    score: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    """Maps query (pair, channel), bags (pair, 2, member, channel) and their mask to (pair, 2)."""

    def scores(self, values: np.ndarray, exemplars: Exemplars) -> np.ndarray:
        """Score the exemplars, whose rows index values: (row, channel)."""
        cuts = range(_BLOCK_PAIRS, len(exemplars), _BLOCK_PAIRS)
        blocks = zip(np.split(exemplars.query, cuts), np.split(exemplars.bags, cuts), strict=True)
        scored = [
            self.score(values[query], values[bags], bags != PADDING) for query, bags in blocks
        ]
        return np.concatenate(scored).ravel()


def _unit(vectors: np.ndarray) -> np.ndarray:
    return normalize(vectors.reshape(-1, vectors.shape[-1])).reshape(vectors.shape)


def _bag_alone(_query: np.ndarray, bags: np.ndarray, real: np.ndarray) -> np.ndarray:
    members = _unit(bags)
    others = real[..., None] & real[..., None, :] & ~np.eye(real.shape[-1], dtype=bool)
    similarity = members @ members.swapaxes(-1, -2)
    return (similarity * others).sum((-1, -2)) / others.sum((-1, -2)).clip(min=1)


def _colour_overlap(query: np.ndarray, bags: np.ndarray, real: np.ndarray) -> np.ndarray:
    return np.minimum(query[:, None, None], bags).sum(-1).max(-1, where=real, initial=0)


def _best_cosine(query: np.ndarray, bags: np.ndarray, real: np.ndarray) -> np.ndarray:
    return (_unit(query)[:, None, None] * _unit(bags)).sum(-1).max(-1, where=real, initial=-1)


CONTROLS = (
    Control(
        "The bag alone",
        "how alike the bag's own frames are; it never sees the query",
        "the model compares the query with the bag",
        "embedding",
        _bag_alone,
    ),
    Control(
        "Colour histogram",
        "the largest overlap between the query's colours and a bag member's",
        "the model recognises more than the colours of a patient or of the lighting",
        "colour",
        _colour_overlap,
    ),
    Control(
        "Best cosine",
        "the largest cosine similarity of the query's embedding to a bag member's",
        "the head adds much to the encoder",
        "embedding",
        _best_cosine,
    ),
)

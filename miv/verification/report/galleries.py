"""A model's right and wrong answers on the test set, each as a query beside its bag."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from miv.settings import ATTENTION_POOLINGS
from miv.verification.design.exemplars import PADDING
from miv.verification.results.study import Model, Results
from storage.errors import InputError
from storage.frames.boxes import Box
from storage.frames.burned_in import sample_of
from storage.frames.thumbnails import thumbnail_uri
from storage.tables.columns import KEYS, corners_of, frames_of

OUTCOMES = {
    "True positives": (True, True),
    "False negatives": (True, False),
    "False positives": (False, True),
    "True negatives": (False, False),
}
"""The (label, prediction) of each outcome."""

_EXAMPLES = 3
_SIDE, _ENLARGED_SIDE = 144, 480


@dataclass(frozen=True)
class Thumbnail:
    """A frame with its box, as data URIs in two sizes, and its keys."""

    uri: str
    enlarged_uri: str
    patient: str
    polyp: str
    frame: int


@dataclass(frozen=True)
class Example:
    """One test exemplar, and the probability that the model gave it."""

    probability: float
    query: Thumbnail
    bag: list[tuple[Thumbnail, float | None]]
    """Each member, and the attention on it, if the head has any."""


@dataclass(frozen=True)
class Gallery:
    """A model's count and examples of each outcome on the test set."""

    title: str
    model: Model
    has_attention: bool
    counts: dict[str, int]
    examples: dict[str, list[Example]] | None
    """The examples of each outcome, or None if the images cannot be read."""


def make_gallery(title: str, results: Results, model: Model) -> Gallery:
    """Count a model's test outcomes, and pick the most confident examples of each."""
    logit, labels = model.best_fit.test_logit, results.test.labels
    surest_first = np.argsort(-np.abs(logit), kind="stable")
    outcomes = {
        name: surest_first[((labels == label) & ((logit >= 0) == said))[surest_first]]
        for name, (label, said) in OUTCOMES.items()
    }
    counts = {name: len(exemplars) for name, exemplars in outcomes.items()}
    attends, draw = _has_attention(results, model), _thumbnails(results.frames)

    def example(exemplar: int) -> Example:
        pair, side = divmod(exemplar, 2)
        weights = model.best_fit.test_attention[exemplar].tolist()
        members = zip(results.test.bags[pair, side], weights, strict=True)
        bag = [(draw(row), own if attends else None) for row, own in members if row != PADDING]
        return Example(float(expit(logit[exemplar])), draw(results.test.query[pair]), bag)

    try:
        examples = {
            name: list(map(example, _varied(results, exemplars)))
            for name, exemplars in outcomes.items()
        }
    except InputError:
        return Gallery(title, model, attends, counts, None)
    return Gallery(title, model, attends, counts, examples)


def _varied(results: Results, exemplars: np.ndarray) -> np.ndarray:
    """Return the first few exemplars whose queries show different polyps."""
    queries = results.frames.iloc[results.test.query[exemplars // 2]]
    return exemplars[~queries.duplicated(["patient_id", "polyp_id"]).to_numpy()][:_EXAMPLES]


def _has_attention(results: Results, model: Model) -> bool:
    """Return whether a head attends: whether it weighs a bag's members, and not all alike."""
    if model.head.pooling in (*ATTENTION_POOLINGS, "max"):
        return model.head.pooling != "max"
    weights = model.best_fit.test_attention
    is_real = results.test.bags.reshape(weights.shape) != PADDING
    return not np.allclose(weights, is_real / is_real.sum(1, keepdims=True), atol=1e-3)


def _thumbnails(frames: pd.DataFrame) -> Callable[[int], Thumbnail]:
    """Return a function that draws a row's frame and box, and draws no row twice."""
    places, corners, keys = frames_of(frames), corners_of(frames), frames[KEYS].to_numpy()
    by_patient = frames.groupby("patient_id").indices

    @cache
    def draw(row: int) -> Thumbnail:
        box = None if np.isnan(corners[row, 0]) else Box(*corners[row].tolist())
        frame = places[row]._replace(box=box)
        among = sample_of([places[own] for own in by_patient[keys[row, 0]]])
        small, large = (thumbnail_uri(frame, side=s, among=among) for s in (_SIDE, _ENLARGED_SIDE))
        return Thumbnail(small, large, *keys[row])

    return draw

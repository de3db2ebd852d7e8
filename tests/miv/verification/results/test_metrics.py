import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from miv.verification.design.exemplars import PADDING, Exemplars
from miv.verification.results.controls import CONTROLS
from miv.verification.results.metrics import auc, weighted_auc


@given(st.integers(0, 999))
def test_auc_with_ties_and_weights_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels, scores, weights = (
        np.arange(30) % 2 == 0,
        rng.integers(6, size=30),
        rng.integers(1, 4, (3, 30)),
    )
    expected = [roc_auc_score(labels, scores, sample_weight=row) for row in weights]
    np.testing.assert_allclose(weighted_auc(labels, scores, weights), expected)


def test_what_the_data_cannot_define_is_missing():
    labels, scores = np.array([True, False]), np.array([1.0, -1.0])
    assert math.isnan(auc(labels[:1], scores[:1]))
    assert math.isnan(auc(labels[:0], scores[:0]))


def test_the_controls_give_scores_worked_out_by_hand():
    values = np.array([[1, 0], [0.8, 0.2], [0, 1], [0.5, 0.5], [1, 0]])
    bags = np.array([[[1, 2, PADDING], [2, 3, PADDING]]])
    exemplars = Exemplars(np.array([0]), bags, np.array([True]))
    bag_alone, colour, cosine = (control.scores(values, exemplars) for control in CONTROLS)
    np.testing.assert_allclose(bag_alone, [0.2 / 0.68**0.5, 0.5**0.5])
    np.testing.assert_allclose(colour, [0.8, 0.5])
    np.testing.assert_allclose(cosine, [0.8 / 0.68**0.5, 0.5**0.5])

"""The share of hidden polyps holds on new patients, for any mix of patients and detections."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from storage.workspace.splits import TEST
from tests.miv.counting.world import World, design_of, figures, fitted, plain, world

HARD = {"noise": 1.5, "kinship": 0.7}
COHORTS = {
    "most patients have one polyp": [3] * 19 + [1] * 300,
    "enough for a conformal bound": [2, 3, 4] * 28,
}
PATIENTS = {
    "single frames": {"polyps": [3] * 70, "length": 1},
    "long detections": {"polyps": [3] * 70, "length": 12},
    "one sighting each": {"polyps": [2] * 100, "passages": 1},
    "many sightings": {"polyps": [3] * 50, "passages": 6, "length": 2},
    "many polyps": {"polyps": [12] * 20},
}


@pytest.fixture(scope="module", params=COHORTS)
def hard(request):
    return fitted(plain(0, COHORTS[request.param], length=5, **HARD))


@pytest.mark.parametrize("patients", PATIENTS)
def test_no_more_is_hidden_than_promised(hard, patients):
    found = figures(hard, plain(1, **PATIENTS[patients], **HARD))
    assert found["hidden"] <= 0.02


def test_the_promise_is_not_kept_by_merging_nothing(hard):
    new = plain(1, [1, 2, 3, 4] * 15, length=5, **HARD)
    found = figures(hard, new)
    assert found["found"] > 0.5
    assert found["in_range"] >= 0.9
    assert figures(hard, new, share=0.5)["hidden"] > 0.1


def test_the_rule_reads_no_test_patient(matcher):
    cohort = world(0, [3] * 20)
    cohort.embeddings[design_of(cohort).polyps_in(TEST).rows] = torch.nan
    spoilt = fitted(cohort)[1]
    assert replace(spoilt, site=None) == replace(matcher[1], site=None)
    assert all(np.isfinite(array).all() for array in spoilt.site.to_arrays().values())


def test_time_gets_weights_only_from_a_cohort_that_has_times(matcher):
    assert "frames, boxes, times" in matcher[1].scorings
    untimed = fitted(world(0, [3] * 20).without("time_seconds"))[1]
    assert sorted(untimed.scorings) == [
        "frames",
        "frames, boxes",
        "frames, boxes, order",
        "frames, order",
    ]
    assert untimed.scorings["frames"].weights.touching == 0


def test_a_rule_is_learned_from_detections_without_polyp_ids():
    cohort = world(0, [2] * 16, length=6).without("time_seconds")
    frames = cohort.frames.assign(polyp_id=cohort.frames["detection_id"], polyp_id_is_guessed=True)
    found = figures(fitted(World(frames, cohort.embeddings)), world(1, [3] * 30))
    assert found["hidden"] <= 0.02
    assert found["exact"] > 0.85

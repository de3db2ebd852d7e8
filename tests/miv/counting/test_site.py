"""Cosine heads, the guard and calibration, on embeddings whose geometry is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from miv.counting.calibration import calibrate_labelled, calibrate_unlabelled
from miv.counting.examinations import one_thread, simulate_examinations
from miv.counting.grouping import counting_figures
from scipy.linalg import fractional_matrix_power

from miv.counting.rule import fit_rule
from miv.counting.site import Guard
from miv.counting.thresholds import point_for
from miv.design.design import Design, usable_polyps
from miv.heads.cosine import CosineHead
from miv.heads.whitening import fit_whitening, whiten
from miv.settings import ExemplarSettings, HeadSettings
from storage.workspace.splits import TEST

WIDTH, FRAMES = 64, 6
LIGHT = np.random.default_rng(0).normal(size=(2, WIDTH))
ELSEWHERE = torch.tensor(np.random.default_rng(1).normal(size=WIDTH) * 2, dtype=torch.float32)


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    with one_thread():
        yield


def cohort(seed, patients=20, polyps=3):
    """Each frame is its polyp, plus noise, plus a strong change of light in two directions."""
    rng = np.random.default_rng(seed)
    keys = [[f"{n:02d}" for n in range(patients)], range(polyps), range(FRAMES)]
    frames = pd.MultiIndex.from_product(keys, names=["patient_id", "polyp_id", "frame"])
    values = rng.normal(size=(patients * polyps, WIDTH)).repeat(FRAMES, axis=0)
    values += 0.6 * rng.normal(size=values.shape) + rng.normal(size=(len(values), 2)) @ LIGHT
    frames = frames.to_frame(index=False)
    return torch.tensor(values).float(), usable_polyps(frames, ExemplarSettings())[0], frames


def study(pooling="whitened", spoil_test=False):
    embeddings, _, frames = cohort(0)
    splits = {patient: n % 4 for n, patient in enumerate(frames["patient_id"].unique())}
    design = Design(frames, splits, ExemplarSettings(), 0)
    if spoil_test:
        embeddings[design.polyps_in(TEST).rows] = torch.nan
    settings = HeadSettings(pooling)
    heads = {
        f: CosineHead.fit(settings, embeddings, design.training_polyps(f)) for f in design.folds
    }
    return heads[1], fit_rule(design, heads, embeddings, settings=settings, chosen=1)[0]


@pytest.fixture(scope="module")
def matcher(_one_thread):
    return study()


def simulated_for(head, rule, shift=0):
    embeddings, polyps, _ = cohort(9, patients=60)
    rng = np.random.default_rng(0)
    return simulate_examinations(
        head, rule.site, embeddings + shift, polyps, rounds=2, borrow=False, rng=rng
    )


def unfamiliar(rule, simulated):
    return np.mean([rule.guard.novelty(one.distance) > rule.guard.limit for one in simulated])


@pytest.mark.parametrize("frames", [12, 300])
def test_whitening_is_the_stated_matrix(frames):
    x = cohort(0)[0][:frames].double()
    fitted = fit_whitening(x, [FRAMES] * (frames // FRAMES))
    z = ((x - x.mean(0)) / fitted["scale"]).numpy()
    by_polyp = z.reshape(-1, FRAMES, WIDTH)
    covariance = np.cov((by_polyp - by_polyp.mean(1, keepdims=True)).reshape(-1, WIDTH).T)
    matrix = fractional_matrix_power(
        np.eye(WIDTH) + covariance / covariance.diagonal().mean(), -0.5
    )
    np.testing.assert_allclose(whiten(x, fitted), z @ matrix.real, atol=1e-8)


def test_whitening_finds_duplicates_that_the_plain_cosine_misses(matcher):
    plain, whitened = (r.figures(simulated_for(h, r), 0.02) for h, r in (study("cosine"), matcher))
    assert whitened["duplicates_found"] > max(0.9, plain["duplicates_found"] + 0.25)
    assert whitened["polyps_hidden"] <= 0.02


def test_the_rule_reads_no_test_patient(matcher):
    spoilt = study(spoil_test=True)[1]
    assert replace(spoilt, site=None) == replace(matcher[1], site=None)
    assert all(np.isfinite(array).all() for array in spoilt.site.to_arrays().values())


def test_the_guard_notices_another_site_and_hides_far_fewer_polyps(matcher):
    head, rule = matcher
    home, away = simulated_for(head, rule), simulated_for(head, rule, ELSEWHERE)
    assert (unfamiliar(rule, home), unfamiliar(rule, away)) == (0, 1)
    threshold = point_for(rule.points, 0.02).threshold
    unguarded = counting_figures([one.examination for one in away], threshold)
    assert unguarded["polyps_hidden"] > 0.5
    assert rule.figures(away, 0.02)["polyps_hidden"] < 0.05


@given(st.integers(0, 999), st.integers(1, 9), st.floats(0, 1e6))
def test_the_guard_never_raises_a_score(seed, detections, distance):
    noise = np.random.default_rng(seed).normal(size=(detections, detections))
    lowered = Guard(1, 1.5, -1, 2).lowered(noise + noise.T, distance)
    assert (lowered <= noise + noise.T).all()
    assert np.array_equal(lowered, lowered.T)


@pytest.mark.parametrize("labelled", [False, True])
def test_calibration_makes_another_site_familiar(matcher, labelled):
    (head, rule), (embeddings, polyps, _) = matcher, cohort(5, patients=12)
    if labelled:
        made = calibrate_labelled(rule, head, embeddings + ELSEWHERE, polyps, has_duplicates=True)
    else:
        made = calibrate_unlabelled(rule, embeddings + ELSEWHERE, polyps)
    simulated = simulated_for(head, made.rule, ELSEWHERE)
    figures = made.rule.figures(simulated, 0.02)
    assert unfamiliar(made.rule, simulated) == 0
    assert figures["polyps_hidden"] < 0.03
    assert figures["duplicates_found"] > 0.9
    assert (made.rule.points != rule.points) == labelled == (not made.lacking)


@pytest.mark.parametrize(
    ("patients", "polyps", "duplicates", "lack"),
    [
        (1, 1, True, "no two distinct polyps"),
        (1, 2, True, "1 of the 5 patients needed"),
        (2, 1, True, "stood in"),
        (7, 1, True, "several distinct polyps (0, where 10"),
        (12, 3, False, "no duplicates"),
    ],
)
def test_scant_data_is_named_and_lowers_no_threshold(matcher, patients, polyps, duplicates, lack):
    (head, rule), (embeddings, units, _) = matcher, cohort(5, patients, polyps)
    # No cosine reaches these thresholds, so any data would lower them if it were allowed to.
    rule = replace(rule, points=[point._replace(threshold=9.0) for point in rule.points])
    made = calibrate_labelled(rule, head, embeddings + ELSEWHERE, units, has_duplicates=duplicates)
    assert lack in " ".join(made.lacking)
    assert "Removed the site's mean embedding." in made.adjusted
    assert made.rule.pairs == rule.pairs
    assert made.rule.points == rule.points


def test_scant_data_raises_a_threshold_that_is_too_low(matcher):
    (head, rule), (embeddings, units, _) = matcher, cohort(5, patients=4)
    rule = replace(rule, points=[point._replace(threshold=-1.0) for point in rule.points])
    made = calibrate_labelled(rule, head, embeddings, units, has_duplicates=True).rule
    assert made.figures(simulated_for(head, made), 0.02)["polyps_hidden"] < 0.05

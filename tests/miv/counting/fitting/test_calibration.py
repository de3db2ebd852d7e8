"""Whitening, the guard and calibration, on embeddings whose geometry is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import fractional_matrix_power

from miv.counting.fitting.calibration import calibrate_labelled, calibrate_on_boxes
from miv.counting.fitting.examinations import Labelled, Simulator
from miv.counting.groupwise import Similarities
from miv.counting.guard import Guard
from miv.counting.site import Altered, Site
from miv.heads.whitening import fit_whitening, whiten
from tests.miv.counting.world import ELSEWHERE, WIDTH, figures, plain, world

WAYS = pytest.mark.parametrize("way", ["learned", "pairs"])
FRAMES = 6


def new_patients():
    return world(9, [3] * 30)


def calibrated(matcher, site):
    head, rule = matcher
    return calibrate_labelled(rule, head, site.embeddings, Labelled.of(site.frames), site.polyps)


def with_thresholds(matcher, threshold):
    head, rule = matcher
    scorings = {
        kind: replace(
            own, points=tuple(point._replace(threshold=threshold) for point in own.points)
        )
        for kind, own in rule.scorings.items()
    }
    return head, replace(rule, scorings=scorings)


@pytest.mark.parametrize("frames", [12, 300])
def test_whitening_is_the_stated_matrix(frames):
    x = world(0, [3] * 20).embeddings[:frames, :WIDTH].double()
    fitted = fit_whitening(x, [FRAMES] * (frames // FRAMES))
    z = ((x - x.mean(0)) / fitted["scale"]).numpy()
    by_polyp = z.reshape(-1, FRAMES, WIDTH)
    covariance = np.cov((by_polyp - by_polyp.mean(1, keepdims=True)).reshape(-1, WIDTH).T)
    matrix = fractional_matrix_power(
        np.eye(WIDTH) + covariance / covariance.diagonal().mean(), -0.5
    )
    np.testing.assert_allclose(whiten(x, fitted), z @ matrix.real, atol=1e-8)


@given(st.integers(0, 999), st.integers(1, 9), st.floats(0, 1e6))
def test_the_guard_never_raises_a_score(seed, detections, distance):
    noise = np.random.default_rng(seed).normal(size=(detections, detections))
    lowered = Guard(1, 1.5, -1, 2).lowered(noise + noise.T, distance)
    assert (lowered <= noise + noise.T).all()
    assert np.array_equal(lowered, lowered.T)


@pytest.mark.parametrize(
    ("within", "distance", "taken"),
    [(0.9, 20, 0.7), (0.75, 20, 0.567), (0.9, 1, 0.113)],
    ids=["several polyps far away", "one polyp far away", "at home"],
)
def test_the_guard_takes_away_only_what_a_shift_can_explain(within, distance, taken):
    cosines = 0.7 + (within - 0.7) * np.kron(np.eye(4), np.ones((3, 3))) + (1 - within) * np.eye(12)
    unit, guard = np.linalg.cholesky(cosines)[None], Guard(1, 1.5, views=(1,))
    whole, pieces = (np.full(4, 3), None), (np.ones(12, int), cosines > 0.71)
    for sizes, touching in (whole, pieces):
        shared = guard.shared(Similarities.of(unit, sizes), np.array([distance]), touching)
        assert shared == pytest.approx([taken], abs=1e-3)


def test_whitening_finds_duplicates_that_the_plain_cosine_misses(matchers):
    new = plain(9, [3] * 30, length=1)
    cosine, whitened = (figures(matchers[way], new) for way in ("pairs", "learned"))
    assert whitened["found"] > max(0.9, cosine["found"] + 0.25)
    assert whitened["hidden"] <= 0.02


@WAYS
def test_the_guard_notices_another_site_and_hides_far_fewer_polyps(matchers, way, monkeypatch):
    home, away = (figures(matchers[way], new) for new in (new_patients(), new_patients().shifted()))
    assert (home["unfamiliar"], away["unfamiliar"]) == (0, 1)
    assert away["hidden"] < 0.05
    monkeypatch.setattr(Guard, "lowered", lambda _, score, _distance: score)
    monkeypatch.setattr(Guard, "shared", lambda _, _cosines, distance, _touching: 0 * distance)
    assert figures(matchers[way], new_patients().shifted())["hidden"] > 0.4


@pytest.mark.parametrize("labelled", [False, True])
def test_calibration_makes_another_site_familiar(matcher, labelled):
    (head, rule), site = matcher, world(5, [3] * 12).shifted()
    if labelled:
        made = calibrated(matcher, site)
    else:
        made = calibrate_on_boxes(rule, site.frames.assign(detection_id=""), site.embeddings)
    found = figures((head, made.rule), new_patients().shifted())
    assert found["unfamiliar"] == 0
    assert found["hidden"] < 0.03
    assert found["found"] > 0.9
    before, after = (own.scorings["frames"] for own in (rule, made.rule))
    assert (after.points != before.points) == labelled == (not made.lacking)
    assert (before.patients, after.patients) == (15, 12 if labelled else 0)


@pytest.mark.parametrize(
    ("polyps", "passages", "lack"),
    [
        ([1], 2, "no two distinct polyps"),
        ([2], 2, "1 of the 5 patients needed"),
        ([1, 1], 2, "stood in"),
        ([1] * 7, 2, "several distinct polyps (0, where 10"),
        ([3] * 12, 1, "no duplicates"),
    ],
)
def test_scant_data_is_named_and_lowers_no_threshold(matcher, polyps, passages, lack):
    # No score reaches these thresholds, so any data would lower them if it were allowed to.
    before = with_thresholds(matcher, 999.0)
    made = calibrated(before, plain(5, polyps, passages=passages).shifted())
    assert lack in " ".join(made.lacking)
    assert "Removed the site's mean embedding." in made.adjusted
    for kind, scoring in made.rule.scorings.items():
        assert scoring == replace(before[1].scorings[kind], patients=scoring.patients)


@WAYS
@pytest.mark.parametrize("polyps", [[3] * 4, [2] + [1] * 11], ids=["few", "one with several"])
def test_scant_data_raises_a_threshold_that_is_too_low(matchers, way, polyps):
    before = with_thresholds(matchers[way], -99.0)
    made = calibrated(before, plain(5, polyps)).rule
    assert figures((before[0], made), new_patients())["hidden"] <= 0.02


def test_calibrating_on_few_patients_does_not_push_their_frames_apart(matcher):
    site = world(5, [1] * 10).shifted()
    made = calibrate_on_boxes(matcher[1], site.frames, site.embeddings).rule
    unit, patient = made.site.whitened(site.embeddings).unit[0], site.frames[["patient_id"]].values
    # Removing their whole mean would give about -0.08.
    assert abs((unit @ unit.T)[patient != patient.T].mean()) < 0.03


def test_a_cohorts_real_detections_are_not_cut_up():
    site = world(5, [2] * 12, passages=3, length=4)
    cohort, values = Labelled.of(site.frames), site.embeddings
    simulator = Simulator.of(cohort, values, site.polyps, styles=cohort.styles)
    simulated = simulator.simulate(Site.fit(values, site.polyps), None, site.polyps)
    assert {tuple(map(len, one.compared.evidence.samples)) for one in simulated} == {(4,) * 6}


def test_whitening_discounts_the_alterations_of_its_own_polyps_alone():
    cohort, change = world(0, [3] * 20), ELSEWHERE[None]
    values, polyps = cohort.embeddings, cohort.polyps.where(cohort.polyps.patient < 10)

    def moved_by(rows):
        altered = rows and Altered(np.array(rows), values[rows] + change)
        site = Site.fit(values, polyps, altered=altered)
        return float(site.whitened(site.whitenings[0]["centre"] + change).distance[0, 0])

    assert moved_by([0, 1]) < moved_by(None) / 10
    assert moved_by([300, 301]) == pytest.approx(moved_by(None))


@pytest.mark.parametrize(("first_frame", "kind"), [(0, "frames"), (5000, "frames, order")])
def test_real_detections_are_simulated_as_the_kind_of_input_that_identify_sees(first_frame, kind):
    site = plain(0, [2] * 10)
    site.frames["frame"] += first_frame
    simulator = Simulator.of(
        Labelled.of(site.frames), site.embeddings, site.polyps, styles=["real"]
    )
    simulated = simulator.simulate(Site.fit(site.embeddings, site.polyps), None, site.polyps)
    assert {str(one.compared.evidence.kind) for one in simulated} == {kind}


@pytest.mark.parametrize(("between", "touch"), [(2, True), (20_000, False)])
def test_a_patients_real_detections_touch_as_in_the_recording(between, touch):
    site = plain(0, [2] * 10)
    place = site.frames.groupby("patient_id").cumcount()
    is_second = place >= place.max() / 2
    site.frames["frame"] = 5000 + place + between * is_second
    cohort = Labelled.of(site.frames)
    simulator = Simulator.of(cohort, site.embeddings, site.polyps, styles=["real"])
    simulated = simulator.simulate(Site.fit(site.embeddings, site.polyps), None, site.polyps)
    found = {
        one.compared.evidence.touching[one.polyp == 0][:, one.polyp == 1].any() for one in simulated
    }
    assert found == {touch}

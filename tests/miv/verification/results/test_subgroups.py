import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

from miv.verification.results.subgroups import Tested as Study
from miv.verification.results.subgroups import comparison_table, figures_table, subgroups_of
from miv.verification.results.tallies import RATIOS, counting_figures
from storage.errors import InputError

PATIENTS, EACH = 25, 16
FRAMES = pd.DataFrame(
    {
        "patient_id": np.arange(PATIENTS).repeat(EACH).astype(str),
        "polyp_id": "1",
        "frame": range(PATIENTS * EACH),
    }
)
LABEL = FRAMES["frame"].to_numpy() % 2 == 0
EXEMPLARS = FRAMES.assign(
    label=LABEL,
    kind=np.where(LABEL, "positive", "within_patient"),
    bag_patient_id=[[own] for own in FRAMES["patient_id"]],
)


def study(rng, skill, ease):
    """Each logit is right by `skill`, plus the patient's `ease`, plus noise."""
    logit = (2 * LABEL - 1) * (skill + ease.repeat(EACH)) + rng.normal(size=len(LABEL))
    return Study(EXEMPLARS.assign(probability=expit(logit)), None)


def test_the_intervals_cover_a_known_difference_at_about_their_stated_rate():
    rng, spread = np.random.default_rng(0), math.sqrt(1 + 0.5**2 + 0.3**2)
    true = [
        norm.cdf(1.2 * scale / spread) - norm.cdf(0.8 * scale / spread)
        for scale in (1, math.sqrt(2))
    ]
    covered = []
    for _ in range(200):
        ease = rng.normal(0, 0.5, PATIENTS)
        a, b = (study(rng, skill, ease + rng.normal(0, 0.3, PATIENTS)) for skill in (0.8, 1.2))
        table = comparison_table(a, b, FRAMES, None)[:2]
        covered.append((table["low"] <= true) & (true <= table["high"]))
    assert table["figure"].tolist() == ["accuracy", "auc"]
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.035)


def test_the_intervals_of_counting_figures_cover_a_known_difference_too():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        duplicates, ease = rng.integers(5, 30, PATIENTS), rng.uniform(-0.15, 0.15, PATIENTS)
        a, b = (
            counting_figures(
                pd.DataFrame({"duplicates": duplicates, "found": rng.binomial(duplicates, share)})
            )["duplicates_found"]
            for share in (0.6 + ease, 0.8 + ease)
        )
        _, low, high, _ = (b - a).interval
        covered.append(low <= 0.2 <= high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.035)


def test_numbers_go_into_bins_and_blanks_are_a_subgroup():
    frames = pd.DataFrame(
        {"Size mm": [*map(str, range(1, 10)), ""], "site": ["b", "a10", "a2", "", "b"] * 2}
    )
    sizes = subgroups_of(frames, "size_mm")
    assert sizes.value_counts(sort=False).to_dict() == {
        "1 to 3": 3,
        "4 to 6": 3,
        "7 to 9": 3,
        "(missing)": 1,
    }
    assert subgroups_of(frames, "site").cat.categories.tolist() == ["a2", "a10", "b", "(missing)"]
    with pytest.raises(InputError, match=r"no column 'sex'\. Its own columns: Size mm, site"):
        subgroups_of(frames, "sex")


def test_two_cameras_frames_of_one_number_are_in_their_own_subgroups():
    is_rear = FRAMES["frame"] % 4 >= 2
    frames = FRAMES.assign(
        frame=FRAMES["frame"] - 2 * is_rear,
        camera=np.where(is_rear, "rear", "front"),
        frame_hash=FRAMES.index.astype(str),
    )
    tested = Study(EXEMPLARS.assign(**frames, probability=1.0 * (is_rear == LABEL)), None)
    table = figures_table(tested, frames, subgroups_of(frames, "camera"))
    assert table.query("figure == 'accuracy'")["value"].tolist() == [0.5, 0, 1]


def test_a_subgroup_is_scored_on_its_own_queries_and_counted_only_by_whole_patients():
    tallies = pd.DataFrame(
        1.0, FRAMES["patient_id"].unique(), sorted({c for own in RATIOS.values() for c in own})
    )
    is_first = FRAMES["patient_id"].astype(int) < 10
    tested = Study(EXEMPLARS.assign(probability=1.0 * (is_first == LABEL)), tallies)
    by_site = figures_table(tested, FRAMES, subgroups_of(FRAMES.assign(site=1 * is_first), "site"))
    accuracy = by_site.query("figure == 'accuracy'")[["subgroup", "patients", "value"]]
    assert accuracy.to_numpy().tolist() == [
        ["all", 25, 0.4],
        ["site = 0", 15, 0],
        ["site = 1", 10, 1],
    ]
    by_frame = figures_table(tested, FRAMES, subgroups_of(FRAMES, "frame"))
    counted = [table.query("figure == 'polyps_hidden'") for table in (by_site, by_frame)]
    assert list(map(len, counted)) == [3, 1]

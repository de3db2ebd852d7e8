import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from miv.verification.results.intervals import Interval, Jackknife
from miv.verification.results.tallies import Basis, basis_of, counting_figures
from miv.verification.results.wording import Measurement, judge_aim


def mean_of(values, owners, bounds=(0.0, 1.0)):
    jackknife, values = Jackknife(owners, [()] * len(owners)), np.asarray(values, float)
    every = np.ones(len(owners), bool)
    return jackknife.replicates(lambda kept: kept @ values / kept.sum(1), every, bounds)


def test_a_mean_over_patients_gets_students_interval():
    values = np.random.default_rng(0).normal(size=7)
    found = mean_of(values, range(7), (-np.inf, np.inf)).interval
    assert found[1:3] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_patients_are_left_out_and_not_cases():
    is_right = np.arange(400) < 200
    assert mean_of(np.arange(400) % 3 == 0, range(400)).interval[1:3] == pytest.approx(
        (0.29, 0.38), abs=0.015
    )
    assert mean_of(is_right, np.arange(400) // 40).interval == pytest.approx(
        (0.5, 0.15, 0.85, 10), abs=0.02
    )


def test_two_patients_give_no_interval_and_a_few_without_an_error_give_a_wide_one():
    two = mean_of([1, 0, 1, 1] * 50, ["a", "b"] * 100).interval
    assert (two.value, two.patients, math.isnan(two.low)) == (0.75, 2, True)
    exact = stats.binomtest(0, 4).proportion_ci()
    assert mean_of(np.zeros(400), np.arange(400) % 4).interval[1:3] == pytest.approx(exact)


@pytest.mark.parametrize("patients", [3, 6, 30])
def test_a_few_errors_never_rule_out_more_than_none(patients):
    owners = np.arange(patients).repeat(16)
    wrong = [np.arange(len(owners)) < errors for errors in range(3)]
    none, *some = (mean_of(own, owners).interval.high for own in wrong)
    assert min(some) >= none
    none, *some = (mean_of(~own, owners).interval.low for own in wrong)
    assert max(some) <= none


def test_errors_that_gather_in_a_few_patients_are_covered():
    rng, owners = np.random.default_rng(0), np.arange(12).repeat(16)
    chances = np.where(rng.random((100, 12)) < 0.12, 0.7, 0.01)[:, owners]
    found = [mean_of(own, owners).interval for own in rng.random(chances.shape) < chances]
    assert np.mean([own.low <= 0.12 * 0.7 + 0.88 * 0.01 <= own.high for own in found]) >= 0.95


def test_differences_are_paired():
    rng = np.random.default_rng(0)
    first = rng.uniform(0.1, 0.9, 12)
    a, b = mean_of(first, range(12)), mean_of(first + rng.uniform(0, 0.04, 12), range(12))
    assert (b.interval.low < a.value, (b - a).interval.low > 0) == (True, True)


def borrowing_examinations(rng, patients):
    """Each holds one polyp of its patient, and of up to five others. Some polyps hide easily."""
    chance, owners = expit(rng.normal(0, 1.5, patients)), np.arange(patients).repeat(8)
    lenders = [
        rng.permutation(np.delete(np.arange(patients), own))[: rng.integers(6)] for own in owners
    ]
    shown = [[own, *others] for own, others in zip(owners, lenders, strict=True)]
    hidden = [(rng.random(len(own)) < chance[own]).sum() for own in shown]
    columns = {"hidden": hidden, "hideable": list(map(len, shown)), "lenders": lenders}
    return pd.DataFrame(columns | {"is_real": False}, owners)


@pytest.mark.parametrize("patients", [6, 12])
def test_examinations_that_borrow_polyps_do_not_pass_for_more_patients(patients):
    rng = np.random.default_rng(0)
    tables = [borrowing_examinations(rng, patients) for _ in range(60)]

    def covered(tables):
        found = [counting_figures(own)["polyps_hidden"].interval for own in tables]
        return np.mean([own.low <= 0.5 <= own.high for own in found])

    assert covered(tables) >= 0.95
    assert covered(own.drop(columns="lenders") for own in tables) < 0.95


def test_a_figure_rests_only_on_the_patients_who_can_move_it():
    tallies = pd.DataFrame(
        {"hidden": [1, 0, 0, 0], "hideable": [2, 3, 0, 0], "exact": 1, "examinations": 1},
        list("abcd"),
    ).assign(lenders=[[]] * 4, is_real=True)
    found = counting_figures(tallies)
    assert (found["polyps_hidden"].patients, found["exact_count_rate"].patients) == (2, 4)
    assert basis_of(tallies) == Basis(patients=4, real=4, simulated=0, borrowing=0)
    assert basis_of(tallies).described("test patient") == "4 real examinations of 4 test patients"


@pytest.mark.parametrize(
    ("validation", "test", "high", "ending"),
    [
        (0.023, 0.034, 0.2, "missed that aim in cross-validation and on the test set. To merge"),
        (0.018, 0.034, 0.2, "missed that aim on the test set. To merge"),
        (0.0204, 0.01, 0.2, "met that aim. The test set is too small"),
        (0.01, 0.005, 0.019, "on the test set, so it met that aim."),
        (0.01, math.nan, math.nan, "in cross-validation, so it met that aim."),
        (math.nan, math.nan, math.nan, "unchecked"),
    ],
)
def test_the_aim_is_called_missed_wherever_more_was_hidden(validation, test, high, ending):
    each = Interval(validation, patients=20), Interval(test, 0, high, 5)
    said = judge_aim(0.02, *(Measurement({"polyps_hidden": own}, None) for own in each))
    assert (ending in said.text, said.is_warning) == (True, "met" not in ending)
    assert ("too small" in said.text) == ("too small" in ending)

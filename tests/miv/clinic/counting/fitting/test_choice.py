"""Calibration keeps a matcher's parts unless new ones count held-out patients better."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from miv.clinic.counting.fitting.choice import calibrate, choose, fit_grouper
from miv.clinic.counting.fitting.figures import Scores
from miv.clinic.counting.rule import Threshold
from tests.miv.clinic.counting.world import POLYP, SHARE, WIDTH, World, counted, figures, world


def calibrated(grouper, cohort, *, labelled=True):
    examples = replace(cohort.examples(), is_guessed=not labelled)
    examples = examples if labelled else examples.guessed(grouper)
    return calibrate(examples, grouper, has_crops=True, share=SHARE, rng=np.random.default_rng(0))


def changed(grouper, **rule):
    return replace(grouper, rule=replace(grouper.rule, **rule))


def test_a_matcher_that_suits_the_site_is_kept(fit):
    done = calibrated(fit.grouper, world(5, [2] * 10, alarms=5))
    assert (done.has_new_likeness, done.has_new_belief) == (False, False)
    assert done.grouper.site is fit.grouper.site
    assert replace(done.grouper.rule, limit=0) == replace(fit.grouper.rule, limit=0)


def test_with_too_few_patients_nothing_can_tell_and_nothing_changes(fit):
    assert calibrated(fit.grouper, world(5, [3] * 4).shifted()).grouper is fit.grouper


@pytest.mark.parametrize("labelled", [True, False])
def test_a_distant_site_becomes_familiar_and_is_counted_better(fit, labelled):
    done = calibrated(
        fit.grouper,
        world(5, [2] * 12, length=8, noise=1.5).without("confidence").shifted(),
        labelled=labelled,
    )
    new = world(6, [1, 3] * 10, passages=3, noise=1.5).without("confidence").shifted()
    before, after = (
        figures(own, new.as_boxes())["exact_count_rate"] for own in (fit.grouper, done.grouper)
    )
    assert before < after
    assert not counted(done.grouper, new[:12]).counts.loc[0, "unfamiliar"]
    assert (done.grouper.rule.thresholds == fit.grouper.rule.thresholds) == (not labelled)


def test_a_threshold_that_hides_too_much_is_replaced(fit):
    bold = changed(fit.grouper, thresholds=(Threshold(0, -30, -30),))
    done = calibrated(bold, world(5, [2] * 10).without("confidence"))
    assert done.before.figures["polyps_hidden"] > 0.3 > SHARE >= done.after.figures["polyps_hidden"]
    assert figures(done.grouper, world(6, [3] * 10).as_marks())["exact_count_rate"] == 1


def test_false_alarms_that_look_otherwise_are_learned_from_dismissed_boxes(fit):
    def site(seed):
        """Here the crops of false alarms have the polyps' old look, and the polyps a new one."""
        new = world(seed, [2] * 10, alarms=8)
        change = np.where(
            (new.frames["polyp_id"] == "").to_numpy()[:, None],
            POLYP,
            2 * np.roll(POLYP, 1) * (np.arange(2 * WIDTH) > WIDTH),
        )
        return World(new.frames, new.embeddings + new.embeddings.new_tensor(change))

    done = calibrated(fit.grouper, site(5))
    assert done.has_new_belief
    before, after = (
        figures(own, site(6).as_boxes())["count_error"] for own in (fit.grouper, done.grouper)
    )
    assert after <= 0.5 < before


@pytest.mark.parametrize(
    ("hidden", "chosen"),
    [((0.1, 0.2, 0.2), 0), ((0.1, 0.3, 0.2), 0), ((0.0, 0.01, 0.01), 1), ((0.1, 0.2, 0.1), 2)],
)
def test_a_better_p_polyp_is_not_taken_if_it_hides_more_polyps(hidden, chosen):
    each = [
        Scores(pd.DataFrame({"hidden": share, "hideable": 1, "extra": 0}, range(6)), 1)
        for share in hidden
    ]
    assert choose(*each, SHARE) is each[chosen]


def test_a_study_with_a_few_false_boxes_keeps_the_belief_that_it_started_from(fit):
    cohort = world(5, [2] * 8) + world(6, [0], alarms=2)
    rng = np.random.default_rng(0)
    grouper = fit_grouper(
        cohort.examples(), fit.grouper, has_crops=True, share=SHARE, rng=rng
    ).grouper
    assert (grouper.rule.polyps, grouper.site.probe) == (
        fit.grouper.rule.polyps,
        fit.grouper.site.probe,
    )
    assert grouper.rule.merges != fit.grouper.rule.merges

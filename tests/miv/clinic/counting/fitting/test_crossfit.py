"""Fitting a grouper: what it promises, and what each of its numbers has seen."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from miv.clinic.counting.fitting.crossfit import UNFITTED, CrossFit
from miv.clinic.counting.fitting.examples import Trial
from miv.clinic.counting.fitting.sites import fit_site
from miv.clinic.counting.fitting.thresholds import fit_thresholds, losses
from miv.clinic.counting.rule import Threshold, Weights
from miv.simulation.recordings import Recording
from tests.miv.clinic.counting.world import SHARE, World, figures, fitted, world

HARD = {"noise": 1.6, "kinship": 0.6}


@pytest.fixture(scope="module")
def hard():
    return fitted(world(1, [3] * 40, **HARD).without("confidence"))


@pytest.mark.parametrize("kind", [World.as_boxes, World.as_marks])
def test_no_more_is_hidden_than_promised_and_not_by_merging_nothing(hard, kind):
    found = figures(hard.grouper, kind(world(2, [3] * 100, **HARD)))
    assert found["polyps_hidden"] <= SHARE
    assert found["duplicates_found"] > 0.6


def test_the_probabilities_are_those_of_the_recordings(hard):
    examples = world(2, [3] * 100, **HARD).without("confidence").examples()
    pairs = []
    for trial in examples.simulated(np.arange(100), 1, np.random.default_rng(0)):
        polyp = trial.recording.polyp
        trial = trial._replace(recording=trial.recording.without("confidence"))
        found = hard.grouper.count(trial.recording.boxes, trial.embeddings, SHARE).detections
        pairs += zip(
            found.probability, polyp[found.rows[:, 0]] == polyp[found.rows[:, 1]], strict=True
        )
    table = pd.DataFrame(pairs, columns=["said", "true"])
    bins = table.groupby(pd.cut(table["said"], [0, 0.1, 0.5, 0.9, 1]), observed=False)
    means = bins.mean()
    assert means["true"].is_monotonic_increasing
    assert np.average((means["said"] - means["true"]).abs(), weights=bins.size()) < 0.03
    assert 0.25 <= expit(hard.grouper.rule.threshold(SHARE, given=False)) < 0.99


def test_embeddings_that_say_nothing_give_a_grouper_that_merges_little():
    useless = {"noise": 50.0}
    grouper = fitted(world(1, [2] * 8, **useless).without("confidence")).grouper
    for kind in (World.as_boxes, World.as_marks):
        assert figures(grouper, kind(world(2, [3] * 40, **useless)))["polyps_hidden"] <= SHARE


def test_nothing_that_counts_a_fold_has_learned_from_it(fit):
    """A fold's rows are given other embeddings. Its own site stays, and the other folds' move."""
    held, examples = fit.folds[0].patients, fit.examples
    is_held = np.isin(examples.patient, held)
    spoilt = replace(
        examples,
        embeddings=examples.embeddings + 5 * examples.embeddings.new_tensor(is_held)[:, None],
    )
    sites = [
        [
            fold.grouper.site.centre
            for fold in replace(fit, examples=own).with_site(lambda _, e: fit_site(e, 2)).folds
        ]
        for own in (examples, spoilt)
    ]
    assert [a.equal(b) for a, b in zip(*sites, strict=True)][:3] == [True, False, False]

    def relabelled(trial):
        polyp = np.where(is_held[trial.recording.rows], 0, trial.recording.polyp)
        return trial._replace(recording=trial.recording._replace(polyp=polyp))

    folds = [fold._replace(trials=list(map(relabelled, fold.trials))) for fold in fit.folds]
    plain, wrong = (own.with_likeness() for own in (fit, CrossFit(examples, fit.grouper, folds)))
    assert wrong.folds[0].grouper.rule.links == plain.folds[0].grouper.rule.links
    assert wrong.grouper.rule.links != plain.grouper.rule.links


def test_a_polyp_that_a_wrong_link_hides_counts_against_the_promise(fit):
    examples = (
        new := world(7, [2], passages=1).at(range(8)).as_boxes().assign(x_min=0.0, y_min=0.0)
    ).examples()
    trial = Trial(Recording(np.arange(8), examples.boxes, examples.polyp), 0, new.embeddings)
    careless = replace(
        fit.grouper, rule=replace(fit.grouper.rule, links=Weights({"constant": 9.0}))
    )
    assert (losses(trial, careless).hidden == 1).all()
    assert losses(trial, fit.grouper).hidden[0] == 0


def test_a_smaller_share_or_fewer_polyps_give_a_higher_threshold(hard):
    found = [losses(trial, fold.grouper) for fold in hard.folds for trial in fold.trials]
    few, many = (
        replace(
            hard.grouper.rule, thresholds=fit_thresholds(list(filter(None, found)), n, UNFITTED)
        )
        for n in (6, 600)
    )
    assert few.threshold(0, given=True) > many.threshold(0, given=True)
    assert many.threshold(0, given=True) > many.threshold(0.1, given=True)
    assert min(many.threshold(0.5, given=kind) for kind in (False, True)) >= -1.1


@pytest.mark.parametrize(("polyps", "falls"), [([1] * 12, False), ([2] * 12, True)])
def test_a_threshold_falls_only_where_patients_have_several_polyps(fit, polyps, falls):
    start = replace(fit.grouper, rule=replace(fit.grouper.rule, thresholds=(Threshold(0, 7, 7),)))
    examples = replace(world(3, polyps).examples(), recordings=36)
    rule = CrossFit.of(examples, start, np.random.default_rng(0)).with_thresholds().grouper.rule
    assert (rule.threshold(0.02, given=False) < 7) == falls


def test_detections_stand_in_for_polyps_and_false_alarms_do_not(fit):
    new = world(7, [2] * 3, alarms=5)
    unknown = replace(new.assign(polyp_id="?").as_boxes().examples(), is_guessed=True).guessed(
        fit.grouper
    )
    assert np.unique(unknown.polyp, return_counts=True)[1].tolist() == [4] * 12
    assert unknown.polyps_per_patient().tolist() == [1] * 3


def test_two_examinations_of_one_person_lie_in_one_fold():
    examples = world(3, [1] * 8).examples()
    person = np.array([0, 1, 2, 3, 0, 1, 4, 0])
    folds = replace(examples, person=person).dealt(3, np.random.default_rng(0))
    assert sorted(np.concatenate(folds)) == list(range(8))
    assert sum(len(set(person[fold])) for fold in folds) == 5

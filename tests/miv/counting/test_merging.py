import importlib.util
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from miv.counting.boxes import Boxes
from miv.counting.evidence import gather_evidence
from miv.counting.fitting.examinations import Simulated
from miv.counting.fitting.figures import Scored, tally
from miv.counting.fitting.promise import operating_points, standard_error
from miv.counting.groupwise import LearnedLinkage, Similarities, Terms
from miv.counting.merging import Brevity, agglomerate
from miv.counting.pairwise import CompleteLinkage, score_pairs
from miv.counting.thresholds import Scoring, point_for
from miv.heads.paper import PaperHead
from miv.heads.platt import PlattScaling
from miv.heads.scoring import score_bag
from miv.heads.stack import HeadStack
from miv.settings import HeadSettings, TransformSettings
from tests.miv.counting.world import BOX


def by_pairs(score, crowding=0.0):
    return agglomerate(
        CompleteLinkage(score, np.zeros(score.shape, bool)), score, crowding=crowding
    )


def examinations(seed, count=150):
    rng, made = np.random.default_rng(seed), []
    for patient in range(count):
        polyps = rng.integers(1, 6)
        polyp = np.arange(polyps).repeat(rng.integers(1, 4, polyps))
        noise = rng.normal(size=(len(polyp), len(polyp)))
        score = 4 * (polyp == polyp[:, None]) + noise + noise.T
        made.append(Scored(Simulated(None, polyp, patient, "whole", False), score, by_pairs(score)))
    return made


def shares_at(made, threshold):
    """The share hidden among patients with several polyps, and the share of duplicates found."""
    each = pd.DataFrame([one.tally(threshold) for one in made])
    several = each.query("polyps > 1").sum()
    return several["hidden"] / several["polyps"], each["found"].sum() / each["duplicates"].sum()


def test_a_doubtful_detection_does_not_chain_two_others():
    score = np.array([[0, 5, -5], [5, 0, 4], [-5, 4, 0.0]])
    a, b, c = by_pairs(score).groups(threshold=0)
    assert a == b != c


@given(st.integers(0, 999), st.floats(-3, 6))
def test_every_pair_in_a_group_reaches_the_threshold(seed, threshold):
    score = examinations(seed, 1)[0].score
    group = by_pairs(score).groups(threshold)
    together = [(a, b) for a, b in combinations(range(len(score)), 2) if group[a] == group[b]]
    assert all(score[pair] >= threshold - 1e-8 for pair in together)


def test_a_polyp_is_hidden_only_if_no_group_is_left_for_it():
    polyp = np.array([0, 0, 1, 2])
    assert tally(polyp, np.array([0, 1, 1, 2])).hidden == 0
    assert tally(polyp, np.array([0, 1, 2, 2])).hidden == 1


def test_the_figures_agree_with_the_shared_scorer(shared, tmp_path):
    specification = importlib.util.spec_from_file_location("exams", shared / "tools" / "exams.py")
    exams = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(exams)
    made, detections, pairs = examinations(0, 40), [], []
    for number, (examination, score, merges) in enumerate(made):
        polyp, group = examination.polyp, merges.groups(1.0)
        detections += [(number, d, polyp[d], group[d]) for d in range(len(polyp))]
        pairs += [(number, a, b, score[a, b]) for a, b in combinations(range(len(polyp)), 2)]
    table = pd.DataFrame(detections, columns=["patient_id", "detection_id", "polyp", "group_id"])
    table.drop(columns="group_id").to_csv(tmp_path / "truth.csv", index=False)
    table.to_csv(tmp_path / "groups.csv", index=False)
    columns = ["patient_id", "detection_a", "detection_b", "probability"]
    pd.DataFrame(pairs, columns=columns).to_csv(tmp_path / "pairs.csv", index=False)
    total, theirs = (
        pd.DataFrame([o.tally(1.0) for o in made]).sum(),
        exams.score(tmp_path, tmp_path),
    )
    ours = {
        "polyps_hidden": total["hidden"] / total["polyps"],
        "duplicates_found": total["found"] / total["duplicates"],
    }
    assert ours["polyps_hidden"] > 0
    assert ours == pytest.approx({name: theirs[name] for name in ours}, abs=6e-4)


def test_calibration_recovers_known_odds_and_never_reverses_the_order():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=20_000)
    labels = rng.random(len(scores)) < PlattScaling(2, -1)(scores)
    fitted = PlattScaling.fit(labels, scores)
    assert (fitted.slope, fitted.intercept) == pytest.approx((2, -1), abs=0.1)
    assert PlattScaling.fit(~labels, scores).slope > 0


@pytest.mark.parametrize(("pooling", "heads"), [("max", None), ("vema", 2), ("dba_l1", 4)])
def test_a_pair_score_is_the_mean_of_both_directions(pooling, heads):
    rng = np.random.default_rng(0)
    head = PaperHead(
        HeadStack.initial(HeadSettings(pooling, heads, TransformSettings(32)), 12, rng)
    )
    detections = np.split(rng.permutation(60), np.cumsum([1, 3, 2, 4] * 5))
    embeddings = torch.tensor(rng.normal(size=(60, 12)), dtype=torch.float32)
    scored = score_pairs(head, embeddings, detections)

    def directed(a, b):
        bags = (embeddings[np.r_[query, detections[b]]] for query in detections[a])
        return np.mean([score_bag(head, bag).logit for bag in bags])

    for a, b in [(0, 1), (2, 20), (19, 3)]:
        assert scored[a, b] == pytest.approx((directed(a, b) + directed(b, a)) / 2, abs=1e-4)


@pytest.mark.parametrize("share", [0, 0.02, 0.1])
def test_the_threshold_is_the_lowest_that_hides_no_more_than_asked(share):
    made = examinations(0)
    points = operating_points(made, margin=0, patients=0)
    point = point_for(points, share)
    assert shares_at(made, point.threshold) == point[2:]
    assert share - 0.003 <= point.polyps_hidden <= share
    bold, chosen, cautious = Scoring(points, PlattScaling(1, 0)).thresholds(share)
    assert bold < chosen <= cautious


def test_fewer_polyps_get_a_wider_margin_and_their_figures_follow_it():
    made = examinations(0)
    few, many = (
        point_for(operating_points(made, margin=standard_error(made, n), patients=0), 0.02)
        for n in (10, 999)
    )
    assert few.threshold > many.threshold
    assert shares_at(made, few.threshold) == few[2:]


def test_with_enough_patients_the_threshold_meets_the_conformal_bound():
    share, made = 0.02, [one for one in examinations(0) if one.polyps > 1]
    n = len(made)

    def bound(threshold):
        return (sum(one.tally(threshold).hidden / one.polyps for one in made) + 1) / (n + 1)

    threshold = point_for(operating_points(made, margin=0, patients=n), share).threshold
    estimate = point_for(operating_points(made, margin=0, patients=0), share).threshold
    assert bound(threshold) <= share < bound(estimate)


def test_among_many_groups_a_merge_needs_more_evidence():
    def groups(size):
        score = np.full((size, size), -9.0)
        score[0, 1] = score[1, 0] = 1
        return len(set(by_pairs(score, crowding=0.7).groups(0)))

    assert (groups(3), groups(30)) == (2, 30)


@pytest.mark.parametrize("is_timed", [False, True])
def test_among_small_groups_a_merge_needs_more_evidence(is_timed):
    def groups(frames):
        score = np.array([[0, 1.0], [1.0, 0]])
        linkage = CompleteLinkage(score, np.zeros((2, 2), bool))
        return len(
            set(
                agglomerate(linkage, score, crowding=0, brevity=Brevity(frames, is_timed)).groups(0)
            )
        )

    assert (groups(frames=4), groups(frames=20)) == (2, 1)


@given(st.integers(0, 999))
def test_merged_groups_score_as_if_they_had_been_one_detection(seed):
    rng = np.random.default_rng(seed)
    unit = normalize(torch.tensor(rng.normal(size=(2, 12, 5))), dim=-1).numpy()
    segments = rng.choice(["", "caecum", "rectum"], 12)
    frames = pd.DataFrame({"frame": range(12), "segment": segments, **BOX})
    boxes = Boxes.of(frames.assign(time_seconds=np.arange(12) * 30.0))
    weights = Terms(*rng.normal(size=len(Terms._fields)))

    def linkage(*cuts):
        detections = np.split(np.arange(12), cuts)
        return LearnedLinkage(
            Similarities.of(unit, np.diff([0, *cuts, 12])),
            gather_evidence(boxes, detections, most=8),
            weights,
        )

    merged = linkage(2, 5, 9)
    merged.join(0, 1)
    np.testing.assert_allclose(
        merged.scores(np.array([0]))[0, 2:], linkage(5, 9).scores(np.array([0]))[0, 1:]
    )

import importlib.util
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from miv.counting.grouping import Dendrogram, ScoredExamination, counting_figures, tally
from miv.counting.pairs import score_pairs

from miv.counting.patient import subsample_detections
from miv.counting.thresholds import operating_points, point_for, safety_margin, thresholds_for
from miv.heads.paper import PaperHead
from miv.heads.platt import PlattScaling
from miv.heads.scoring import score_bag
from miv.heads.stack import HeadStack
from miv.review.decisions import apply_decisions
from miv.settings import HeadSettings, TransformSettings
from storage import InputError


def examinations(seed, count=150):
    rng, made = np.random.default_rng(seed), []
    for _ in range(count):
        polyps = rng.integers(1, 6)
        polyp = np.arange(polyps).repeat(rng.integers(1, 4, polyps))
        noise = rng.normal(size=(len(polyp), len(polyp)))
        made.append(ScoredExamination(polyp, 4 * (polyp == polyp[:, None]) + noise + noise.T))
    return made


def test_a_doubtful_detection_does_not_chain_two_others():
    score = np.array([[0, 5, -5], [5, 0, 4], [-5, 4, 0.0]])
    a, b, c = Dendrogram(score).groups(threshold=0)
    assert a == b != c


@given(st.integers(0, 999), st.floats(-3, 6))
def test_every_pair_in_a_group_reaches_the_threshold(seed, threshold):
    score = examinations(seed, 1)[0].score
    group = Dendrogram(score).groups(threshold)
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
    for number, (polyp, score) in enumerate(made):
        group = Dendrogram(score).groups(1.0)
        detections += [(number, d, polyp[d], group[d]) for d in range(len(polyp))]
        pairs += [(number, a, b, score[a, b]) for a, b in combinations(range(len(polyp)), 2)]
    table = pd.DataFrame(detections, columns=["patient_id", "detection_id", "polyp", "group_id"])
    table.drop(columns="group_id").to_csv(tmp_path / "truth.csv", index=False)
    table.to_csv(tmp_path / "groups.csv", index=False)
    columns = ["patient_id", "detection_a", "detection_b", "probability"]
    pd.DataFrame(pairs, columns=columns).to_csv(tmp_path / "pairs.csv", index=False)
    ours, theirs = counting_figures(made, 1.0), exams.score(tmp_path, tmp_path)
    assert ours["polyps_hidden"] > 0
    assert ours == pytest.approx({name: theirs[name] for name in ours}, abs=6e-4)


@pytest.mark.parametrize("share", [0, 0.02, 0.1])
def test_the_threshold_is_the_lowest_that_hides_no_more_than_asked(share):
    made = examinations(0)
    points = operating_points(made)
    point = point_for(points, share)
    figures = counting_figures(made, point.threshold)
    assert share - 0.003 <= figures["polyps_hidden"] == point.polyps_hidden <= share
    assert figures["duplicates_found"] == point.duplicates_found
    bold, chosen, cautious = thresholds_for(points, share)
    assert bold < chosen <= cautious


def test_fewer_polyps_get_a_wider_margin_and_their_figures_follow_it():
    made = examinations(0)
    few, many = (point_for(operating_points(made, safety_margin(made, n)), 0.02) for n in (10, 999))
    assert few.threshold > many.threshold > point_for(operating_points(made), 0.02).threshold
    figures = counting_figures(made, few.threshold)
    assert (figures["polyps_hidden"], figures["duplicates_found"]) == few[2:]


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
    embeddings[detections[1][2]] = embeddings[detections[19][1]]
    scored = score_pairs(head, embeddings, detections)

    def directed(a, b):
        bags = (embeddings[np.r_[query, detections[b]]] for query in detections[a])
        return np.mean([score_bag(head, bag).logit for bag in bags])

    for a, b in [(0, 1), (2, 20), (19, 3)]:
        assert scored.score[a, b] == pytest.approx((directed(a, b) + directed(b, a)) / 2, abs=1e-4)
    assert (scored.best_member[1, 19], scored.best_member[19, 1]) == (2, 1)


def test_a_long_detection_is_subsampled_to_eight_evenly_spaced_frames():
    frames = pd.DataFrame(
        {"patient_id": "p", "detection_id": ["a"] * 701 + ["b"], "frame": range(702)}
    )
    sampled = subsample_detections(frames)
    assert sampled["frame"].tolist() == [*range(0, 701, 100), 701]
    assert sampled["detection_frames"].tolist() == [701] * 8 + [1]


GROUPS = pd.DataFrame(
    {"patient_id": list("pppqr"), "detection_id": list("abcaa"), "group_id": [1, 1, 2, 1, 1]}
)
FRAMES = GROUPS.drop(columns="group_id").merge(
    pd.DataFrame({"frame": [7, 8], "path": "x"}), how="cross"
)


def decided(groups):
    patients = [("p", False, groups), ("q", True, [["a"]]), ("r", False, [["a"]])]
    return {"patients": [{"patient_id": p, "confirmed": c, "groups": g} for p, c, g in patients]}


def test_only_reviewed_patients_enter_the_next_cohort():
    reviewed = apply_decisions(decided([["a"], ["b", "c"]]), GROUPS, FRAMES, source="d.json")
    assert reviewed.counts["review"].tolist() == ["corrected", "confirmed", "not reviewed"]
    assert set(reviewed.cohort["patient_id"]) == {"p", "q"}
    merged = reviewed.cohort.query("polyp_id == 2")[["frame", "detection_id", "detection_frame"]]
    assert merged.to_numpy().tolist() == [[1, "b", 7], [2, "b", 8], [3, "c", 7], [4, "c", 8]]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([["a", "b"]], "detection c of patient p is in no group"),
        ([["a", "b"], ["b", "c"]], "detection b of patient p is unknown, or in two groups"),
        (3, "damaged"),
    ],
)
def test_decisions_must_place_every_detection_once(groups, message):
    with pytest.raises(InputError, match=message):
        apply_decisions(decided(groups), GROUPS, FRAMES, source="d.json")

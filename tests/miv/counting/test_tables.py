"""Counting one patient, from rows and embeddings to the tables."""

import numpy as np
import pandas as pd
import pytest
import torch

from miv.counting.tables import compared_rows, needed_embeddings, polyps_table
from tests.miv.counting.world import BOX, ELSEWHERE, WIDTH, World, counted, figures, plain, world

WAYS = pytest.mark.parametrize("way", ["learned", "pairs"])


def as_boxes(new):
    return World(new.frames.assign(detection_id=""), new.embeddings)


def with_rows(new, rows, embeddings):
    frames = pd.concat([new.frames.assign(frame_is_blank=False), rows], ignore_index=True)
    return World(frames, torch.cat([new.embeddings, embeddings]))


@pytest.mark.parametrize("lacking", [[], BOX, ["time_seconds"], [*BOX, "time_seconds"]])
def test_boxes_become_the_true_detections_and_polyps(matcher, lacking):
    new = world(7, [4], passages=3, length=6, noise=0.4).without(*lacking)
    (tables,) = counted(matcher, as_boxes(new))
    found = tables.frames.sort_index()
    assert found.groupby("detection_id")["polyp_id"].nunique().max() == 1
    assert tables.counts.loc[0, ["detections", "polyps"]].tolist() == [12, 4]
    assert found.sort_values("frame")["detection_id"].unique().tolist()[:3] == ["d1", "d2", "d3"]
    polyps = polyps_table(tables.frames)
    assert polyps[["detections", "boxes"]].to_numpy().tolist() == [[3, 18]] * 4
    best = found.set_index("frame").loc[polyps["best_frame"], "group_id"]
    assert best.tolist() == polyps["group_id"].tolist()


@pytest.mark.parametrize(("passages", "length"), [(5, 11), (11, 5), (27, 2), (55, 1)])
def test_one_polyp_is_one_however_often_it_is_seen(matcher, passages, length):
    assert figures(matcher, plain(7, [1] * 5, passages=passages, length=length))["exact"] == 1


@WAYS
def test_two_boxes_in_one_frame_are_never_one_polyp(matchers, way):
    new = world(7, [1], passages=2)
    beside = new.frames.assign(x_min=60.0, x_max=90.0, frame_is_blank=False, polyp_id="other")
    (tables,) = counted(matchers[way], as_boxes(with_rows(new, beside, new.embeddings)), 0.5)
    assert (tables.frames.groupby("frame")["group_id"].nunique() == 2).all()
    assert tables.counts.loc[0, "polyps_low"] == 2
    assert tables.group_pairs["apart"].any()


@WAYS
@pytest.mark.parametrize(("is_blank", "copies"), [(True, 2), (True, 9), (False, 1)])
def test_blank_or_shared_frames_join_no_polyps(matchers, way, is_blank, copies):
    new = plain(7, [3], passages=1)
    added = pd.concat([new.frames.drop_duplicates("detection_id")] * copies, ignore_index=True)
    names = [f"noise {n}" for n in added.index] if is_blank else "shared"
    added = added.assign(
        frame=added["frame"] + 50 + added.index, frame_hash=names, frame_is_blank=is_blank
    )
    spoilt = with_rows(new, added, 5 * ELSEWHERE.expand(len(added), -1))
    (before,), (after,) = counted(matchers[way], new), counted(matchers[way], spoilt)
    assert after.counts.loc[0, "polyps"] == 3
    np.testing.assert_allclose(after.pairs["probability"], before.pairs["probability"], atol=1e-5)


def test_a_detection_of_blank_frames_is_kept_and_matches_nothing(matcher):
    new = plain(7, [1])
    blank = new.frames[:2].assign(detection_id=["x", "y"], frame_hash="black", frame_is_blank=True)
    (tables,) = counted(matcher, with_rows(new, blank, new.embeddings[:2]))
    assert tables.groups["group_id"].tolist() == [1, 1, 2, 3]
    assert (tables.pairs["probability"] > 0).tolist() == [True] + [False] * 5


def test_another_segment_or_a_long_gap_makes_a_merge_doubtful_and_not_impossible(matcher):
    new = world(7, [1], noise=0.3)
    later = new.frames["detection_id"] == "0-1"

    def count(**columns):
        (tables,) = counted(matcher, World(new.frames.assign(**columns), new.embeddings))
        return tables.pairs["probability"][0], tables.counts["polyps"][0]

    near, far = count(), count(segment=np.where(later, "rectum", "caecum"))
    assert far[0] < near[0]
    assert near[1] == far[1] == count(time_seconds=later * 40_000.0)[1] == 1


@pytest.mark.parametrize(("way", "step"), [("pairs", 30), ("learned", 70)])
def test_a_long_detection_is_subsampled_evenly(matchers, way, step):
    frames = pd.DataFrame({"detection_id": ["a"] * 211 + ["b"], "frame": range(212)})
    assert sorted(compared_rows(frames, matchers[way][1])) == [*range(0, 211, step), 211]


def thinned(matcher, new):
    """Count from only the embeddings that are asked for. Return the groups, and which those are."""
    needed = needed_embeddings(new.frames, matcher[1], lambda places: new.embeddings[places])
    (tables,) = counted(matcher, World(new.frames, needed))
    return tables.frames.sort_index()["group_id"].tolist(), needed.any(1).numpy()


@pytest.mark.parametrize("lacking", [[], BOX])
def test_a_third_of_a_long_run_is_encoded_and_a_jump_to_another_polyp_is_found(matcher, lacking):
    new = as_boxes(world(7, [2], passages=1, length=50, noise=0.4)).without(*lacking)
    new.frames[["frame", "time_seconds"]] = np.arange(100)[:, None] * [1, 0.25]
    groups, is_encoded = thinned(matcher, new)
    assert groups == [1] * 50 + [2] * 50
    assert is_encoded.sum() <= 36


def test_a_box_that_lies_elsewhere_than_its_key_frames_is_encoded(matcher):
    new, other = as_boxes(world(7, [1], passages=1, length=10, noise=0.4)), world(8, [1])
    new.frames.loc[4, ["x_min", "x_max"]] = 60.0, 90.0
    new.embeddings[4] = other.embeddings[0]
    assert np.flatnonzero(thinned(matcher, new)[1]).tolist() == [0, 3, 4, 6, 9]


def test_detections_without_a_box_are_compared_by_their_frames_alone(matcher):
    new = world(7, [5], passages=1)
    is_bare = new.frames["polyp_id"].isin(["00", "01"]).to_numpy(copy=True)
    new.frames.loc[is_bare, list(BOX)] = np.nan
    new.embeddings[is_bare, WIDTH:] = 3 * ELSEWHERE[WIDTH:]  # What all whole frames share as crops.
    assert counted(matcher, new)[0].counts.loc[0, "polyps"] == 5


def test_a_pair_names_its_two_most_similar_frames(matcher):
    new = plain(7, [1], length=4)
    new.embeddings[6] = new.embeddings[1]
    (tables,) = counted(matcher, new)
    assert tables.pairs.loc[0, ["frame_a", "frame_b"]].tolist() == [1, 1002]


def test_more_detections_than_one_block_are_grouped_in_blocks(matcher, monkeypatch):
    monkeypatch.setattr("miv.counting.patient.MAX_DETECTIONS", 40)
    monkeypatch.setattr("miv.counting.tables.MAX_DETECTIONS", 40)
    (tables,) = counted(matcher, as_boxes(world(7, [4], passages=25, noise=0.4)))
    assert tables.counts.loc[0, ["detections", "polyps"]].tolist() == [100, 4]
    assert tables.frames.groupby("group_id")["polyp_id"].nunique().max() == 1
    assert len(tables.merges) == 96
    assert len(tables.pairs) < 100 * 99 / 2


@pytest.mark.parametrize(
    ("numbers", "is_used"),
    [
        ([900, 901, 902, 904, 905, 906], True),
        ([1, 2, 3, 1, 2, 3], False),
        ([900, 901, 903, 900, 901, 903], False),
        ([1, 2, 3, 5, 6, 7], False),
        ([900, 901, 902, 903, 904, 905], False),
    ],
)
def test_given_detections_follow_each_other_only_if_numbered_as_a_recording(
    matcher, numbers, is_used
):
    def probability(numbers):
        new = plain(3, [1], noise=2.0)
        (tables,) = counted(matcher, World(new.frames.assign(frame=numbers), new.embeddings))
        return tables.pairs.loc[0, "probability"]

    restarted = probability([0, 1, 2, 0, 1, 2])
    assert probability(numbers) > restarted if is_used else probability(numbers) == restarted

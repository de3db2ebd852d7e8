"""Counting one patient, from rows and embeddings to the tables, with the default share."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from miv.clinic.counting.evidence import Groups
from miv.clinic.counting.grouper import needed_rows
from miv.clinic.counting.grouping import ALL_PAIRS, Grouping
from miv.clinic.counting.rule import Weights
from storage.tables.boxes import Boxes, rows_by_label
from tests.miv.clinic.counting.world import (
    CORNERS,
    ELSEWHERE,
    WIDTH,
    World,
    counted,
    figures,
    polyps_in,
    world,
)


def partition(tables, polyps=slice(None)):
    frames = tables.frames.sort_index()[polyps]
    return pd.factorize(frames["group_id"])[0].tolist()


def probability(grouper, new):
    return counted(grouper, new).pairs["probability"].iloc[0]


@pytest.mark.parametrize("lacking", [[], CORNERS, ["time_seconds"], [*CORNERS, "time_seconds"]])
def test_boxes_become_the_true_detections_and_polyps(grouper, lacking):
    tables = counted(grouper, world(7, [4], passages=3, length=6).without(*lacking).as_boxes())
    found = tables.frames.sort_index()
    assert found.groupby("group_id")["polyp_id"].nunique().max() == 1
    assert tables.counts.loc[0, ["detections", "polyps", "groups"]].tolist() == [12, 4, 4]
    assert found.sort_values("frame")["detection_id"].unique().tolist()[:3] == ["d1", "d2", "d3"]
    assert tables.polyps[["detections", "boxes"]].to_numpy().tolist() == [[3, 18]] * 4
    best = found.set_index("frame").loc[tables.polyps["best_frame"], "group_id"]
    assert best.tolist() == tables.polyps["group_id"].tolist()


@pytest.mark.parametrize(("passages", "length"), [(5, 11), (11, 5), (27, 2), (55, 1)])
def test_one_polyp_is_one_however_often_it_is_seen(grouper, passages, length):
    new = world(7, [1] * 5, passages=passages, length=length).as_marks()
    assert figures(grouper, new)["exact_count_rate"] == 1


def test_false_alarms_keep_their_rows_and_are_not_counted(grouper):
    tables = counted(grouper, world(7, [3], alarms=40).as_boxes())
    counts, is_true = (
        tables.counts.iloc[0],
        tables.frames.groupby("group_id")["polyp_id"].first() != "",
    )
    assert counts[["polyps", "groups"]].tolist() == [3, 43]
    assert (tables.polyps["p_polyp"] >= 0.5).tolist() == is_true.tolist()
    assert counts["polyps_low"] <= 3 <= counts["polyps_high"] < 8


def test_flags_of_one_frame_change_nothing_about_the_other_groups(grouper):
    polyps, flags = world(7, [16], passages=3, length=2), world(8, [0], alarms=20)
    flags = flags[~flags.frames.duplicated("detection_id").to_numpy()]
    for lacking in ([], ["confidence"]):
        before, after = (
            counted(grouper, new.without(*lacking).as_boxes()) for new in (polyps, polyps + flags)
        )
        assert partition(before) == partition(after, slice(96)) == np.arange(16).repeat(6).tolist()


def test_two_brief_polyps_beside_a_long_one_stay_three(grouper):
    def trial(seed):
        brief = world(seed, [2], passages=1, length=1).at([20_000, 30_000])
        brief = brief.assign(polyp_id=["a", "b"])
        return (world(100 + seed, [1], passages=4, length=8) + brief).as_boxes()

    assert [polyps_in(grouper, trial(seed).without("confidence")) for seed in range(20)] == [3] * 20


@pytest.mark.parametrize("place", [13, 14, 15])
def test_a_polyp_that_shows_for_one_frame_within_anothers_run_is_not_swallowed(fit, place):
    long, brief = world(7, [1], passages=1, length=30), world(8, [1], passages=1, length=1)
    brief = brief.assign(**long.frames.loc[0, CORNERS] + 20, confidence=0.9)  # The boxes overlap.
    new = (long[:place] + brief + long[place:]).at(range(31)).as_boxes()
    assert polyps_in(fit.grouper, new) == 2


def test_a_box_inside_another_is_the_same_polyp(grouper):
    new = world(7, [1], passages=2).as_boxes()
    inside = new[[1, 5]]
    inside = inside.assign(x_max=inside.frames["x_min"] + 15, y_max=inside.frames["y_min"] + 15)
    inside.embeddings[:, WIDTH:] += torch.randn(
        2, WIDTH, generator=torch.Generator().manual_seed(0)
    )
    counts = counted(grouper, new + inside).counts
    assert counts.loc[0, ["polyps", "polyps_high", "groups"]].tolist() == [1, 1, 1]


def test_separate_boxes_in_one_frame_are_never_one_polyp(grouper):
    new = world(7, [1], passages=2).as_boxes()
    tables = counted(grouper, new + new.assign(x_min=160.0, x_max=190.0))
    assert (tables.frames.groupby("frame")["group_id"].nunique() == 2).all()
    assert tables.counts.loc[0, "polyps"] == 2
    group = tables.groups.set_index("detection_id")["group_id"]
    a, b = (tables.pairs[f"detection_{side}"].map(group) for side in "ab")
    assert (
        (tables.pairs["probability"] == 0).sum() == (tables.likeness["likeness"] == 0.5).sum() == 2
    )
    assert (a != b)[tables.pairs["probability"] == 0].all()


@pytest.mark.parametrize(("is_blank", "copies"), [(True, 2), (True, 9), (False, 1)])
def test_blank_or_shared_frames_join_no_polyps(grouper, is_blank, copies):
    new = world(7, [3], passages=1).as_marks()
    added = pd.concat([new.frames.drop_duplicates("detection_id")] * copies, ignore_index=True)
    names = [f"noise {n}" for n in added.index] if is_blank else "shared"
    added = added.assign(
        frame=added["frame"] + 50 + added.index, frame_hash=names, frame_is_blank=is_blank
    )
    spoilt = new + World(added, torch.zeros(len(added), 2 * WIDTH))
    assert needed_rows(Boxes.of(spoilt.frames)).tolist() == list(range(12))
    before, after = counted(grouper, new), counted(grouper, spoilt)
    assert after.counts.loc[0, "polyps"] == 3
    np.testing.assert_allclose(after.pairs["probability"], before.pairs["probability"], atol=1e-5)


@pytest.mark.parametrize("lacking", [[], ["confidence"]])
def test_a_lone_blank_frame_keeps_its_row_and_is_no_polyp(grouper, lacking):
    new = world(7, [1]).without(*lacking).as_boxes()
    blank = World(
        new.frames[:1].assign(frame_hash="black", frame_is_blank=True), 0 * new.embeddings[:1]
    )
    tables = counted(grouper, new + blank.at([5000]))
    assert tables.counts.loc[0, ["polyps", "polyps_high", "groups"]].tolist() == [1, 1, 2]
    assert (tables.pairs["probability"] > 0).tolist() == [True, False, False]
    assert counted(grouper, blank).counts.loc[0, ["polyps", "groups"]].tolist() == [0, 1]


def test_without_confidences_every_group_is_a_persons_mark(grouper):
    tables = counted(grouper, world(7, [2], alarms=3).without("confidence").as_boxes())
    assert tables.counts.loc[0, "polyps"] == tables.counts.loc[0, "groups"] > 2
    assert set(tables.polyps["p_polyp"]) == {1}


def test_confidences_in_per_cent_mean_the_same(grouper):
    new = world(7, [2], alarms=3).as_boxes()
    percent = new.assign(confidence=100 * new.frames["confidence"])
    np.testing.assert_allclose(
        *(counted(grouper, own).polyps["p_polyp"] for own in (new, percent)), atol=2e-4
    )


def test_the_crop_counts_for_less_in_frames_unlike_the_training_frames(grouper):
    false = world(7, [1], passages=1, length=6).assign(confidence=0.9).as_boxes()
    false.embeddings[:, WIDTH:] -= 3 * grouper.site.probe["weights"].sign()
    blind = replace(grouper, rule=replace(grouper.rule, polyps=Weights(grouper.rule.polyps.plain)))
    looks = grouper.looks(Boxes.of(false.frames), false.embeddings)
    assert looks.probe.max() < -5
    assert looks.trust.max() == 0
    assert polyps_in(grouper, false) == polyps_in(blind, false) == 1


@pytest.mark.parametrize("grouper", ["built-in"], indirect=True)
def test_another_segment_or_a_long_gap_makes_a_merge_doubtful_and_not_impossible(grouper):
    new = world(7, [1], noise=0.5).without("confidence")
    later = new.frames["detection_id"] == "0-1"
    for far in (
        new.assign(segment=np.where(later, "rectum", "caecum")),
        new.assign(time_seconds=later * 40_000.0),
    ):
        assert probability(grouper, far) < probability(grouper, new)
        assert polyps_in(grouper, far) == 1


def test_an_unknown_time_is_no_evidence_and_not_a_gap_of_nothing(grouper):
    new = world(7, [3], passages=1).without("confidence")
    is_first = new.frames["polyp_id"] == "00"
    unknown = probability(
        grouper, new.assign(time_seconds=new.frames["time_seconds"].mask(is_first))
    )
    assert unknown == pytest.approx(probability(grouper, new.without("time_seconds")))
    assert unknown < probability(grouper, new.assign(time_seconds=np.arange(12.0)))


def test_the_numbers_of_given_detections_frames_say_nothing_of_their_order(grouper):
    new = world(3, [1], length=3, noise=2.0).as_marks()
    numberings = ([900, 901, 902, 904, 905, 906], [1, 2, 3, 4, 5, 6], [0, 1, 2, 0, 1, 2])
    assert len({probability(grouper, new.assign(frame=numbers)) for numbers in numberings}) == 1


def test_a_long_given_detection_is_subsampled_evenly_and_every_box_is_read():
    frames = pd.DataFrame({"detection_id": ["a"] * 211 + ["b"], "frame": range(212)})
    assert needed_rows(Boxes.of(frames)).tolist() == [0, 70, 140, 210, 211]
    assert len(needed_rows(Boxes.of(frames.assign(detection_id="")))) == 212


def test_detections_without_a_box_are_compared_by_their_frames_alone(grouper):
    new = world(7, [5], passages=1).without("confidence")
    is_bare = new.frames["polyp_id"].isin(["00", "01"]).to_numpy(copy=True)
    new.frames.loc[is_bare, CORNERS] = np.nan
    new.embeddings[is_bare, WIDTH:] = 3 * ELSEWHERE[WIDTH:]  # What all whole frames share as crops.
    assert polyps_in(grouper, new) == 5


def test_likeness_leaves_out_the_doubt_that_both_are_polyps(grouper):
    sure, unsure = (counted(grouper, world(7, [1]).assign(confidence=own)) for own in (0.95, 0.01))
    assert unsure.pairs["probability"][0] < sure.pairs["probability"][0]
    assert unsure.likeness["likeness"][0] == pytest.approx(sure.likeness["likeness"][0])


def test_among_thousands_of_detections_a_polyp_is_counted_once(fit):
    """Each polyp is seen from two sides, whose detections are all of each other's nearest."""
    new = world(7, [2], passages=1100, length=1).without("confidence").as_boxes()
    sides = torch.randn(4, 2 * WIDTH, generator=torch.Generator().manual_seed(0))
    new.embeddings += 0.5 * sides.repeat_interleave(550, dim=0)
    tables = counted(fit.grouper, new)
    assert tables.counts.loc[0, ["detections", "polyps"]].tolist() == [2200, 2]
    assert tables.frames.groupby("group_id")["polyp_id"].nunique().max() == 1
    assert tables.counts.loc[0, "groups"] == 2
    assert len(tables.pairs) < 2200 * 20 < 2200 * ALL_PAIRS / 2


def test_a_growing_group_is_scored_against_a_bounded_number_of_others(fit):
    new, sizes = world(7, [1], passages=900, length=1), []
    boxes = Boxes.of(new.frames)
    groups = Groups(boxes, fit.grouper.looks(boxes, new.embeddings), rows_by_label(boxes.detection))

    def scoring(group, pairs):  # The larger a group, the sooner it merges.
        sizes.append(len(pairs.groups))
        return np.full(len(pairs.groups), len(groups.rows[group]))

    list(Grouping(groups, scoring, np.empty((0, 2), int)).merges(0))
    assert len(set(groups.group)) == 1
    assert ALL_PAIRS < max(sizes) < 1.5 * ALL_PAIRS


def test_unfamiliar_frames_are_flagged_and_hide_no_polyp(grouper):
    new = world(7, [4] * 10).without("confidence").as_boxes()
    assert not counted(grouper, new[:32]).counts.loc[0, "unfamiliar"]
    assert counted(grouper, new[:32].shifted()).counts.loc[0, "unfamiliar"]
    assert figures(grouper, new.shifted())["exact_count_rate"] == 1
    unaware = replace(grouper, rule=replace(grouper.rule, usual=(1e9, 1e9)))
    assert figures(unaware, new.shifted())["polyps_hidden"] > 0.5


@given(st.integers(0, 1000))
def test_merged_groups_have_the_evidence_of_one_detection_with_all_their_frames(fit, seed):
    new = world(seed, [3], length=2).assign(segment=list("aabbccaaccbb"))
    boxes = Boxes.of(new.frames)
    looks = fit.grouper.looks(boxes, new.embeddings)

    def terms(detections, merged):
        groups = Groups(boxes, looks, detections)
        grouping = Grouping(groups, lambda _, pairs: merged(pairs.groups), np.empty((0, 2), int))
        list(grouping.merges(0.5))
        pairs = grouping.pairs()[0]
        found = [
            groups.merge_terms(pair[0], pairs.take([n]))[0] for n, pair in enumerate(pairs.groups)
        ]
        return pd.concat(map(pd.DataFrame, found)).astype(float).sort_values("frame_mean")

    in_parts = terms(
        rows_by_label(boxes.detection), lambda both: both[:, 0] // 2 == both[:, 1] // 2
    )
    whole = terms(np.split(np.arange(12), 3), lambda both: 0.0 * both[:, 0])
    np.testing.assert_allclose(in_parts, whole, atol=1e-5)

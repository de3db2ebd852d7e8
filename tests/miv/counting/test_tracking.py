import numpy as np
import pandas as pd
import pytest

from miv.counting.boxes import Boxes
from miv.counting.tracking import link_boxes, short_runs
from storage.frames.boxes import CORNERS

LEFT, NEAR_LEFT, RIGHT = (0, 0, 40, 40), (3, 2, 42, 41), (60, 60, 99, 99)


def boxes(*rows, **columns):
    """Each row is a frame's number and a box."""
    table = pd.DataFrame([(frame, *box) for frame, box in rows], columns=["frame", *CORNERS])
    return Boxes.of(table.assign(**columns))


def looks(places, polyps=None):
    """Frames are alike if they have the same letter in `places`, and crops likewise."""
    views = np.array([list(places), list(polyps or places)])
    return lambda a, b: 0.9 * (views[:, a, None] == views[:, None, b])


def test_a_few_missed_frames_are_bridged_and_more_are_not():
    found = link_boxes(boxes((1, LEFT), (5, LEFT), (10, LEFT)), looks("aaa"))
    assert found.tolist() == [0, 0, 1]


def test_a_fast_camera_may_miss_more_frames():
    rows = (1, LEFT), (12, LEFT)
    assert link_boxes(boxes(*rows, time_seconds=[0, 11 / 35]), looks("aa")).tolist() == [0, 0]
    assert link_boxes(boxes(*rows, time_seconds=[0, 11 / 4]), looks("aa")).tolist() == [0, 1]


def test_a_jerk_keeps_the_detection_and_another_polyp_in_the_same_spot_ends_it():
    found = link_boxes(boxes((1, LEFT), (2, RIGHT), (3, RIGHT)), looks("aab"))
    assert found.tolist() == [0, 0, 1]


def test_neighbours_that_swap_places_are_followed_by_their_looks():
    rows = (1, LEFT), (1, RIGHT), (2, LEFT), (2, RIGHT)
    assert link_boxes(boxes(*rows), looks("aaaa", "pqqp")).tolist() == [0, 1, 1, 0]


def test_separate_boxes_of_one_frame_differ_however_alike_and_near_copies_do_not():
    rows = (1, LEFT), (2, LEFT), (2, NEAR_LEFT), (2, RIGHT)
    assert link_boxes(boxes(*rows), looks("aaaa")).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("column", [{"camera": ["1", "2"]}, {"path": ["a.mp4", "b.mp4"]}])
def test_a_detection_stays_in_one_recording(column):
    assert link_boxes(boxes((1, LEFT), (2, LEFT), **column), looks("aa")).tolist() == [0, 1]


def test_flagged_frames_without_boxes_are_linked_by_their_looks():
    table = Boxes.of(pd.DataFrame({"frame": [1, 2, 3, 4]}))
    assert link_boxes(table, looks("aabb")).tolist() == [0, 0, 1, 1]


def test_a_blank_frame_joins_a_neighbour_and_bridges_nothing():
    table = boxes(*((n, LEFT) for n in range(4)), frame_is_blank=[False, True, True, False])
    assert link_boxes(table, looks("axxb")).tolist() == [0, 0, 0, 1]


def test_runs_that_stand_in_for_polyps_are_short():
    assert np.bincount(short_runs(boxes(*((n, LEFT) for n in range(16))))).tolist() == [7, 7, 2]

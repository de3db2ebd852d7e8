"""Which boxes are encoded: all but the repeats in runs that are surely false alarms."""

import numpy as np
import pytest

from miv.clinic.counting.looking import look_at, originals
from storage.tables.boxes import Boxes
from tests.miv.clinic.counting.world import World, counted, world

SAME, OTHER = "00ff00ff00ff00ff", "0f0f0f0f0f0f0f0f"


def alarm(frames=4):
    """A false alarm that the detector is unsure of."""
    first = world(3, [0], alarms=1)[[0] * frames].at(9000 + np.arange(frames))
    return first.assign(confidence=0.1, frame_hash=list(map(str, range(frames)))).as_boxes()


def looked_at(grouper, new, sketches=None):
    rows = []

    def encode(wanted):
        rows.extend(wanted.tolist())
        return new.embeddings[wanted]

    sketches = sketches or [SAME] * len(new.frames)
    return rows, World(new.frames, look_at(Boxes.of(new.frames), sketches, grouper, encode))


def test_a_sure_false_alarm_is_encoded_once_and_a_polyp_in_every_frame(grouper):
    new = alarm() + world(7, [2]).as_boxes()
    rows, seen = looked_at(grouper, new)
    assert sorted(rows) == [0, *range(4, 20)]
    assert counted(grouper, seen).boxes.equals(counted(grouper, new).boxes)


@pytest.mark.parametrize(
    "change",
    [
        {"confidence": [0.1, 0.1, 0.1, 0.99]},
        {"confidence": ""},
        {"detection_id": "given"},
        {"x_min": [0, 30, 60, 90], "x_max": [40, 70, 100, 130]},
        {"camera": list("abcd")},
    ],
)
def test_one_sure_box_a_mark_or_another_place_gets_its_own_look(grouper, change):
    assert sorted(looked_at(grouper, alarm().assign(**change))[0]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("sketches", "sources"),
    [
        ([SAME, OTHER, SAME, OTHER], [0, 1, 0, 1]),
        (["", "", SAME, SAME], [0, 1, 2, 2]),
        # Each differs from the last in twelve bits.
        (["f" * (4 + 3 * step) for step in range(4)], [0, 0, 2, 2]),
        ([SAME] * 7, [0, 0, 0, 0, 0, 5, 5]),
    ],
)
def test_a_repeat_is_like_its_original_and_near_it_whatever_the_order_of_the_rows(
    sketches, sources
):
    rows = alarm(len(sketches)).frames
    assert originals(Boxes.of(rows), sketches).tolist() == sources
    backwards = originals(Boxes.of(rows[::-1]), sketches[::-1])
    assert (len(rows) - 1 - backwards[::-1]).tolist() == sources

"""Simulated recordings, and real frames as other sites would show them."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

from miv.simulation.recordings import FALSE, Simulator
from miv.simulation.sites import SITES, at_site
from storage.frames.boxes import CORNERS, overlaps
from tests.miv.clinic.counting.world import world


@pytest.fixture
def simulator():
    examples = world(0, [3], passages=1, length=24, alarms=10).examples()
    return Simulator(examples.boxes, examples.polyp, np.random.default_rng(0))


def test_a_recording_revisits_every_polyp_among_false_alarms_and_shows_no_frame_twice(simulator):
    scenes, alarms = simulator.scenes(np.arange(len(simulator.polyp)))
    assert (len(scenes), len(alarms)) == (3, 10)
    recordings = [simulator.recording(scenes, alarms, brief=0.25) for _ in range(100)]
    sizes, visits = [], []
    for rows, boxes, polyp in recordings:
        assert len(set(rows)) == len(set(boxes.frame)) == len(rows)
        assert polyp.tolist() == simulator.polyp[rows].tolist()
        assert len(set(boxes.detection[polyp == FALSE])) == 10
        each = pd.Series(boxes.detection).groupby(polyp).agg(["size", "nunique"]).drop(FALSE)
        assert len(each) == 3
        sizes, visits = [*sizes, *each["size"]], [*visits, *each["nunique"]]
    assert np.mean(np.array(sizes) <= 3) == pytest.approx(0.25, abs=0.07)
    assert set(visits) == {1, 2, 3, 4}


def test_polyps_that_share_a_frame_are_one_scene():
    new = world(0, [3], passages=1)
    new.frames.loc[4, "frame_hash"] = new.frames.loc[0, "frame_hash"]
    examples = new.examples()
    scenes, _ = Simulator(examples.boxes, examples.polyp, np.random.default_rng(0)).scenes(
        np.arange(12)
    )
    assert sorted(sum(map(len, (frame for run in scene for frame in run))) for scene in scenes) == [
        4,
        8,
    ]


def test_marks_have_neither_boxes_nor_times_nor_confidences(simulator):
    boxes = simulator.marked(simulator.scenes(np.arange(72))[0]).boxes
    assert boxes.has_detections
    assert np.isnan(np.c_[boxes.corners, boxes.seconds, boxes.confidence]).all()


@pytest.mark.parametrize("site", SITES)
def test_at_every_site_a_true_box_lies_on_its_polyp_and_a_false_one_does_not(site, tmp_path):
    image, box = Image.new("RGB", (320, 240), (150, 80, 60)), (170, 70, 240, 130)
    ImageDraw.Draw(image).ellipse(box, fill=(60, 220, 60))
    image.save(path := tmp_path / "frame.png")
    rows = pd.DataFrame({"patient_id": "p", "polyp_id": "1", "frame": range(12), "path": str(path)})
    shown = at_site(rows.assign(**dict(zip(CORNERS, box, strict=True))), site, tmp_path / "site")
    fits = {"1": [], "": []}
    for path, own in shown.drop_duplicates(["path", "polyp_id"]).groupby("path"):
        y, x = np.nonzero(np.asarray(Image.open(path))[..., 1] > 160)
        drawn = np.array([x.min(), y.min(), x.max(), y.max()])
        for polyp, corners in zip(own["polyp_id"], own[CORNERS].to_numpy(), strict=True):
            fits[polyp].append(overlaps(corners, drawn))
    assert (len(fits["1"]), np.median(fits["1"])) == (12, pytest.approx(0.85, abs=0.15))
    assert max(fits[""]) < 0.02

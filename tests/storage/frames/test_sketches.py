"""A sketch tells whether two boxes hold nearly the same."""

import numpy as np
import pandas as pd
from PIL import Image

from storage.frames.boxes import CORNERS, Box
from storage.frames.images import open_frame
from storage.frames.sketches import are_alike, sketch_of


def test_a_polyp_is_like_itself_dimmed_and_unlike_another_scene_in_its_place(shared):
    rows = pd.read_csv(shared / "data/clinicdb/boxes.csv")[::30]
    sketches, other = [], open_frame(shared / "data/clinicdb/frames/041.jpg").rotate(180)
    for path, *corners in rows[["path", *CORNERS]].itertuples(index=False):
        image = open_frame(shared / "data/clinicdb" / path)
        (gone := image.copy()).paste(other.crop(corners), corners[:2])
        dimmed = image.rotate(0.5).point(lambda value: 0.8 * value)
        sketches += [sketch_of(own, Box(*corners)) for own in (image, dimmed, gone)]
    plain = np.arange(0, len(sketches), 3)
    assert are_alike(sketches, plain, plain + 1).all()
    assert not are_alike(sketches, plain, plain + 2).any()


def test_a_flat_box_and_one_outside_its_frame_are_like_nothing():
    image, places = Image.new("RGB", (64, 64), "red"), np.arange(2)
    sketches = [sketch_of(image, Box(8, 8, end, end)) for end in (40, 1e9)]
    assert not are_alike(sketches, places, places).any()

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from storage.frames.glance import Glance, are_alike
from storage.frames.images import open_frame

SIDE = 336


def noise(mean, spread, *, channels=3):
    values = np.random.default_rng(0).normal(mean, spread, (SIDE, SIDE, channels))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8).squeeze()).convert("RGB")


def is_blank(image):
    return Glance.of(image).blank


def as_a_capsule_shows_it(image):
    """Cut a disc, print a clock beside it, and compress."""
    disc, shown, file = Image.new("1", image.size), Image.new("RGB", image.size), io.BytesIO()
    ImageDraw.Draw(disc).ellipse((8, 8, SIDE - 8, SIDE - 8), fill=1)
    shown.paste(image, mask=disc)
    ImageDraw.Draw(shown).text((2, 2), "01:42:07", fill="white")
    shown.save(file, "JPEG")
    return Image.open(file)


BLANKS = {
    "black": noise(0, 0),
    "white": noise(255, 0),
    "blue screen": Image.new("RGB", (SIDE, SIDE), "blue"),
    "dark noise": noise(6, 4),
    "colour noise": noise(128, 70),
    "grey noise": noise(128, 70, channels=1),
}


@pytest.mark.parametrize("name", BLANKS)
def test_a_frame_that_shows_nothing_is_blank(name):
    assert is_blank(BLANKS[name])
    assert is_blank(as_a_capsule_shows_it(BLANKS[name]))


@pytest.mark.parametrize("size", [(1, 1), (300, 1), (2, 5)])
def test_a_tiny_flat_frame_is_blank(size):
    assert is_blank(Image.new("RGB", size, "grey"))


def test_no_real_frame_is_blank(shared):
    paths = sorted(shared.glob("data/*/frames/*.jpg"))
    assert len(paths) > 600
    assert [path.name for path in paths if is_blank(open_frame(path))] == []


def test_a_real_frame_is_not_blank_when_it_is_dim_or_grainy(shared):
    for path in sorted(shared.glob("data/*/frames/*.jpg"))[::40]:
        pixels = np.asarray(open_frame(path))
        grain = np.random.default_rng(0).normal(0, 15, pixels.shape)
        for changed in (0.3 * pixels, pixels + grain):
            assert not is_blank(Image.fromarray(changed.clip(0, 255).astype(np.uint8))), path


def test_a_frame_is_like_itself_a_little_turned_and_dimmed_and_unlike_other_sequences(shared):
    images = [open_frame(path) for path in sorted(shared.glob("data/clinicdb/frames/*.jpg"))[::40]]
    moved = [image.rotate(1).point(lambda value: 0.8 * value) for image in images]
    a, b = np.indices([len(images)] * 2)
    sketches = [Glance.of(image).sketch for image in (*images, *moved)]
    alike = are_alike(sketches, a, len(images) + b)
    assert alike[a == b].mean() > 0.9  # One that is missed only costs a pass of the network.
    assert not alike[a != b].any()

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from storage.frames.blank import is_blank
from storage.frames.images import open_frame

SIDE = 336


def noise(mean, spread, *, channels=3):
    values = np.random.default_rng(0).normal(mean, spread, (SIDE, SIDE, channels))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8).squeeze()).convert("RGB")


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

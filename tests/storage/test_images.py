import numpy as np
import pytest
from PIL import Image

from storage import InputError, images
from storage.images import hash_frame, open_frame


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "a.png")
    assert open_frame(tmp_path / "a.png").getpixel((0, 0)) == (128, 128, 128)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif)
    assert open_frame(tmp_path / "a.jpg").size == (4, 8)


def test_a_cut_changed_or_vast_image_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "a.jpg"
    Image.effect_noise((64, 64), 50).save(path)
    before = hash_frame(path)
    path.write_bytes(path.read_bytes()[:-600])
    with pytest.raises(InputError, match="damaged"):
        open_frame(path)
    with pytest.raises(InputError, match="has changed"):
        open_frame(path, frame_hash=before)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match="more than 100 pixels"):
        open_frame(path)

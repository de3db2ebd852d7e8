import numpy as np
import pytest
from PIL import Image

from storage.frames.boxes import Box
from storage.frames.sources import Frame
from storage.frames.thumbnails import thumbnail


@pytest.mark.parametrize(
    ("side", "expected"), [(None, [40, 100, 399, 159]), (100, [10, 24, 99, 39])]
)
def test_a_box_is_outlined_where_it_lies_at_any_size(tmp_path, side, expected):
    Image.new("RGB", (400, 200), "brown").save(tmp_path / "a.png")
    frame = Frame(str(tmp_path / "a.png"), box=Box(40, 100, 410, 160))
    y, x = np.nonzero(np.asarray(thumbnail(frame, side=side))[..., 2] == 255)
    np.testing.assert_allclose([x.min(), y.min(), x.max(), y.max()], expected, atol=1)
    assert np.asarray(thumbnail(frame._replace(box=None), side=side))[..., 2].max() < 255

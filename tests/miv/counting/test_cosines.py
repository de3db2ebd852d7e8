import numpy as np
import pytest

from miv.counting.cosines import best_cosines, closest_frames, summed_cosines


@pytest.mark.parametrize("count", [1, 5, 64, 150])
def test_blocks_give_what_each_pair_of_detections_gives_alone(count):
    rng = np.random.default_rng(count)
    sizes = rng.integers(1, 9, count)
    frames = rng.normal(size=(sizes.sum(), 6))
    frames /= np.linalg.norm(frames, axis=1, keepdims=True)
    total, best, closest = (
        f(frames, sizes) for f in (summed_cosines, best_cosines, closest_frames)
    )
    rows = np.split(np.arange(len(frames)), np.cumsum(sizes)[:-1])
    for a, b in np.ndindex(count, count):
        cosine = frames[rows[a]] @ frames[rows[b]].T
        assert abs(total[a, b] - cosine.sum()) + abs(best[a, b] - cosine.max()) < 1e-9
        assert a == b or closest[a, b] == rows[a][cosine.max(1).argmax()]

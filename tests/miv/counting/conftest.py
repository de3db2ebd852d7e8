import pytest

from miv.counting.fitting.examinations import _MOST_ROUNDS, one_thread
from tests.miv.counting.world import fitted, plain, world


@pytest.fixture(scope="package", autouse=True)
def _small_and_quick():
    with one_thread(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("miv.counting.fitting.examinations._ENOUGH_POLYPS", 200)
        # The flows' tests lower this, and may have run in this process.
        patch.setattr("miv.counting.fitting.examinations._MOST_ROUNDS", _MOST_ROUNDS)
        yield


@pytest.fixture(scope="package")
def matchers(_small_and_quick):
    """A head and a rule for each way of grouping: by the learned score, and by pairs."""
    return {
        "learned": fitted(world(0, [3] * 20)),
        "pairs": fitted(plain(0, [3] * 20), "cosine"),
    }


@pytest.fixture
def matcher(matchers):
    return matchers["learned"]

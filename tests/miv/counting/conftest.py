import pytest

from miv.counting.fitting.examinations import one_thread
from tests.miv.counting.world import fitted, plain, world


@pytest.fixture(scope="package", autouse=True)
def _one_thread():
    with one_thread():
        yield


@pytest.fixture(scope="package")
def matchers(_one_thread):
    """A head and a rule for each way of grouping: by the learned score, and by pairs."""
    return {
        "learned": fitted(world(0, [3] * 20)),
        "pairs": fitted(plain(0, [3] * 20), "cosine"),
    }


@pytest.fixture
def matcher(matchers):
    return matchers["learned"]

import shutil
from contextlib import ExitStack

import pytest

from tests.flows.desk.recorded import make_recorded
from tests.flows.desk.serving import serving
from tests.miv.clinic.review.conftest import frame_files, make  # noqa: F401


@pytest.fixture
def serve():
    """Serves a result's folder until the test ends, and returns the address."""
    with ExitStack() as servers:
        yield lambda folder: servers.enter_context(serving(folder))


@pytest.fixture(scope="session")
def _recorded(tmp_path_factory):
    return make_recorded(tmp_path_factory.mktemp("recorded"))


@pytest.fixture
def recorded(_recorded, tmp_path):
    """The folder of a result whose examinations have recordings. See `make_recorded`."""
    return shutil.copytree(_recorded, tmp_path / "result")

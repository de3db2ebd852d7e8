import shutil
import tarfile
from pathlib import Path

import pytest

from miv.clinic.cases.result import Result
from storage.files.identity import fingerprint
from tests.miv.clinic.review.made import Made, draw_frames, make_result

RELEASED = Path(__file__).parents[3] / "formats" / "version-1.tar.xz"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASED) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def frame_files(tmp_path_factory):
    """Each conftest that imports this gets the same paths, since they share the made results."""
    (folder := tmp_path_factory.getbasetemp() / "made-frames").mkdir(exist_ok=True)
    return draw_frames(folder)


@pytest.fixture
def make(frame_files, tmp_path, tmp_path_factory):
    """Write a result and its page. See `make_result`. One that was made before is copied."""

    def made(groups, **more):
        folder = tmp_path / "result"
        model = tmp_path_factory.getbasetemp() / f"made-{fingerprint(repr((groups, more)))}"
        if folder.exists():
            return make_result(folder, frame_files, groups, **more)
        if not model.exists():
            make_result(model, frame_files, groups, **more)
        return Made(shutil.copytree(model, folder), Result(folder))

    return made

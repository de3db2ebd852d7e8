import tarfile
from pathlib import Path

import pytest

from storage.files.layout import Workspace


@pytest.fixture
def released(tmp_path):
    """The workspace that the first release wrote, beside its cohort and a calibrated matcher."""
    with tarfile.open(Path(__file__).parents[2] / "formats/version-1.tar.xz") as archive:
        archive.extractall(tmp_path / "site", filter="data")
    return Workspace(tmp_path / "site" / "workspace")

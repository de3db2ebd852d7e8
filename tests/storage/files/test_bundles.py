import numpy as np
import pytest

from storage.errors import DamagedError
from storage.files.bundles import read_bundle, write_bundle


def test_one_changed_byte_of_a_value_is_noticed(tmp_path):
    path = tmp_path / "fit.safetensors"
    write_bundle("fit", path, {"values": np.arange(4.0)}, {})
    assert read_bundle("fit", path)[0]["values"].tolist() == [0, 1, 2, 3]
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    with pytest.raises(DamagedError, match="do not match their checksum"):
        read_bundle("fit", path)

import numpy as np
import pandas as pd
import pytest
import xarray
from zarr.storage import ZipStore

from storage.errors import DamagedError
from storage.store.examinations import EMBEDDINGS_FILE, read_embeddings, write_embeddings
from storage.tables.pictures import picture_hashes

ENCODER = {"model": "m", "weights": "0", "view": "both", "joined": []}
ROWS = pd.DataFrame(
    {
        "patient_id": "007",
        "exam_id": "é/1",
        "detection_id": ["d1", "d1", "d2"],
        "group_id": [1, 1, 2],
        "frame": [9, 4, 30],
        "path": "/frames/front.mp4",
        "frame_hash": ["a", "b", "c"],
        "x_min": ["1", "2.5", ""],
        "y_min": ["1", "2", ""],
        "x_max": ["8", "9", ""],
        "y_max": ["8", "9", ""],
        "time_seconds": [0.1, np.nan, 3.0],
        "frame_is_blank": False,
    },
    index=[7, 3, 5],
)
VALUES = np.random.default_rng(0).normal(size=(3, 8)).astype(np.float32)
VALUES[2, 4:] = VALUES[2, :4]  # A row with no box has its frame as its crop.


def test_an_examination_is_one_file_that_gives_back_its_rows_and_pictures(tmp_path):
    write_embeddings(tmp_path, ROWS, VALUES, ENCODER)
    assert [file.name for file in tmp_path.iterdir()] == [EMBEDDINGS_FILE]
    stored = read_embeddings(tmp_path)
    pd.testing.assert_frame_equal(stored.rows[list(ROWS)], ROWS.reset_index(drop=True))
    assert stored.encoder == ENCODER
    known = stored.by_picture()
    rebuilt = [
        np.concatenate([known[name] for name in row]) for row in picture_hashes(ROWS, "both")
    ]
    np.testing.assert_array_equal(rebuilt, VALUES)
    with ZipStore(tmp_path / EMBEDDINGS_FILE) as zipped:
        plain = xarray.open_zarr(zipped, consolidated=False, chunks=None)
        np.testing.assert_array_equal(plain["embedding"], VALUES)


def test_an_examination_may_have_no_rows(tmp_path):
    write_embeddings(tmp_path, ROWS[:0], VALUES[:0], ENCODER)
    stored = read_embeddings(tmp_path)
    assert (len(stored.rows), stored.embeddings.shape, stored.by_picture()) == (0, (0, 8), {})


def test_a_damaged_examination_is_never_read_as_other_values(tmp_path):
    write_embeddings(tmp_path, ROWS, VALUES, ENCODER)
    whole, refused = (file := tmp_path / EMBEDDINGS_FILE).read_bytes(), 0
    places = range(0, len(whole), len(whole) // 6)
    for data in [b"", whole[:-40], *(whole[:at] + b"\xff" + whole[at + 1 :] for at in places)]:
        file.write_bytes(data)
        try:
            np.testing.assert_array_equal(read_embeddings(tmp_path).embeddings, VALUES)
        except DamagedError:
            refused += 1
    assert refused > 5
    file.unlink()
    with pytest.raises(DamagedError):
        read_embeddings(tmp_path)

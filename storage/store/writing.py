"""Writing the arrays and the record of one version of a feature set."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from zarr.codecs import ZstdCodec

from storage.files.identity import fingerprint
from storage.store.feature_set import CHUNK_ROWS, COLUMNS, Encoded, index_columns, snapshot_id
from storage.tables.columns import KEYS, count_polyps

_KEY_CHUNK_ROWS = 2**16


def write_version(
    folder: Path,
    frames: pd.DataFrame,
    cells: list[str],
    read: Callable[[np.ndarray], Encoded],
    provenance: Mapping[str, Any],
) -> None:
    """Write a version into an empty folder, with its record last.

    `cells` is the array `COLUMNS`. `read` returns the values of the rows with these numbers.
    """
    group = zarr.create_group(folder, zarr_format=3)
    checksums, width = _write_values(folder, len(frames), read)
    for name, column in frames[index_columns(frames)].assign(checksum=checksums).items():
        is_number = pd.api.types.is_numeric_dtype(column)
        _write_list(folder / str(name), column.to_numpy(dtype=None if is_number else object))
    write_columns(folder / COLUMNS, cells)
    contents = {
        "frames": len(frames),
        "patients": frames["patient_id"].nunique(),
        "polyps": count_polyps(frames),
        "width": width,
        "checksum": fingerprint(snapshot_id(frames), checksums.tolist()),
    }
    group.update_attributes({**provenance, **contents})


def json_rows(table: pd.DataFrame) -> list[str]:
    """Return each row as a JSON object, with null for a missing value."""
    rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    return [json.dumps(dict(zip(table, row, strict=True)), ensure_ascii=False) for row in rows]


def write_columns(folder: Path, cells: list[str]) -> None:
    _write_list(folder, np.array(cells, dtype=object), compressors=ZstdCodec(checksum=True))


def _write_values(
    version: Path, count: int, read: Callable[[np.ndarray], Encoded]
) -> tuple[np.ndarray, int]:
    arrays = [
        _create_array(
            version / name,
            shape=(count, sample.shape[1]),
            chunks=(CHUNK_ROWS, max(sample.shape[1], 1)),
            dtype="float32",
            fill_value=np.nan,
            dimension_names=("row", axis),
            attributes={"coordinates": " ".join(KEYS)},
        )
        for name, axis, sample in zip(
            Encoded._fields, ("channel", "bin"), read(np.arange(min(count, 1))), strict=True
        )
    ]
    checksums = np.empty(count, np.uint32)
    for start in range(0, count, CHUNK_ROWS):
        rows = slice(start, min(start + CHUNK_ROWS, count))
        encoded = read(np.arange(rows.start, rows.stop))
        for array, values in zip(arrays, encoded, strict=True):
            array[rows] = values
        checksums[rows] = encoded.checksums()
    return checksums, arrays[0].shape[1]


def _write_list(folder: Path, values: np.ndarray, **options: Any) -> None:
    array = _create_array(
        folder,
        shape=values.shape,
        chunks=(min(max(len(values), 1), _KEY_CHUNK_ROWS),),
        dtype=str if values.dtype == object else values.dtype,
        dimension_names=("row",),
        **options,
    )
    array[:] = values


def _create_array(folder: Path, **options: Any) -> zarr.Array:
    # Not `Group.create_array`, which makes a hard link, and so fails on SMB and exFAT.
    return zarr.create_array(folder, zarr_format=3, **options)

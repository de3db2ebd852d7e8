"""Reading embeddings that were computed elsewhere, and the table of their keys."""

import re
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from storage.errors import InputError, refuse
from storage.tables.columns import KEYS, frame_number, own_columns
from storage.tables.spreadsheets import read_table

MAX_WIDTH = 2**16
_NUMBERED = re.compile(r"(\D*)([0-9]+)")


def read_vectors(file: Path, keys: Path | None) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the rows, sorted by key, and their vectors: (row, channel) in float32."""
    if not file.is_file():
        raise InputError(f"{file} does not exist. Give a Parquet or a NumPy (.npy) file.")
    is_parquet = file.suffix.lower() == ".parquet"
    if not is_parquet and keys is None:
        raise InputError(
            f"{file} needs --keys: a table of {', '.join(KEYS)}, in its order of rows."
        )
    try:
        values = _from_parquet(file) if is_parquet else np.load(file, mmap_mode="r")
    except InputError:
        raise
    except (ValueError, EOFError, OSError, TypeError, pa.ArrowException) as error:
        raise InputError(f"{file} is no whole Parquet or .npy file of vectors ({error}).") from None
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "fiu" or values.ndim != 2:
        raise InputError(f"{file} must hold one array of numbers, with a row for each frame.")
    if not 0 < values.shape[1] <= MAX_WIDTH:
        raise InputError(f"{file} has {values.shape[1]:,} channels. Give 1 to {MAX_WIDTH:,}.")
    frames = read_keys(keys or file)
    if len(frames) != len(values):
        raise InputError(
            f"{file} has {len(values):,} vectors, and {keys or file} {len(frames):,} rows. "
            "Give one row for each vector, in the same order."
        )
    with np.errstate(over="ignore"):
        values = np.asarray(values, dtype=np.float32)
    faulty = np.flatnonzero(~np.isfinite(values).all(1))
    refuse([f"{file}: vector {row + 1} has a value that is missing or infinite." for row in faulty])
    return frames.reset_index(drop=True), values[frames.index]


def read_keys(path: Path) -> pd.DataFrame:
    """Read the keys and other columns, sorted by key. The index is each row's place in the file."""
    if path.suffix.lower() == ".parquet" and path.is_file():
        schema = pq.read_schema(path)
        others = [name for name in schema.names if name not in _vector_columns(schema)]
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(pq.read_table(path, columns=others), slim := Path(folder, path.name))
            try:
                table = read_table(slim, required=KEYS)
            except InputError as error:
                raise InputError(str(error).replace(str(slim), str(path))) from None
    else:
        table = read_table(path, required=KEYS)
    numbers = [frame_number(frame) for frame in table["frame"]]
    table = table.assign(frame=pd.array(numbers, dtype="Int64"))
    faults = {
        "a key is empty, or the frame is no whole number": (table[KEYS[:2]] == "").any(axis=1)
        | table["frame"].isna(),
        "an earlier row has the same keys": table.duplicated(KEYS),
    }
    refuse(
        [
            f"{path}, line {line}: {why}."
            for why, rows in faults.items()
            for line in table.index[rows]
        ]
    )
    table = table.astype({"frame": int}).reset_index(drop=True)
    return table[[*KEYS, *own_columns(table)]].sort_values(KEYS)


def _vector_columns(schema: pa.Schema) -> list[str]:
    """Return the columns of lists, or else the longest run of numbered ones, such as e0, e1, …"""
    if lists := [field.name for field in schema if hasattr(field.type, "value_field")]:
        return lists
    runs = defaultdict[str, dict[int, str]](dict)
    for field in schema:
        if (found := _NUMBERED.fullmatch(field.name)) and pa.types.is_floating(field.type):
            runs[found[1]][int(found[2])] = field.name
    longest = max(runs.values(), key=len, default={})
    return [longest[number] for number in sorted(longest)]


def _from_parquet(file: Path) -> np.ndarray:
    schema = pq.read_schema(file)
    columns = _vector_columns(schema)
    if not columns:
        raise InputError(f"{file} has no vectors. Give a list column `embedding`, or e0, e1, …")
    if not hasattr(schema.field(columns[0]).type, "value_field"):
        return pq.read_table(file, columns=columns).to_pandas().to_numpy()
    if len(columns) > 1 and "embedding" not in columns:
        raise InputError(
            f"{file} has lists in {' and '.join(columns)}. Name one of them embedding."
        )
    lists = pq.read_table(file, columns=["embedding"] if len(columns) > 1 else columns)[0]
    return np.stack(lists.to_numpy())

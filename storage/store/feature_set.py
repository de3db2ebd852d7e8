"""Reading one version of a feature set, with checksum verification."""

import json
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import zarr
from zarr.storage import FsspecStore, ZipStore

from storage.errors import DamagedError, InputError
from storage.files.formats import read_record_in
from storage.files.identity import fingerprint
from storage.files.s3 import Place, S3Path, reaching
from storage.migrations.records import current_provenance
from storage.tables.columns import CROP_HASH, KEYS
from storage.tables.pictures import HASH_COLUMNS

SNAPSHOT = [*KEYS, "frame_hash"]
CHUNK_ROWS = 256
BLOCK_ROWS = 8 * CHUNK_ROWS
"""How many rows are read at once. Zarr reads their chunks side by side."""
COLUMNS = "columns"
"""The array of the cohort's own columns: a JSON object for each row. It may be absent."""

# What Zarr and its codecs raise for truncated or overwritten chunks and metadata.
_ZARR_FAULTS = (
    *(KeyError, RuntimeError, TypeError, ValueError, FileNotFoundError),
    *(zipfile.BadZipFile, EOFError, zlib.error),
)


class Encoded(NamedTuple):
    """The arrays stored for each frame: its embedding and its colour histogram."""

    embedding: np.ndarray  # (row, channel)
    colour: np.ndarray  # (row, bin): used by the report's colour baseline.

    def checksums(self) -> np.ndarray:
        """Return the CRC-32 of each row."""
        rows = zip(*map(np.ascontiguousarray, self), strict=True)
        return np.array([zlib.crc32(b, zlib.crc32(a)) for a, b in rows], dtype=np.uint32)


class NotStoredError(InputError, KeyError):
    """The store has no such set, version, patient, polyp or frame."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes.


def snapshot_id(frames: pd.DataFrame) -> str:
    """Return a hash of a cohort's keys and frame contents, and of its crops if it lists them."""
    return fingerprint([frames[column].tolist() for column in index_columns(frames)])


def index_columns(available: Collection[str]) -> list[str]:
    """Return the columns that identify a row. Only a feature set that crops has `CROP_HASH`."""
    return [*SNAPSHOT, *([CROP_HASH] if CROP_HASH in available else [])]


class FeatureSet:
    """One stored version: the embeddings of one encoder over one snapshot of a cohort.

    Every value read is verified against its checksum. Users get it as a `SearchableSet`.
    """

    def __init__(self, folder: Place) -> None:
        self._folder = folder
        self.name = folder.parent.name
        self.version = folder.name
        try:
            group: Any = zipfile.Path(str(folder)) if _is_zipped(folder) else folder
            self.provenance = current_provenance(read_record_in("feature set version", group))
        except (*_ZARR_FAULTS, OSError) as error:
            if not _is_zipped(folder):
                raise
            raise _damaged(self, f"it cannot be opened ({error})") from None

    @property
    def keys(self) -> pd.DataFrame:
        """A table with one row per frame or box: its keys, its hash, and the cohort's own columns.

        A set that encodes boxes also has crop_hash, which identifies the frame and box together.
        """
        return self._index.drop(columns="checksum").join(self._columns)

    @cached_property
    def _columns(self) -> pd.DataFrame:
        if not (_is_zipped(self._folder) or (self._folder / COLUMNS / "zarr.json").is_file()):
            return pd.DataFrame(index=self._index.index)
        try:
            cells = _read(self._folder / COLUMNS).tolist()
            return pd.DataFrame(json.loads(f"[{','.join(cells)}]")).set_axis(self._index.index)
        except _ZARR_FAULTS as error:
            raise _damaged(self, f"the cohort's columns cannot be read ({error})") from None

    @cached_property
    def _index(self) -> pd.DataFrame:
        try:
            hashes = HASH_COLUMNS[self.provenance["encoder"]["view"]]
            columns = [*index_columns(hashes), "checksum"]
            # A column at a time, since a Series holds text in less memory than a list.
            cells = {name: pd.Series(_read(self._folder / name).tolist()) for name in columns}
            index = pd.DataFrame(cells)
        except _ZARR_FAULTS as error:
            raise _damaged(self, f"its keys cannot be read ({error})") from None
        found = fingerprint(snapshot_id(index), index["checksum"].tolist())
        if found != self.provenance["checksum"]:
            raise _damaged(self, "its keys do not match their checksum")
        return index

    def _blocks(self, size: int) -> Iterator[np.ndarray]:
        for start in range(0, len(self._index), size):
            yield np.arange(start, min(start + size, len(self._index)))


def read_rows(features: FeatureSet, rows: np.ndarray) -> Encoded:
    """Read and verify rows by number. Zarr reads a missing chunk as NaN, which fails the check."""
    expected = features._index["checksum"].to_numpy()[rows]
    # Zarr reads a slice in two thirds of the time.
    taken = slice(rows[0], rows[-1] + 1) if len(rows) and (np.diff(rows) == 1).all() else rows
    try:
        encoded = Encoded(*(_read(features._folder / name, taken) for name in Encoded._fields))
    except _ZARR_FAULTS as error:
        raise _damaged(features, f"a chunk cannot be read ({error})") from None
    wrong = rows[encoded.checksums() != expected]
    if len(wrong):
        raise _damaged(features, f"chunk {wrong[0] // CHUNK_ROWS} is missing or altered")
    return encoded


def read_across(parts: Sequence[FeatureSet], rows: np.ndarray) -> np.ndarray:
    """Read and verify embeddings, with rows numbered through several versions of one width."""
    starts = np.cumsum([0, *(part.provenance["frames"] for part in parts)])
    owners = np.searchsorted(starts, rows, side="right") - 1
    values = np.empty((len(rows), parts[0].provenance["width"]), np.float32)
    for owner in np.unique(owners):
        own = np.flatnonzero(owners == owner)
        for block in np.split(own, range(BLOCK_ROWS, len(own), BLOCK_ROWS)):
            values[block] = read_rows(parts[owner], rows[block] - starts[owner]).embedding
    return values


def read_all(features: FeatureSet) -> Encoded:
    """Read every row, with no second copy in memory."""
    widths = (array.shape[1] for array in read_rows(features, np.arange(0)))
    whole = Encoded(*(np.empty((len(features._index), width), np.float32) for width in widths))
    for rows in features._blocks(BLOCK_ROWS):
        whole.embedding[rows], whole.colour[rows] = read_rows(features, rows)
    return whole


def examine(features: FeatureSet) -> tuple[np.ndarray, list[str]]:
    """Verify every chunk. Return the numbers of the valid rows, and an error message per fault."""
    intact, faults = [np.empty(0, dtype=int)], []
    try:
        for rows in features._blocks(CHUNK_ROWS):
            try:
                read_rows(features, rows)
                intact.append(rows)
            except DamagedError as error:
                faults.append(str(error))
        _ = features._columns
    except DamagedError as error:
        faults.append(str(error))
    return np.concatenate(intact), faults


def _read(array: Place, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    def read(store: Any, path: str = "") -> np.ndarray:
        return np.asarray(zarr.open_array(store, path=path, mode="r", zarr_format=3).oindex[rows])

    if _is_zipped(array.parent):
        with ZipStore(str(array.parent), mode="r") as zipped:
            return read(zipped, array.name)
    if not isinstance(array, S3Path):
        return read(array)
    with reaching(array, asynchronous=True) as s3:
        return read(FsspecStore(s3, read_only=True, path=array.key))


def _is_zipped(place: Place) -> bool:
    return place.name.endswith(".zip")


def _damaged(features: FeatureSet, why: str) -> DamagedError:
    return DamagedError(f"{features._folder} is damaged: {why}. {repair_hint(features._folder)}")


def repair_hint(place: Place) -> str:
    if _is_zipped(place):
        return "Open the result again. If that does not help, count the examination again."
    return f"Run `miv {'store push' if isinstance(place, S3Path) else 'extract'}` to repair it."

"""Reading one version of a feature set, with checksum verification."""

import json
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import zarr
from zarr.storage import FsspecStore, ZipStore

from storage.errors import DamagedError, InputError
from storage.files.formats import read_record_in
from storage.files.identity import fingerprint
from storage.files.s3 import Place, S3Path, reaching
from storage.migrations.records import current_provenance
from storage.tables.columns import CROP_HASH, KEYS, ROLES, frame_number
from storage.tables.pictures import HASH_COLUMNS
from storage.wording import some

if TYPE_CHECKING:
    import xarray

SNAPSHOT = [*KEYS, "frame_hash"]
CHUNK_ROWS = 256
COLUMNS = "columns"
"""The array of the cohort's own columns: a JSON object for each row. It may be absent."""

Ids = str | Iterable[str] | None
Frames = int | str | Iterable[int | str] | None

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
        rows = zip(self.embedding, self.colour, strict=True)
        return np.array([zlib.crc32(a.tobytes() + b.tobytes()) for a, b in rows], dtype=np.uint32)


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
    """The embeddings of one encoder over one snapshot of a cohort.

    It is pinned to one version, even if a newer one is published. Every value read is verified
    against its checksum.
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

    def __repr__(self) -> str:
        rows, width = self.provenance["frames"], self.provenance["width"]
        return f"<FeatureSet {self.name}/{self.version}: {rows} frames × {width} channels>"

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
            return pd.DataFrame(map(json.loads, cells), self._index.index)
        except _ZARR_FAULTS as error:
            raise _damaged(self, f"the cohort's columns cannot be read ({error})") from None

    def select(
        self, patient: Ids = None, polyp: Ids = None, frame: Frames = None
    ) -> "xarray.DataArray":
        """Read the matching embeddings as (frame, channel). Each key is one value or a list."""
        rows = self._find(patient, polyp, frame)
        return self._labelled(read_rows(self, rows).embedding, rows)

    def nearest(self, patient: str, polyp: str, frame: int | str, k: int = 5) -> pd.DataFrame:
        """List the `k` other frames most like this one, by cosine `similarity`."""
        if k < 1:
            raise InputError(f"k is {k}. Ask for one frame or more.")
        rows = self._find(patient, polyp, frame)
        if len(self._index.loc[rows, KEYS].drop_duplicates()) > 1:
            raise InputError(f"{len(rows)} frames match. Name a patient, a polyp and a frame.")
        # Rows share their keys if two cameras, or two boxes, show the polyp under one number.
        query = _unit(read_rows(self, rows).embedding.mean(0, keepdims=True))[0]
        similarity = [_unit(read_rows(self, chunk).embedding) @ query for chunk in self._chunks()]
        others = self._index[KEYS].assign(similarity=np.concatenate(similarity)).drop(rows)
        return others.nlargest(k, "similarity").reset_index(drop=True)

    def lazy(self) -> "xarray.DataArray":
        """Return all embeddings, labelled as by `select`, backed by a lazy Dask array."""
        import dask.array

        def read(rows: np.ndarray) -> np.ndarray:
            return read_rows(self, rows).embedding

        rows = dask.array.arange(len(self._index), chunks=CHUNK_ROWS)
        chunks, empty = (*rows.chunks, (self.provenance["width"],)), np.empty((0, 0), np.float32)
        values = rows.map_blocks(read, new_axis=1, chunks=chunks, meta=empty)
        return self._labelled(values, np.arange(len(self._index)))

    @cached_property
    def _index(self) -> pd.DataFrame:
        try:
            hashes = HASH_COLUMNS[self.provenance["encoder"]["view"]]
            columns = [*index_columns(hashes), "checksum"]
            index = pd.DataFrame({name: _read(self._folder / name).tolist() for name in columns})
        except _ZARR_FAULTS as error:
            raise _damaged(self, f"its keys cannot be read ({error})") from None
        found = fingerprint(snapshot_id(index), index["checksum"].tolist())
        if found != self.provenance["checksum"]:
            raise _damaged(self, "its keys do not match their checksum")
        return index

    def _chunks(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self._index), CHUNK_ROWS):
            yield np.arange(start, min(start + CHUNK_ROWS, len(self._index)))

    def _find(self, patient: Ids, polyp: Ids, frame: Frames) -> np.ndarray:
        rows, asked = self._index, []
        for column, given in zip(KEYS, (patient, polyp, frame), strict=True):
            if given is None:
                continue
            wanted = _keys(column, given)
            known, rows = rows[column].unique().tolist(), rows[rows[column].isin(wanted)]
            if absent := sorted(set(wanted) - set(known)):
                asked.append(f"{column} {absent[0]!r}")
                raise NotStoredError(
                    f"{self.name}/{self.version} has no {', '.join(asked)}. "
                    f"It has: {some(list(map(repr, known)))}."
                )
            asked.append(f"{column} {some(list(map(repr, wanted)))}")
        return rows.index.to_numpy()

    def _labelled(self, values: Any, rows: np.ndarray) -> "xarray.DataArray":
        import xarray

        return xarray.DataArray(
            values,
            dims=("frame", "channel"),
            coords={key: ("frame", self._index[key].to_numpy()[rows]) for key in KEYS},
            name="embedding",
            attrs={"feature_set": self.name, "version": self.version},
        )


def _keys(column: str, given: Any) -> list[Any]:
    values = list(given) if pd.api.types.is_list_like(given) else [given]
    if column != "frame":
        if not all(isinstance(value, str) for value in values):
            raise InputError('Ids are text, since "007" and "7" differ. Put them in quotes.')
        return values
    numbers = [frame_number(str(value)) for value in values]
    if None in numbers:
        wrong = values[numbers.index(None)]
        raise InputError(f"frame is {wrong!r}. Give a number, or one of: {', '.join(ROLES)}.")
    return numbers


def read_rows(features: FeatureSet, rows: np.ndarray) -> Encoded:
    """Read and verify rows by number. Zarr reads a missing chunk as NaN, which fails the check."""
    expected = features._index["checksum"].to_numpy()[rows]
    try:
        encoded = Encoded(*(_read(features._folder / name, rows) for name in Encoded._fields))
    except _ZARR_FAULTS as error:
        raise _damaged(features, f"a chunk cannot be read ({error})") from None
    wrong = rows[encoded.checksums() != expected]
    if len(wrong):
        raise _damaged(features, f"chunk {wrong[0] // CHUNK_ROWS} is missing or altered")
    return encoded


def read_all(features: FeatureSet) -> Encoded:
    """Read every row, with no second copy in memory."""
    widths = (array.shape[1] for array in read_rows(features, np.arange(0)))
    whole = Encoded(*(np.empty((len(features._index), width), np.float32) for width in widths))
    for rows in features._chunks():
        whole.embedding[rows], whole.colour[rows] = read_rows(features, rows)
    return whole


def examine(features: FeatureSet) -> tuple[np.ndarray, list[str]]:
    """Verify every chunk. Return the numbers of the valid rows, and an error message per fault."""
    intact, faults = [np.empty(0, dtype=int)], []
    try:
        for rows in features._chunks():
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
        return "Count the examination again to repair it."
    return f"Run `miv {'store push' if isinstance(place, S3Path) else 'extract'}` to repair it."


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)

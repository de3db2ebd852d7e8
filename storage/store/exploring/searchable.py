"""A feature set as users get it from the store: select, search, look and plot."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from storage.errors import InputError
from storage.frames.images import SUFFIXES
from storage.frames.sources import Frame
from storage.frames.thumbnails import thumbnail
from storage.store.exploring.conditions import Conditions, rows_meeting
from storage.store.exploring.queries import encoder_id, query_frame, query_vector
from storage.store.exploring.showing import PicturedTable, Tile, tiles_of
from storage.store.exploring.similarity import CosineSearch
from storage.store.feature_set import CHUNK_ROWS, FeatureSet, NotStoredError, read_across
from storage.tables.columns import CROP_HASH, KEYS
from storage.wording import plural, some

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from PIL import Image

    from storage.store.exploring.arrays import PicturedArray

_SHORT_NAMES = {"patient": "patient_id", "polyp": "polyp_id"}


class SearchableSet(ABC):
    """One encoder's embeddings, with a row for each frame or box.

    It is pinned to one version, even if a newer one is published. Every value read is verified
    against its checksum.

    Rows are chosen by `patient`, `polyp`, `frame` and any column of `keys`. Each takes a value, a
    list, a range, a slice that includes both ends, or a function that gets the column.
    """

    name: str
    version: str
    provenance: dict[str, Any]

    _polyp_keys: Sequence[str] = KEYS[:2]
    """The columns that together name a polyp."""

    def __init__(self, parts: Sequence[FeatureSet]) -> None:
        self._read = partial(read_across, parts)
        self._search = CosineSearch(self._read)
        self._maps: dict[bytes, np.ndarray] = {}

    @abstractmethod
    def _read_keys(self) -> pd.DataFrame: ...

    @abstractmethod
    def _weights(self) -> Any:
        """Return where the encoder's weights are, as the entry point `picture` takes it."""

    def __repr__(self) -> str:
        rows, width = self.provenance["frames"], self.provenance["width"]
        return f"<feature set {self._label}: {plural(rows, 'frame')} × {width:,} channels>"

    @property
    def keys(self) -> pd.DataFrame:
        """A table of all rows: keys, hashes, paths, boxes, splits and the user's own columns."""
        return self._keys.copy()

    def find(
        self, patient: Any = None, polyp: Any = None, frame: Any = None, **columns: Any
    ) -> PicturedTable:
        """Return the matching rows of `keys`. A notebook shows their pictures."""
        return self._table(self._rows(_named(patient, polyp, frame, columns)))

    def select(
        self, patient: Any = None, polyp: Any = None, frame: Any = None, **columns: Any
    ) -> "PicturedArray":
        """Read the matching embeddings as (frame, channel). A notebook shows their pictures."""
        rows = self._rows(_named(patient, polyp, frame, columns))
        return self._labelled(self._read(rows), rows).showing(self._table(rows))

    def lazy(self) -> "PicturedArray":
        """Return all embeddings, labelled as by `select`, backed by a lazy Dask array."""
        import dask.array

        rows = dask.array.arange(len(self._keys), chunks=CHUNK_ROWS)
        chunks, empty = (*rows.chunks, (self.provenance["width"],)), np.empty((0, 0), np.float32)
        values = rows.map_blocks(self._read, new_axis=1, chunks=chunks, meta=empty)
        return self._labelled(values, np.arange(len(self._keys)))

    def picture(
        self, patient: Any = None, polyp: Any = None, frame: Any = None, **columns: Any
    ) -> "Image.Image":
        """Return one frame at its full size, with its box outlined and burned-in text erased."""
        rows = self._one_frame(_named(patient, polyp, frame, columns))
        if self._keys["frame_hash"].iloc[rows].nunique() > 1:
            raise InputError("Several frames have these keys. Add a column, such as camera=NAME.")
        if not (tile := self._tile(rows)):
            raise InputError(
                f"The paths of {self._label} are not known here. They are in the workspace where "
                "`miv extract` was run, and imported embeddings have none."
            )
        return thumbnail(tile.frame, among=tile.among)

    def nearest(
        self,
        patient: str | None = None,
        polyp: str | None = None,
        frame: int | str | None = None,
        k: int = 5,
        *,
        picture: str | Path | None = None,
        box: Sequence[float] | None = None,
        vector: Any = None,
        leave_out: str | Conditions | None = None,
        among: Conditions | None = None,
        one_per: str | None = None,
        **columns: Any,
    ) -> PicturedTable:
        """List the `k` frames most like a query, by cosine `similarity`. A notebook shows them.

        The query is one of:

        - a stored frame, named by `patient`, `polyp`, `frame` and, if need be, other columns. It
          is never listed itself.
        - `picture`, an image file, or a video with the number of a `frame`. It is encoded as the
          set's frames were. `box` is (x_min, y_min, x_max, y_max), in pixels.
        - `vector`, an embedding, or several of them, which are averaged.

        `leave_out` is "polyp" or "patient" for a stored frame's own, or conditions such as
        `{"patient": "007"}`. `among` limits the search in the same way: `{"split": "test"}`.
        `one_per` lists only the best frame of each "polyp", "patient", or value of another column.
        """
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k is {k!r}. Ask for one frame or more.")
        named = _named(patient, polyp, frame if picture is None else None, columns)
        is_stored = not _is_unconditional(named)
        if is_stored + (picture is not None) + (vector is not None) != 1 or (
            polyp is None and _is_query(patient)
        ):
            raise InputError(
                "Give one query: a stored frame (patient=, polyp=, frame=), or picture=FILE, or "
                'vector=VALUES. To search only some rows, add among={"COLUMN": VALUE}.'
            )
        if box is not None and picture is None:
            raise InputError("A box belongs to a picture. Give picture=FILE too.")
        own = self._one_frame(named) if is_stored else np.arange(0)
        allowed = self._allowed(own, leave_out, among)
        groups = self._groups(one_per) if one_per else None
        tile = self._tile(own)
        if picture is not None:
            shown = query_frame(picture, frame, box, view=self.provenance["encoder"]["view"])
            vector, tile = (
                self._encode(shown),
                Tile(shown, [str(shown._replace(path=Path(shown.path).name))]),
            )
        elif is_stored:
            # Rows share their keys if two cameras, or two boxes, show the polyp under one number.
            vector = self._read(own)
        query = query_vector(vector, self.provenance)
        rows, similarity = self._search.best(query, allowed, k, groups)
        found = self._keys.iloc[rows].rename(columns={"similarity": "input_similarity"})
        found.insert(len(KEYS), "similarity", similarity)
        return PicturedTable.of(found.reset_index(drop=True), self._keys, tile)

    def plot(
        self,
        colour_by: str = "patient",
        *,
        among: Conditions | None = None,
        most: int = 3000,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the set in two dimensions by t-SNE, with a point for each row, coloured by a column.

        Of more than `most` rows, that many are drawn at random, and always the same ones.
        """
        from storage.store.exploring.plotting import draw_map, laid_out

        values, every = self._column(colour_by), self._rows(among or {})
        if min(most, len(every)) < 1:
            raise InputError("There is nothing to plot. Give a higher `most`, or another `among`.")
        rows = np.sort(np.random.default_rng(0).permutation(every)[:most])
        values = values.iloc[rows]
        if values.name == "polyp_id":  # Other patients' polyps have the same ids.
            names = self._keys.iloc[rows][list(self._polyp_keys)].agg(" / ".join, axis=1)
            values = names.where(values != "", "").rename("polyp")
        if (key := rows.tobytes()) not in self._maps:
            self._maps[key] = laid_out(self._read(rows))
        share = f"{len(rows):,} of " if len(rows) < len(every) else ""
        title = f"{self.name}: {share}{plural(len(every), 'frame')}, by t-SNE"
        return draw_map(self._maps[key], values, title, ax)

    @property
    def _label(self) -> str:
        return f"{self.name}/{self.version}"

    @cached_property
    def _keys(self) -> pd.DataFrame:
        return long_columns_last(self._read_keys())

    @cached_property
    def _encode(self) -> Callable[[Frame], np.ndarray]:
        # `storage` imports no torch, so the package above it registers the function that does.
        if not (found := entry_points(group="polyp_miv.queries", name="picture")):
            raise InputError("A query by picture needs polyp-miv installed: run `pip install .`")
        return found["picture"].load()(self.provenance["encoder"], self._weights())

    def _column(self, name: str) -> pd.Series:
        if (column := _SHORT_NAMES.get(str(name), str(name))) not in self._keys:
            known = some(list(self._keys), 30)
            raise NotStoredError(f"{self._label} has no column {name!r}. It has: {known}.")
        return self._keys[column]

    def _rows(self, conditions: Conditions) -> np.ndarray:
        if not isinstance(conditions, Mapping):
            raise InputError(f'{conditions!r} names no column. Write {{"COLUMN": VALUE}}.')
        return rows_meeting(conditions, self._column, self._label)

    def _one_frame(self, conditions: Conditions) -> np.ndarray:
        rows, keys = self._rows(conditions), [*self._polyp_keys, "frame"]
        if (count := len(self._keys.iloc[rows].drop_duplicates(keys))) != 1:
            raise InputError(f"{count:,} frames match. Name one, by its {', '.join(keys)}.")
        return rows

    def _allowed(
        self, own: np.ndarray, leave_out: str | Conditions | None, among: Conditions | None
    ) -> np.ndarray:
        """Mark the rows that a search may list. `own` are the query's, if it is a stored frame."""
        if isinstance(leave_out, str):
            levels = {"patient": KEYS[:1], "polyp": list(self._polyp_keys)}
            if leave_out not in levels or not len(own):
                raise InputError(
                    'leave_out is "patient" or "polyp" where the query is a stored frame. '
                    'Otherwise name them: leave_out={"patient": "007"}.'
                )
            leave_out = dict(self._keys.loc[own[0], levels[leave_out]])
        allowed = np.zeros(len(self._keys), dtype=bool)
        allowed[self._rows(among or {})] = True
        allowed[own] = False
        if leave_out and not _is_unconditional(leave_out):
            allowed[self._rows(leave_out)] = False
        return allowed

    def _groups(self, column: str) -> np.ndarray:
        """Number the rows by their value in a column."""
        name = self._column(column).name
        keys = list(self._polyp_keys) if name == "polyp_id" else [name]
        return self._keys.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()

    def _tile(self, rows: np.ndarray) -> Tile | None:
        first = self._keys.iloc[rows[:1]]
        return tiles_of(first, self._keys)[0] if any(first.get("path", [])) else None

    def _table(self, rows: np.ndarray) -> PicturedTable:
        return PicturedTable.of(self._keys.iloc[rows], self._keys, None)

    def _labelled(self, values: Any, rows: np.ndarray) -> "PicturedArray":
        from storage.store.exploring.arrays import PicturedArray

        keys, encoder = [*self._polyp_keys, "frame"], encoder_id(self.provenance["encoder"])
        return PicturedArray(
            values,
            dims=("frame", "channel"),
            coords={key: ("frame", self._keys[key].iloc[rows].to_numpy()) for key in keys},
            name="embedding",
            attrs={"feature_set": self.name, "version": self.version, "encoder": encoder},
        )


def long_columns_last(keys: pd.DataFrame) -> pd.DataFrame:
    """Move the path and the hashes to the end, where they hide nothing on a screen."""
    return keys[sorted(keys, key=lambda name: name in ("path", "frame_hash", CROP_HASH))]


def _named(patient: Any, polyp: Any, frame: Any, columns: Conditions) -> Conditions:
    return {"patient": patient, "polyp": polyp, "frame": frame, **columns}


def _is_unconditional(conditions: Conditions) -> bool:
    return isinstance(conditions, Mapping) and all(own is None for own in conditions.values())


def _is_query(patient: Any) -> bool:
    """Tell whether a file or a vector was given in the patient's place."""
    is_file = isinstance(patient, str) and Path(patient).suffix.lower() in SUFFIXES
    return is_file or isinstance(patient, os.PathLike) or getattr(patient, "ndim", 0) > 0

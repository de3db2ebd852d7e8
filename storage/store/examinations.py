"""One examination's embeddings: a version of a feature set, zipped into a single file."""

import zipfile
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from storage.files.access import make_file
from storage.files.formats import stamped
from storage.files.identity import fingerprint
from storage.store.feature_set import Encoded, FeatureSet, index_columns, read_all
from storage.store.writing import json_rows, write_version
from storage.tables.pictures import HASH_COLUMNS, viewed

EMBEDDINGS_FILE = "features.zarr.zip"


class StoredEmbeddings(NamedTuple):
    """An examination's encoded rows."""

    rows: pd.DataFrame
    embeddings: np.ndarray  # (row, width)
    encoder: dict[str, Any]
    """The encoder's record."""

    def by_picture(self) -> dict[str, np.ndarray]:
        """Return the embedding of each frame and crop, by its hash."""
        hashes = self.rows[HASH_COLUMNS[self.encoder["view"]]].to_numpy(dtype=object)
        width = self.embeddings.shape[1] // hashes.shape[1]
        return dict(zip(hashes.flat, self.embeddings.reshape(hashes.size, width), strict=True))


def write_embeddings(
    folder: Path,
    rows: pd.DataFrame,
    embeddings: np.ndarray,
    encoder: Mapping[str, Any],
    *,
    matcher: Path | None = None,
) -> None:
    """Write `EMBEDDINGS_FILE` into an examination's draft folder. There may be no rows.

    A row's key `polyp_id` is its `group_id`. `matcher` is the folder that holds the encoder's
    weights, or None for the built-in matcher.
    """
    values = np.ascontiguousarray(embeddings, np.float32)
    frames = viewed(rows, encoder["view"]).rename(columns={"polyp_id": "input_polyp_id"})
    frames = frames.assign(polyp_id=rows["group_id"].astype(str)).astype({"frame": int})
    record = {
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "matcher": matcher and str(matcher.resolve()),
        "encoder": dict(encoder),
        "fingerprint": fingerprint(encoder),
    }
    make_file(file := folder / EMBEDDINGS_FILE)
    with TemporaryDirectory(dir=folder) as unzipped, zipfile.ZipFile(file, "w") as zipped:
        write_version(
            Path(unzipped),
            frames,
            json_rows(frames.drop(columns=index_columns(frames))),
            lambda taken: Encoded(values[taken], values[taken, :0]),  # It has no histograms.
            stamped("feature set version", record),
        )
        for entry in sorted(filter(Path.is_file, Path(unzipped).rglob("*"))):
            zipped.write(entry, entry.relative_to(unzipped))


def read_embeddings(folder: Path) -> StoredEmbeddings:
    """Read and check what `write_embeddings` wrote. A missing or altered file is a DamagedError."""
    stored = FeatureSet(folder / EMBEDDINGS_FILE)
    return StoredEmbeddings(stored.keys, read_all(stored).embedding, stored.provenance["encoder"])

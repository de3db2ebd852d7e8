"""Publishing a version of a feature set atomically."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from storage.errors import DamagedError
from storage.files.atomic import replacing_folder, write_file
from storage.files.formats import stamped
from storage.files.identity import fingerprint
from storage.files.layout import Workspace
from storage.migrations.names import encoder_names
from storage.store.feature_set import (
    COLUMNS,
    Encoded,
    FeatureSet,
    examine,
    read_rows,
    snapshot_id,
)
from storage.store.feature_store import FeatureStore, current_version
from storage.store.writing import json_rows, write_columns, write_version
from storage.tables.columns import own_columns, typed
from storage.tables.frame_table import FrameTable
from storage.tables.pictures import picture_hashes, viewed


def version_id(workspace: Workspace, encoder: Mapping[str, Any], frames: pd.DataFrame) -> str:
    """Return the name of the version that holds these hashed frames under this encoder."""
    return _version_name(workspace, encoder, snapshot_id(viewed(frames, encoder["view"])))


def _version_name(workspace: Workspace, encoder: Mapping[str, Any], snapshot: str) -> str:
    names = [fingerprint(name, snapshot) for name in encoder_names(encoder)]
    return next((name for name in names if any(workspace.store.glob(f"*/{name}"))), names[0])


def is_published(workspace: Workspace, name: str, version: str) -> bool:
    """Return whether the version exists and all its values match their checksums."""
    try:
        return not examine(FeatureSet(workspace.store / name / version))[1]
    except DamagedError:
        return False


def publish(
    workspace: Workspace,
    name: str,
    cohort: FrameTable,
    *,
    encoder: Mapping[str, Any],
    take: Callable[[Sequence[str]], Encoded],
) -> str:
    """Write a version beside the store, move it in, and make it current. Return its name.

    `take` returns the values for a list of picture hashes, and is called for one chunk at a time.
    """
    frames = viewed(cohort.frames, encoder["view"])
    version = version_id(workspace, encoder, frames)
    hashes = picture_hashes(frames, encoder["view"])

    def read(rows: np.ndarray) -> Encoded:  # A row holds its views' values side by side.
        return Encoded(*(v.reshape(len(rows), -1) for v in take(hashes[rows].ravel().tolist())))

    record = {
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "cohort": str(cohort.source),
        "encoder": dict(encoder),
        "fingerprint": fingerprint(encoder),
    }
    _write_version(workspace, name, version, frames, read, stamped("feature set version", record))
    make_current(workspace, name, version)
    return version


def subset_id(workspace: Workspace, features: FeatureSet, keep: np.ndarray) -> str:
    """Return the name of the version that holds the rows that the mask `keep` selects."""
    if keep.all():
        return features.version
    return _version_name(
        workspace, features.provenance["encoder"], snapshot_id(features.keys[keep])
    )


def publish_subset(workspace: Workspace, features: FeatureSet, keep: np.ndarray) -> str:
    """Publish some or all rows of a version from any store, and return the new version's name.

    It is the version that extracting just those frames would give. It is not made current.
    """
    version, kept = subset_id(workspace, features, keep), np.flatnonzero(keep)
    if not is_published(workspace, features.name, version):
        _write_version(
            workspace,
            features.name,
            version,
            features.keys[keep],
            lambda rows: read_rows(features, kept[rows]),
            features.provenance,
        )
    return version


def update_columns(workspace: Workspace, name: str, version: str, frames: pd.DataFrame) -> None:
    """Give a version the cohort's current columns, which can change while its frames stay."""
    folder, cells = workspace.store / name / version, _column_cells(frames)
    if cells != _column_cells(FeatureSet(folder).keys):
        with replacing_folder(
            folder / COLUMNS, ours=["c"], scratch=workspace.scratch / name
        ) as draft:
            write_columns(draft, cells)


def _column_cells(frames: pd.DataFrame) -> list[str]:
    own = {name: typed(frames[name]) for name in own_columns(frames)}
    return json_rows(pd.DataFrame(own, frames.index))


def make_current(workspace: Workspace, name: str, version: str) -> None:
    """Point a set at one of its versions. That is all that its record holds."""
    with workspace.lock("store"):
        if _prepare_set(workspace.store, name) != version:
            write_file(workspace.store / name / "zarr.json", group_record({"current": version}))


def group_record(attributes: Mapping[str, Any]) -> bytes:
    """Return the zarr.json of a group. Zarr itself would make that file readable by all."""
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def _prepare_set(store: Path, name: str) -> str:
    """Create the store's and the set's record if need be, and return the current version."""
    if (store / "zarr.json").exists():
        FeatureStore.open(store)
    else:
        write_file(store / "zarr.json", group_record(stamped("feature store", {})))
    with suppress(DamagedError):
        if current := current_version(store / name):
            return current
    write_file(store / name / "zarr.json", group_record({}))
    return ""


def _write_version(
    workspace: Workspace,
    name: str,
    version: str,
    frames: pd.DataFrame,
    read: Callable[[np.ndarray], Encoded],
    provenance: Mapping[str, Any],
) -> None:
    with workspace.lock("store"):
        _prepare_set(workspace.store, name)
    target = workspace.store / name / version
    with replacing_folder(target, scratch=workspace.scratch / name) as draft:
        write_version(draft, frames, _column_cells(frames), read, provenance)

"""The read-only interface to the feature store, for notebooks and scripts."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from storage.errors import DamagedError, InputError
from storage.files.formats import read_record_in
from storage.files.identity import HASH
from storage.files.layout import Workspace
from storage.files.s3 import P, Place, S3Path, place_of
from storage.store.exploring.results import EXAMINATIONS, RESULT_RECORD, sets_of_result
from storage.store.exploring.searchable import SearchableSet
from storage.store.exploring.versions import SearchableVersion
from storage.store.feature_set import FeatureSet, NotStoredError, repair_hint
from storage.wording import plural, some

_LISTED = ["features", "version", "current", "created", "frames", "patients", "polyps", "width"]
_LISTED += ["model", "image_size", "precision", "fingerprint", "cohort"]


class FeatureStore:
    """Embeddings keyed by patient, polyp and frame, in versioned feature sets.

    `store["resnet50"]` is that set's current version, and `store["resnet50/VERSION"]` any other.
    """

    def __init__(self, path: Place, workspace: Workspace | None) -> None:
        self.path, self._workspace = path, workspace

    @classmethod
    def open(cls, path: str | Path) -> "FeatureStore":
        """Open a workspace or its `features.zarr`, a store pushed to `s3://…`, or a result."""
        given = place_of(path, of="feature store")
        workspace = _workspace_of(given) if isinstance(given, Path) else None
        folder = (workspace.store if workspace else given).resolve()
        if isinstance(folder, Path) and (folder / RESULT_RECORD).is_file():
            return ResultStore(folder)
        if not (folder / "zarr.json").is_file():
            raise InputError(
                f"{folder} is no feature store, and no result. `miv extract` writes "
                "WORKSPACE/features.zarr, and `miv store push` copies it to S3."
            )
        read_record_in("feature store", folder)
        return cls(folder, workspace)

    def list(self) -> pd.DataFrame:
        """Describe every version of every set, oldest first within a set."""
        rows = [
            _described(own, is_current=own.version == self._current(own.name))
            for own in map(FeatureSet, version_folders(self.path))
        ]
        table = pd.DataFrame(rows, columns=_LISTED)
        return table.sort_values(["features", "created"], ignore_index=True)

    def __getitem__(self, name: str) -> SearchableSet:
        if name not in self:
            asked = name.partition("/")[0]
            versions = [f"{asked}/{folder.name}" for folder in version_folders(self.path, asked)]
            known = ", ".join(versions or self) or "nothing yet"
            raise NotStoredError(f"{self.path} has no feature set {name!r}. It has: {known}.")
        folder = self.path / name / ("" if "/" in name else self._current(name))
        return SearchableVersion(folder, self._workspace)

    def __contains__(self, name: str) -> bool:
        features, slash, version = name.partition("/")
        versions = [folder.name for folder in version_folders(self.path, features)]
        return version in versions if slash else bool(versions and self._current(features))

    def __iter__(self) -> Iterator[str]:
        names = sorted({folder.parent.name for folder in version_folders(self.path)})
        return (name for name in names if self._current(name))

    def __repr__(self) -> str:
        return f"<FeatureStore {self.path}: {', '.join(self)}>"

    def _current(self, name: str) -> str:
        return current_version(self.path / name)


class ResultStore(FeatureStore):
    """A result's examinations as they were when it was opened: `store["examinations"]`.

    Two encoders' embeddings cannot be compared. If it has several, each is a set of its own:
    `store["examinations/VERSION"]`.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, None)
        self._sets = {f"{EXAMINATIONS}/{own.version}": own for own in sets_of_result(path)}

    def list(self) -> pd.DataFrame:
        """Describe each encoder's set."""
        rows = [_described(own, is_current=len(self._sets) == 1) for own in self._sets.values()]
        return pd.DataFrame(rows, columns=[*_LISTED, EXAMINATIONS])

    def __getitem__(self, name: str) -> SearchableSet:
        if name in self:
            return self._sets.get(name) or next(iter(self._sets.values()))
        if name != EXAMINATIONS:
            raise NotStoredError(f"{self.path} has no set {name!r}. It has: {some([*self])}.")
        choices = [
            f"{key!r} ({own.provenance['encoder']['model']}, "
            f"{plural(own.provenance[EXAMINATIONS], 'examination')})"
            for key, own in self._sets.items()
        ]
        raise NotStoredError(
            f"Different encoders have counted the examinations in {self.path}, and their "
            "embeddings cannot be compared. Count them all with one matcher, or choose: "
            f"{some(choices)}."
        )

    def __contains__(self, name: str) -> bool:
        return name in (*self._sets, *self)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sets if len(self._sets) > 1 else [EXAMINATIONS])


def _described(features: FeatureSet | SearchableSet, *, is_current: bool) -> dict[str, Any]:
    names = {"features": features.name, "version": features.version, "current": is_current}
    return features.provenance | features.provenance["encoder"] | names


def _workspace_of(folder: Path) -> Workspace | None:
    """Return the workspace that this folder is, or whose store it is, which may be a link."""
    for root in (folder.parent, folder.resolve().parent, folder):
        store = (workspace := Workspace(root.resolve())).store
        if store.is_dir() and folder.resolve() in (workspace.root, store.resolve()):
            return workspace
    return None


def version_folders(store: P, name: str | None = None) -> list[P]:
    """List the folders of published versions, including damaged ones, of one set or of all sets."""
    folders: list[Any]
    if isinstance(store, S3Path):
        # An object store cannot rename. There a version is published by writing its record last.
        sets = (features for features in store.folders() if name in (None, features.name))
        found = (version for features in sets for version in features.folders())
        named = (version for version in found if re.fullmatch(HASH, version.name))
        folders = [version for version in named if (version / "zarr.json").is_file()]
    else:
        folders = sorted(path for path in store.glob(f"[!.@#]*/{HASH}") if path.is_dir())
    return [folder for folder in folders if name in (None, folder.parent.name)]


def current_version(feature_set: Place) -> str:
    """Return the set's current version, or "" if none has been published."""
    if not (record := feature_set / "zarr.json").is_file():
        return ""
    try:
        return str(json.loads(record.read_bytes()).get("attributes", {}).get("current", ""))
    except (ValueError, AttributeError) as error:
        raise DamagedError(f"{record} is damaged ({error}). {repair_hint(record)}") from None


def stored_models(workspace: Workspace) -> dict[str, str]:
    """Return the model of each set's current version. Damaged sets are left out."""
    models = {}
    for folder in workspace.store.glob("*/"):
        with suppress(DamagedError):
            if version := current_version(folder):
                models[folder.name] = FeatureSet(folder / version).provenance["encoder"]["model"]
    return models

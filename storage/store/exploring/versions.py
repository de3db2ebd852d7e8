"""A version in a workspace's store, with the paths and splits that its workspace knows."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow.parquet

from storage.errors import InputError
from storage.files.identity import HASH
from storage.files.layout import Workspace
from storage.files.s3 import Place
from storage.frames.boxes import CORNERS
from storage.store.exploring.searchable import SearchableSet, long_columns_last
from storage.store.extractions import extraction_files, frames_file, read_extraction
from storage.store.feature_set import SNAPSHOT, FeatureSet, NotStoredError
from storage.tables.columns import SECONDS, typed
from storage.tables.spreadsheets import read_table
from storage.wording import some

_SPLIT = ["split", "fold"]
_UNREADABLE = (InputError, OSError, ValueError)  # The embeddings are whole without such a file.


class SearchableVersion(SearchableSet):
    """The embeddings of one encoder over one snapshot of a cohort. See `SearchableSet`."""

    def __init__(self, folder: Place, workspace: Workspace | None) -> None:
        self._stored = stored = FeatureSet(folder)
        self.name, self.version, self.provenance = stored.name, stored.version, stored.provenance
        self._workspace = workspace
        super().__init__([stored])

    def in_study(self, name: str) -> "SearchableVersion":
        """Return this set with one study's `split`, "validation" or "test", and its `fold`.

        The cohort's own columns of these names become `input_split` and `input_fold`.
        """
        if name not in self._studies:
            raise NotStoredError(f"No study {name!r} has split {self._label}. {self._choices()}")
        other, own = copy(self), {column: f"input_{column}" for column in _SPLIT}
        keys = _joined(self._cohort.rename(columns=own), self._studies[name])
        other._keys = long_columns_last(keys)
        return other

    def _read_keys(self) -> pd.DataFrame:
        """Add `split` and `fold`, each if the cohort has none and all studies agree on it."""
        keys = self._cohort
        for column in _SPLIT if self._studies else []:
            given = pd.concat(study[column] for study in self._studies.values())
            agreed = given.reset_index().drop_duplicates().set_index("patient_id")
            if column not in keys and agreed.index.is_unique:
                keys = _joined(keys, agreed)
        return keys

    def _column(self, name: str) -> pd.Series:
        if name in _SPLIT and name not in self._keys:
            why = ", since studies differ in it" if self._studies else ""
            raise NotStoredError(f"{self._label} has no column {name!r}{why}. {self._choices()}")
        return super()._column(name)

    def _choices(self) -> str:
        if not self._studies:
            return "It gets splits from a study of its frames, in the same workspace."
        return f"Choose a study with `.in_study(NAME)`: {some(list(self._studies))}."

    def _weights(self) -> Workspace:
        if self._workspace is None:
            raise InputError(
                "A copy of a store does not hold its encoders' weights. Ask in the workspace where "
                "`miv extract` was run, or give a vector."
            )
        return self._workspace

    @cached_property
    def _cohort(self) -> pd.DataFrame:
        keys = self._stored.keys
        return _with_places(keys, self._workspace) if self._workspace else keys

    @cached_property
    def _studies(self) -> dict[str, pd.DataFrame]:
        """Each study's `split` and `fold`, by the patients whose frames it shares with this set."""
        found = {}
        for folder in _study_folders(self._workspace) if self._workspace else []:
            with suppress(*_UNREADABLE):
                if len(splits := _splits_in(folder, self._cohort)):
                    found[folder.name] = splits
        return found


def _study_folders(workspace: Workspace) -> list[Path]:
    """List the studies. One that is trained and has no tables yet is only among the plans."""
    parents = (workspace.plans, workspace.studies)
    files = (file for parent in parents for file in sorted(parent.glob("[!.]*/splits.csv")))
    return list({file.parent.name: file.parent for file in files}.values())


def _splits_in(study: Path, keys: pd.DataFrame) -> pd.DataFrame:
    # Ids alone will not do, since another cohort may give them to other patients.
    identity = ["patient_id", "frame_hash"]
    frames = pd.read_parquet(study / "frames.parquet", columns=identity)
    shared = frames if frames.equals(keys[identity]) else frames.merge(keys[identity])
    table = read_table(study / "splits.csv", required=["patient_id", "split"])
    given = table[table["patient_id"].isin(shared["patient_id"].unique())].set_index("patient_id")
    split = given["split"].where(given["split"] == "test", "validation")
    return pd.DataFrame({"split": split, "fold": given["split"]})


def _joined(keys: pd.DataFrame, splits: pd.DataFrame) -> pd.DataFrame:
    """Add columns that are indexed by patient. They are empty for a patient in no study."""
    return keys.assign(
        **{name: keys["patient_id"].map(own).fillna("") for name, own in splits.items()}
    )


def _with_places(keys: pd.DataFrame, workspace: Workspace) -> pd.DataFrame:
    """Add each row's path and time, and its box if the version was stored without."""
    wanted = [column for column in ("path", *CORNERS, SECONDS) if column not in keys]
    places = pd.DataFrame({"path": pd.Series(index=keys.index, dtype="str")})
    for file in _frame_tables(workspace):
        with suppress(*_UNREADABLE):
            columns = [name for name in wanted if name in pyarrow.parquet.read_schema(file).names]
            table = pd.read_parquet(file, columns=[*SNAPSHOT, *columns])
            if not table[SNAPSHOT].equals(keys[SNAPSHOT]):
                table = keys[SNAPSHOT].merge(table.drop_duplicates(SNAPSHOT), how="left")
            places = table[columns].mask(places["path"].notna(), places, axis=0)
        if places["path"].notna().all():
            break
    paths = places.pop("path").fillna("")
    known = {name: typed(cells) for name, cells in places.items() if cells.notna().any()}
    return keys.assign(**known, path=paths) if (paths != "").any() else keys


def _frame_tables(workspace: Workspace) -> Iterator[Path]:
    """Yield the cohorts' tables, with those first that were extracted last."""
    extractions = []
    for file in extraction_files(workspace):
        with suppress(InputError):
            extractions.append(read_extraction(workspace, file))
    extractions.sort(key=lambda extraction: extraction.updated, reverse=True)
    latest = [frames_file(workspace, extraction) for extraction in extractions]
    yield from dict.fromkeys([*latest, *sorted(workspace.extractions.glob(f"{HASH}.parquet"))])
    yield from (folder / "frames.parquet" for folder in _study_folders(workspace))

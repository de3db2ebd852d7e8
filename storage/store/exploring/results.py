"""A result's examinations as feature sets: one for each encoder that counted some of them."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from storage.errors import DamagedError, InputError
from storage.files.blobs import Blobs
from storage.files.formats import read_record
from storage.store.examinations import EMBEDDINGS_FILE
from storage.store.exploring.queries import encoder_id
from storage.store.exploring.searchable import SearchableSet
from storage.store.feature_set import FeatureSet
from storage.tables.columns import BLANK, EXAM_ID, IS_POLYP, KEYS, QUALITY, typed
from storage.tables.examinations import Heading
from storage.wording import plural, some

EXAMINATIONS = "examinations"
"""The name of a result's feature set."""
RESULT_RECORD = "result.json"

_AGAIN = "Run `miv identify` or `miv intake` into it again, which keeps all reviews."


class _Counted(NamedTuple):
    """An examination's embeddings, and their rows with today's groups and findings."""

    stored: FeatureSet
    rows: pd.DataFrame


class SearchableResult(SearchableSet):
    """The boxes that one encoder has encoded in a result. See `SearchableSet`.

    `polyp_id` is the signed polyp, which is empty for a dismissed box, or until then the group.
    """

    def __init__(self, folder: Path, version: str, counted: Sequence[_Counted]) -> None:
        self.name, self.version, self._counted = EXAMINATIONS, version, counted
        self._records = [own.stored.provenance for own in counted]
        self._records.sort(key=lambda record: record["created"], reverse=True)
        keys, newest = self._keys, self._records[0]
        self._polyp_keys = [key for key in ("patient_id", EXAM_ID, "polyp_id") if key in keys]
        self.provenance = {
            **{name: newest[name] for name in ("created", "encoder", "fingerprint", "width")},
            "cohort": str(folder),
            "frames": len(keys),
            "patients": keys["patient_id"].nunique(),
            "examinations": len(counted),
            "polyps": keys[keys["polyp_id"] != ""].groupby(self._polyp_keys).ngroups,
        }
        super().__init__([own.stored for own in counted])

    def _read_keys(self) -> pd.DataFrame:
        rows = pd.concat([own.rows for own in self._counted], ignore_index=True)
        rows = rows.drop(columns=[BLANK, QUALITY, "box_number", "boxes_id"], errors="ignore")
        rows = rows[sorted(rows, key=lambda name: name not in (*KEYS, EXAM_ID))]
        return pd.DataFrame({name: _typed(cells) for name, cells in rows.items()})

    def _weights(self) -> Path | None:
        """Return the newest of its matchers that is still there. They all have the encoder."""
        folders = [record["matcher"] and Path(record["matcher"]) for record in self._records]
        return next((own for own in folders if own is None or own.is_dir()), folders[0])


def sets_of_result(folder: Path) -> list[SearchableResult]:
    """Return a result's set for each encoder. Warn of examinations that have no embeddings."""
    read_record("result", folder / RESULT_RECORD)
    found, lacking = defaultdict(list), []
    for case, record in _cases(folder):
        try:
            counted = _read_case(case, record)
        except DamagedError:
            lacking.append(str(Heading(**record["heading"])))
            continue
        if len(counted.rows):  # With nothing flagged, it belongs to no encoder.
            found[encoder_id(counted.stored.provenance["encoder"])].append(counted)
    if not found:
        remedy = (
            _AGAIN if lacking or not (folder / "cases").is_dir() else "Nothing is flagged in it."
        )
        raise InputError(f"{folder} holds no embeddings to search. {remedy}")
    if lacking:
        warnings.warn(
            f"{folder} has no usable embeddings of {plural(len(lacking), 'examination')} "
            f"({some(lacking)}), so the search leaves them out. {_AGAIN}",
            stacklevel=4,
        )
    return [SearchableResult(folder, version, own) for version, own in found.items()]


def _cases(result: Path) -> list[tuple[Path, dict[str, Any]]]:
    """List the examinations that are in the result's tables or findings, in order of arrival."""
    cases = ((file.parent, read_record("case", file)) for file in result.glob("cases/*/case.json"))
    listed = [(folder, case) for folder, case in cases if case["is_listed"] or case["standing"]]
    return sorted(listed, key=lambda case: case[1]["number"])


def _read_case(folder: Path, record: Mapping[str, Any]) -> _Counted:
    rows = (stored := FeatureSet(folder / EMBEDDINGS_FILE)).keys
    if rows.empty:
        return _Counted(stored, rows)
    if (rows["boxes_id"] != record["proposals"][record["latest"]]["boxes_id"]).any():
        raise DamagedError(f"{folder} holds the embeddings of other boxes.")
    labels = Blobs(folder / "data").get_table(record["labels"]).loc[rows["box_number"]]
    labels = labels.set_axis(rows.index)
    is_signed = labels[IS_POLYP] != ""
    polyps = labels.pop("signed_polyp").where(is_signed, labels["group_id"].astype(str))
    heading = {name: text for name, text in record["heading"].items() if text}
    rows = rows.rename(columns={IS_POLYP: f"input_{IS_POLYP}"})
    return _Counted(stored, rows.assign(**labels, **heading, polyp_id=polyps))


def _typed(cells: pd.Series) -> pd.Series:
    """Type a column that some examinations may lack."""
    cells = cells.infer_objects()
    if not (pd.api.types.is_string_dtype(cells.dropna()) and cells.notna().any()):
        return cells
    is_name = str(cells.name).endswith(("path", "_id", "_hash"))
    return cells.fillna("") if is_name else typed(cells.fillna(""))

"""Results, decisions and reviewed results of formats 1 and 2, as format 3.

Before format 3, a result was one batch of patients, all in `frames.parquet`, and decisions named it
by its `result_id`. Format 1 knew only groups of whole detections, and whether a patient was
confirmed. It had no readers' names, no entries for a polyp, and no referral rule.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from storage.errors import DamagedError, InputError
from storage.files.bundles import read_bundle, write_bundle
from storage.tables.columns import (
    ADDED,
    BLANK,
    QUALITY,
    SECONDS,
    frames_of,
    read_numbers,
    read_times,
)
from storage.tables.examinations import Heading, examinations_in
from storage.tables.inspection import Inspected, inspect_frames
from storage.tables.pictures import picture_hashes
from storage.tables.spreadsheets import read_table

FRAMES, EMBEDDINGS = "frames.parquet", "embeddings.safetensors"
_PAIRS = ["detection_a", "detection_b", "probability"]
_DOUBTS = ["polyps_low", "polyps_high", "novelty"]

PolypOf = Callable[[str, Sequence[str]], Mapping[str, Any] | None]
"""Makes a patient's whole detections a polyp. Gives None if the patient is not the result's."""


class EarlierExamination(NamedTuple):
    """One patient of an earlier result, in the parts that a case is made of."""

    heading: Heading
    rows: pd.DataFrame
    listed: pd.DataFrame
    is_formed: bool
    set_aside: int
    boxes: pd.DataFrame
    """For each of `rows`: detection_id, group_id, p_polyp and `QUALITY`."""
    pairs: pd.DataFrame
    terms: dict[str, Any]
    doubts: dict[str, Any]


class _PatientGroups(BaseModel):
    patient_id: str
    confirmed: Any
    groups: list[list[str]]


class _Listing(BaseModel):
    patients: list[_PatientGroups]


class _Review(BaseModel):
    reader: str
    patients: list[dict[str, Any]]


class _Settling(BaseModel):
    settles: list[_Review] | None = None


def is_earlier_result(record: Mapping[str, Any]) -> bool:
    return bool(record["format_version"] < 3)


def earlier_examinations(folder: Path, record: Mapping[str, Any]) -> list[EarlierExamination]:
    """Read an earlier result. Its tables may have been edited, and only add what it lacks."""
    try:
        return list(_examinations(folder, *_as_format_2(record, pd.read_parquet(folder / FRAMES))))
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(f"{folder} is damaged ({error}). Name another result.") from None


def carry_embeddings(folder: Path, cases: Mapping[Path, pd.DataFrame]) -> None:
    """Divide an earlier result's embeddings among its cases' folders, given with their rows."""
    with suppress(DamagedError):
        arrays, record = read_bundle("embeddings", folder / EMBEDDINGS)
        for case, rows in cases.items():
            own = np.isin(record["pictures"], picture_hashes(rows, "both").astype(str))
            names = {
                "encoder": record["encoder"],
                "pictures": np.array(record["pictures"])[own].tolist(),
            }
            write_bundle(
                "embeddings", case / EMBEDDINGS, {"embedding": arrays["embedding"][own]}, names
            )
        (folder / EMBEDDINGS).unlink()


def carried_embeddings(case: Path) -> tuple[str, dict[str, np.ndarray]]:
    """Return the encoder's fingerprint and the embeddings that `carry_embeddings` gave a case."""
    with suppress(InputError):
        arrays, record = read_bundle("embeddings", case / EMBEDDINGS)
        return record["encoder"], dict(zip(record["pictures"], arrays["embedding"], strict=True))
    return "", {}


def current_decisions(record: Mapping[str, Any], polyp_of: PolypOf) -> Mapping[str, Any]:
    """Return a decisions file in the current format. A confirmed patient counts as signed."""
    if record["format_version"] == 1:
        return {**record, **_review(record, polyp_of)}
    if record["format_version"] > 2:
        return record
    reviews = _Settling.model_validate(record).settles or []
    nameless = np.cumsum([not review.reader for review in reviews]) - 1
    settles = [
        {"reader": review.reader, "reading": reading, "seat": 0 if review.reader else int(seat)}
        for review, seat in zip(reviews, nameless, strict=True)
        for reading in review.patients
    ]
    return {**record, "settles": settles}


def reviews_as_files(record: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the reviews in an earlier reviewed result's record, each as a decisions file."""
    if record["format_version"] != 2:
        return [record] if record["format_version"] == 1 else []
    header, reviews = {"format_version": 2, "result_id": record["result_id"]}, record["reviews"]
    settlements = [{**third, "settles": reviews[:2]} for third in reviews[2:]]
    return [header | review for review in (*reviews[:2], *settlements)]


def _as_format_2(
    record: Mapping[str, Any], frames: pd.DataFrame
) -> tuple[Mapping[str, Any], pd.DataFrame]:
    if record["format_version"] == 2:
        return record, frames
    boxes = frames.groupby(["patient_id", "detection_id"], sort=False)
    # The middle of a detection is taken for its best frame.
    added = {QUALITY: np.minimum(boxes.cumcount(), boxes.cumcount(ascending=False))}
    if "time" in frames:
        added[SECONDS] = read_times(frames["time"].fillna("").astype(str))
    patients = [
        {"patient_id": patient, "unfamiliar": False, "set_aside": 0}
        for patient in frames["patient_id"].unique()
    ]
    current = {
        "matcher": record["matcher"],
        "matcher_name": "",
        "formed_detections": False,
        "referral_rule": {"size_mm": 6, "polyps": 3},
        "patients": patients,
    }
    return current, frames.assign(**added)


def _examinations(
    folder: Path, record: Mapping[str, Any], frames: pd.DataFrame
) -> Iterator[EarlierExamination]:
    order = frames.groupby(["patient_id", "detection_id"], sort=False).ngroup()
    frames = frames.iloc[order.argsort(kind="stable")].reset_index(drop=True)
    counts = _table(folder / "counts.csv", _DOUBTS)
    pairs, is_formed = _table(folder / "pairs.csv", _PAIRS), record["formed_detections"]
    terms = {name: record[name] for name in ("matcher", "matcher_name")}
    # Only boxes.csv has the rows that were set aside, or that say that nothing was flagged.
    boxes = _table(folder / "boxes.csv", ["path", "group_id"])
    uncounted = boxes[boxes["group_id"] == ""].rename(lambda line: -line)
    for patient in record["patients"]:
        name = patient["patient_id"]
        own, its_pairs, count = (t[t["patient_id"] == name] for t in (frames, pairs, counts))
        rows = _hashed(own.drop(columns=["group_id", QUALITY]))
        listed = rows.drop(columns=ADDED, errors="ignore").astype(str)
        more = uncounted[uncounted["patient_id"] == name]
        more = more if len(more) or len(own) else pd.DataFrame({"patient_id": name}, [-1])
        listed = pd.concat([listed, more])[listed.columns].fillna("")
        # Examinations that were counted as one patient stay one.
        heading, *others = (heading for heading, _ in examinations_in(listed))
        is_known = its_pairs[_PAIRS[:2]].isin(set(own["detection_id"])).all(axis=1)
        chance = read_numbers(its_pairs["probability"])
        numbers = count[_DOUBTS].apply(read_numbers).dropna(axis=1).head(1)
        beliefs = np.array(patient.get("p_polyp") or np.ones(len(own)))
        yield EarlierExamination(
            Heading(name) if others else heading,
            rows.assign(detection_id="") if is_formed else rows,
            listed.drop(columns="detection_id") if is_formed else listed,
            is_formed,
            patient["set_aside"],
            own[["detection_id", "group_id", QUALITY]].assign(p_polyp=beliefs[own["group_id"] - 1]),
            its_pairs[_PAIRS[:2]].assign(probability=chance, likeness=chance)[is_known],
            terms | {"rule": record["referral_rule"]},
            {"unfamiliar": patient["unfamiliar"], **next(iter(numbers.to_dict("records")), {})},
        )


def _hashed(rows: pd.DataFrame) -> pd.DataFrame:
    """Add the frames' hashes, which format 1 did not keep, unless a frame cannot be read."""
    if "frame_hash" in rows:
        return rows
    found = inspect_frames(frames_of(rows.assign(frame_hash=None)), known=())
    if len(seen := [one for one in found if isinstance(one, Inspected)]) < len(rows):
        return rows
    return rows.assign(
        frame_hash=[one.frame_hash for one in seen], **{BLANK: [one.blank for one in seen]}
    )


def _table(path: Path, columns: list[str]) -> pd.DataFrame:
    """Read a table, or return an empty one if it is missing or lacks one of these columns."""
    wanted = ["patient_id", *columns]
    with suppress(InputError):
        return read_table(path, required=wanted)
    return pd.DataFrame(columns=wanted, dtype=str)


def _review(record: Mapping[str, Any], polyp_of: PolypOf) -> dict[str, Any]:
    def reading(patient: _PatientGroups) -> dict[str, Any]:
        polyps = [polyp_of(patient.patient_id, group) for group in patient.groups if group]
        signed = patient.confirmed is True
        return {
            "patient_id": patient.patient_id,
            "polyps": [*filter(None, polyps)],
            "signed": signed,
        }

    return {"reader": "", "patients": [*map(reading, _Listing.model_validate(record).patients)]}

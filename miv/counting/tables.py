"""A patient's result as tables: detections, groups, pairs and the count."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from miv.counting.boxes import Boxes, rows_by_label
from miv.counting.evidence import gather_evidence
from miv.counting.guard import Guard
from miv.counting.keyframes import KeyFrames
from miv.counting.patient import Counted, count_patient
from miv.counting.rule import Rule
from miv.counting.site import Whitened
from miv.counting.thresholds import Thresholds
from miv.counting.tracking import link_boxes
from miv.heads.interface import Head
from storage.cohorts.cohort import MAX_DETECTIONS
from storage.cohorts.columns import (
    QUALITY,
    SECONDS,
    clock_time,
    natural_order,
    optional,
    read_numbers,
)

_COLUMNS = {
    "pairs": "patient_id detection_a detection_b probability frame_a frame_b",
    "groups": "patient_id detection_id group_id",
    "merges": "patient_id row_a row_b probability",
    "group_pairs": "patient_id group_a group_b row_a row_b probability apart",
}


class CountTables(NamedTuple):
    """The result tables. `row_a` and `row_b` are labels in the index of `frames`."""

    frames: pd.DataFrame
    """The counted rows by detection and frame, with detection_id, group_id and `QUALITY`."""
    pairs: pd.DataFrame
    groups: pd.DataFrame
    counts: pd.DataFrame
    merges: pd.DataFrame
    """The merges that were made, in order, each with the most similar rows of its two sides."""
    group_pairs: pd.DataFrame
    """Each group's likeliest partners. `apart` marks those that share a frame, and so differ."""
    thresholds: Thresholds | None
    """The thresholds of the first patient who had any, as probabilities."""

    @classmethod
    def join(cls, patients: Sequence["CountTables"]) -> "CountTables":
        def joined(name: str) -> pd.DataFrame:
            tables = [getattr(patient, name) for patient in patients]
            return pd.concat(
                [t for t in tables if len(t)] or tables[:1], ignore_index=name != "frames"
            )

        thresholds = next((patient.thresholds for patient in patients if patient.thresholds), None)
        return cls(**{name: joined(name) for name in cls._fields[:-1]}, thresholds=thresholds)

    def renumbered(self) -> "CountTables":
        """Return the tables with the rows of `frames` labelled from 0."""
        place = self.frames.index.get_indexer

        def moved(table: pd.DataFrame) -> pd.DataFrame:
            return table.assign(row_a=place(table["row_a"]), row_b=place(table["row_b"]))

        frames = self.frames.reset_index(drop=True)
        return self._replace(
            frames=frames, merges=moved(self.merges), group_pairs=moved(self.group_pairs)
        )


def compared_rows(frames: pd.DataFrame, rule: Rule) -> np.ndarray:
    """Return the places of the rows by which one patient's given detections are compared."""
    boxes = Boxes.of(frames)
    return np.concatenate(
        gather_evidence(boxes, _shown(frames, boxes), most=rule.most_frames).samples
    )


def needed_embeddings(
    frames: pd.DataFrame, rule: Rule, embed: Callable[[np.ndarray], Tensor]
) -> Tensor:
    """Encode those of one patient's rows that counting reads. The others are left at zero.

    `embed` returns the embeddings of the rows at the given places.
    """
    embeddings = rule.site.shift.new_zeros(len(frames), len(rule.site.shift))
    boxes = Boxes.of(frames)

    def fill(places: np.ndarray) -> None:
        if len(places):
            embeddings[places] = embed(places)

    if boxes.blank.all():
        return embeddings
    if (frames["detection_id"] != "").all():
        fill(compared_rows(frames, rule))
    elif rule.is_learned:
        keys = KeyFrames.of(boxes)
        fill(first := np.flatnonzero(keys.is_key & ~boxes.blank))
        fill(keys.doubtful(boxes, rule.guard.likeness(rule.site.whitened(embeddings), first)))
    else:
        fill(np.flatnonzero(~boxes.blank))
    return embeddings


def find_detections(frames: pd.DataFrame, whitened: Whitened, guard: Guard) -> pd.DataFrame:
    """Link one patient's boxes into detections, named d1, d2, … in order of time.

    Rows that have their `detection_id` are returned as they are.
    """
    if (frames["detection_id"] != "").all():
        return frames
    boxes = Boxes.of(frames)
    shown = np.flatnonzero(~boxes.blank)
    detection = link_boxes(boxes, guard.likeness(whitened, shown) if len(shown) else None)
    order = np.lexsort((detection, boxes.frame, np.nan_to_num(boxes.seconds, nan=np.inf)))
    names = pd.Series(pd.factorize(detection[order])[0] + 1, frames.index[order])
    return frames.assign(detection_id="d" + names.astype(str))


def count_tables(
    patient: str, frames: pd.DataFrame, embeddings: Tensor, head: Head, rule: Rule, share: float
) -> CountTables:
    """Count one patient's polyps, from rows that are sorted by key. There may be no rows.

    embeddings: (row, width), of which only the `needed_embeddings` must be filled.
    """
    count = {"patient_id": patient, "detections": 0, "polyps": 0, "polyps_low": 0, "polyps_high": 0}
    count |= {"novelty": np.nan, "unfamiliar": False}
    tables = {name: pd.DataFrame(columns=columns.split()) for name, columns in _COLUMNS.items()}
    if frames.empty:
        frames = frames.assign(group_id=0, **{QUALITY: 0.0})
        return CountTables(frames, counts=pd.DataFrame([count]), thresholds=None, **tables)

    boxes, is_encoded = Boxes.of(frames), embeddings.any(1).numpy(force=True)
    if is_formed := bool((frames["detection_id"] == "").any()):
        boxes = replace(boxes, skipped=~is_encoded)
        sources = np.where(is_encoded, np.arange(len(boxes)), KeyFrames.of(boxes).stand_in)
        embeddings = embeddings[sources]
    whitened, counted = rule.site.whitened(embeddings), None
    frames = find_detections(frames, whitened, rule.guard)
    ids, shown = frames["detection_id"].to_numpy(), _shown(frames, boxes)
    names = pd.Index(sorted(set(ids), key=natural_order), dtype=str)
    place = names.get_indexer([ids[rows[0]] for rows in shown])
    # A detection with only blank frames stays a group of its own.
    groups = np.tile(np.arange(len(names)) + len(names), (3, 1))
    if shown:
        in_order = is_formed or boxes.is_one_recording
        counted = count_patient(boxes, shown, whitened, head, rule, share, in_order=in_order)
        groups[:, place] = counted.groups
    low, polyps, high = (len(set(own)) for own in groups.tolist())
    group_id, detection = pd.factorize(groups[1])[0] + 1, names.get_indexer(ids)
    count |= {"detections": len(names), "polyps": polyps, "polyps_low": low, "polyps_high": high}
    columns: dict[str, Any] = {
        "groups": {"detection_id": names, "group_id": group_id},
        "pairs": _pairs(counted, place, names, boxes.frame, detection),
    }
    if counted:
        count |= {
            "novelty": round(counted.novelty, 2),
            "unfamiliar": counted.novelty > rule.guard.limit,
        }
        for name in ("merges", "group_pairs"):
            own = getattr(counted, name)
            columns[name] = dict(own) | {
                f"row_{side}": frames.index[own[f"row_{side}"]] for side in "ab"
            }
            columns[name] |= {f"group_{side}": group_id[place[own[side]]] for side in "ab"}
    for name, own in columns.items():
        table = pd.DataFrame(own).assign(patient_id=patient).astype({"patient_id": str})
        tables[name] = table[_COLUMNS[name].split()]
    quality = _quality(frames, whitened, group_id[detection], is_encoded=is_encoded)
    frames = frames.assign(group_id=group_id[detection], **{QUALITY: quality})
    frames = frames.iloc[np.argsort(detection, kind="stable")]
    return CountTables(
        frames, counts=pd.DataFrame([count]), thresholds=counted and counted.thresholds, **tables
    )


def _shown(frames: pd.DataFrame, boxes: Boxes) -> list[np.ndarray]:
    """Return the rows of each detection that shows something.

    They are ordered by content, so that ids cannot affect rounding or ties. Too many for one block
    are ordered by time, so that a block holds neighbours.
    """
    shown = [
        rows
        for rows in frames.groupby("detection_id").indices.values()
        if not boxes.blank[rows].all()
    ]
    seconds, corners = np.nan_to_num(boxes.seconds), np.nan_to_num(boxes.corners)
    shown.sort(
        key=lambda rows: (boxes.picture[rows].tolist(), corners[rows].tolist(), seconds[rows[0]])
    )
    if len(shown) > MAX_DETECTIONS:
        shown.sort(key=lambda rows: (seconds[rows[0]], boxes.frame[rows[0]]))
    return shown


def _pairs(
    counted: Counted | None,
    place: np.ndarray,
    names: pd.Index,
    frame: np.ndarray,
    detection: np.ndarray,
) -> pd.DataFrame:
    """List the pairs in order of their ids. A blank detection matches nothing."""
    first, parts = np.unique(detection, return_index=True)[1], []
    if counted:
        parts.append(counted.pairs.assign(a=place[counted.pairs["a"]], b=place[counted.pairs["b"]]))
    blank = np.setdiff1d(np.arange(len(names)), place)[
        : None if len(names) <= MAX_DETECTIONS else 0
    ]
    a, b = np.repeat(blank, len(names)), np.tile(np.arange(len(names)), len(blank))
    parts.append(
        pd.DataFrame({"a": a, "b": b, "row_a": first[a], "row_b": first[b], "probability": 0.0})
    )
    found = pd.concat(parts, ignore_index=True).query("a != b")
    a, b, row_a, row_b = (found[column].to_numpy(int) for column in ("a", "b", "row_a", "row_b"))
    kept = np.unique(np.minimum(a, b) * len(names) + np.maximum(a, b), return_index=True)[1]
    a, b, row_a, row_b = a[kept], b[kept], row_a[kept], row_b[kept]
    columns = {
        "detection_a": names[np.minimum(a, b)],
        "detection_b": names[np.maximum(a, b)],
        "probability": found["probability"].to_numpy()[kept],
        "frame_a": frame[np.where(a < b, row_a, row_b)],
        "frame_b": frame[np.where(a < b, row_b, row_a)],
    }
    return pd.DataFrame(columns)


def _quality(
    frames: pd.DataFrame, whitened: Whitened, group: np.ndarray, *, is_encoded: np.ndarray
) -> np.ndarray:
    """Rate each row by how typical of its group it is, and by the detector's confidence."""
    quality = np.full(len(frames), -2.0)
    for places in rows_by_label(group[is_encoded]):
        rows = np.flatnonzero(is_encoded)[places]
        quality[rows] = whitened.unit[-1, rows] @ whitened.unit[-1, rows].mean(0)
    confidence = read_numbers(optional(frames, "confidence")).rank(pct=True).fillna(0)
    return quality + 0.5 * confidence.to_numpy()


def polyps_table(frames: pd.DataFrame) -> pd.DataFrame:
    """Describe each group of `CountTables.frames`: its detections, its times and its best frame."""
    timed = frames.assign(
        seconds=optional(frames, SECONDS, np.nan), camera=optional(frames, "camera")
    )
    rows = []
    for (patient, group), own in timed.groupby(["patient_id", "group_id"], sort=False):
        ids, best = own["detection_id"].unique(), own.iloc[own[QUALITY].argmax()]
        times = map(clock_time, (own["seconds"].min(), own["seconds"].max()))
        rows.append(
            (
                patient,
                group,
                len(ids),
                " ".join(ids),
                len(own),
                *times,
                *best[["camera", "frame", "path"]],
            )
        )
    columns = "patient_id group_id detections detection_ids boxes first_time last_time"
    return pd.DataFrame(rows, columns=[*columns.split(), "best_camera", "best_frame", "best_path"])

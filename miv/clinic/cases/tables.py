"""A matcher's count as tables: detections, groups, pairs and the number of polyps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from miv.clinic.cases.flags import Flags
from miv.clinic.cases.proposals import Proposal
from miv.clinic.findings.examination import LIKELY
from miv.clinic.findings.tables import with_ids
from storage.tables.columns import EXAM_ID, QUALITY, SECONDS, clock_time, optional


class CountTables(NamedTuple):
    """The tables of `identify`. `boxes` has the input's index."""

    counts: pd.DataFrame
    polyps: pd.DataFrame
    groups: pd.DataFrame
    pairs: pd.DataFrame
    boxes: pd.DataFrame

    @classmethod
    def of(cls, flags: Flags, proposal: Proposal) -> "CountTables":
        """Lay out one examination, which may have no boxes."""
        rows, p_polyp = proposal.rows(flags), proposal.p_polyp
        groups = rows[["detection_id", "group_id"]].drop_duplicates(ignore_index=True)
        totals = {
            "detections": len(groups),
            "polyps": int((p_polyp >= LIKELY).sum()),
            **dict(proposal.doubts),
            "groups": len(p_polyp),
        }
        tables = (
            pd.DataFrame([totals]).astype({"novelty": float}),
            _polyps(rows, p_polyp),
            groups,
            proposal.pairs.drop(columns="likeness"),
        )
        boxes = flags.listed.rename(columns={"group_id": "input_group_id"})
        if flags.formed_detections:
            boxes["detection_id"] = rows["detection_id"].reindex(boxes.index, fill_value="")
        boxes["group_id"] = rows["group_id"].astype("Int64").reindex(boxes.index)
        heading = flags.heading
        counts, polyps, groups, pairs = (
            with_ids(table, [heading] * len(table), among=[heading]) for table in tables
        )
        return cls(counts, polyps, groups, pairs, boxes)

    @classmethod
    def join(cls, each: Sequence["CountTables"], order: pd.Index) -> "CountTables":
        """Join the examinations of one table. `order` is that table's index."""

        def joined(name: str) -> pd.DataFrame:
            tables = [getattr(one, name) for one in each]
            whole = pd.concat([t for t in tables if len(t)] or tables[:1])
            if name == "boxes":
                whole = whole.loc[order.intersection(whole.index, sort=False)]
            elif EXAM_ID in whole:
                whole.insert(1, EXAM_ID, whole.pop(EXAM_ID).fillna(""))
            return whole.reset_index(drop=True)

        return cls(*map(joined, cls._fields))


def _polyps(frames: pd.DataFrame, p_polyp: pd.Series) -> pd.DataFrame:
    """Describe each group: its detections, its times, its best frame and its `p_polyp`."""
    rows = frames.assign(
        seconds=optional(frames, SECONDS, np.nan), camera=optional(frames, "camera")
    )
    groups = rows.groupby("group_id")
    best, ids = rows.loc[groups[QUALITY].idxmax()], groups["detection_id"].unique()
    columns = {
        "detections": ids.map(len),
        "detection_ids": ids.map(" ".join),
        "boxes": groups.size(),
        "first_time": groups["seconds"].min().map(clock_time),
        "last_time": groups["seconds"].max().map(clock_time),
        **{f"best_{name}": best[name].to_numpy() for name in ("camera", "frame", "path")},
        "p_polyp": p_polyp,
    }
    return pd.DataFrame(columns).reset_index()

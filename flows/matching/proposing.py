"""Turning the arrays of one examination's count into named detections and groups."""

import numpy as np
import pandas as pd

from miv.clinic.cases.flags import Flags
from miv.clinic.cases.proposals import Doubts, Proposal, Terms
from miv.clinic.counting.grouper import Count, Matches
from miv.clinic.counting.grouping import ALL_PAIRS
from storage.tables.boxes import Boxes
from storage.tables.columns import QUALITY, natural_order


def proposal_of(flags: Flags, count: Count, limit: float, terms: Terms) -> Proposal:
    """Lay out the count of an examination's rows. Above a novelty of `limit`, it is unfamiliar."""
    boxes = Boxes.of(flags.rows)
    ids = flags.rows["detection_id"].to_numpy() if boxes.has_detections else _names(boxes, count)
    names = pd.Index(sorted(set(ids), key=natural_order), dtype=str)
    detection = names.get_indexer(ids)
    group_ids = pd.factorize(count.group[np.unique(detection, return_index=True)[1]])[0] + 1
    # A group's best frame is typical of it, and one that the detector was sure of.
    sureness = pd.Series(boxes.confidence).rank(pct=True).fillna(0).to_numpy()
    columns = {
        "detection_id": pd.array(ids, dtype=str),
        "group_id": group_ids[detection],
        # Rounded down, so that a figure of 0.5 or more marks just the groups that are counted.
        "p_polyp": np.floor(1e4 * np.asarray(count.p_polyp, float)) / 1e4,
        QUALITY: np.where(boxes.blank, -2, count.typicality + 0.5 * sureness),
    }
    doubts = Doubts(
        polyps_low=count.low,
        polyps_high=count.high,
        novelty=None if np.isnan(count.novelty) else round(count.novelty, 2),
        unfamiliar=bool(count.novelty > limit),
    )
    found = pd.DataFrame(columns, flags.numbers).iloc[np.argsort(detection, kind="stable")]
    return Proposal(found, _pairs(count.detections, names, detection), terms, doubts)


def _names(boxes: Boxes, count: Count) -> np.ndarray:
    """Name each row's detection d1, d2, … in order of time."""
    order = np.lexsort((boxes.stream, boxes.frame, np.nan_to_num(boxes.seconds, nan=np.inf)))
    names = np.empty(len(boxes), dtype=object)
    names[order] = [f"d{number + 1}" for number in pd.factorize(count.detection[order])[0]]
    return names


def _pairs(matches: Matches, names: pd.Index, detection: np.ndarray) -> pd.DataFrame:
    """List the compared pairs in order of their ids. A blank detection matches nothing."""
    found = pd.DataFrame(
        {"probability": matches.probability, "likeness": matches.likeness},
        pd.MultiIndex.from_arrays(np.sort(detection[matches.rows]).T),
    )
    if len(names) <= ALL_PAIRS:
        every = pd.MultiIndex.from_arrays(np.triu_indices(len(names), 1))
        found = found.reindex(every).fillna({"probability": 0.0})
    found = found.sort_index()
    a, b = (names[found.index.get_level_values(side)] for side in (0, 1))
    return found.reset_index(drop=True).assign(detection_a=a, detection_b=b)[
        ["detection_a", "detection_b", "probability", "likeness"]
    ]

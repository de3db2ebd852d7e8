"""One examination's data, as the review page's script reads it (`model/examination.js`)."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from miv.clinic.findings.examination import Examination
from miv.clinic.findings.readings import GIVEN, Part
from miv.clinic.pages.pictures import Picture, draw_pictures
from miv.clinic.review.briefs import Brief
from storage.files.identity import fingerprint
from storage.frames.video import is_video
from storage.tables.boxes import Boxes
from storage.tables.columns import corners_of, natural_order

MAX_FRAMES = 300
"""In a file, a longer detection is subsampled to this many evenly spaced frames."""
_FRAME_BUDGET = 3_000
"""For the likely polyps, and again for the rest. Past it, detections are thinned more."""
_BESIDE_URI = 40  # The bytes of a picture's id and size in the page.
_REDUCED = "The pictures were scaled down to fit this file. `miv review` shows them in full."


@dataclass(frozen=True)
class Content:
    """An examination in a file. The pictures are kept apart, to be parsed on demand."""

    patient: dict[str, Any]
    pictures: dict[int, Picture]
    faults: list[str]
    size: int
    """The bytes that it takes in the page."""


def offline_content(brief: Brief, room: int) -> Content:
    """Describe an examination in all its groups, and draw its frames to fit `room` bytes."""
    each = [describe(one, _shown_boxes(one)) for one in (brief, *reversed(brief.others))]
    while len(each) > 1 and len(json.dumps(each)) > room / 2:
        each.pop()  # The oldest groups make way for the pictures.
    patient, *others = each
    shown = {name for one in each for name in one["boxes"]["picture"]} - {None}
    patient["others"] = others
    size = len(json.dumps(patient)) + _BESIDE_URI * len(shown)
    rows = brief.examination.rows
    names = picture_ids(brief.examination)
    drawn = draw_pictures(rows[names.isin(shown)], among=rows, room=room - size)
    places = zip(names[names.isin(shown)].tolist(), drawn.positions, strict=True)
    pictures = {name: drawn.pictures[at] for name, at in places}
    for one in each if drawn.is_reduced else ():
        one["cautions"].append(_REDUCED)
    size += sum(len(picture.uri) for picture in pictures.values())
    return Content(patient, pictures, drawn.faults, size)


def describe(brief: Brief, shown: Collection[int] | None = None) -> dict[str, Any]:
    """Describe an examination, with the likeliest polyp first.

    shown: the boxes that have a picture, if not all
    """
    own = brief.examination
    detections = [(name, group) for group, names in own.groups.items() for name in names]
    position = {name: at for at, (name, _) in enumerate(detections)}
    order = [box for name, _ in detections for box in own.detections[name]]
    columns = _columns(own, axis := _axis(own))
    if shown is not None:
        columns["picture"] = [
            own if at in shown else None for at, own in enumerate(columns["picture"])
        ]
    opinions = [(name, one.model_dump(mode="json")) for name, one in brief.opinions.items()]
    return {
        "id": str(own.heading),
        "heading": asdict(own.heading),
        "rule": {**asdict(own.rule), "text": str(own.rule)},
        "matcher": own.matcher,
        "cautions": list(own.cautions),
        # Names the work that the browser saves, which fits only this start. It hides the id.
        "key": fingerprint(own.groups_id, opinions),
        "newer": brief.newer,
        "named_by": list(brief.named_by),
        "unfamiliar": own.unfamiliar,
        "set_aside": own.set_aside,
        "axis": axis,
        "detections": [(name, len(own.detections[name]), group) for name, group in detections],
        "boxes": {name: [cells[box] for box in order] for name, cells in columns.items()},
        "links": [(position[a], position[b], float(f"{p:.3g}")) for a, b, p in brief.links],
        "start": brief.start.model_dump(mode="json"),
        "opinions": opinions,
    }


def describe_added(own: Examination, grown: Examination) -> dict[str, dict[str, Any]]:
    """Describe the boxes that a reader has added to `own`, by their detection ids."""
    if not (added := sorted(grown.added - own.added)):
        return {}
    columns = _columns(grown, _axis(own))
    return {
        name: {column: cells[grown.detections[name].start] for column, cells in columns.items()}
        for name in added
    }


def picture_ids(own: Examination) -> pd.Series:
    """Name each box's picture by the first box in its frame, whoever groups them.

    A box that a reader has added has a picture of its own, so that no other reader's changes.
    """
    rows = own.rows
    numbers = rows.index.to_series()
    frames = rows["frame"].where(rows["path"].map(is_video).astype(bool), 0)
    alone = numbers.where(rows["detection_id"].isin(own.added), -1)
    return numbers.groupby([rows["path"], frames, alone]).transform("min")


def _columns(own: Examination, axis: str) -> dict[str, Sequence[Any]]:
    texts = {name: own.texts(name) for name in ("camera", *GIVEN)} | {"time": own.times}
    return {
        "frame": own.rows["frame"].tolist(),
        "at": _places(own, axis),
        "quality": own.quality.tolist(),
        "confidence": _listed(Boxes.of(own.rows).confidence.round(2)),
        "picture": picture_ids(own).tolist(),
        "corners": _listed(corners_of(own.rows).round(1)),
        **{name: cells for name, cells in texts.items() if any(cells)},
    }


def _listed(values: np.ndarray) -> list[Any]:
    """Return an array's rows, with None for those that are NaN."""
    is_unknown = np.isnan(values if values.ndim == 1 else values[:, 0]).tolist()
    return [None if no else row for no, row in zip(is_unknown, values.tolist(), strict=True)]


def _shown_boxes(brief: Brief) -> set[int]:
    """Choose the boxes that a file pictures: all, unless there are too many."""
    own, start = brief.examination, brief.start
    likely = [part for polyp in start.polyps for part in polyp.parts]
    best = {own.box(polyp.best) for polyp in start.polyps}
    return best | _thinned(own, likely, least=3) | _thinned(own, start.dismissed, least=1)


def _thinned(own: Examination, parts: Sequence[Part], *, least: int) -> set[int]:
    """Return each part's best box, and if the budget allows, its worst and evenly spaced ones."""
    runs = [own.boxes([part]) for part in parts]
    sizes, most = np.array([len(run) for run in runs]), MAX_FRAMES
    while most > least and np.minimum(sizes, most).sum() > _FRAME_BUDGET:
        most -= 1
    shown = {own.best_of(run) for run in runs}
    for run in runs if most > 1 else []:
        spread = np.linspace(0, len(run) - 1, min(len(run), most)).round().astype(int)
        shown |= {run[at] for at in (*spread, own.quality[run].argmin())}
    return shown


def _axis(own: Examination) -> str:
    """Return what the timeline's axis measures."""
    if own.rows.empty or not np.isnan(own.seconds).all():
        return "time"
    return "frame" if own.formed_detections else "order"


def _places(own: Examination, axis: str) -> list[float | None]:
    """Return each box's place on the timeline, if it has one."""
    if axis == "order":
        rank = {name: at for at, name in enumerate(sorted(own.detections, key=natural_order))}
        return [None if name in own.added else rank[name] for name in own.rows["detection_id"]]
    return _listed(own.seconds) if axis == "time" else own.rows["frame"].tolist()

"""One patient's data, as the review page's script reads it (`scripts/model/examination.js`)."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from miv.clinic.findings.examination import Examination
from miv.clinic.findings.readings import GIVEN, Part
from miv.clinic.pages.pictures import Picture, draw_pictures
from miv.clinic.review.briefs import Brief
from storage.files.identity import fingerprint
from storage.tables.boxes import Boxes
from storage.tables.columns import corners_of, natural_order

MAX_FRAMES = 300
"""A longer detection is subsampled to this many evenly spaced frames."""
_FRAME_BUDGET = 3_000
"""For a patient's likely polyps, and again for the rest. Past it, detections are thinned more."""


@dataclass(frozen=True)
class Content:
    """A patient's data. The pictures are kept apart, so that the page can parse them on demand."""

    patient: dict[str, Any]
    pictures: list[Picture]
    faults: list[str]

    @property
    def bytes(self) -> int:
        return sum(len(picture.uri) for picture in self.pictures)


def patient_content(brief: Brief) -> Content:
    """Describe a patient, with the likeliest polyp first, and draw the frames to be shown."""
    own, shown = brief.examination, _shown_boxes(brief)
    drawn = draw_pictures(own.rows.iloc[shown], among=own.rows)
    picture = dict(zip(shown, drawn.positions, strict=True))
    detections = [(name, group) for group, names in own.groups.items() for name in names]
    position = {name: at for at, (name, _) in enumerate(detections)}
    order = [box for name, _ in detections for box in own.detections[name]]
    axis, places = _places(own)
    texts = {name: own.texts(name) for name in ("camera", *GIVEN)} | {"time": own.times}
    columns: dict[str, Sequence[object]] = {
        "frame": own.rows["frame"].tolist(),
        "at": places,
        "quality": own.quality.tolist(),
        "confidence": _listed(Boxes.of(own.rows).confidence.round(2)),
        "picture": [picture.get(box) for box in range(len(own.rows))],
        "corners": _listed(corners_of(own.rows).round(1)),
        **{name: cells for name, cells in texts.items() if any(cells)},
    }
    start = brief.start.model_dump(mode="json")
    opinions = [(name, one.model_dump(mode="json")) for name, one in brief.opinions.items()]
    patient = {
        "id": str(own.heading),
        "heading": asdict(own.heading),
        "rule": {**asdict(own.rule), "text": str(own.rule)},
        "matcher": own.matcher,
        "cautions": list(own.cautions),
        # Names the work that the browser saves, which fits only this start. It hides the id.
        "key": fingerprint(own.groups_id, opinions),
        "unfamiliar": own.unfamiliar,
        "set_aside": own.set_aside,
        "axis": axis,
        "detections": [(name, len(own.detections[name]), group) for name, group in detections],
        "boxes": {name: [cells[box] for box in order] for name, cells in columns.items()},
        "links": [(position[a], position[b], float(f"{p:.3g}")) for a, b, p in brief.links],
        "start": start,
        "opinions": opinions,
    }
    return Content(patient, drawn.pictures, drawn.faults)


def _listed(values: np.ndarray) -> list[Any]:
    """Return an array's rows, with None for those that are NaN."""
    is_unknown = np.isnan(values if values.ndim == 1 else values[:, 0]).tolist()
    return [None if no else row for no, row in zip(is_unknown, values.tolist(), strict=True)]


def _shown_boxes(brief: Brief) -> list[int]:
    """Choose the boxes that get a picture: all, unless a detection or the patient has too many."""
    own, start = brief.examination, brief.start
    likely = [part for polyp in start.polyps for part in polyp.parts]
    best = {own.box(polyp.best) for polyp in start.polyps}
    return sorted(best | _thinned(own, likely, least=3) | _thinned(own, start.dismissed, least=1))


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


def _places(own: Examination) -> tuple[str, list[float | None]]:
    """Return what the timeline's axis measures, and each box's place on it, if it has one."""
    if not np.isnan(own.seconds).all():
        return "time", _listed(own.seconds)
    if own.formed_detections:
        return "frame", own.rows["frame"].tolist()
    rank = {name: at for at, name in enumerate(sorted(own.detections, key=natural_order))}
    return "order", [rank[name] for name in own.rows["detection_id"]]

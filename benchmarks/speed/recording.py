"""A synthetic examination: one video, with boxes on a few polyps and on many false alarms."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from miv.simulation.cameras import stray_box
from miv.simulation.generated.drawing import draw_mucosa
from miv.simulation.generated.examinations import draw_passage, flag_passage, plan_examination
from miv.simulation.generated.recordings import write_video
from storage.frames.boxes import CORNERS

_SIDE, _POLYPS = 336, 8
_LONGEST_ALARM = 4  # Runs have 2.5 boxes on average, so 20,000 boxes make 8,000.
_GAP = 5  # Unflagged frames after each run: the fewest that end a detection.

_Shot = tuple[Image.Image, tuple[float, ...] | None]
"""A frame, with its box's corners and confidence if it is flagged."""


def write_recording(folder: Path, boxes: int) -> Path:
    """Write a video with this many boxes, unless it is there. Return the path of their table."""
    if not (table := folder / f"{boxes}.csv").exists():
        rows = []

        def frames() -> Iterator[Image.Image]:
            for number, (image, flag) in enumerate(_shots(boxes)):
                rows.extend([("new-01", f"{boxes}.mp4", number, *flag)] if flag else [])
                yield image

        write_video(table.with_suffix(".mp4"), frames(), side=_SIDE)
        columns = ["patient_id", "path", "frame", *CORNERS, "confidence"]
        pd.DataFrame(rows, columns=columns).to_csv(table, index=False)
    return table


def _shots(boxes: int) -> Iterator[_Shot]:
    plan = plan_examination(_POLYPS, rng := np.random.default_rng(0))
    passages = [(own, list(flag_passage(own, side=_SIDE))) for own in plan.passages]
    left = boxes - sum(len(flags) for _, flags in passages)
    for place, (passage, flags) in enumerate(passages):
        alarms = left // (len(passages) - place)
        left -= alarms
        while alarms:
            length = min(int(rng.integers(_LONGEST_ALARM)) + 1, alarms)
            alarms -= length
            wall, spin = draw_mucosa(plan.patient, rng=rng, side=_SIDE), rng.normal(0, 6)
            box = stray_box((_SIDE, _SIDE), np.empty((0, 4)), rng).round(1)
            for step in range(length + _GAP):
                flag = (*box, round(rng.uniform(0.25, 0.65), 3)) if step < length else None
                yield wall.rotate(spin * step), flag
        for own in flags:
            image = draw_passage(plan.patient, passage, own.frame, side=_SIDE)
            yield image, (*own.corners, own.confidence)
        yield from [(image, None)] * _GAP

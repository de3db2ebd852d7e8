"""The pictures that the page asks for. It names them by number, and never by a path."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from miv.clinic.cases.case import Case
from miv.clinic.cases.recordings import NamedRecording
from miv.clinic.findings.examination import Examination
from miv.clinic.pages.pictures import draw_pictures
from miv.clinic.review.browsing import Reel, open_reels
from miv.clinic.review.content import picture_ids
from storage.errors import InputError
from storage.files.s3 import place_of


def pictures_of(case: Case, groups_id: str, wanted: Sequence[int]) -> dict[str, Any]:
    """Draw the pictures with these `picture_ids`."""
    own = case.examination(groups_id=groups_id)
    grown = _holding(case, own, wanted)
    rows, names = grown.rows, _picture_ids(own) if grown is own else picture_ids(grown)
    if not pd.Index(wanted).isin(names).all():
        raise InputError("The examination has no such picture.")
    drawn = draw_pictures(rows[names.isin(wanted)], among=own.rows)
    position = dict(zip(names[names.isin(wanted)], drawn.positions, strict=True))
    return {"items": [drawn.pictures[position[name]] for name in wanted], "faults": drawn.faults}


def reels_of(case: Case) -> list[Reel]:
    """Open the examination's recordings, anew if any has changed."""
    recordings = case.record.flags[case.boxes_id(case.groups_id)].recordings
    return _reels(case.examination(), recordings, tuple(map(_stamp, recordings)))


def reel_of(case: Case, number: int) -> Reel:
    if not 0 <= number < len(reels := reels_of(case)):
        raise InputError("The examination has no such recording.")
    return reels[number]


def find_picture(case: Case, picture: int) -> dict[str, int]:
    """Return the recording and the place of a box's picture, or nothing if no recording has it."""
    rows = _holding(case, case.examination(), [picture]).rows
    for number, reel in enumerate(reels_of(case)):
        for place in reel.placed(rows[rows.index == picture])["place"].tolist():
            return {"reel": number, "place": place}
    return {}


def find_time(case: Case, beside: int, text: str) -> dict[str, int]:
    """Return the recording and the place of a time or a frame number, in one camera's parts."""
    own = reel_of(case, beside)
    gap, _, number, place = min(
        (gap, number != beside, number, place)
        for number, reel in enumerate(reels_of(case))
        if reel.camera == own.camera
        for gap, place in [reel.nearest(text.strip())]
    )
    if math.isinf(gap):
        times = "a time such as 1:05:30, or " if own.is_timed else ""
        raise InputError(own.fault or f"Give {times}a frame's number.")
    return {"reel": number, "place": place}


def _holding(case: Case, own: Examination, pictures: Sequence[int]) -> Examination:
    """Return the examination, with the boxes that readers have added if these are among them."""
    is_flagged = pd.Index(pictures).isin(own.rows.index).all()
    return own if is_flagged else case.with_added(own, list(case.record.added))


_picture_ids = lru_cache(8)(picture_ids)


@lru_cache(8)
def _reels(own: Examination, recordings: Sequence[NamedRecording], stamps: object) -> list[Reel]:
    return open_reels(own, recordings)


def _stamp(recording: NamedRecording) -> object:
    places = (place_of(path) for path in (recording.path, recording.witness[0]))
    stats = (place.stat() for place in places if isinstance(place, Path) and place.exists())
    return tuple((one.st_ino, one.st_mtime_ns, one.st_size) for one in stats)

"""The pictures that the page asks for. It names them by number, and never by a path."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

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
    rows, names = own.rows, _picture_ids(own)
    if not set(wanted) <= set(names):
        grown = case.with_added(own, list(case.record.added))
        rows, names = grown.rows, picture_ids(grown)
    if not set(wanted) <= set(names):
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


def find_flag(reels: Sequence[Reel], picture: int) -> tuple[int, int]:
    """Return the recording and the place of a flagged frame, or else the start of the first."""
    for number, reel in enumerate(reels):
        if picture in reel.flagged.index:
            return number, int(reel.flagged.at[picture, "place"])
    return 0, 0


def find_time(reels: Sequence[Reel], beside: int, text: str) -> tuple[int, int]:
    """Return the recording and the place of a time or a frame number, in one camera's parts."""
    found = [
        (gap, number != beside, number, place)
        for number, reel in enumerate(reels)
        if reel.camera == reels[beside].camera
        for gap, place in [reel.nearest(text.strip())]
    ]
    if min(found)[0] == float("inf"):
        times = "a time such as 1:05:30, or " if reels[beside].summary()["isTimed"] else ""
        raise InputError(f"Give {times}a frame's number.")
    return min(found)[2:]


_picture_ids = lru_cache(8)(picture_ids)


@lru_cache(8)
def _reels(own: Examination, recordings: Sequence[NamedRecording], stamps: object) -> list[Reel]:
    return open_reels(own, recordings)


def _stamp(recording: NamedRecording) -> object:
    places = (place_of(path) for path in (recording.path, recording.witness[0]))
    stats = (place.stat() for place in places if isinstance(place, Path) and place.exists())
    return tuple((one.st_ino, one.st_mtime_ns, one.st_size) for one in stats)

"""The columns of a table of frames or boxes, and the values in its cells."""

import math
import re

import numpy as np
import pandas as pd

from storage.frames.boxes import CORNERS
from storage.frames.sources import Frame
from storage.frames.video import is_video

KEYS = ["patient_id", "polyp_id", "frame"]
DETECTION_KEYS = ["patient_id", "detection_id", "frame"]
IDS = ["polyp_id", "detection_id"]
IS_POLYP = "is_polyp"
EXAM_ID = "exam_id"
OF_EXAMINATION = [EXAM_ID, "exam_date", "accession"]
NOTES = [
    *("time", "camera", "recording", "segment", "size_mm", "morphology", "confidence", IS_POLYP),
    *OF_EXAMINATION,
]
"""Optional columns with a meaning, besides a box's corners."""
SECONDS = "time_seconds"
"""Added by the reader: `time` as a number, or else the frame's time in its video."""
BLANK = "frame_is_blank"
"""Added by the reader: whether the frame shows nothing."""
SKETCH = "box_sketch"
"""Added by the reader, to what is counted: a perceptual hash of what the box holds."""
GUESSED = "polyp_id_is_guessed"
"""Added to a cohort with no labels, whose `polyp_id` then only names a run of frames."""
QUALITY = "frame_quality"
"""Added by counting: a group's best frame is the one with the highest value."""
CROP_HASH = "crop_hash"
ADDED = [SECONDS, BLANK, SKETCH, GUESSED, QUALITY, CROP_HASH, "frame_hash"]
"""The columns that are the product's own. A user's column of such a name is not read."""
ROLES = ("first partial", "first full", "best full", "last full", "last partial")

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?", re.IGNORECASE)
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<mark>[,.'\s])[0-9]{3}((?P=mark)[0-9]{3})*([.,][0-9]+)?"
)
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9][0-9.'\s]*,[0-9]+")
_MISSING = re.compile(r"<?n\.?/?a\.?>?|nan|nat|null|none|nil|unknown|missing|\\n|[-–—?.]*", re.I)
# Past 24 hours, a time cell reads as a duration with days, or as a date in January 1900.
_CLOCK = re.compile(
    r"((?P<days>[0-9]{1,2}) days?,? |1900-01-(?P<date>0[1-9])[ T]|1899-12-3[01][ T])?"
    r"(?P<h>[0-9]{1,3}):(?P<m>[0-5][0-9]):(?P<s>[0-5][0-9]([.,][0-9]+)?)( ?(?P<half>[ap])m)?",
    re.IGNORECASE,
)


def frame_number(frame: str) -> int | None:
    """Parse a frame number (`3`, `3.0`) or a role (`Best full`). Return None for anything else."""
    if frame.isascii() and frame.isdigit() and len(frame) <= 18:
        return int(frame)
    role = " ".join(re.split(r"[\s_-]+", frame.casefold()))
    if role in ROLES:
        return ROLES.index(role) + 1
    # NumPy writes exponents. A spreadsheet does only for numbers that it has rounded.
    if re.fullmatch(r"[0-9](\.[0-9]{1,20})?[eE]\+?0?[0-8]", frame):
        return int(float(frame)) if float(frame).is_integer() else None
    # At most two zeros may follow the decimal mark, since 1.000 could mean a thousand.
    number = re.fullmatch(r"([0-9]{1,18})[.,]0{1,2}", frame)
    return int(number[1]) if number else None


def natural_order(text: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts `f2` before `f10`."""
    parts = re.split(r"([0-9]{1,18})", text.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], text


def read_numbers(cells: pd.Series) -> pd.Series:
    """Parse a column of numbers, with a decimal point or comma. What cannot be read is NaN.

    `1,250` could be a thousand times `1.250`. It is read only if another cell of the column shows
    that the comma is the decimal mark, and then `1.250` is not.
    """
    decimal_comma = any(
        _DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells.tolist()
    )

    def number(cell: str) -> float:
        if _THOUSANDS.fullmatch(cell) and ("," in cell) != decimal_comma:
            return math.nan
        if not (_NUMBER.fullmatch(cell) or _THOUSANDS.fullmatch(cell)) and (
            grouped := _GROUPED.fullmatch(cell)
        ):
            cell = cell.replace(grouped["mark"], "")
        plain = cell.removesuffix("%").strip().replace(",", ".").replace("−", "-")
        return (
            float(plain) / (100 if cell.endswith("%") else 1)
            if _NUMBER.fullmatch(plain)
            else math.nan
        )

    return cells.map(number).astype(float)


def read_times(cells: pd.Series) -> pd.Series:
    """Parse seconds, `h:mm:ss.f` or a spreadsheet's time cells. What cannot be read is NaN.

    `12:30` is not read, since it could be hours and minutes, or minutes and seconds.
    """

    def clock(cell: str) -> float:
        if not (found := _CLOCK.fullmatch(cell)):
            return math.nan
        hours = int(found["h"]) + 24 * int(found["days"] or found["date"] or 0)
        if found["half"]:
            hours = hours % 12 + 12 * (found["half"].lower() == "p")
        return 3600 * hours + 60 * int(found["m"]) + float(found["s"].replace(",", "."))

    seconds = read_numbers(cells).fillna(cells.map(clock).astype(float))
    return seconds.where((seconds >= 0) & ~cells.str.endswith("%"))


def is_missing(cell: str) -> bool:
    """Tell whether a cell is empty, or holds a usual word for no value, such as R's `NA`."""
    return bool(_MISSING.fullmatch(cell))


def clock_time(seconds: float) -> str:
    """Format seconds as `h:mm:ss.f`. NaN gives an empty text."""
    if math.isnan(seconds):
        return ""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}"


def optional(frames: pd.DataFrame, column: str, missing: object = "") -> pd.Series:
    """Return a column that a table may lack, filled with `missing` if it does."""
    return frames[column] if column in frames else pd.Series(missing, index=frames.index)


def count_polyps(frames: pd.DataFrame) -> int:
    """Return how many polyps a cohort's rows show. A false box has an empty `polyp_id`."""
    return frames[frames["polyp_id"] != ""].groupby(KEYS[:2]).ngroups


def corners_of(frames: pd.DataFrame) -> np.ndarray:
    """Return each row's box as (row, 4), with NaN where it has none."""
    corners = frames.reindex(columns=CORNERS)
    return corners.apply(pd.to_numeric, errors="coerce").to_numpy(float).reshape(-1, 4)


def streams_of(frames: pd.DataFrame) -> pd.Series:
    """Name each row's run of consecutively numbered frames: its examination, camera and video."""
    paths = optional(frames, "path")
    videos = paths.where(paths.isin(list(filter(is_video, paths.unique().tolist()))), "")
    exams, cameras = (optional(frames, name).astype(str) for name in (EXAM_ID, "camera"))
    return exams + "\n" + cameras + "\n" + videos.astype(str)


def frames_of(frames: pd.DataFrame) -> list[Frame]:
    """Return where each row's whole frame can be read."""
    return list(map(Frame, frames["path"], frames["frame_hash"], optional(frames, "frame", 0)))


def typed(cells: pd.Series) -> pd.Series:
    """Return a column of text as numbers if all filled cells are. Codes like 007 stay text."""
    if not pd.api.types.is_string_dtype(cells):
        return cells
    filled = cells[cells.fillna("") != ""]
    numbers = read_numbers(filled)
    if (
        str(cells.name).endswith("_id")
        or filled.empty
        or numbers.isna().any()
        or filled.str.match("0[0-9]").any()
    ):
        return cells
    if (numbers.abs() >= 2**53).any():
        return cells
    is_whole = len(filled) == len(cells) and (numbers % 1 == 0).all()
    return numbers.astype(int) if is_whole else numbers.reindex(cells.index)


def own_columns(frames: pd.DataFrame) -> list[str]:
    """Return the user's columns, besides the keys and the path."""
    return [column for column in frames if column not in (*KEYS, "path", *ADDED)]

"""Erasing the text that a viewer has burned into a frame, such as a patient's name.

Text around the picture is found in the frame alone. Text on the picture, or on a lit panel, is
found by staying in one place while the picture changes.
"""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from storage.errors import InputError, or_fault
from storage.files.s3 import Place, place_of
from storage.frames.field_of_view import outline
from storage.frames.images import SUFFIXES
from storage.frames.sources import Frame, FrameReader
from storage.frames.video import Video, is_video

Size = tuple[int, int]

_STROKE = 1 / 24  # Of the frame's longer side. What is thinner than this may be text.
_RIM = 1 / 64  # Of the frame's longer side. The outline may miss this much of the picture.
_CONTRAST = 20  # Grey levels by which text stands out from what is behind it.
_INK = 40  # The same for text on the picture, where vessels and folds stand out too.
_PURE_RED = 170  # Red levels above green and blue. Not even blood has as many.
_SAMPLES, _FEWEST_VIEWS = 24, 6
_LARGEST_SIDE = 768  # Larger frames are searched at this size.
_SAME_VIEW = 2  # Grey levels by which coarse copies of two frames differ, exposure aside.
# A word has so many strokes side by side, so many pixels high. A rim or a highlight has not.
_LEAST_STROKES, _LEAST_HEIGHT = 4, 4
_LAST_NUMBER = re.compile("[0-9]+(?=[^0-9]*$)")
_one_search = threading.Lock()  # Threads that draw one recording's frames wait for the first.


class FixedText(NamedTuple):
    """Where a recording's text is, as masks (y, x) of the frame's size."""

    words: np.ndarray
    """A rectangle around each word."""
    strokes: np.ndarray
    """The letters alone, without the picture that shows between them."""


def fixed_text(frame: Frame, size: Size, among: Sequence[Frame] = ()) -> list[FixedText]:
    """Find the text that stays in one place through this frame's recording.

    An image's recording is the images beside it. It is searched for again `among` other frames of
    the examination, which may each lie in a folder with too few.
    """
    place = place_of(frame.path)
    if is_video(frame.path):
        version: object = (video := Video.open(place))
        samples = [tuple(Frame(frame.path, number=number) for number in video.spread(_SAMPLES))]
    else:
        version = place.parent.stat().st_mtime_ns if isinstance(place, Path) else None
        series = _series_in(place.parent, version)
        beside = series.get(_LAST_NUMBER.sub("", place.stem), ())
        beside = beside if len(beside) >= _FEWEST_VIEWS else series[None]
        samples = [beside, sample_of([one for one in among if not is_video(one.path)])]
    with _one_search:
        found = map(_search, samples, [size] * 2, [version, None])
        return [text for text in found if text]


def without_text(
    image: Image.Image, boxes: Sequence[Sequence[float]] = (), fixed: Sequence[FixedText] = ()
) -> Image.Image:
    """Black out the `fixed` text, and thin, bright marks outside the lit part of the frame.

    The encoder's mask blacks out all that lies there. But dark mucosa at the edge of the view lies
    there too, and a reader must see it. Where a polyp may be, in a box or anywhere in a frame
    that has none, only the strokes of letters are painted over, which show no tissue.
    """
    pixels, boxed = np.array(image), Image.new("1", image.size)
    for box in boxes:
        ImageDraw.Draw(boxed).rectangle(box, fill=1)
    for words, strokes in fixed:
        _fill(pixels, strokes)
        if len(boxes):
            pixels[words & ~np.asarray(boxed)] = 0
    picture = _widened(outline(image), _RIM * max(image.size))
    ImageDraw.Draw(boxed).polygon(picture.ravel().tolist(), fill=1)
    _dim_marks(pixels, ~np.asarray(boxed))
    return Image.fromarray(pixels)


def _widened(corners: np.ndarray, margin: float) -> np.ndarray:
    """Move each edge of an `outline` outwards, and return the ends of all edges."""
    following = np.roll(corners, -1, axis=0)
    x, y = (following - corners).T
    outwards = margin * np.c_[y, -x] / np.hypot(x, y)[:, None]
    return np.c_[corners + outwards, following + outwards].reshape(-1, 2)


def _dim_marks(pixels: np.ndarray, outside: np.ndarray) -> None:
    from scipy import ndimage

    bright = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    if bright[outside].max(initial=0) <= _CONTRAST:
        return
    stroke = max(3, round(_STROKE * max(bright.shape)))
    stands_out = bright - ndimage.grey_opening(bright, size=stroke) > _CONTRAST
    # The margin takes the faint echo that compression leaves around letters.
    text = ndimage.maximum_filter(stands_out & outside, size=stroke | 1) & outside
    behind = ndimage.minimum_filter(bright, size=stroke)[text] / np.maximum(bright[text], 1)
    pixels[text] = pixels[text] * behind[:, None]


def _fill(pixels: np.ndarray, hole: np.ndarray) -> None:
    """Fill a hole with a blend of the nearest colours around it."""
    from scipy import ndimage

    for rows, columns in ndimage.find_objects(ndimage.label(hole)[0]):
        near = tuple(slice(max(0, side.start - 4), side.stop + 4) for side in (rows, columns))
        part, own = pixels[near], hole[near]
        nearest = ndimage.distance_transform_edt(own, return_distances=False, return_indices=True)
        part[own] = ndimage.uniform_filter(part[tuple(nearest)], (7, 7, 1))[own]


def sample_of(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """Return as many evenly spaced frames as the search for fixed text reads."""
    distinct = list({frame.place: frame for frame in frames}.values())
    places = np.linspace(0, len(distinct) - 1, min(_SAMPLES, len(distinct)))
    return tuple(distinct[round(place)] for place in places)


@lru_cache(maxsize=64)
def _series_in(folder: Place, version: object) -> dict[str | None, tuple[Frame, ...]]:
    """Sample each series of images whose names differ only in the last number, and (None) all."""
    series: dict[str | None, list[Frame]] = {None: []}
    paths: list[Place] = []
    with suppress(PermissionError):  # A folder may give out its files, and not list them.
        paths += folder.iterdir()
    for path in sorted(paths, key=str):
        if path.suffix.lower() in SUFFIXES:
            for key in (_LAST_NUMBER.sub("", path.stem), None):
                series.setdefault(key, []).append(Frame(str(path)))
    return {key: sample_of(frames) for key, frames in series.items()}


@lru_cache(maxsize=64)
def _search(frames: tuple[Frame, ...], size: Size, version: object) -> FixedText | None:
    """In the median of different views, tissue is blurred away, and what stays in place is not.

    `version` changes with the files, so that a long-lived process searches anew.
    """
    from scipy import ndimage

    if len(frames) < _FEWEST_VIEWS or len(views := _different_views(frames, size)) < _FEWEST_VIEWS:
        return None
    stroke = max(5, round(_STROKE / 2 * max(views[0].shape))) | 1
    # What is left of the tissue in the median of the early views is elsewhere in that of the late.
    medians = [np.median(half, axis=0) for half in np.array_split(np.array(views), 2)]
    light, dark = (
        np.minimum(*(_standing_out(sign * median, stroke) for median in medians))
        for sign in (1, -1)
    )
    light, dark = light > _INK, dark > _INK
    letters = (light | dark) & (_near_words(light, stroke) | _near_words(dark, stroke))
    if not letters.any():
        return None
    marks = ndimage.maximum_filter(letters, (5, stroke + 2))
    words = np.zeros_like(marks)
    for window in ndimage.find_objects(ndimage.label(marks)[0]):
        words[window] = True
    strokes = _strokes(np.mean(medians, axis=0), marks)
    return FixedText(*(np.asarray(Image.fromarray(mask).resize(size)) for mask in (words, strokes)))


def _different_views(frames: Sequence[Frame], size: Size) -> list[np.ndarray]:
    """Read the frames of this size. A capsule that rests gives one view, however long it rests."""
    views, coarse = [], list[np.ndarray]()
    with FrameReader() as reader:
        for frame in frames:
            if isinstance(image := or_fault(reader.read, frame), InputError):
                continue  # The frame that is shown reports its own faults.
            own = np.asarray(image.resize((16, 16), Image.Resampling.BOX), float).ravel()
            if image.size == size and not any(_is_same_view(own, one) for one in coarse):
                image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
                views.append(np.asarray(image))
                coarse.append(own)
    return views


def _is_same_view(a: np.ndarray, b: np.ndarray) -> bool:
    """Tell whether a curve of brightness turns one frame into the other.

    Were a change of exposure taken for a new view, a resting frame's highlights would be text.
    """
    both_ways = ((np.vander(one / 255, 4), other) for one, other in ((a, b), (b, a)))
    return any(np.abs(x @ np.linalg.lstsq(x, y)[0] - y).mean() <= _SAME_VIEW for x, y in both_ways)


def _standing_out(pixels: np.ndarray, stroke: int) -> np.ndarray:
    """Return by how much thin marks are lighter than what is around them, in any colour."""
    from scipy import ndimage

    return (pixels - ndimage.grey_opening(pixels, size=(stroke, stroke, 1))).max(2)


def _near_words(marks: np.ndarray, stroke: int) -> np.ndarray:
    """Mark the surroundings of strokes that stand side by side, across the frame or down it."""
    from scipy import ndimage

    def across(marks: np.ndarray) -> np.ndarray:
        starts = np.diff(marks.astype(int), axis=1, prepend=0) == 1
        crossed = ndimage.convolve1d(starts.astype(int), np.ones(6 * stroke), mode="constant")
        in_word = ndimage.minimum_filter(crossed >= _LEAST_STROKES, (_LEAST_HEIGHT, 1))
        return ndimage.maximum_filter(in_word, (3 * stroke, 8 * stroke))

    return across(marks) | across(marks.T).T


def _strokes(median: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Mark what differs from the tissue behind the marks, and is either less red or pure red."""
    from scipy import ndimage

    _fill(behind := median.copy(), marks)
    own, tissue = (pixels[..., 0] - pixels[..., 1:].max(2) for pixels in (median, behind))
    is_tissue = (own >= np.maximum(tissue, _CONTRAST)) & (own < _PURE_RED)
    is_ink = (np.abs(median - behind).max(2) > _CONTRAST) & ~is_tissue
    return ndimage.maximum_filter(is_ink, 3) & marks

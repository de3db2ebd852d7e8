"""Place a source's labels in the frames of a recording, and check that they fit."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from storage.errors import InputError, Problem, by_cause, refuse
from storage.frames.boxes import Box, clipped, fitted_box
from storage.importers.boxes.coverage import check_coverage
from storage.importers.boxes.formats.parsing import Problems
from storage.importers.boxes.labels import Label, LabelledFrame, Source
from storage.importers.boxes.lookup import ByName, ByNumber, Found, infer_numbering
from storage.importers.boxes.names import FrameName
from storage.importers.boxes.options import ImportOptions, Numbering
from storage.importers.boxes.recordings import (
    FolderRecording,
    RecordedFrame,
    Recording,
    VideoRecording,
)
from storage.importers.boxes.selection import (
    NamedFrame,
    check_camera,
    of_classes,
    of_recording,
    sure_enough,
    without_repeats,
)
from storage.wording import plural

# Unusable boxes are left out up to this number or share. More show a fault of the whole source.
_FEW, _SMALL_SHARE = 3, 0.05


class PlacedBox(NamedTuple):
    """A label with its frame. The label's box is in pixels, clipped to the frame."""

    frame: RecordedFrame
    label: Label


@dataclass(frozen=True)
class Placement:
    boxes: list[PlacedBox]
    """In the order of their frames."""
    numbering: Numbering | None
    """How the source's frame numbers were read, or None if frames were found by name."""
    notes: tuple[str, ...]
    """What was left out on purpose."""
    warnings: tuple[str, ...]
    """What may hide a polyp, and so should reach whoever answers for the examination."""
    has_others: bool
    """Whether the source also has frames of other recordings."""


class _Located(NamedTuple):
    found: Found
    name: FrameName
    frame: LabelledFrame


def place_labels(source: Source, recording: Recording, options: ImportOptions) -> Placement:
    """Give each label its frame. Raise one error for the labels that have none, or do not fit."""
    numbering, stride = options.frame_numbers, options.vid_stride
    is_video = isinstance(recording, VideoRecording)
    if (stride or 1) > 1 and not is_video:
        raise InputError(f"{recording.path} is not a video. Leave --vid-stride out.")
    by_number = is_video or source.is_numbered or bool(numbering)
    frames, notes = of_recording(source, recording, by_number=by_number)
    if frames and not numbering:
        check_camera(*frames[0], recording)
    lookup: ByName | ByNumber
    if isinstance(recording, FolderRecording) and not by_number:
        lookup = ByName(recording)
    else:
        numbering = numbering or infer_numbering(source, frames, recording)
        lookup = ByNumber(recording, numbering, stride=stride or 1)
    examined = _examined_places(frames, lookup, is_complete=is_video)
    lists_all = any(not frame.labels for _, frame in frames) and not source.skips_no_frames
    frames, on_classes = of_classes(source, frames, options.classes)
    frames, on_confidence = sure_enough(frames, options.min_confidence)
    located = [_Located(lookup.find(name, one), name, one) for name, one in frames if one.labels]
    may_skip = is_video and stride is None and not source.skips_no_frames
    doubts = check_coverage(recording, examined, may_skip=may_skip, lists_all=lists_all)
    chosen, on_copies = _one_for_each_place(located, is_altered=source.is_altered)
    boxes, on_repeats = _in_pixels(chosen, recording, in_fractions=source.in_fractions)
    boxes, left_out = _usable(boxes, recording)
    return Placement(
        sorted(boxes, key=lambda placed: placed.frame.number),
        numbering,
        (*notes, *on_classes, *on_confidence, *on_copies, *on_repeats),
        (*source.warnings, *left_out, *doubts, *_doubts_about_order(recording, chosen)),
        has_others=bool(notes),
    )


def _examined_places(
    frames: list[NamedFrame], lookup: ByName | ByNumber, *, is_complete: bool
) -> set[int]:
    """Return the places of all frames that the source names, whatever it found in them.

    Unless the recording `is_complete`, it may lack those with no labels, as a folder may.
    """
    places, problems = set(), Problems()
    for name, frame in frames:
        where = frame.labels[0].where if frame.labels else frame.where
        is_needed = frame.labels or (is_complete and name.number is not None)
        with problems.at(where) if is_needed else suppress(InputError):
            places.add(lookup.find(name, frame).place)
    problems.refuse(lookup.remedy)
    return places


def _one_for_each_place(
    located: list[_Located], *, is_altered: bool
) -> tuple[list[_Located], list[str]]:
    """Choose among the copies of a frame. A copy's boxes fit only the copy's own picture."""
    by_place, chosen, problems = defaultdict(list), [], Problems()
    for one in located:
        by_place[one.found.place].append(one)
    for copies in by_place.values():
        with problems.at(copies[0].frame.where):
            chosen.append(_best_copy(copies, is_altered=is_altered))
    problems.refuse()
    extra = len(located) - len(chosen)
    note = f"Left out {plural(extra, 'augmented or repeated picture')}, since a frame counts once."
    return chosen, [note] if extra else []


def _best_copy(copies: list[_Located], *, is_altered: bool) -> _Located:
    def has_moved(one: _Located) -> bool:
        is_augmented = one.name.is_copy or (is_altered and one.name.is_roboflows)
        return is_augmented and not one.found.image

    own_images = "Give --recording the export's own images, or export without augmentation."
    if not (usable := [one for one in copies if not has_moved(one)]):
        raise InputError(f"the picture was flipped, turned or cropped for labelling. {own_images}")
    best = min(usable, key=lambda one: (one.name.is_copy, -len(one.frame.labels)))
    for other in usable:
        if other.found == best.found and _shapes(other.frame) != _shapes(best.frame):
            remedy = own_images if other.name.is_roboflows else "Remove one of them."
            twin = best if other is copies[0] else other
            raise InputError(f"{twin.frame.where} has other boxes for the same frame. {remedy}")
    return best


def _shapes(frame: LabelledFrame) -> set[tuple[Box, str]]:
    return {(label.box, label.class_name) for label in frame.labels}


def _in_pixels(
    located: list[_Located], recording: Recording, *, in_fractions: bool
) -> tuple[list[PlacedBox], list[str]]:
    """Return each distinct box in pixels of its frame, and a note on the repeats."""
    boxes, problems = [], Problems()
    for (place, image), _, labelled in located:
        with problems.at(labelled.where):
            frame = recording.frame(place, image)
            _check_size(labelled, frame)
            width, height = frame.size if in_fractions else (1, 1)
            labels = [one._replace(box=_scaled(one.box, width, height)) for one in labelled.labels]
            boxes += [PlacedBox(frame, label) for label in without_repeats(labels)]
    problems.refuse()
    repeats = sum(len(one.frame.labels) for one in located) - len(boxes)
    note = (
        f"Left out {plural(repeats, 'repeated box')}, as a second run into one folder leaves them."
    )
    return boxes, [note] if repeats else []


def _scaled(box: Box, width: int, height: int) -> Box:
    return Box(box.x_min * width, box.y_min * height, box.x_max * width, box.y_max * height)


def _check_size(labelled: LabelledFrame, frame: RecordedFrame) -> None:
    if labelled.size and labelled.size != frame.size:
        raise InputError(
            f"the labels are for a frame of {labelled.size[0]} × {labelled.size[1]}, but "
            f"{frame.path} is {frame.size[0]} × {frame.size[1]}. Give the recording that was "
            "labelled, not a resized or rotated copy."
        )


def _usable(boxes: list[PlacedBox], recording: Recording) -> tuple[list[PlacedBox], list[str]]:
    """Clip the boxes to their frames. Leave a few that cannot be used out, and refuse many."""
    numbers = {frame.number for frame, _ in boxes}
    spoilt = recording.unreadable(numbers) if isinstance(recording, VideoRecording) else set()
    usable, faults = [], []
    for frame, label in boxes:
        try:
            if frame.number in spoilt:
                raise InputError(
                    f"frame {frame.number} of {frame.path} is damaged. Export the recording again."
                )
            usable.append(PlacedBox(frame, label._replace(box=_fitted(label, frame.size))))
        except InputError as error:
            # The remedy is one for a table's cells, and only tells the causes apart here.
            cause, _, remedy = str(error).rpartition(". ")
            faults.append(Problem(f"{label.where}: {cause}.", remedy))
    if len(faults) > max(_FEW, _SMALL_SHARE * len(boxes)) or 2 * len(faults) > len(boxes):
        refuse(
            faults,
            f"{len(faults):,} of {plural(len(boxes), 'box')} cannot be used. Check that "
            "--recording is what the detector saw, at the same size and undamaged, and that the "
            "values are in the format's order and units. If so, delete those boxes.",
        )
    heading = f"Left out {plural(len(faults), 'box')} of {len(boxes):,}:"
    return usable, ["\n  ".join([heading, *by_cause(faults)])] if faults else []


def _fitted(label: Label, size: tuple[int, int]) -> Box:
    box, (width, height) = label.box, size
    x, y = (box.x_min + box.x_max) / 2, (box.y_min + box.y_max) / 2
    if label.is_around_shape and 0 < x < width and 0 < y < height:
        box = clipped(box, size)
    # The table keeps two decimals, at which a sliver has no area.
    return fitted_box(Box(*(round(corner, 2) for corner in fitted_box(box, size))), size)


def _doubts_about_order(recording: Recording, located: list[_Located]) -> list[str]:
    """Warn if neighbouring frame numbers in a folder may not be neighbours in time."""
    if not isinstance(recording, FolderRecording) or not located or recording.length == 1:
        return []
    if recording.numbers is None:
        return [
            f"The names in {recording.path} carry no distinct numbers, so the images are numbered "
            "from 0 in natural order, and taken to follow each other in time. If they do not, put "
            "each frame's number in its name."
        ]
    names = {recording.number(at): recording.images[at][0].name for (at, _), _, _ in located}
    prefixes = sorted({name.prefix for number, name in names.items() if name.number == number})
    if len(prefixes) > 1:
        return [
            f"The images {prefixes[0]}N and {prefixes[1]}N in {recording.path} are taken to be "
            "frames of one recording. If they are not, give each recording a folder of its own."
        ]
    return []

"""`miv import boxes`: turn a detector's output and its recording into a table of boxes."""

from pathlib import Path
from typing import NamedTuple

from flows.runtime.progress import tell, warn
from storage.errors import InputError
from storage.files.s3 import place_of
from storage.importers.boxes.options import Earlier, ImportOptions
from storage.importers.boxes.placing import Placement, place_labels
from storage.importers.boxes.recordings import open_recording
from storage.importers.boxes.sheet import sheet_path, write_sheet
from storage.importers.boxes.sources import read_source
from storage.importers.boxes.table import Slot, Written, check_table, write_boxes
from storage.tables.examinations import Heading
from storage.wording import plural, some
from storage.workspace.outputs import check_writable

_NO_OPTIONS = ImportOptions()


class Imported(NamedTuple):
    """What to tell the user of one recording's import."""

    summary: str
    notes: list[str]
    warnings: list[str]
    sheet: Path | None
    """The contact sheet, unless nothing was flagged."""
    has_others: bool
    """Whether the source also has frames of other recordings."""


def import_boxes(
    source: Path,
    *,
    recording: Path,
    patient: str,
    out: Path,
    exam: str | None = None,
    camera: str | None = None,
    options: ImportOptions = _NO_OPTIONS,
    earlier: Earlier | None = None,
) -> Path:
    """Write one recording's boxes into the table `out`, and return the table's absolute path."""
    table, place = _absolute(out), place_of(recording, of="recording")
    slot = Slot(
        _checked_id(patient, "--patient"),
        "" if camera is None else _checked_id(camera, "--camera"),
        _absolute(place) if isinstance(place, Path) else place,
        earlier,
        "" if exam is None else _checked_id(exam, "--exam"),
    )
    check_writable(table)
    done = import_recording(source, slot, table, options)
    whose = f"Patient {Heading(slot.patient, slot.exam)}"
    tell(f"{whose}, camera {slot.camera}: {done.summary}" if camera else f"{whose}: {done.summary}")
    for note in done.notes:
        tell(note)
    for warning in done.warnings:
        warn(warning)
    if done.sheet:
        tell(f"Check on this contact sheet that the boxes lie on what was flagged: {done.sheet}")
    return table


def import_recording(source: Path, slot: Slot, table: Path, options: ImportOptions) -> Imported:
    """Write one recording's rows and its contact sheet, and print nothing."""
    frames = open_recording(slot.recording)
    check_table(table, slot)
    listing = options.coco_images and options.coco_images.expanduser()
    labels = read_source(source.expanduser(), recording=frames.name, coco_images=listing)
    placement = place_labels(labels, frames, options)
    write_sheet(placement.boxes, sheet := sheet_path(table, slot))
    written = write_boxes(table, placement.boxes, slot)
    return Imported(
        _summary(placement, labels.format_name),
        [*placement.notes, *_notes(placement, written)],
        [*placement.warnings, *written.warnings],
        sheet if placement.boxes else None,
        placement.has_others,
    )


def _checked_id(text: str, option: str) -> str:
    if not text.strip() or not text.strip().isprintable():
        raise InputError(f"{option} is {text!a}. Give a name in printable characters.")
    return text.strip()


def _absolute(path: Path) -> Path:
    """Resolve the folders above a path. A link keeps its own name, by which labels refer to it."""
    path = path.expanduser()
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def _summary(placement: Placement, format_name: str) -> str:
    if not placement.boxes:
        return "nothing was flagged."
    frames = plural(len({placed.frame for placed in placement.boxes}), "frame")
    reading = f", in which {placement.numbering.meaning}" if placement.numbering else ""
    classes = sorted({placed.label.class_name for placed in placement.boxes} - {""})
    boxes = plural(len(placement.boxes), "box") + (f" of class {some(classes)}" if classes else "")
    return f"{boxes} in {frames}, from {format_name}{reading}."


def _notes(placement: Placement, written: Written) -> list[str]:
    notes = []
    if placement.boxes and all(placed.label.confidence is None for placed in placement.boxes):
        notes.append(
            "The boxes have no confidences, so they are taken as a person's marks, and every group "
            "of them counts as a polyp. If a detector drew them, run it again with save_conf."
        )
    if written.replaced:
        notes.append(f"Replaced {plural(written.replaced, 'earlier row')}.")
    if len(written.parts) > 1:
        names = some([part.name for part in written.parts])
        notes.append(f"These are taken as one recording's parts, in this order: {names}.")
    return notes

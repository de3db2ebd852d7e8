"""Import and check the boxes in one examination's folder."""

import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pandas as pd

from flows.steps.importing.boxes import import_recording
from miv.clinic.cases.flags import Flags, flags_in
from storage.errors import InputError
from storage.importers.boxes.options import Earlier
from storage.importers.boxes.parts import RECORDING
from storage.importers.boxes.table import Slot
from storage.importers.inbox.exam_file import ExamFile
from storage.importers.inbox.layout import MOST_CAMERAS, Layout
from storage.tables.examinations import Heading
from storage.tables.frame_table import read_detections
from storage.tables.spreadsheets import read_table, write_table
from storage.wording import some
from storage.workspace.outputs import SCRATCH

_REWORDINGS = {
    rf"(?m)/.*/{re.escape(SCRATCH)}/boxes\.csv(, line \d+)?: ": "",
    "Pass (the same )?(?=--)": r"In exam.yaml, set \1",
    "pass (the same )?(?=--)": r"in exam.yaml set \1",
    "Give --recording": "Make the recording",
    "give --recording": "make the recording",
    "--recording": "the recording",
    "--skip-unreadable": "`skip_unreadable: yes`",
    r"--(frame|vid|min|coco)-(numbers|stride|confidence|images)": r"`\1_\2`",
    "--class": "`class`",
}


@dataclass(frozen=True)
class Delivery:
    """An examination that is ready to be counted."""

    flags: Flags
    sheets: dict[str, bytes] | None = None
    """Its contact sheets by their files' names, or None if those of its case still hold."""
    notes: list[str] = field(default_factory=list)


def import_folder(
    folder: Path, heading: Heading, layout: Layout, stated: ExamFile, scratch: Path
) -> Delivery:
    """Import each recording as `miv import boxes` does, and check the rows as `identify` does."""
    if unknown := sorted(stated.cameras.difference(layout.cameras)):
        raise InputError(
            f"exam.yaml has an option for {unknown[0]}, but the cameras are "
            f"{some(layout.cameras)}. Correct the name."
        )
    table, notes, cautions, sheets = scratch / "boxes.csv", [], [], {}
    for number, (camera, recording, source) in enumerate(layout.pairs, start=1):
        slot = Slot(heading.patient_id, camera, recording, Earlier.APPEND, heading.exam_id)
        done = import_recording(source, slot, table, stated.options(camera, folder))
        notes += [f"{recording.name}: {done.summary}", *done.notes]
        cautions += done.warnings
        if done.has_others and sum(pair.source == source for pair in layout.pairs) == 1:
            cautions.append(
                f"{source} also has boxes of another recording than {recording}, which are left "
                "out. Check that no recording is missing."
            )
        if done.sheet:
            name = re.sub(r"\W+", "-", recording.stem)[:40]
            sheets[f"{number}-{name}.png"] = done.sheet.read_bytes()
        else:
            cautions.append(
                f"Nothing is flagged in {recording}: {source} has no box for it. Check that the "
                "detector ran on it to the end."
            )
    if len(layout.cameras) > MOST_CAMERAS:
        cautions.append(
            f"It has {len(layout.cameras)} cameras ({some(layout.cameras)}). Check that these are "
            "not several examinations, which each need a folder of their own."
        )
    if layout.unread:
        notes.append(f"Not read: {some([path.name for path in layout.unread])}.")
    rows = read_table(table, required=["patient_id"])
    write_table(rows.assign(**{key: own for key, own in asdict(heading).items() if own}), table)
    # The ids are checked already, and against those of the result too.
    checked = read_detections(table, exact_ids=True).hashed(skip_unreadable=stated.skip_unreadable)
    [flags] = flags_in(checked)
    cautions += checked.notices
    # A finding is read far from the inbox, and stays right when the folder moves.
    short = (for_inbox(text).replace(f"{folder}/", "") for text in dict.fromkeys(cautions))
    return Delivery(replace(flags, cautions=tuple(short)), sheets, list(dict.fromkeys(notes)))


def relocated(flags: Flags, old: str, new: Path) -> Delivery:
    """Return a stored examination with the paths that it has now that its folder has moved."""

    def moved(cell: str) -> str:
        return f"{new}{cell.removeprefix(old)}" if cell.startswith(f"{old}/") else cell

    def followed(rows: pd.DataFrame) -> pd.DataFrame:
        columns = [column for column in ("path", RECORDING) if column in rows]
        return rows.assign(**{column: rows[column].map(moved).astype(str) for column in columns})

    rows, listed = followed(flags.rows), followed(flags.listed)
    recordings = [one.moved(moved) for one in flags.recordings]
    flags = replace(flags, rows=rows, listed=listed, recordings=recordings)
    return Delivery(flags, notes=[f"It was counted already, as {old}."])


def for_inbox(message: str) -> str:
    """Reword an import's message, whose remedy is an option of `miv import boxes`."""
    for pattern, wording in _REWORDINGS.items():
        message = re.sub(pattern, wording, message)
    return message

"""The contact sheet of an import: its surest boxes on their frames, where a shift shows at once."""

import re
from pathlib import Path

import numpy as np
from PIL import ImageDraw, ImageOps

from storage.files.identity import fingerprint
from storage.frames.burned_in import fixed_text, without_text
from storage.frames.sources import Frame, FrameReader
from storage.importers.boxes.placing import PlacedBox
from storage.importers.boxes.table import Slot
from storage.tables.boxes import MOST_MISSED
from storage.tables.contact_sheet import write_tiles

_MOST, _COLUMNS, _SIDE = 12, 4, 256


def sheet_path(table: Path, slot: Slot) -> Path:
    """Return where the sheet goes. Its name is a shortened one, made unique by a hash."""
    names = slot.patient, *filter(None, [slot.exam]), slot.camera, slot.recording.stem
    unique = fingerprint(*names, str(slot.recording))[:6]
    readable = "_".join(re.sub(r"\W+", "-", name)[:20] for name in dict.fromkeys(names) if name)
    return table.with_name(f"{table.stem}-sheets") / f"{readable}_{unique}.png"


def write_sheet(boxes: list[PlacedBox], path: Path) -> None:
    """Draw up to a dozen frames, each with all of its boxes. `boxes` are in the frames' order."""
    if not boxes:
        path.unlink(missing_ok=True)  # An earlier import's.
        return
    tiles = []
    with FrameReader() as reader:
        for at in _surest(boxes):
            own = [label for frame, label in boxes if frame == boxes[at].frame]
            frame = Frame(str(boxes[at].frame.path), number=boxes[at].frame.number)
            image, corners = reader.read(frame), [label.box for label in own]
            image = without_text(image, corners, fixed_text(frame, image.size))
            scale = _SIDE / max(image.size)
            image = ImageOps.contain(image, (_SIDE, _SIDE))
            for box in corners:
                ImageDraw.Draw(image).rectangle(
                    [scale * x for x in box], outline="#00e5ff", width=2
                )
            confidence = boxes[at].label.confidence
            sureness = "" if confidence is None else f", confidence {confidence:.2f}"
            tiles.append((image, f"frame {frame.number}{sureness}"))
    write_tiles(tiles, path, columns=_COLUMNS, side=_SIDE)


def _surest(boxes: list[PlacedBox]) -> list[int]:
    """Return the positions of the surest boxes: one of each run, and then those of other frames."""
    numbers = np.array([frame.number for frame, _ in boxes])
    runs = np.cumsum(np.diff(numbers, prepend=numbers[0]) > MOST_MISSED + 1)
    confidences = np.array([label.confidence or 0 for _, label in boxes])
    # Equally sure boxes are taken from all through the recording, since a shift may grow.
    order = np.lexsort((np.random.default_rng(0).random(len(boxes)), -confidences))
    firsts = (
        order[np.sort(np.unique(key[order], return_index=True)[1])] for key in (runs, numbers)
    )
    return sorted(list(dict.fromkeys(np.concatenate(list(firsts)).tolist()))[:_MOST])

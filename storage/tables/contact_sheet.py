"""Contact sheets: a grid of sample frames, each with its field of view outlined."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from storage.errors import InputError
from storage.files.atomic import rewriting_file
from storage.frames.burned_in import FixedText, fixed_text, sample_of, without_text
from storage.frames.field_of_view import masked, outline
from storage.frames.sources import Frame, FrameReader

_MOST = 120
_COLUMNS = 8
_SIDE = 188
_GAP = 4
_CAPTION = 20


def write_contact_sheet(frames: pd.DataFrame, path: Path) -> None:
    """Write a PNG with the middle frame of each polyp or detection, subsampled if there are many.

    The area outside the field of view is dimmed, so that the user can see what masking removes.
    Burned-in text is erased, as it is in pages.
    """
    if path.suffix.lower() != ".png":
        raise InputError(f"A contact sheet is a PNG file. Give {path.with_suffix('.png')}.")
    if str(path.absolute()) in set(frames["path"]):
        raise InputError(f"{path} is one of the frames. Name another file for the sheet.")
    keys = list(frames)[: 2 if frames.iloc[:, 1].any() else 3]  # Boxes have no ids to group by.
    groups = list(frames.groupby(keys, sort=False).indices.values())
    sample = np.linspace(0, len(groups) - 1, min(_MOST, len(groups))).round().astype(int)
    shown = frames.iloc[[groups[place][len(groups[place]) // 2] for place in sample], :4]
    patients = frames.groupby(keys[0])["path"]
    tiles, samples = [], {who: sample_of(list(map(Frame, paths))) for who, paths in patients}
    with FrameReader() as reader:
        for *key, file in shown.itertuples(index=False):
            image = reader.read(frame := Frame(file, number=key[-1]))
            text = fixed_text(frame, image.size, samples[key[0]])
            tiles.append((_outlined(image, text), " / ".join(filter(None, map(str, key)))))
    write_tiles(tiles, path, columns=_COLUMNS, side=_SIDE)


def write_tiles(
    tiles: Sequence[tuple[Image.Image, str]], path: Path, *, columns: int, side: int
) -> None:
    """Write a PNG of pictures, at most `side` wide and high, each with its caption below it."""
    width, tall = side + _GAP, max(picture.height for picture, _ in tiles) + _GAP
    size = min(len(tiles), columns) * width, -(-len(tiles) // columns) * (tall + _CAPTION)
    sheet = Image.new("RGB", size, "#303030")
    for place, (picture, caption) in enumerate(tiles):
        tile = Image.new("RGB", (width, tall + _CAPTION), "#303030")
        tile.paste(picture, ((width - picture.width) // 2, tall - picture.height))
        ImageDraw.Draw(tile).text((4, tall + 2), caption[:60], fill="white", font_size=12)
        sheet.paste(tile, (place % columns * tile.width, place // columns * tile.height))
    with rewriting_file(path.absolute()) as draft:
        sheet.save(draft, "PNG")


def _outlined(image: Image.Image, text: Sequence[FixedText]) -> Image.Image:
    corners = outline(image) / image.size
    image = without_text(image, fixed=text)
    image.thumbnail((4 * _SIDE, 4 * _SIDE))  # Blending a large frame would hold four copies of it.
    picture = Image.blend(image, masked(image), 0.5)
    picture.thumbnail((_SIDE, _SIDE))
    corners *= np.array(picture.size) - 1
    ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), outline="#00e5ff")
    return picture

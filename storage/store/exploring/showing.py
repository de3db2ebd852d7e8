"""Rows of a feature set as pictures in a notebook."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from storage.errors import InputError
from storage.frames.boxes import Box
from storage.frames.burned_in import sample_of
from storage.frames.sources import Frame
from storage.frames.thumbnails import thumbnail_uri
from storage.tables.columns import EXAM_ID, IS_POLYP, KEYS, corners_of, frames_of, optional

MOST_SHOWN = 24
_SIDE = 144
_PIXELS = 2 * _SIDE  # For screens of high resolution.


class Tile(NamedTuple):
    """A frame to show, with its box and the lines of its caption."""

    frame: Frame
    caption: list[str]
    among: Sequence[Frame] = ()
    """Other frames of the patient, in which burned-in text is looked for too."""


class PicturedTable(pd.DataFrame):
    """Some rows of a feature set's keys. A notebook shows their pictures above the table."""

    _metadata = ["_all_keys", "_query"]  # noqa: RUF012  pandas hands these on to derived tables.
    _all_keys: pd.DataFrame | None = None
    _query: Tile | None = None

    @classmethod
    def of(cls, rows: pd.DataFrame, keys: pd.DataFrame, query: Tile | None) -> "PicturedTable":
        table = cls(rows)
        table._all_keys, table._query = keys, query
        return table

    @property
    def _constructor(self) -> type["PicturedTable"]:
        return PicturedTable

    def __reduce__(self) -> tuple[Any, ...]:
        # Saved as a plain table, without the other patients' keys.
        return pd.DataFrame, (pd.DataFrame(self),)

    def _repr_html_(self) -> str | None:
        return with_pictures(super()._repr_html_(), self)


def tiles_of(rows: pd.DataFrame, keys: pd.DataFrame) -> list[Tile]:
    """Return a tile for each of these rows of `keys`, which must have paths."""
    own = keys[keys["patient_id"].isin(rows["patient_id"]) & (keys["path"] != "")]
    samples = {who: sample_of(frames_of(all_)) for who, all_ in own.groupby("patient_id")}
    cells = zip(frames_of(rows), corners_of(rows).tolist(), rows.to_dict("records"), strict=True)
    return [
        Tile(
            frame._replace(box=None if math.isnan(box[0]) else Box(*box)),
            _caption(row),
            samples.get(row["patient_id"], ()),
        )
        for frame, box, row in cells
    ]


def with_pictures(html: str | None, rows: PicturedTable) -> str | None:
    """Return the rows' pictures, with `html` folded away below. With no pictures, return `html`."""
    from jinja2 import Environment, FileSystemLoader

    if not html or not _lists_frames(rows):
        return html
    shown = rows.iloc[:MOST_SHOWN]
    tiles = tiles_of(shown, rows if rows._all_keys is None else rows._all_keys)
    similarities = optional(shown, "similarity")
    headings = [f"similarity {own:.3f}" if isinstance(own, float) else "" for own in similarities]
    environment = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    return environment.get_template("pictures.html.j2").render(
        query=rows._query and _drawn(rows._query, "query"),
        pictures=list(map(_drawn, tiles, headings)),
        total=len(rows),
        side=_SIDE,
        values=html,
    )


def _lists_frames(rows: pd.DataFrame) -> bool:
    """Tell rows from what has been computed from them, such as counts or a few columns."""
    return (
        rows.columns.is_unique
        and {*KEYS, "path", "frame_hash"} <= set(rows)
        and pd.api.types.is_integer_dtype(rows["frame"])
        and pd.api.types.is_string_dtype(rows["path"])
        and (rows["path"] != "").any()
    )


def _caption(row: dict[str, Any]) -> list[str]:
    is_unsigned = "p_polyp" in row and row.get(IS_POLYP) == ""  # It may be a false alarm.
    words = {
        "patient_id": "patient",
        EXAM_ID: "examination",
        "polyp_id": "group" if is_unsigned else "polyp",
    }
    words |= {"camera": "camera", "frame": "frame"}
    given = {key: value for key, value in row.items() if key in words and pd.notna(value)}
    lines = [f"{word} {given[key]}" for key, word in words.items() if given.get(key, "") != ""]
    return lines if row["polyp_id"] else [*lines, "no polyp"]


def _drawn(tile: Tile, heading: str) -> dict[str, Any]:
    try:
        if not tile.frame.path:
            raise InputError("Its path is not known here.")
        picture = {"uri": thumbnail_uri(tile.frame, side=_PIXELS, among=tile.among)}
    except InputError as error:
        picture = {"fault": str(error)}
    return {**picture, "heading": heading, "caption": tile.caption}

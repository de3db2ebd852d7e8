"""The page on which a reader finishes and signs each examination: as a file, or served."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from miv.clinic.findings.readings import ENTRIES, Work
from miv.clinic.pages.templating import content_policy, filled, read_asset, write_page
from miv.clinic.review.briefs import Brief
from miv.clinic.review.bundling import bundle
from miv.clinic.review.content import Content, offline_content
from storage.files.formats import stamped

PAGE_BYTES = 100_000_000
"""The most that a file may take."""
_TEMPLATE = "review/templates/review.html.j2"
_REVIEW, _DISPUTES = "Polyp review", "Disagreements"


def served_page(result_name: str) -> tuple[str, str]:
    """Return the page that `miv review` serves, and its content policy. It holds no case."""
    assets, data = _assets(), _data(_REVIEW, result_name) | {"isServed": True}
    page = filled(_TEMPLATE, **assets, is_served=True, data=data, pictures=[], index=None)
    return "".join(page), content_policy(**assets, is_served=True)


def write_review(
    path: Path, result_id: str, briefs: Iterable[Brief], *, settles: Sequence[Work] = ()
) -> list[str]:
    """Write the page as a file, and return why any frame could not be read.

    If one file cannot carry the examinations, they go on numbered pages in a folder of the same
    name, and `path` is their index.

    settles: on a page of disagreements, the signatures. Each page passes on those of its own cases
    """
    title, assets = _DISPUTES if settles else _REVIEW, _assets()
    room = PAGE_BYTES - len(served_page(result_id)[0].encode())  # That has the most markup.
    listed, faults = [], []
    for number, (batch, is_last) in enumerate(_batches(briefs, settles, room), 1):
        is_alone, link = is_last and number == 1, f"{path.stem}/{number}.html"
        patients = [content.patient for content, _ in batch]
        signatures = [work.model_dump(mode="json") for _, own in batch for work in own]
        header = {"result_id": result_id} | ({"settles": signatures} if settles else {})
        data = {"header": stamped("decisions", header), "patients": patients}
        write_page(
            path if is_alone else path.parent / link,
            _TEMPLATE,
            **assets,
            index=None if is_alone else f"../{path.name}",
            pictures=[content.pictures for content, _ in batch],
            data=_data(title, result_id, part=None if is_alone else number) | data,
        )
        listed.append((link, patients))
        faults += [fault for content, _ in batch for fault in content.faults]
    if len(listed) > 1:
        template, style = "review/templates/index.html.j2", _styles("base", "index")
        write_page(path, template, style=style, title=title, result_id=result_id, pages=listed)
    return faults


def is_review_page(path: Path) -> bool:
    """Whether this is a file that `write_review` wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(2000).decode(errors="replace")
    return bool(re.search(f"Content-Security-Policy.*<title>({_REVIEW}|{_DISPUTES})", start, re.S))


def _data(title: str, result: str, *, part: int | None = None) -> dict[str, Any]:
    entries = [
        {"name": name, "label": field.title, "examples": field.examples or []}
        for name, field in ENTRIES.items()
    ]
    name = f"{title}, page {part}" if part else title
    return {"title": f"{name} {result[:6]}", "result": result, "part": part, "entries": entries}


def _assets() -> dict[str, Any]:
    return {
        "style": _styles("base", "desk", "stage", "dialogs"),
        "print_style": read_asset("findings/printed/finding.css") + _styles("print"),
        "script": bundle("main.js"),
    }


def _styles(*names: str) -> str:
    return "".join(read_asset(f"review/styles/{name}.css") for name in names)


def _batches(
    briefs: Iterable[Brief], settles: Sequence[Work], room: int
) -> Iterator[tuple[list[tuple[Content, list[Work]]], bool]]:
    """Yield each page's examinations with their signatures, and whether it is the last page."""
    batch: list[tuple[Content, list[Work]]] = []
    left = room
    for brief in briefs:
        ids = brief.start.patient_id, brief.start.exam_id
        own = [one for one in settles if (one.reading.patient_id, one.reading.exam_id) == ids]
        taken = sum(len(work.model_dump_json()) for work in own)
        content = offline_content(brief, room - taken)
        if batch and content.size + taken > left:
            yield batch, False
            batch, left = [], room
        batch.append((content, own))
        left -= content.size + taken
    yield batch, True

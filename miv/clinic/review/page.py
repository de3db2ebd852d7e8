"""`review.html`: the page on which a reader finishes and signs each examination."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from miv.clinic.findings.readings import ENTRIES, Work
from miv.clinic.pages.templating import read_asset, write_page
from miv.clinic.review.briefs import Brief
from miv.clinic.review.bundling import bundle
from miv.clinic.review.content import Content, patient_content
from storage.files.formats import stamped

PAGE_BYTES = 100_000_000
"""The most that a page's pictures may take, unless one patient alone has more."""


def write_review(
    path: Path, result_id: str, briefs: Iterable[Brief], *, settles: Sequence[Work] = ()
) -> list[str]:
    """Write the page, and return why any frame could not be read.

    If one file cannot carry the patients, they go on numbered pages in a folder of the same name,
    and `path` is their index.

    settles: on a page of disagreements, the signatures, which its download passes on
    """
    title = "Disagreements" if settles else "Polyp review"
    header = {"result_id": result_id} | ({"settles": _dumped(settles)} if settles else {})
    listed, faults = [], []
    batches = _batches(map(patient_content, briefs))
    for number, (contents, is_last) in enumerate(batches, 1):
        is_alone = is_last and number == 1
        link = f"{path.stem}/{number}.html"
        write_page(
            path if is_alone else path.parent / link,
            "review/templates/review.html.j2",
            style=_styles("base", "desk", "stage", "dialogs"),
            print_style=read_asset("findings/printed/finding.css") + _styles("print"),
            script=bundle("main.js"),
            title=title,
            result_id=result_id,
            index=None if is_alone else f"../{path.name}",
            pictures=[content.pictures for content in contents],
            data={
                "title": title,
                "part": None if is_alone else number,
                "header": stamped("decisions", header),
                "entries": [
                    {"name": name, "label": field.title, "examples": field.examples or []}
                    for name, field in ENTRIES.items()
                ],
                "patients": [content.patient for content in contents],
            },
        )
        listed.append((link, [content.patient for content in contents]))
        faults += [fault for content in contents for fault in content.faults]
    if len(listed) > 1:
        template, style = "review/templates/index.html.j2", _styles("base", "index")
        write_page(path, template, style=style, title=title, result_id=result_id, pages=listed)
    return faults


def _styles(*names: str) -> str:
    return "".join(read_asset(f"review/styles/{name}.css") for name in names)


def _dumped(works: Sequence[Work]) -> list[object]:
    return [work.model_dump(mode="json") for work in works]


def _batches(contents: Iterable[Content]) -> Iterator[tuple[list[Content], bool]]:
    """Yield the patients of each page, and whether it is the last page."""
    batch: list[Content] = []
    size = 0
    for content in contents:
        if batch and size + content.bytes > PAGE_BYTES:
            yield batch, False
            batch, size = [], 0
        batch.append(content)
        size += content.bytes
    yield batch, True

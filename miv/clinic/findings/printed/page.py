"""A finding as a page for a browser."""

import html
import re
import unicodedata
from dataclasses import replace

from miv.clinic.findings.finding import Finding, Still
from miv.clinic.pages.pictures import Picture
from miv.clinic.pages.templating import filled, read_asset
from storage.tables.examinations import Heading

_FRAME = re.compile(
    r'<span class="frame">\s*(?:<img src="(?P<uri>data:image/[^"]+)" alt="The frame at (?P<when>'
    r'[^"]*)">\s*(?:<svg viewBox="0 0 (?P<width>\d+) (?P<height>\d+)"[^>]*><rect (?P<box>[^>]*))?)?'
)


def finding_name(number: int, heading: Heading) -> str:
    """Name a finding's files by the examination's number, with its ids' letters and digits."""
    plain = "".join(
        unicodedata.normalize("NFKD", letter).encode("ascii", "ignore").decode() or letter
        for letter in unicodedata.normalize("NFC", f"{heading.patient_id} {heading.exam_id}")
    )
    return "-".join([f"{number:03d}", *re.findall(r"[^\W_]+", plain)])[:60]


def finding_page(finding: Finding) -> bytes:
    """Return the finding as one HTML file."""
    style = read_asset("findings/printed/finding.css")
    return "".join(
        filled("findings/printed/finding.html.j2", style=style, finding=finding)
    ).encode()


def with_pictures_of(page: str, finding: Finding) -> Finding:
    """Fill in the pictures that a finding lacks, from a page that was written of it before.

    A picture is taken only if it has the same position on the page, the same time and the same box.
    """
    shown = _FRAME.finditer(page)
    stills = [_restored(still, next(shown, None)) for still in finding.stills]
    polyps = [replace(one, still=still) for one, still in zip(finding.polyps, stills, strict=False)]
    return replace(finding, polyps=tuple(polyps), dismissed_stills=tuple(stills[len(polyps) :]))


def _restored(still: Still, shown: re.Match[str] | None) -> Still:
    if still.picture.uri or not shown or not shown["uri"]:
        return still
    corner = re.findall(r'\b[xy]="([^"]*)"', shown["box"] or "")
    if html.unescape(shown["when"]) != still.when or corner != [*map(str, still.box or [])][:2]:
        return still
    # The size only places the box, so a page gives none without one.
    size = (int(shown[side] or 1) for side in ("width", "height"))
    return replace(still, picture=Picture(shown["uri"], *size))

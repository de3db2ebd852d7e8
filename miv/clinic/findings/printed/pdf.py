"""A finding as a PDF on A4, set by Typst. The template gets all text as data, never as markup."""

import base64
import io
import json
import unicodedata
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import typst
from PIL import Image

from miv.clinic.findings.finding import Finding, Still, without_controls
from miv.clinic.pages.templating import read_asset

_FAMILY = "DejaVu Sans"
_QUALITY = 90
_PROBE = b"""
#set document(date: datetime(year: 2000, month: 1, day: 1))
#set text(font: json(bytes(sys.inputs.fonts)), fallback: false)
#sys.inputs.letter #strong(sys.inputs.letter)
"""


class Pdf(NamedTuple):
    content: bytes
    spelled: str
    """The characters that no font has. The PDF gives their numbers, as `[U+738B]`, and says so."""


def finding_pdf(finding: Finding) -> Pdf:
    """Set a finding. The same finding gives the same bytes.

    The machine's own fonts are used only if DejaVu Sans lacks a character, as it does for Chinese.
    """
    bare = asdict(finding, dict_factory=lambda items: {k: v for k, v in items if k != "picture"})
    bare = _edited(bare, _tidy)
    letters = set(json.dumps(bare, ensure_ascii=False))
    rare = sorted(one for one in letters if not one.isascii() and not _is_drawn(one, False))
    spelled = {ord(one): f"[U+{ord(one):04X}]" for one in rare if not _is_drawn(one, True)}
    fonts, families = _fonts(len(rare) > len(spelled))
    data = _edited(bare, lambda text: text.translate(spelled))
    stills = [*(polyp["still"] for polyp in data["polyps"]), *data["dismissed_stills"]]
    for own, still in zip(stills, finding.stills, strict=True):
        own |= _jpeg(still)
    data |= {"fonts": families, "is_spelled": bool(spelled)}
    compiler = typst.Compiler(
        read_asset("findings/printed/finding.typ").encode(),
        font_paths=fonts,
        sys_inputs={"finding": json.dumps(data)},
    )
    signed = datetime.fromisoformat(finding.signed_at).timestamp() if finding.signed_at else 0
    content = compiler.compile(format="pdf", timestamp=int(signed))
    assert isinstance(content, bytes)
    return Pdf(content, "".join(map(chr, spelled)))


def _edited(value: Any, edit: Callable[[str], str]) -> Any:
    """Apply `edit` to every text within a record."""
    if isinstance(value, dict):
        return {key: _edited(one, edit) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [_edited(one, edit) for one in value]
    return edit(value) if isinstance(value, str) else value


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", without_controls(text))


def _jpeg(still: Still) -> dict[str, Any]:
    """Convert a picture to JPEG, which a PDF holds as it is. An earlier finding's may be WebP."""
    if not still.picture.uri:
        return {"jpeg": ""}
    image = Image.open(io.BytesIO(base64.b64decode(still.picture.uri.partition(",")[2])))
    image.convert("RGB").save(data := io.BytesIO(), "JPEG", quality=_QUALITY)
    size = [still.picture.width, still.picture.height] if still.box else image.size
    return {"jpeg": base64.b64encode(data.getvalue()).decode(), "size": size}


@cache
def _fonts(with_system: bool) -> tuple[typst.Fonts, list[str]]:
    """Return the fonts, and the families to try in turn. Matplotlib brings DejaVu Sans."""
    fonts = typst.Fonts(with_system, False, [Path(matplotlib.get_data_path(), "fonts", "ttf")])
    system = typst.Fonts(True, False).families() if with_system else []
    # A "last resort" font has a box for every character.
    usable = {name for name in system if "lastresort" not in name.lower().replace(" ", "")}
    return fonts, [_FAMILY, *sorted(usable - {_FAMILY})]


@cache
def _is_drawn(letter: str, with_system: bool) -> bool:
    """Ask Typst whether a font has this character. Only for PDF/A does it refuse an empty box."""
    fonts, families = _fonts(with_system)
    inputs = {"letter": letter, "fonts": json.dumps(families)}
    try:
        typst.Compiler(_PROBE, font_paths=fonts, sys_inputs=inputs).compile(pdf_standards=["a-2b"])
    except typst.TypstError:
        return False
    return True

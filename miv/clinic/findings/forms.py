"""A finding in its three forms: a page, a PDF and a FHIR bundle."""

from typing import Literal, NamedTuple

from miv.clinic.findings.fhir import exam_day, finding_bundle
from miv.clinic.findings.finding import Finding
from miv.clinic.findings.printed.page import finding_page

FINDINGS = "findings"
PLACES = {".html": FINDINGS, ".pdf": f"{FINDINGS}/pdf", ".json": f"{FINDINGS}/fhir"}
"""The folder of each form, by its suffix."""

Lack = Literal["pictures", "font", "date"]
LACK_WARNINGS: dict[Lack, str] = {
    "pictures": "The findings of {} lack pictures, since frames could not be read. Put the frames "
    "back, and run `miv apply-review --result` with this result.",
    "font": "No font on this machine has all the characters in the findings of {}, so the PDFs "
    "give their Unicode numbers. Install a font that has them, such as Noto Sans CJK, and run "
    "`miv apply-review --result` with this result.",
    "date": "The FHIR bundles of {} have no date of examination. Write exam_date with the year "
    "first, as 2026-03-31, and count again. The signatures still apply.",
}
"""`{}` stands for the examinations."""


class Forms(NamedTuple):
    files: dict[str, bytes]
    """By their suffixes."""
    lacks: list[Lack]


def finding_forms(finding: Finding) -> Forms:
    # Imported here, so that listing a result's cases does not wait for Typst and its fonts.
    from miv.clinic.findings.printed.pdf import finding_pdf

    pdf = finding_pdf(finding)
    files = {
        ".html": finding_page(finding),
        ".pdf": pdf.content,
        ".json": finding_bundle(finding, pdf.content),
    }
    lacks: dict[Lack, object] = {
        "pictures": not all(still.picture.uri for still in finding.stills),
        "font": pdf.spelled,
        "date": finding.exam_date != exam_day(finding),
    }
    return Forms(files, [lack for lack, applies in lacks.items() if applies])

"""A finding in its three forms: a page, a PDF and a FHIR bundle."""

from typing import NamedTuple

from miv.clinic.findings.fhir import exam_day, finding_bundle
from miv.clinic.findings.finding import Finding
from miv.clinic.findings.printed.page import finding_page

FINDINGS = "findings"
PLACES = {".html": FINDINGS, ".pdf": f"{FINDINGS}/pdf", ".json": f"{FINDINGS}/fhir"}
"""The folder of each form, by its suffix."""

NO_PICTURE = (
    "The findings of {} lack pictures, since frames could not be read. Put the frames back, and "
    "run `miv apply-review --result` with this result."
)
_NO_FONT = (
    "No font on this machine has all the characters in the findings of {}, so the PDFs give their "
    "Unicode numbers. Install a font that has them, such as Noto Sans CJK, and run "
    "`miv apply-review --result` with this result."
)
_NO_DATE = (
    "The FHIR bundles of {} have no date of examination. Write exam_date with the year first, as "
    "2026-03-31, and count again. The signatures still apply."
)


class Forms(NamedTuple):
    files: dict[str, bytes]
    """By their suffixes."""
    lacks: list[str]
    """Warnings of what they lack, with `{}` in place of the examinations."""


def finding_forms(finding: Finding) -> Forms:
    # Imported here, so that listing a result's cases does not wait for Typst and its fonts.
    from miv.clinic.findings.printed.pdf import finding_pdf

    pdf = finding_pdf(finding)
    files = {
        ".html": finding_page(finding),
        ".pdf": pdf.content,
        ".json": finding_bundle(finding, pdf.content),
    }
    lacks = {
        NO_PICTURE: not all(still.picture.uri for still in finding.stills),
        _NO_FONT: pdf.spelled,
        _NO_DATE: finding.exam_date != exam_day(finding),
    }
    return Forms(files, [remark for remark, applies in lacks.items() if applies])

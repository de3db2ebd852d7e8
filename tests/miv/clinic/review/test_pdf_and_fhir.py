"""A signed finding as a PDF and as a FHIR bundle."""

import base64
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from fhir.resources.R4B.bundle import Bundle
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from pypdf import PdfReader

from miv.clinic.findings.finding import describe_finding
from miv.clinic.findings.printed.page import finding_page, with_pictures_of
from miv.clinic.findings.readings import WORDS, Reading, Work
from miv.clinic.pages.pictures import Picture
from tests.miv.clinic.review.made import SIGNED_AT

NO_FONT_HAS = "\U0003fffd"


def sign(make, count=1, *, patient="p", columns=None, **entries):
    """Sign `count` polyps beside one dismissed flag. Return the result, and the warnings."""
    names = [f"d{number:02}" for number in range(count + 1)]
    made = make({patient: [names]}, lengths=dict.fromkeys(names, 1), columns=columns)
    reading = made.reading(patient, [[name] for name in names[:count]], **entries)
    return made, made.apply(made.decisions("Dr A", reading)).warnings


def pdf_of(made):
    (path,) = (made.out / "findings/pdf").iterdir()
    return path


def sheets(made):
    return [" ".join(page.extract_text().split()) for page in PdfReader(pdf_of(made)).pages]


def within(value):
    yield value
    if isinstance(value, dict | list):
        for one in value.values() if isinstance(value, dict) else value:
            yield from within(one)


def resources(made, kind):
    """Check the bundle, and return its resources of one kind."""
    (path,) = (made.out / "findings/fhir").iterdir()
    Bundle.model_validate_json(path.read_bytes())
    bundle = json.loads(path.read_bytes())
    assert not [one for one in within(bundle) if one in ("", [], {}, None)]
    urls = [entry["fullUrl"] for entry in bundle["entry"]]
    references = {one.get("reference") for one in within(bundle) if isinstance(one, dict)}
    assert sorted(references - {None}) == sorted(urls[1:])
    (attachment,) = bundle["entry"][0]["resource"]["presentedForm"]
    assert base64.b64decode(attachment["data"]) == pdf_of(made).read_bytes()
    return [one["resource"] for one in bundle["entry"] if one["resource"]["resourceType"] == kind]


@pytest.mark.parametrize(
    ("count", "sentences", "is_long"), [(0, 0, False), (5, 3, False), (35, 3, True), (1, 300, True)]
)
def test_every_sheet_names_the_patient_and_nothing_is_cut_off(make, count, sentences, is_long):
    note = "Behind a fold. " * sentences + "End."
    made, warnings = sign(make, count, patient="P-4711", note=note)
    printed, pages = sheets(made), PdfReader(pdf_of(made)).pages
    assert (len(printed) > 1, warnings) == (is_long, [])
    for number, sheet in enumerate(printed, 1):
        assert "Patient P-4711" in sheet
        assert f"Page {number} of {len(printed)}" in sheet
    assert " ".join(printed).count("End.") == len(resources(made, "Observation")) == count
    assert "Dr A 2026-03-02 10:15 (UTC+01:00)" in printed[-1]
    assert pages[0].images
    assert (round(pages[0].mediabox.width), round(pages[0].mediabox.height)) == (595, 842)


def test_every_entry_reaches_the_page_the_pdf_and_the_bundle(make):
    entries = {name: f"my {name}" for name in WORDS}
    made, _ = sign(make, sizes=["7"], **entries)
    (polyp,) = resources(made, "Observation")
    for form in ((made.out / "findings/001-p.html").read_text(), sheets(made)[0], str(polyp)):
        assert [text for text in entries.values() if text not in form] == []
    (report,) = resources(made, "DiagnosticReport")
    assert "1 polyp. Referral for colonoscopy: yes." in report["conclusion"]
    assert (report["issued"], polyp["bodySite"]) == (SIGNED_AT, {"text": "my segment"})
    assert resources(made, "Practitioner")[0]["name"] == [{"text": "Dr A"}]


def test_users_text_is_never_markup_and_never_an_empty_box(make):
    patient, note = '#panic("x") *Иванова*', f"$Ωμέγα$ // \\ <b>\x0b{NO_FONT_HAS}\n\u0301"
    made, (warning,) = sign(make, patient=patient, note=note, segment=" ")
    (sheet,) = sheets(made)
    for said in [patient, "$Ωμέγα$ // \\ <b> [U+3FFFD]", "by its Unicode number"]:
        assert said in sheet
    assert "Install a font" in warning
    assert resources(made, "Patient")[0]["identifier"] == [{"value": patient}]
    assert resources(made, "Observation")[0]["note"] == [{"text": note.replace("\x0b", " ")}]


def test_chinese_is_drawn_with_a_font_of_the_machine(make, tmp_path):
    pen, font = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    pen.qCurveTo((500, 700), (900, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "wang"], pen.glyph())
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord("王"): "wang"})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Made", "styleName": "Regular", "psName": "Made"})
    font.setupOS2(fsType=0)
    font.setupPost()
    (tmp_path / "fonts").mkdir()
    font.save(tmp_path / "fonts/made.ttf")
    made, _ = sign(make, note="王")
    # A process looks for fonts once.
    script = "import sys; from flows.cli.main import app; app(sys.argv[1:])"
    arguments = ["apply-review", tmp_path / "0.json", "--result", made.folder, "--out", made.out]
    environment = os.environ | {"XDG_DATA_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script, *arguments], env=environment, check=True)
    assert "Note: 王" in sheets(made)[0]


def test_sizes_keep_their_bounds(make):
    made, _ = sign(make, 7, sizes=["7", "6,5", "<10", "≥6", "5 to 7", "4 to <10", ""])
    polyps = resources(made, "Observation")

    def mm(value, **more):
        unit = {"unit": "mm", "code": "mm", "system": "http://unitsofmeasure.org"}
        return {"value": value, **unit, **more}

    assert [polyp["component"][0] for polyp in polyps] == [
        {"code": {"text": "Size"}} | value
        for value in [
            {"valueQuantity": mm(7)},
            {"valueQuantity": mm(6.5)},
            {"valueQuantity": mm(10, comparator="<")},
            {"valueQuantity": mm(6, comparator=">=")},
            {"valueRange": {"low": mm(5), "high": mm(7)}},
            {"valueRange": {"low": mm(4), "high": mm(10)}},
            {"dataAbsentReason": {"text": "No size was given"}},
        ]
    ]
    assert polyps[5]["component"][1]["valueString"] == "4 to <10"


@pytest.mark.parametrize(
    ("accessions", "dates", "stated", "warned"),
    [
        (["007", ""], ["2026-03-01 00:00:00", "2026-03-01"], ["007", "2026-03-01"], ""),
        (["007", "NA"], ["03/04/2026", ""], ["007"], "year first"),
    ],
)
def test_the_accession_and_an_unambiguous_date_are_stated(make, accessions, dates, stated, warned):
    given = {"accession": accessions, "exam_date": dates}
    columns = {name: {"d00": first, "d01": second} for name, (first, second) in given.items()}
    made, warnings = sign(make, columns=columns)
    (report,) = resources(made, "DiagnosticReport")
    found = [one["value"] for one in report["identifier"] if "ACSN" in str(one.get("type"))]
    assert [*found, *filter(None, [report.get("effectiveDateTime")])] == stated
    assert [warned in one for one in warnings] == ([True] if warned else [])
    for form in (sheets(made)[0], (made.out / "findings/001-p.html").read_text()):
        assert ("Accession number" in form, dates[0][:10] in form) == (True, True)


def test_an_amended_report_keeps_its_identifier(make):
    made, _ = sign(make, sizes=["4"])
    (before,) = resources(made, "DiagnosticReport")
    made.apply(made.decisions("Dr A", made.reading("p", sizes=["9"])))
    (after,) = resources(made, "DiagnosticReport")
    assert before["identifier"] == after["identifier"]
    assert (before["status"], after["status"]) == ("final", "amended")
    assert "Version 2. It replaces all earlier versions." in sheets(made)[0]


def test_an_undated_report_is_valid(make):
    made = make({"p": [["a"]]})
    made.apply(made.decisions("Dr A", made.reading("p") | {"signed_at": None}))
    assert "issued" not in resources(made, "DiagnosticReport")[0]
    assert PdfReader(pdf_of(made)).metadata.creation_date is None


def test_a_picture_of_another_time_or_box_is_not_taken_from_an_earlier_page(make):
    made = make({"p": [["a"]]})
    reading = Reading.model_validate(made.reading("p"))
    outcome = made.case("p").outcome([Work(reader="A", reading=reading)])
    page = finding_page(finding := describe_finding(outcome, "report", 1, {})).decode()
    (polyp,) = finding.polyps
    for change in [{}, {"when": "2:00:00.0"}, {"box": [9.0, 8.0, 30.0, 24.0]}]:
        still = replace(polyp.still, picture=Picture("", 1, 1), **change)
        lacking = replace(finding, polyps=(replace(polyp, still=still),))
        assert with_pictures_of(page, lacking) == (lacking if change else finding)

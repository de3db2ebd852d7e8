"""A finding on paper: from `apply-review`, and from the review page itself."""

import io

import pytest
from pypdf import PdfReader

from miv.clinic.findings.printed.page import finding_name
from storage.tables.examinations import Heading


def sheets(page):
    """Print the page, and return the text of each sheet of A4."""
    printed = PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True))).pages
    assert {(round(one.mediabox.width), round(one.mediabox.height)) for one in printed} == {
        (595, 842)
    }
    return [" ".join(one.extract_text().split()) for one in printed]


def signed(make, patient, count, sentences):
    """Return a result, and two readers' readings of `count` polyps among a hundred false flags."""
    names = [f"d{number:03}" for number in range(count + 100)]
    made = make({patient: [names]}, lengths=dict.fromkeys(names, 1))
    entries = {"segment": "hepatic flexure", "morphology": "pedunculated"}
    entries["note"] = "Lobulated, behind a fold. " * sentences
    groups = [[name] for name in names[:count]]
    readings = [made.reading(patient, groups, sizes=[size] * count, **entries) for size in "78"]
    return made, [
        made.decisions(f"Reader {name}", one) for name, one in zip("AB", readings, strict=True)
    ]


@pytest.mark.parametrize(("count", "sentences"), [(0, 0), (3, 3), (6, 1)])
def test_a_usual_findings_page_prints_on_one_sheet_of_a4(page, make, count, sentences):
    made, files = signed(make, "a patient's long id " * 3, count, sentences)
    made.apply(*files)
    page.goto(next((made.out / "findings").glob("*.html")).as_uri())
    assert page.locator("article img").count() == count
    for said in ["research software", "best (c0ffee)", "100 detections", "2026-03-02 10:15"]:
        assert said in page.inner_text("body")
    assert page.inner_text("body").count("Segment: hepatic flexure") == count
    assert len(sheets(page)) == 1


def test_every_sheet_of_a_long_finding_names_the_patient(reader, make):
    made, files = signed(make, "P-4711", 50, 5)
    made.apply(*files)
    reader.open(made.page).click("#reader").load(files[0])
    from_the_page = sheets(reader.page)
    reader.open(made.out / "findings/001-P-4711.html", name=None)
    for printed in (from_the_page, sheets(reader.page)):
        assert len(printed) > 1
        assert all("Patient P-4711" in sheet for sheet in printed)
        assert "Polyp 50" in " ".join(printed)


def test_the_page_prints_the_finding_and_not_itself_and_a_draft_says_so(reader, make):
    reader.open(make({"P-4711": [["a"], ["b"]]}).page).press("Enter")
    (draft,) = sheets(reader.page)
    assert "DRAFT: NOT SIGNED Patient P-4711" in draft
    reader.press("x").enter("7").sign()
    (sheet,) = sheets(reader.page)
    for said in ["Patient P-4711", "Polyp 1: 7 mm", "Yes", "1 detection", "Reader A"]:
        assert said in sheet
    assert not [word for word in ["DRAFT", "Download", "Doubtful"] if word in sheet]
    assert len(PdfReader(io.BytesIO(reader.page.pdf())).pages[0].images) == 1


def test_a_findings_file_is_named_for_the_patient_in_any_script():
    ids = ["Müller 7", "王小明", "Иванова/Й", "../..", "é" * 99]
    assert [f"{finding_name(16, Heading(one))}.html" for one in ids] == [
        *("016-Muller-7.html", "016-王小明.html", "016-Иванова-Й.html", "016.html"),
        f"016-{'e' * 56}.html",
    ]

"""An examination's date and accession number, as hospitals and spreadsheets write them."""

import pandas as pd
import pytest

from storage.tables.examinations import Heading, examination_problems, examinations_in


def rows(**columns):
    return pd.DataFrame({"patient_id": "007", "path": "a.png", **columns}, [2])


@pytest.mark.parametrize("given", ["2026-03-04T08:00:00+01:00", "2026/3/4", "20260304"])
def test_a_date_with_its_year_first_is_understood(given):
    [(heading, _)] = examinations_in(rows(exam_date=given))
    assert heading.exam_date == "2026-03-04"
    assert not heading.contradicts(Heading("007", exam_date=given))


@pytest.mark.parametrize("given", ["03/04/2026", "2026-13-01", "46085"])
def test_any_other_date_stays_as_it_is(given):
    [(heading, _)] = examinations_in(rows(exam_date=given))
    assert heading.exam_date == given


def test_an_accession_number_that_a_spreadsheet_has_rounded_is_refused():
    [problem] = examination_problems("boxes.csv", rows(accession="2,02611E+16"))
    assert "a spreadsheet has rounded" in problem
    assert not list(examination_problems("boxes.csv", rows(accession="2E16")))

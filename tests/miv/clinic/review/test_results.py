"""A review of real results that releases stored."""

import json
import re
import tarfile

import pandas as pd
from pypdf import PdfReader

from flows.desk.offline import write_offline
from flows.steps.reviewing import apply_review
from miv.clinic.cases.result import Result
from tests.miv.clinic.review.conftest import RELEASED


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_the_first_releases_own_page_and_result_still_give_a_finding(reader, released, tmp_path):
    result, out = released / "result-trained", tmp_path / "out"
    reader.page.goto((result / "review.html").as_uri())
    for detection in ("d01", "d02"):
        reader.page.click(f'.detection[data-id="{detection}"]')
    reader.page.keyboard.type("mc")  # Merge, and confirm.
    decisions = reader.download(key="d")
    assert json.loads(decisions.read_text())["format_version"] == 1
    apply_review([decisions], result, out)
    assert table(out / "counts.csv").iloc[:, :5].to_numpy().tolist() == [
        ["new-01", "7", "6", "7", "corrected"],
        ["new-02", "2", "2", "2", "not reviewed"],
    ]
    assert table(out / "findings.csv").to_numpy().tolist() == [["new-01", "", "", "6", "", "yes"]]
    assert {"detection_id", "detection_frame", "time"} < set(table(out / "cohort.csv"))
    reader.open(out / "findings/001-new-01.html", name=None)
    assert (reader.count, reader.text(".reader")) == (6, "Name not recorded")


def test_a_new_page_loads_the_last_releases_decisions_with_their_signatures(reader, tmp_path):
    with tarfile.open(RELEASED.with_name("version-2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    result, signed = Result.open(tmp_path / "result-trained"), tmp_path / "signed.json"
    write_offline(result, result.cases()[:1], tmp_path / "page.html", disputed=False)
    theirs = json.loads(signed.read_text())
    reader.open(tmp_path / "page.html", theirs["reader"]).click("#reader").load(signed)
    (ours,) = json.loads(reader.download().read_text())["patients"]
    assert ours["signed_at"] == theirs["patients"][0]["signed_at"] is not None
    assert len(ours["polyps"]) == len(theirs["patients"][0]["polyps"])


def test_a_stored_finding_whose_frames_are_gone_gets_a_pdf_with_its_pictures(tmp_path):
    with tarfile.open(RELEASED.with_name("version-2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    result, out = tmp_path / "result-trained", tmp_path / "reviewed"
    frames = pd.read_parquet(result / "frames.parquet")
    frames.assign(path=str(tmp_path / "archived.png")).to_parquet(result / "frames.parquet")
    page = (out / "findings/001-new-01.html").read_text()
    assert apply_review([tmp_path / "signed.json"], result, out).warnings == []
    assert (out / "earlier-1/findings/001-new-01.html").read_text() == page
    anew = (out / "findings/001-new-01.html").read_text()
    assert re.findall('src="[^"]*', anew) == re.findall('src="[^"]*', page)
    (sheet,) = PdfReader(out / "findings/pdf/001-new-01.pdf").pages
    assert "No picture" not in sheet.extract_text()
    assert sheet.images

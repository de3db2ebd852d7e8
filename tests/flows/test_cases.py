"""`identify` into a result that lasts: examinations come and go, and reviews stay."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.faults.kills import sign_patients
from features.encoder import Encoder
from flows import Matcher
from miv.clinic.cases.result import Result
from storage.tables.frame_table import read_cohort
from tests.flows.conftest import RELEASED


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture
def rows(released):
    given = table(released / "detections/detections.csv")
    return given.assign(path=[str(released / "detections" / path) for path in given["path"]])


@pytest.fixture
def identify(miv, released, tmp_path):
    def run(rows, *more, matcher="trained", status=0):
        rows.to_csv(tmp_path / "boxes.csv", index=False)
        options = ("--matcher", released / f"workspace/studies/{matcher}/matcher", *more)
        output = miv(
            "identify", tmp_path / "boxes.csv", "--out", tmp_path / "out", *options, status=status
        )
        return " ".join(output.split())

    return run


def test_downloaded_decisions_outlast_a_new_patient_a_new_segment_and_a_new_matcher(
    miv, identify, rows, tmp_path
):
    identify(rows.query("patient_id == 'new-01'"))
    out, before = tmp_path / "out", table(tmp_path / "out/groups.csv")
    decisions = sign_patients(out, 1, tmp_path)
    # The same, as a script would write it from the released description of the format.
    scripted = json.loads(decisions.read_text()) | {"format_version": 2, "reader": "Reader 2"}
    scripted["result_id"] = json.loads((out / "result.json").read_text())["result_id"]
    del scripted["patients"][0]["groups_id"], scripted["patients"][0]["exam_id"]
    (tmp_path / "scripted.json").write_text(json.dumps(scripted))
    identify(rows.assign(segment="rectum"), matcher="whitened")
    miv("apply-review", decisions, tmp_path / "scripted.json", "--result", out)
    (finding,) = table(out / "findings.csv").itertuples()
    assert (finding.reader, finding.matcher[:7]) == ("Reader 1; Reader 2", "trained")
    pd.testing.assert_frame_equal(table(out / "groups.csv").head(len(before)), before)

    said = identify(rows, "--referral-size", 9, matcher="whitened")
    assert "groups stay as they were in 1 examination (new-01)" in said
    assert "lacks 1 examination (new-01)" in identify(rows.query("patient_id == 'new-02'"))
    assert table(out / "counts.csv")["patient_id"].tolist() == ["new-02"]
    assert table(out / "findings.csv")["version"].tolist() == ["1"]
    assert "boxes have changed in 1 examination (new-01) under review" in identify(rows.iloc[1:])
    assert table(out / "findings/versions.csv")["status"].tolist() == ["boxes changed"]


def test_a_finding_never_stands_under_another_patient_or_examination(miv, identify, rows, tmp_path):
    rows = rows.query("patient_id == 'new-02'").assign(exam_date="2026-03-02")
    identify(rows)
    out, decisions = tmp_path / "out", sign_patients(tmp_path / "out", 1, tmp_path)
    miv("apply-review", decisions, "--result", out)
    follow_up = rows.iloc[1:].assign(exam_date="2026-09-01")
    assert "give it an exam_id of its own" in identify(follow_up, status=2)
    assert table(out / "findings.csv")["exam_date"].tolist() == ["2026-03-02"]

    assert "Its finding is withdrawn" in identify(rows.assign(patient_id="right"))
    assert "give no finding" in " ".join(miv("apply-review", decisions, "--result", out).split())
    assert table(out / "findings/versions.csv")["status"].tolist() == ["wrong patient"]
    assert (len(table(out / "findings.csv")), list(out.glob("findings/pdf/*"))) == (0, [])
    copy = shutil.copytree(out, tmp_path / "copy")
    miv("forget", "right", "--result", copy, "--yes")
    assert not Result(copy).cases()
    identify(rows)
    assert table(out / "findings/versions.csv")["status"].tolist() == ["current"]


def test_a_released_result_keeps_the_rows_that_were_set_aside(miv, released, tmp_path):
    result = shutil.copytree(released / "result-trained", tmp_path / "result")
    boxes = table(result / "boxes.csv")
    aside = boxes.tail(1).assign(frame="99", group_id="")
    pd.concat([boxes, aside]).to_csv(result / "boxes.csv", index=False)
    miv("forget", "new-01", "--result", result, "--yes")  # This writes the tables anew.
    kept = table(result / "boxes.csv")
    assert len(kept) == (boxes["patient_id"] == "new-02").sum() + 1
    assert kept.tail(1)[list(aside)].values.tolist() == aside.values.tolist()


def test_a_result_without_hashes_can_be_counted_again(miv, released, tmp_path):
    with tarfile.open(RELEASED.with_name("version-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    result, given = tmp_path / "result-trained", tmp_path / "detections/detections.csv"
    frames = pd.read_parquet(result / "frames.parquet")
    here = frames["path"].str.replace("/tmp/fixture", str(tmp_path))
    frames["path"] = here.where(frames["patient_id"] == "new-01", str(tmp_path / "archived.jpg"))
    frames.to_parquet(result / "frames.parquet")
    (tmp_path / "inbox").mkdir()
    options = ("--out", result, "--matcher", released / "workspace/studies/trained/matcher")
    said = miv("intake", tmp_path / "inbox", *options)
    assert ("new-01 keeps" in said, "new-02 keeps the earlier groups" in said) == (False, True)
    assert "changed in 1 examination (new-02)" in miv("identify", given, *options)


def test_two_examinations_of_one_patient_are_counted_and_signed_apart(
    miv, identify, rows, released, tmp_path
):
    exams = rows["patient_id"].map({"new-01": "March", "new-02": "June"})
    both = rows.assign(patient_id="007", exam_id=exams, accession=exams + "-1").sample(
        frac=1, random_state=0
    )
    assert "several values of accession" in identify(both.drop(columns="exam_id"), status=2)
    assert "exam_id is empty" in identify(both.replace({"exam_id": {"June": ""}}), status=2)
    out = tmp_path / "out"
    assert not out.exists()
    identify(both)
    matcher = Matcher.load(released / "workspace/studies/trained/matcher")
    apart = matcher.identify(released / "detections/detections.csv")
    found = matcher.identify(tmp_path / "boxes.csv")
    assert found.counts.iloc[:, 2:].equals(apart.counts.iloc[::-1, 1:].reset_index(drop=True))
    for name in ("counts", "polyps", "groups", "pairs", "boxes"):
        assert (out / f"{name}.csv").read_text() == getattr(found, name).to_csv(index=False)
    assert table(out / "boxes.csv")["path"].tolist() == both["path"].tolist()

    miv("apply-review", sign_patients(out, 2, tmp_path), "--result", out, "--out", tmp_path / "r")
    assert table(out / "findings.csv")[["exam_id", "accession", "polyps"]].values.tolist() == [
        ["June", "June-1", "2"],
        ["March", "March-1", "7"],
    ]
    assert "March-1" in (out / "findings/002-007-March.html").read_text()
    assert read_cohort(tmp_path / "r/cohort.csv").frames["polyp_id"].nunique() == 9


def test_a_result_of_the_release_opens_with_its_signatures_and_a_settled_dispute(
    miv, released, tmp_path
):
    result = shutil.copytree(released / "result-trained", tmp_path / "result")
    out = shutil.copytree(released / "reviewed", tmp_path / "reviewed")
    before = {file: file.read_bytes() for file in result.glob("*.csv")}
    stored, signed = table(out / "findings.csv"), json.loads((released / "signed.json").read_text())
    miv("apply-review", released / "signed.json", "--result", result)
    assert table(result / "findings.csv")[list(stored)].equals(stored)
    assert {file: file.read_bytes() for file in before} == before

    first = {"reader": signed["reader"], "patients": signed["patients"]}
    second = json.loads(json.dumps(first)) | {"reader": "Reader 2"}
    second["patients"][1]["polyps"][0]["size_mm"] = "9"
    third = {"reader": "Reader 3", "patients": second["patients"][1:]}
    record = json.loads((out / "result.json").read_text()) | {"reviews": [first, second, third]}
    (out / "result.json").write_text(json.dumps(record))
    (tmp_path / "settled.json").write_text(
        json.dumps(signed | third | {"settles": [first, second]})
    )
    miv("apply-review", tmp_path / "settled.json", "--result", result, "--out", tmp_path / "alone")
    miv("apply-review", released / "signed.json", "--result", result, "--out", out)
    for folder in (result, out, tmp_path / "alone"):
        assert table(folder / "findings.csv")[["reader", "referral"]].values.tolist() == [
            ["Reader 1; Reader 2", "yes"],
            ["Reader 1; Reader 2; Reader 3", "yes"],
        ]

    miv("forget", "new-01", "--result", result, "--yes")
    files = (file for file in result.rglob("*") if file.is_file())
    assert [file for file in files if b"new-01" in file.name.encode() + file.read_bytes()] == []
    for name in ("counts", "groups", "pairs", "polyps"):
        theirs = table(released / f"result-trained/{name}.csv").query("patient_id == 'new-02'")
        assert table(result / f"{name}.csv")[list(theirs)].values.tolist() == theirs.values.tolist()


def test_calibrate_needs_signed_examinations_and_none_of_their_frames(
    miv, identify, rows, released, tmp_path, monkeypatch
):
    frames = shutil.copytree(released / "detections/frames", tmp_path / "frames")
    rows = rows.assign(path=[str(frames / Path(path).name) for path in rows["path"]])
    identify(rows.assign(x_min=2, y_min=2, x_max=12, y_max=12), matcher="whitened")
    matcher, out = released / "workspace/studies/whitened/matcher", tmp_path / "out"
    calibrate = ("calibrate", out, "--matcher", matcher, "--out", tmp_path / "matcher")
    assert "no signed examination" in miv(*calibrate, status=2)
    decisions = json.loads((file := sign_patients(out, 2, tmp_path)).read_text())
    decisions["patients"][0]["dismissed"] = decisions["patients"][0]["polyps"].pop()["parts"]
    file.write_text(json.dumps(decisions))
    miv("apply-review", file, "--result", out)
    shutil.rmtree(frames)
    frames.mkdir()
    shutil.copy(next(released.glob("cohort/frames/*")), rows["path"][0])  # Its place is used again.
    monkeypatch.setattr(Encoder, "encode", None)
    assert "Kept the matcher as it was" in miv(*calibrate)
    assert [case.state for case in Result.open(out).cases()] == ["signed"] * 2

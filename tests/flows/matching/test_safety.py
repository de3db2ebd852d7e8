"""What a matcher must not learn from, and must not trust."""

import json
import shutil

import pandas as pd
import pytest

from flows.matching.calibrate import calibrate
from flows.matching.parts import MatcherParts
from miv.simulation.generated.recordings import write_box_cohort
from storage import InputError
from storage.files.identity import fingerprint, hash_file
from storage.workspace.splits import TEST, read_splits


def calibrated(table, matcher, out, detections=False):
    options = {
        "detections": detections,
        "device": "cpu",
        "skip_unreadable": False,
        "exact_ids": True,
    }
    return calibrate([table], matcher, out, **options).record


def absolute(table):
    rows = pd.read_csv(table, dtype=str, keep_default_na=False)
    return rows.assign(path=[str(table.parent / path) for path in rows["path"]])


def test_calibrate_leaves_out_the_patients_that_the_matcher_was_made_from(finished, tmp_path):
    rows, matcher = absolute(finished.manifest), finished.study / "matcher"
    is_test = rows["patient_id"].map(read_splits(finished.study / "splits.csv")) == TEST
    record = calibrated(finished.manifest, matcher, tmp_path / "new")
    assert (record.patients, record.frames) == (rows["patient_id"][is_test].nunique(), sum(is_test))
    rows[~is_test].assign(patient_id="new " + rows["patient_id"]).to_csv(tmp_path / "seen.csv")
    with pytest.raises(InputError, match="made from frames of every patient"):
        calibrated(tmp_path / "seen.csv", matcher, tmp_path / "other")


@pytest.mark.parametrize("without", [[], ["polyp_id"]])
def test_calibrate_refuses_one_image_under_two_patients(finished, detections, tmp_path, without):
    rows = absolute(detections).rename(columns={"detection_id": "polyp_id"})
    rows.loc[0, "path"] = rows["path"].iloc[-1]
    rows.assign(frame=rows.index).drop(columns=without).to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="filed under 2 patients"):
        calibrated(tmp_path / "t.csv", finished.study / "matcher", tmp_path / "new")


def test_calibrate_refuses_detections_that_share_an_image(finished, detections, tmp_path):
    rows = absolute(detections)
    rows.loc[0, "path"] = rows["path"].iloc[-1]
    rows.to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="filed under 2 patients"):
        calibrated(tmp_path / "t.csv", finished.study / "matcher", tmp_path / "new", True)


def test_calibrate_reads_is_polyp_in_a_table_with_no_polyp_id(finished, tmp_path):
    table = write_box_cohort(tmp_path, polyps_per_patient=[1] * 5, side=64, alarms=2)
    pd.read_csv(table).drop(columns="polyp_id").to_csv(table, index=False)
    said = " ".join(calibrated(table, finished.study / "matcher", tmp_path / "new").adjusted)
    assert "which groups are polyps" in said or "how false alarms are told" in said


def test_graphs_that_come_with_a_matcher_are_never_read(finished, tmp_path):
    folder = shutil.copytree(finished.study / "matcher", tmp_path / "matcher")
    (graphs := folder / "graphs.safetensors").write_bytes(b"made at another site")
    record = json.loads((folder / "matcher.json").read_text())
    record["files"][graphs.name] = hash_file(graphs)
    record["checksum"] = fingerprint(record["description"], record["files"])
    (folder / "matcher.json").write_text(json.dumps(record))
    images = absolute(finished.manifest)["path"][:2].tolist()
    found, expected = (
        MatcherParts(own, "cpu").embed_images(images) for own in (folder, finished.study)
    )
    assert found.equal(expected)

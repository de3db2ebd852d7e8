"""The store as a notebook uses it, with real encoders, a real study and a real result."""

import shutil
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

from flows.identify import identify
from flows.matching.queries import picture_encoder
from miv.clinic.cases.result import Result
from miv.clinic.findings.readings import Reading, Work
from miv.simulation.generated.recordings import write_boxes
from storage import FeatureStore, InputError
from storage.frames.boxes import CORNERS
from storage.store.examinations import EMBEDDINGS_FILE, read_embeddings, write_embeddings
from storage.tables.columns import KEYS


@pytest.fixture(scope="module")
def counted(finished, tmp_path_factory):
    """A result with two examinations of patient 007, and one with nothing flagged."""
    folder = tmp_path_factory.mktemp("counted")
    path = write_boxes(folder, polyps_per_patient=[2, 1, 0], side=64)
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    exams = dict(zip(table["patient_id"].unique(), ["first", "second", "clear"], strict=True))
    table.assign(patient_id="007", exam_id=table["patient_id"].map(exams)).to_csv(path, index=False)
    return identify(path, finished.study / "matcher", folder / "result")


@pytest.fixture
def result(counted, tmp_path):
    return Result.open(shutil.copytree(counted, tmp_path / "result"))


def test_the_notebook_runs_and_shows_pictures(finished, counted, monkeypatch):
    monkeypatch.setenv("MIV_WORKSPACE", str(finished.workspace))
    monkeypatch.setenv("MIV_RESULT", str(counted))
    notebook = nbformat.read(Path(__file__).parents[2] / "notebooks/feature_store.ipynb", 4)
    nbclient.execute(notebook, timeout=180)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        (output,) = cell.outputs  # So there is no warning either.
        if any(call in cell.source for call in (".select(", ".find(", ".nearest(")):
            assert output["data"]["text/html"].count("data:image/jpeg") >= 5
        assert ("image/png" in output["data"]) == (".plot(" in cell.source)


def test_a_picture_is_encoded_as_the_sets_frames_were(finished, counted):
    for place, name in ((finished.workspace, "small_simclr"), (counted, "examinations")):
        features = FeatureStore.open(place)[name]
        row = features.keys.iloc[7]
        found = features.nearest(picture=row["path"], frame=row["frame"]).iloc[0]
        assert found["path"] == row["path"]
        assert found["similarity"] == pytest.approx(1, abs=1e-5)


def test_a_set_that_no_encoder_can_repeat_takes_no_picture(finished):
    record = FeatureStore.open(finished.workspace)["small"].provenance["encoder"]
    with pytest.raises(InputError, match="were imported"):
        picture_encoder(record | {"model": "imported"}, None)
    with pytest.raises(InputError, match="prepared in another way"):
        picture_encoder(record | {"revision": -1}, None)
    with pytest.raises(InputError, match="no longer has the encoder"):
        picture_encoder(record | {"weights": "0"}, finished.study / "matcher")


def test_a_results_examinations_are_one_set(counted):
    store = FeatureStore.open(counted)
    features, boxes = (
        store["examinations"],
        pd.read_csv(counted / "boxes.csv").dropna(subset="path"),
    )
    assert list(store) == ["examinations"]
    assert store.list().loc[0, ["frames", "examinations"]].tolist() == [len(boxes), 2]
    same = ["exam_id", "frame", "group_id", *CORNERS]
    ours, theirs = (sorted(own[same].to_numpy().tolist()) for own in (features.keys, boxes))
    assert ours == theirs
    stored = [read_embeddings(case.folder) for case in Result.open(counted).cases()]
    second = next(own for own in stored if "second" in set(own.rows.get("exam_id", [])))
    np.testing.assert_array_equal(features.select(exam_id="second"), second.embeddings)
    row = features.find(exam_id="second", polyp="1").iloc[0]
    found = features.nearest(*row[KEYS], k=999, exam_id="second", leave_out="polyp")
    assert set(found.query("polyp_id == '1'")["exam_id"]) == {"first"}


def test_a_signature_relabels_a_results_boxes(result):
    case = next(case for case in result.cases() if case.heading.exam_id == "first")
    own = case.examination()
    *kept, dismissed = (
        {"detection_id": name, "start": 0, "stop": len(rows)}
        for name, rows in own.detections.items()
    )
    reading = Reading(
        patient_id="007",
        exam_id="first",
        groups_id=own.groups_id,
        polyps=[{"parts": kept, "best": {"detection_id": kept[0]["detection_id"], "box": 0}}],
        dismissed=[dismissed | {"seen": True}],
        signed=True,
        signed_at="2026-03-02T10:15:00+01:00",
    )
    result.take(case.key, [Work(reader="A", reading=reading)])
    features = FeatureStore.open(result.folder)["examinations"]
    assert set(features.find(is_polyp="no", polyp="")["detection_id"]) == {
        dismissed["detection_id"]
    }
    assert set(features.find(is_polyp="yes")["polyp_id"]) == {"1"}
    assert set(features.find(is_polyp="")["exam_id"]) == {"second"}


def test_examinations_of_two_encoders_are_never_mixed_or_lost_silently(result):
    folder = next(case.folder for case in result.cases() if case.heading.exam_id == "second")
    rows, values, encoder = read_embeddings(folder)
    rows = rows.drop(columns="polyp_id")
    write_embeddings(folder, rows, values, encoder | {"precision": "float16"})
    assert list(FeatureStore.open(result.folder)) == ["examinations"]

    write_embeddings(folder, rows, values, encoder | {"model": "other"})
    store = FeatureStore.open(result.folder)
    with pytest.raises(InputError, match=r"Different encoders.*\(other, 1 examination\)"):
        store["examinations"]
    assert [set(store[name].keys["exam_id"]) for name in store] == [{"first"}, {"second"}]
    first, second = (store[name] for name in store)
    with pytest.raises(InputError, match="another encoder's set"):
        first.nearest(vector=second.select()[0])

    write_embeddings(folder, rows.assign(boxes_id="earlier"), values, encoder)
    with pytest.warns(UserWarning, match=r"1 examination \(007 / second\)"):
        assert set(FeatureStore.open(result.folder)["examinations"].keys["exam_id"]) == {"first"}
    for file in result.folder.glob(f"cases/*/{EMBEDDINGS_FILE}"):
        file.unlink()
    with pytest.raises(InputError, match=r"no embeddings to search. Run `miv identify`"):
        FeatureStore.open(result.folder)

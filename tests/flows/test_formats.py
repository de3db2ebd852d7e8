"""What each release stored opens whole, and none of its work is done again."""

import json
import re
import shutil
import tarfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from features.settings import EncoderSpec
from flows import Matcher
from flows.config.files import load_config
from flows.config.settings import Config
from flows.planning.fits import encoder_request
from flows.steps.reviewing import apply_review
from flows.train import train
from storage import FeatureStore
from storage.files.identity import fingerprint
from storage.files.layout import Workspace
from storage.store.extractions import list_extractions
from storage.tables.frame_table import read_cohort
from storage.workspace.splits import TEST, KeptSplits
from storage.workspace.studies import StudyRecord, read_settings

FOLDER = Path(__file__).parents[1] / "formats"
ARCHIVES, PRETRAINED = (sorted(FOLDER.glob(f"{n}-*.tar.xz")) for n in ("version", "pretrained"))
MATCHERS = {
    "trained": "workspace/studies/trained/matcher",
    "whitened": "workspace/studies/whitened/matcher",
    "calibrated": "calibrated",
}
# What each format's own release answered for the first, a middle and the last frame.
VERIFIED = [
    (ARCHIVES[0], "trained", [0.49948, 0.49956, 0.49956]),
    (ARCHIVES[0], "whitened", [0.39854, 0.44612, 0.59548]),
    (ARCHIVES[0], "calibrated", [0.31707, 0.35207, 0.49729]),
    (ARCHIVES[1], "trained", [0.59995, 0.59995, 0.59996]),
    (ARCHIVES[1], "whitened", [0.76903, 0.91931, 0.77468]),
    (ARCHIVES[1], "calibrated", [0.76242, 0.91608, 0.76431]),
]
REVIEWED = ["findings.csv", "counts.csv"]


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored(request, tmp_path):
    """An archive's files. Its settings name the weights by their path, which is brought along."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    for file in (*tmp_path.glob("workspace/extractions/*.json"), *tmp_path.rglob("config.yaml")):
        text = re.sub(r"/tmp/fixture[^/]*(?=/random)", str(tmp_path), file.read_text())
        file.write_text(text)
    return tmp_path


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def each(archives):
    return pytest.mark.parametrize("stored", archives, indirect=True, ids=lambda path: path.name)


@each(ARCHIVES[1:])
def test_stored_decisions_give_the_stored_findings(stored):
    before = {name: (stored / "reviewed" / name).read_text() for name in REVIEWED}
    apply_review([stored / "signed.json"], stored / "result-trained", stored / "reviewed")
    assert not list(stored.glob("reviewed/replaced-*"))
    assert {name: (stored / "reviewed" / name).read_text() for name in REVIEWED} == before


def test_a_stored_feature_store_gives_its_values_under_its_names_and_stays_unchanged(miv, stored):
    before, path = contents(stored), stored / "workspace" / "features.zarr"
    miv("store", "verify", "--workspace", stored / "workspace")
    store = FeatureStore.open(path)
    versions = {(folder.parent.name, folder.name) for folder in path.glob("*/*/")}
    assert set(store.list()[["features", "version"]].itertuples(index=False)) == versions
    expected = pd.read_csv(stored / "plain.csv", index_col=0)
    np.testing.assert_allclose(store["plain"].select(), expected, rtol=1e-6)
    assert contents(stored) == before


@each([*ARCHIVES, *PRETRAINED])
def test_no_stored_setting_is_left_to_a_default_of_today(stored):
    """This fails if a setting is added without a migration that says what earlier work used."""
    workspace, requests = Workspace(stored / "workspace"), []
    for plan in workspace.plans.iterdir():
        settings = read_settings(plan)
        del settings["study"]
        config = Config.model_validate(settings)
        whole = config.model_dump(mode="json", exclude={"revisions", *dict(config.compute)})
        assert whole == {name: settings[name] for name in whole}
        requests.append(encoder_request(config.features[0], config))
    extractions = list_extractions(workspace)
    assert {fingerprint(e.request) for e in extractions} == set(map(fingerprint, requests))
    for extraction in extractions:
        spec = EncoderSpec.from_record(extraction.encoder)
        provenance = FeatureStore.open(workspace.store)[extraction.name].provenance
        assert fingerprint(extraction.encoder) == provenance["fingerprint"] == spec.fingerprint
        assert fingerprint(provenance["encoder"]) == fingerprint(asdict(spec))


@pytest.mark.parametrize("name", ["trained", "whitened"])
def test_a_stored_study_gives_its_results_again_with_nothing_encoded_or_fitted(miv, stored, name):
    workspace = stored / "workspace"
    folder, fits = workspace / "studies" / name, contents(workspace / "fits")
    before, config = pd.read_csv(folder / "results.csv"), stored / "settings.yaml"
    precision = "precision: float32\n  simclr"  # What `auto` was on the machine that wrote it.
    text = (folder / "config.yaml").read_text().replace("precision: auto\n  simclr", precision)
    config.write_text(text.replace("counting:\n", "counting:\n  recordings: 12\n"))
    shutil.rmtree(folder)
    options = ("--config", config, "--workspace", workspace, "--name", name)
    output = miv("run", stored / "cohort/manifest.csv", *options)
    assert ("encoded 0 of" in output, "Ran 0 of 2" in output) == (True, True)
    assert contents(workspace / "fits") == fits
    assert len(FeatureStore.open(workspace / "features.zarr").list()) == 2
    before = before.drop(columns=["test_auc_low", "test_auc_high"])  # Those were too narrow.
    pd.testing.assert_frame_equal(pd.read_csv(folder / "results.csv")[list(before)], before)


@each(ARCHIVES[:1])
def test_a_stored_study_keeps_its_matcher_once_the_images_are_archived(miv, stored):
    folder = stored / "workspace/studies/whitened"
    before = Matcher.load(folder / "matcher").identify(stored / "detections/detections.csv").pairs
    shutil.rmtree(stored / "cohort")
    output = miv("report", "--name", "whitened", "--workspace", stored / "workspace")
    assert "keeps the matcher that it has" in output
    after = Matcher.load(folder / "matcher").identify(stored / "detections/detections.csv").pairs
    pd.testing.assert_frame_equal(after, before)


def test_stored_studies_can_be_compared_and_pruning_keeps_their_work(miv, stored):
    workspace = stored / "workspace"
    before = {name: contents(workspace / name) for name in ("extractions", "fits", "features.zarr")}
    studies = [workspace / "studies" / name for name in ("trained", "whitened")]
    assert "`miv report` adds" in miv("compare", *studies, "--out", stored / "compared")
    auc = pd.read_csv(stored / "compared/comparison.csv").set_index("figure").loc["auc"]
    stated = [pd.read_csv(study / "results.csv")["test_auc"][0] for study in studies]
    assert [auc["a"], auc["b"]] == pytest.approx(stated)
    miv("store", "prune", "--yes", "--workspace", workspace)
    assert {name: contents(workspace / name) for name in before} == before


@each(PRETRAINED)
def test_simclr_and_the_fits_of_a_replaced_study_are_found_and_nothing_is_written(
    miv, stored, monkeypatch
):
    monkeypatch.setattr("flows.planning.encoders.holds_weights", lambda *_: True)  # Too large.
    before = contents(stored)
    assert load_config("quick", stored / "first.yaml").exemplars.stable is None
    for name in ("first", "second"):
        options = ("--config", stored / f"{name}.yaml", "--workspace", stored / "workspace")
        output = miv("run", stored / "cohort/manifest.csv", *options, "--dry-run")
        done = ["1 pretraining run, 1 done", "\n0 frames to encode", "2 folds), 2 done"]
        assert [part for part in done if part not in output] == []
    assert contents(stored) == before


@each(PRETRAINED)
def test_a_stored_extraction_is_trained_on_without_its_images(services, stored):
    shutil.rmtree(stored / "cohort/frames")
    table, config = stored / "cohort/manifest.csv", stored / "first.yaml"
    assert train(table, config=config, workspace=stored / "workspace") == 0


@each(PRETRAINED)
def test_a_stored_test_patient_is_known_by_any_frame(stored):
    workspace = Workspace(stored / "workspace")
    plan = StudyRecord.read(workspace.plans / "quick")
    frames = plan.frames
    is_test = frames["patient_id"].map(plan.splits) == TEST
    # These are not among the few frames that the record of splits lists.
    back = frames.loc[sorted(frames[is_test].sort_values("frame_hash").index[16:])]
    back = back.assign(patient_id="new", polyp_id="1")
    kept = KeptSplits(workspace, next(workspace.splits.glob("seed-*")), Path("other.csv"), back)
    assert kept.recall(2) == {"new": TEST}


@pytest.mark.parametrize(("stored", "name", "answers"), VERIFIED, indirect=["stored"])
def test_a_migrated_matcher_verifies_as_its_release_did_and_counts(stored, name, answers):
    table, before = stored / "detections/detections.csv", sorted(stored.rglob("matcher.json"))
    records, matcher = [path.read_bytes() for path in before], Matcher.load(stored / MATCHERS[name])
    paths = [table.parent / path for path in pd.read_csv(table)["path"]]
    found = [matcher.verify(paths[n], paths[1:3]).probability for n in (0, len(paths) // 2, -1)]
    assert found == pytest.approx(answers, abs=5e-4)
    rows = pd.read_csv(table).assign(path=paths)
    rows.assign(confidence=np.where(rows["patient_id"] == "new-01", 0.95, 0.05)).to_csv(
        table, index=False
    )
    believed = matcher.identify(table).polyps.groupby("patient_id")["p_polyp"]
    assert believed.min()["new-01"] > 0.5 > believed.max()["new-02"]
    assert [path.read_bytes() for path in before] == records


@each(ARCHIVES[1:])
def test_a_stored_results_embeddings_are_not_computed_again(miv, stored, monkeypatch):
    monkeypatch.setattr("features.encoder.Encoder.encode", lambda *_: pytest.fail("It encodes."))
    options = ("--matcher", stored / MATCHERS["whitened"], "--out", stored / "result-whitened")
    miv("identify", stored / "detections/detections.csv", *options)


def test_a_stored_result_can_be_reviewed(miv, stored):
    result = stored / "result-trained"
    ids = pd.read_csv(result / "groups.csv").groupby("patient_id")["detection_id"].agg(list)
    decisions = {
        "format_version": 1,
        "kind": "decisions",
        "result_id": json.loads((result / "result.json").read_text())["result_id"],
        "patients": [{"patient_id": p, "confirmed": True, "groups": [d]} for p, d in ids.items()],
    }
    (stored / "decisions.json").write_text(json.dumps(decisions))
    miv("apply-review", stored / "decisions.json", "--result", result, "--out", stored / "out")
    assert read_cohort(stored / "out" / "cohort.csv").frames["polyp_id"].nunique() == 1

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from sklearn.metrics import roc_auc_score

from benchmarks.shuffled import write_shuffled
from flows.config.files import load_config
from flows.study import study
from flows.train import train
from miv.simulation.generated.cohorts import write_cohort
from storage import FeatureStore
from storage.files.layout import Workspace
from storage.tables.columns import KEYS
from storage.tables.frame_table import FrameTable
from storage.workspace.fits import load_scores
from storage.workspace.splits import TEST, read_splits
from storage.workspace.studies import StudyRecord
from tests.flows.conftest import RESNET

COLUMNS = (
    "features pooling heads val_accuracy val_accuracy_sd test_accuracy val_auc val_auc_sd test_auc"
)


def store_of(site):
    return FeatureStore.open(site.workspace / "features.zarr")


def trained(site, cohort):
    """Train with no report, and return the number of fits that ran."""
    return train(cohort, config=site.config, workspace=site.workspace)


def test_the_results_follow_from_the_predictions(finished):
    results = pd.read_csv(finished.study / "results.csv")
    assert list(results)[:9] == COLUMNS.split()
    assert len(results) == 4
    assert results["chosen"].tolist() == (results["val_auc"] == results["val_auc"].max()).tolist()
    predictions = pd.read_parquet(finished.study / "predictions.parquet")
    for row in results.itertuples():
        own = predictions.query("features == @row.features and pooling == @row.pooling")
        test, folds = own.query("split == 'test'"), own.query("split != 'test'").groupby("fold")
        aucs = [roc_auc_score(fold["label"], fold["probability"]) for _, fold in folds]
        assert (row.val_auc, row.val_auc_sd) == pytest.approx((np.mean(aucs), np.std(aucs, ddof=1)))
        assert row.test_auc == pytest.approx(roc_auc_score(test["label"], test["probability"]))
        assert row.test_accuracy == pytest.approx(
            ((test["probability"] > 0.5) == test["label"]).mean()
        )
    assert predictions["attention"].map(len).equals(predictions["bag_frame"].map(len))
    np.testing.assert_allclose(predictions["attention"].map(sum), 1, atol=1e-5)


def test_the_tables_hold_the_results(finished):
    first = pd.read_csv(finished.study / "results.csv").iloc[0]
    for name, mark in {"tables.md": "±", "tables.tex": r"$\pm$"}.items():
        text = (finished.study / name).read_text()
        assert f"{100 * first.val_accuracy:.2f} {mark} {100 * first.val_accuracy_sd:.2f}" in text
    assert r"small\_simclr" in text


def test_a_studys_own_settings_are_resolved_and_can_be_given_again(miv, finished):
    own = finished.study / "config.yaml"
    assert load_config("paper", own).exemplars.per_polyp == 5
    options = ("--preset", "paper", "--config", own, "--workspace", finished.workspace)
    assert "2 folds), 8 done" in miv("run", finished.manifest, *options, "--dry-run")


def test_only_what_has_changed_is_done_again(miv, studied):
    again = miv("run", *studied.arguments)
    assert all(part in again for part in ["encoded 0 of 80", "Ran 0 of 4", "up to date"])
    studied.configure(grid={"poolings": ["mean", "max", "dba_l1"]})
    output = miv("run", *studied.arguments)
    assert all(part in output for part in ["Ran 2 of 6", "Val. AUC", "report.html"])

    before = store_of(studied)["small"]
    studied.change_frame(17)
    assert "encoded 1 of 80" in miv("extract", *studied.arguments)
    assert (before.keys != store_of(studied)["small"].keys).any(axis=1).sum() == 1


def test_a_run_reads_the_frames_once(miv, studied, monkeypatch):
    read, opened = [], FrameTable.opened
    monkeypatch.setattr(FrameTable, "opened", lambda *a, **k: read.append(1) or opened(*a, **k))
    assert ("up to date" in miv("run", *studied.arguments), read) == (True, [1])


def test_other_preprocessing_or_weights_make_a_new_version(miv, studied):
    first = store_of(studied)["small"]
    values = first.select()
    weights = load_file(studied.folder / "w")
    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 0.1}, studied.folder / "own.safetensors")
    for change in [{"image_size": 48}, {"weights": "own.safetensors"}]:
        studied.configure(features=[studied.encoder(**change)])
        assert "encoded 80 of 80" in miv("extract", *studied.arguments)
        assert not np.allclose(store_of(studied)["small"].select(), values)
    assert len(store_of(studied).list()) == 3
    np.testing.assert_array_equal(store_of(studied)[f"small/{first.version}"].select(), values)


def test_two_cohorts_with_the_same_ids_do_not_mix(miv, studied):
    other = write_cohort(
        studied.folder / "other", polyps_per_patient=[3, 3, 3, 3, 2, 2], seed=5, side=64
    )
    studied.table().assign(path=pd.read_csv(other)["path"]).to_csv(other, index=False)
    results = (studied.study / "results.csv").read_text()
    output = miv("run", other, *studied.options, "--name", "other")
    assert "encoded 80 of 80" in output
    assert "Ran 4 of 4" in output
    assert (studied.study.with_name("other") / "results.csv").read_text() != results
    assert "Ran 0 of 4" in miv("train", *studied.arguments)
    assert (studied.study / "results.csv").read_text() == results


def test_training_and_the_report_need_no_image(miv, site):
    miv("extract", *site.arguments)
    shutil.move(site.manifest.parent / "frames", site.folder / "away")
    assert "line 17" in miv("extract", *site.arguments, status=2)
    assert "Ran 4 of 4" in miv("train", *site.arguments)
    assert "galleries are missing" in (site.study / "report.html").read_text()
    shutil.move(site.folder / "away", site.manifest.parent / "frames")
    miv("report", "--workspace", site.workspace)
    assert "galleries are missing" not in (site.study / "report.html").read_text()

    moved = site.manifest.parent.rename(site.folder / "moved")
    assert (trained(site, site.manifest), trained(site, moved / "manifest.csv")) == (0, 0)


def test_test_patients_and_their_questions_stay_as_the_cohort_grows(miv, studied):
    def tested(folder):
        return {who for who, split in read_splits(folder / "splits.csv").items() if split == TEST}

    def positives(folder):
        scored = pd.read_parquet(folder / "predictions.parquet")
        return set(scored.query("split == 'test' and label")["exemplar_id"])

    table, before = studied.table(), read_splits(studied.study / "splits.csv")
    more = write_cohort(studied.folder / "more", polyps_per_patient=[2] * 4, seed=5, side=64)
    added = pd.read_csv(more, dtype=str).assign(path=lambda own: "../more/" + own["path"])
    grown = studied.manifest.with_name("grown.csv")
    pd.concat([table, added]).to_csv(grown, index=False)
    assert "encoded 40 of 120" in miv("run", grown, *studied.options)
    assert before.items() < read_splits(studied.study / "splits.csv").items()
    (earlier,) = studied.workspace.glob("studies/.history/quick/*")
    assert positives(earlier) < positives(studied.study)
    miv("compare", earlier, studied.study, "--out", studied.folder / "compared")
    patients = pd.read_csv(studied.folder / "compared/comparison.csv")["patients"]
    assert patients.max() == len(tested(earlier))

    studied.configure(splits={"folds": 3})
    trained(studied, grown)
    assert tested(studied.workspace / "plans/quick") == tested(studied.study)


def test_a_blank_frame_and_a_test_patient_under_a_new_id_are_not_learned_from(miv, studied):
    table, splits = studied.table(), read_splits(studied.study / "splits.csv")
    is_test = table["patient_id"].map(splits) == TEST
    blank = table[~is_test].iloc[2]
    Image.new("RGB", (64, 64)).save(studied.manifest.parent / blank["path"])
    back = table[is_test].assign(patient_id="back")
    alarms = back[:2].assign(patient_id="alarms", polyp_id="", is_polyp="no")
    table = pd.concat([table[~is_test], alarms, back[2:]]).fillna({"is_polyp": "yes"})
    table.to_csv(studied.manifest, index=False)
    output = miv("run", *studied.arguments)
    assert "Kept 2 more patients out of training" in output
    assert "Left 1 blank frame out" in output
    after = read_splits(studied.study / "splits.csv")
    assert (after["back"], after["alarms"]) == (TEST, TEST)
    scored = pd.read_parquet(studied.study / "predictions.parquet")
    shown = scored.explode([f"bag_{key}" for key in KEYS])
    key = (blank["patient_id"], blank["polyp_id"], int(blank["frame"]))
    for columns in (KEYS, [f"bag_{key}" for key in KEYS]):
        assert key not in set(shown[columns].itertuples(index=False, name=None))


@pytest.fixture(scope="module")
def own_split(_studied_once, services, tmp_path_factory):
    """A study on the user's own split, whose test set holds a patient named like a script."""
    site, kept = _studied_once
    folder = shutil.copytree(kept, tmp_path_factory.mktemp("split") / "site")
    patients = pd.read_csv(folder / "cohort/manifest.csv", dtype=str, keep_default_na=False)[
        "patient_id"
    ].unique()
    given = dict(zip(patients, ["Test", 0, 0, 1, 1, "test"], strict=True))
    pd.Series(given).to_csv(folder / "mine.csv", index_label="Patient ID", header=["split"])
    site = type(site)(folder)
    site.configure(splits={"file": "mine.csv"})
    return list(given), study(site.manifest, config=site.config, workspace=site.workspace)


def test_users_may_give_their_own_splits(own_split):
    patients, folder = own_split
    assert read_splits(folder / "splits.csv") == dict(
        zip(patients, [0, 1, 1, 2, 2, 0], strict=True)
    )


def test_a_patient_named_like_a_script_stays_text(own_split, page):
    dialogs = []
    page.on("dialog", dialogs.append)
    page.goto((own_split[1] / "report.html").as_uri())
    assert "<script>alert(1)</script>" in page.inner_text("#examples")
    assert (page.locator("script").count(), dialogs) == (0, [])


def test_damaged_work_is_done_again(miv, studied):
    results = (studied.study / "results.csv").read_text()
    next(studied.workspace.glob("features.zarr/small/*/embedding/c/0/0")).unlink()
    next(studied.workspace.glob("fits/*")).write_bytes(b"cut")
    (studied.study / "results.csv").write_text("edited")
    (studied.study / "matcher/notes.txt").write_text("mine")
    output = miv("run", *studied.arguments)
    assert "encoded 80 of 80" in output
    assert "Ran 1 of 4" in output
    assert (studied.study / "results.csv").read_text() == results
    assert (studied.study / "matcher/notes.txt").read_text() == "mine"
    assert (studied.study / "earlier-1/results.csv").read_text() == "edited"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"splits": {"folds": 10}}, "5 folds would fit"),
        ({"features": ["resnet_18"]}, "Unknown encoder"),
        ({"features": [{"name": "resnet18", "weights": "gone"}]}, "gone do not exist"),
        ({"features": ["resnet18_simclr"], "simclr": {"batch_size": 512}}, "too small for SimCLR"),
        ({"trainig": {}}, "unknown setting trainig"),
    ],
)
def test_bad_input_stops_the_run_before_any_encoding(miv, site, settings, message):
    site.configure(**settings)
    assert message in miv("run", *site.arguments, status=2)
    assert not (site.workspace / "features.zarr").exists()


def test_a_stage_says_which_one_must_come_first(miv, site):
    assert "Run `miv extract`" in miv("train", *site.arguments, status=2)
    assert "run `miv train` first" in miv("report", *site.arguments, status=2)
    site.configure(features=[site.encoder(simclr=True)])
    assert "Run `miv pretrain` first" in miv("extract", *site.arguments, status=2)


def test_the_paper_preset_plans_1360_fits_and_downloads_nothing(miv, shared, tmp_path, monkeypatch):
    for name in ("hf_hub_download", "get_hf_file_metadata"):
        monkeypatch.setattr(f"huggingface_hub.{name}", lambda *_: pytest.fail("used the network"))
    manifest = shared / "data/clinicdb/manifest.csv"
    output = miv("run", manifest, "--preset", "paper", "--dry-run", "--workspace", tmp_path / "w")
    assert "1,360 fits (8 feature sets × 17 heads × 10 folds), 0 done" in output
    assert "4 pretraining runs, 0 done" in output
    assert not (tmp_path / "w").exists()


def test_a_dry_run_knows_what_is_done(miv, finished):
    output = miv("run", *finished.arguments, "--dry-run")
    assert all(part in output for part in ["1 pretraining run, 1 done", "\n0 frames", "8 done"])


def test_real_frames_are_matched_and_shuffled_ones_are_not(miv, site, shared):
    site.configure(
        features=[RESNET],
        exemplars={"per_polyp": 40, "stable": False},
        training={"epochs": 4, "rate": 1e-3},
    )
    cohorts = [
        shared / "data/clinicdb/manifest.csv",
        write_shuffled(shared / "data/clinicdb", site.folder / "shuffled.csv"),
    ]
    found, workspace = [], Workspace(site.workspace)
    for seed, cohort in enumerate(cohorts):
        site.configure(splits={"folds": 2, "seed": seed})
        miv("extract", cohort, *site.options)
        trained(site, cohort)
        keys = StudyRecord.read(workspace.plans / "quick").fit_keys
        logits = [load_scores(workspace, key).test_logit for key in keys]
        found.append(np.mean([roc_auc_score(np.arange(len(z)) % 2 == 0, z) for z in logits]))
    assert found[0] > 0.75
    assert 0.35 < found[1] < 0.65

"""`miv refresh`, what `miv status` says of it, and `miv store`."""

import shutil

import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from features.libraries import timm_models
from features.settings import REVISIONS
from flows.refresh import refresh
from flows.runtime.progress import terminal
from flows.train import train
from storage import FeatureStore, InputError
from storage.files.layout import Workspace
from storage.tables.columns import BLANK
from tests.flows.conftest import RESNET


@pytest.fixture
def refreshed(services, capsys, monkeypatch):
    def run(site, **options):
        monkeypatch.setattr(terminal, "quiet", False)
        capsys.readouterr()
        return refresh(site.workspace, **options), "".join(capsys.readouterr())

    return run


def versions(site):
    return FeatureStore.open(site.workspace / "features.zarr").list()["version"].tolist()


def test_refresh_extracts_only_what_changed_and_names_stale_studies(miv, studied, refreshed):
    file, here = studied.folder / "w", ("--workspace", studied.workspace)
    stale, output = refreshed(studied)
    assert (stale, "no change" in output, "encoded" in output) == ([], True, False)

    studied.change_frame(0)
    output = miv("refresh", *here)
    assert "Stale studies: quick (1 frame new or changed, and 0 gone)." in output
    assert "encoded 1 of 80" in output
    assert "The study quick is stale: 1 frame new or changed" in miv("status", *here, status=1)

    weights = {name: value.copy() for name, value in load_file(file).items()}
    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 0.1}, file)
    assert f"which `miv refresh` will check:\n  {file}\n" in miv("status", *here, status=1)
    assert "quick (the weights changed; 1 frame new" in miv("refresh", "--retrain", *here)
    output = miv("status", *here)
    assert ("quick: up to date" in output, "will check" in output) == (True, False)
    assert "Last refresh:\n  completed, 20" in output
    assert versions(studied)[2] in (studied.study / "config.yaml").read_text()


def test_all_feature_sets_are_refreshed_on_the_same_workers(miv, tiny, tiny_encoder, cluster):
    def connections():
        return sum(
            event["action"] == "add-client" for _, event in cluster.scheduler.get_events("all")
        )

    tiny.configure(features=[tiny_encoder, tiny_encoder | {"name": "wider", "image_size": 40}])
    miv("extract", *tiny.arguments)
    tiny.change_frame(0)
    before = connections()
    assert miv("refresh", "--workspace", tiny.workspace).count("encoded 1 of 80") == 2
    assert connections() == before + 1


def test_a_study_that_cannot_be_rerun_does_not_hold_up_the_next(miv, studied):
    for name in ("first", "second"):
        (folder := studied.study.with_name(name)).mkdir()
        (folder / "config.yaml").write_text("cut")
    output = miv("refresh", "--retrain", "--workspace", studied.workspace, status=2)
    assert "first (its files are damaged), second (its files are damaged)." in output
    assert "The study second could not be run again" in output


def test_a_study_that_a_killed_run_had_moved_aside_is_not_overlooked(studied, refreshed):
    shutil.move(studied.study, studied.workspace / "scratch/studies/.quick.previous")
    studied.change_frame(0)
    assert refreshed(studied)[0] == ["quick"]
    assert (studied.study / "results.csv").is_file()


def test_a_study_that_learned_from_frames_now_known_to_be_blank_is_stale(miv, site, refreshed):
    Image.new("RGB", (64, 64)).save(site.manifest.parent / site.table()["path"][0])
    miv("extract", *site.arguments)
    (table,) = site.workspace.glob("extractions/*.parquet")
    pd.read_parquet(table).drop(columns=BLANK).to_parquet(table)  # No frame was examined.
    train(site.manifest, config=site.config, workspace=site.workspace)
    shutil.copytree(site.workspace / "plans/quick", site.study)
    assert "quick (1 frame turned out to be blank)" in refreshed(site)[1]
    assert train(site.manifest, config=site.config, workspace=site.workspace) == 4
    table.write_text("cut")
    assert "is missing or damaged" in miv("train", *site.arguments, status=2)


def test_refresh_notices_new_preprocessing(miv, studied, refreshed, monkeypatch):
    known = timm_models.configuration
    monkeypatch.setattr(timm_models, "configuration", lambda m: known(m) | {"mean": (0.25,) * 3})
    assert "the preprocessing changed (mean)" in refreshed(studied)[1]
    assert len(versions(studied)) == 2


def test_a_hub_out_of_reach_is_never_no_change(miv, site, refreshed, monkeypatch, capsys):
    site.configure(features=[RESNET])
    miv("extract", *site.arguments)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"small of .*: could not check the weights"):
        refreshed(site)
    assert "no change" not in "".join(capsys.readouterr())
    site.change_frame(0)
    with pytest.raises(InputError, match=r"could not check.*1 frame new or changed"):
        refreshed(site)
    assert len(versions(site)) == 2


def test_prune_keeps_what_a_study_uses_and_waits_for_runs(miv, studied):
    for row in (0, 1):
        studied.change_frame(row)
        miv("extract", *studied.arguments)
    used, unused, current = versions(studied)
    here = ("--workspace", studied.workspace)
    assert f"{current} *" in miv("store", "list", *here)
    assert f"Would remove features.zarr/small/{unused}" in miv("store", "prune", *here)
    with Workspace(studied.workspace).in_use():
        assert "A run is using" in miv("store", "prune", "--yes", *here, status=2)
    assert len(versions(studied)) == 3
    miv("store", "prune", "--yes", *here)
    assert versions(studied) == [used, current]
    shutil.rmtree(studied.study)
    miv("report", *here)

    miv("run", *studied.arguments)
    assert "4 unused files in fits" in miv("store", "prune", "--yes", *here)
    assert versions(studied) == [current]
    assert "Ran 0 of 4" in miv("run", *studied.arguments)


def test_verify_finds_a_missing_chunk_or_version(miv, studied):
    here = ("--workspace", studied.workspace)
    assert "sound" in miv("store", "verify", *here)
    (folder,) = studied.workspace.glob("features.zarr/small/*/")
    (folder / "embedding/c/0/0").unlink()
    assert "chunk 0 is missing or altered" in miv("store", "verify", *here, status=2)
    shutil.rmtree(folder)
    assert "DAMAGED" in miv("store", "verify", *here, status=2)


def test_new_starting_weights_make_a_simclr_study_stale_and_train_nothing(miv, site, refreshed):
    weights = {name: value.copy() for name, value in load_file(site.folder / "w").items()}
    site.configure(features=[site.encoder(simclr=True, image_size=32)])
    miv("run", *site.arguments)
    assert refreshed(site)[0] == []
    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 0.1}, site.folder / "w")
    stale, output = refreshed(site)
    assert (stale, len(versions(site))) == (["quick"], 1)
    for said in (output, miv("status", "--workspace", site.workspace, status=1)):
        assert "the weights that SimCLR starts from changed" in said


def test_a_vanished_cohort_fails_refresh_until_it_is_pruned(miv, site, refreshed):
    miv("extract", *site.arguments)
    here, frame = ("--workspace", site.workspace), site.manifest.parent / site.table()["path"][0]
    frame.unlink()
    assert frame.name in miv("refresh", *here, status=2)
    output = miv("status", *here, status=1)
    assert f"could not check the frames: {site.manifest}, line 2: … is missing." in output

    shutil.rmtree(site.manifest.parent)
    with pytest.raises(InputError, match=r"could not check the frames.*does not exist"):
        refreshed(site)
    miv("store", "prune", "--yes", *here)
    assert (refreshed(site)[0], len(versions(site))) == ([], 1)
    assert "Nothing needs attention." in miv("status", *here)


def test_revised_preprocessing_code_is_never_served_old_embeddings(miv, studied, monkeypatch):
    monkeypatch.setitem(REVISIONS, "field of view", REVISIONS["field of view"] + 1)
    assert "encoded 80 of 80" in miv("extract", *studied.arguments)

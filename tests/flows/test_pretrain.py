import hashlib

import distributed
import pandas as pd
from PIL import Image

from miv.simulation.generated.cohorts import write_unlabelled
from storage import FeatureStore
from storage.workspace.splits import TEST, read_splits
from tests.flows.conftest import RESNET

SIMCLR = {"name": "trained", "simclr": True, "image_size": 32}


def record_reads(folder):
    """Run in a worker: note every file under the folder that the process opens from now on."""
    import sys

    def note(event, arguments):
        if event == "open" and str(arguments[0]).startswith(folder):
            sys.opened_frames.add(str(arguments[0]))

    sys.opened_frames = set()
    sys.addaudithook(note)


def test_simclr_never_sees_a_test_patient_or_a_blank_frame(miv, site, cluster):
    table = site.table()
    patients = table["patient_id"].unique()
    splits = pd.DataFrame({"patient_id": patients, "split": ["test", 1, 1, 2, 2, "test"]})
    splits.to_csv(site.folder / "splits.csv", index=False)
    paths = [site.manifest.parent / path for path in table["path"]]
    Image.new("RGB", (64, 64)).save(paths[20])  # A blank frame of a training patient.
    site.configure(features=[site.encoder(**SIMCLR)], splits={"file": "splits.csv"})
    with distributed.Client(cluster, set_as_default=False) as client:
        client.run(record_reads, str(site.manifest.parent))
        assert "before SimCLR" in miv("pretrain", *site.arguments)
        opened = set().union(*client.run(lambda: __import__("sys").opened_frames).values())

    def content(files):
        return {hashlib.sha256(open(file, "rb").read()).digest() for file in files}  # noqa: PTH123

    is_test = table["patient_id"].isin(patients[[0, 5]])
    test = content(pd.Series(paths)[is_test])
    assert content(opened) == content(paths) - test - content([paths[20]])


def test_an_encoder_that_saw_todays_test_patients_is_refused(miv, site, finished):
    splits = read_splits(finished.study / "splits.csv")
    swapped = {p: 1 if s == TEST else "test" if s == 1 else s for p, s in splits.items()}
    pd.Series(swapped).to_csv(site.folder / "s.csv", index_label="patient_id", header=["split"])
    site.configure(features=[RESNET | {"name": "small_simclr"}], splits={"file": "s.csv"})
    options = ("--config", site.config, "--workspace", finished.workspace, "--name", "leak")
    assert "in this study's test set" in miv("train", finished.manifest, *options, status=2)


def test_the_trained_encoder_is_a_feature_set_like_any_other(miv, finished):
    listed = FeatureStore.open(finished.workspace / "features.zarr").list()
    assert listed["features"].tolist() == ["small", "small_simclr"]
    assert listed["fingerprint"].is_unique
    assert listed["width"].tolist() == [512, 512]
    assert "starting SimCLR" not in miv("pretrain", *finished.arguments)


def test_a_run_that_gains_nothing_leaves_its_start_and_a_forgotten_recording_goes(miv, site):
    write_unlabelled(site.folder / "recordings", polyps_per_patient=[1, 1], side=48)
    plain = site.encoder(image_size=32, layers=[1])
    site.configure(
        features=[plain, plain | {"name": "adapted", "adapter": True}],
        simclr={"recordings": "recordings", "held_out_share": 0.4},
        adapter={"pictures": 64, "steps": 10, "rate": 1e-9},
    )
    output = miv("extract", *site.arguments)
    assert "Sampled 10 frames from 2 of 2" in output
    assert "adapted: kept the starting weights, since no epoch was clearly better" in output
    assert "adapted: encoded 0 of" in output
    miv("forget", "unlabelled-001", "--workspace", site.workspace, "--yes")
    assert len(FeatureStore.open(site.workspace / "features.zarr").list()) == 2
    miv("pretrain", *site.arguments)
    (seen,) = map(pd.read_parquet, site.workspace.glob("pretraining/*/frames.parquet"))
    assert set(seen.query("is_recorded")["patient_id"]) == {"unlabelled-002"}

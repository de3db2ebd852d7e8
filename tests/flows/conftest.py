"""One real Dask cluster serves all tests that run studies in this process."""

import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import distributed
import pandas as pd
import pytest
import yaml
from huggingface_hub.constants import HF_HUB_CACHE

from features.encoder import Encoder
from flows.cli.main import main
from flows.runtime.progress import terminal
from flows.runtime.workers.local import COLLECT_RARELY
from miv.simulation.generated.cohorts import write_cohort, write_detections

RELEASED = Path(__file__).parents[1] / "formats" / "version-2.tar.xz"
ODD_PATIENTS = ["<script>alert(1)</script>", "007", "7", "NA", "a/b", "=1+1"]
RESNET = {"name": "small", "model": "resnet18.a1_in1k", "image_size": 64}
# Tests of the machinery use a very small network, with random weights in the site's file `w`.
TINY = RESNET | {"model": "test_resnet", "weights": "w"}
SETTINGS = {
    "features": [TINY],
    "grid": {"poolings": ["mean", "dba_l1"]},
    "transform": {"channels": 32},
    "splits": {"folds": 2},
    "exact_ids": True,
    "counting": {"recordings": 12},
    "training": {"epochs": 3, "rate": 1e-3},
    "simclr": {"keep": "loss", "epochs": 2, "warmup_epochs": 1, "batch_size": 16},
}


@pytest.fixture(scope="session", autouse=True)
def _built_in_encoder():
    """Every study is compared with the built-in matcher, so its encoder is loaded only once."""
    loaded = {}

    def encoder(spec, files, device, *, cache):
        if not files[0].is_relative_to(HF_HUB_CACHE):
            return Encoder(spec, files, device, cache=cache)
        if (key := (spec, device, cache)) not in loaded:
            loaded[key] = Encoder(spec, files, device, cache=cache)
        return loaded[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flows.matching.parts.Encoder", encoder)
        yield


@pytest.fixture(scope="session")
def cluster():
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, preload=[COLLECT_RARELY], host="127.0.0.1", **options
    ) as made:
        yield made


@pytest.fixture(scope="module")
def services(cluster):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIV_DASK_SCHEDULER", cluster.scheduler_address)
        yield


@pytest.fixture
def miv(services, monkeypatch, capsys):
    """Run the command line in this process, and give all that it printed."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["miv", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        terminal.quiet = True
        output = "".join(capsys.readouterr())
        assert (ended.value.code or 0) == status, output
        return output

    monkeypatch.setenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    return run


@dataclass
class Site:
    """A cohort of 80 synthetic frames, small settings, and a workspace."""

    folder: Path

    def __post_init__(self):
        self.manifest = self.folder / "cohort" / "manifest.csv"
        self.config, self.workspace = self.folder / "settings.yaml", self.folder / "workspace"
        self.study = self.workspace / "studies" / "quick"
        self.options = ("--config", self.config, "--workspace", self.workspace)
        self.arguments = (self.manifest, *self.options)

    def configure(self, **settings):
        """Write the settings, or change those that are there."""
        before = yaml.safe_load(self.config.read_text()) if self.config.exists() else SETTINGS
        self.config.write_text(yaml.safe_dump(before | settings))

    def encoder(self, **settings):
        return TINY | settings

    def table(self):
        return pd.read_csv(self.manifest, dtype=str, keep_default_na=False)

    def change_frame(self, row):
        with (self.manifest.parent / self.table()["path"][row]).open("ab") as image:
            image.write(b"\0")


@pytest.fixture(scope="session")
def new_site(tmp_path_factory, tiny_encoder):
    made = tmp_path_factory.mktemp("cohort")
    table = pd.read_csv(write_cohort(made, polyps_per_patient=[3, 3, 3, 3, 2, 2], side=64))
    names = dict(zip(table["patient_id"].unique(), ODD_PATIENTS, strict=True))
    table.assign(patient_id=table["patient_id"].map(names)).to_csv(
        made / "manifest.csv", index=False
    )

    def make():
        site = Site(tmp_path_factory.mktemp("site"))
        shutil.copytree(made, site.manifest.parent)
        shutil.copyfile(tiny_encoder["weights"], site.folder / "w")
        site.configure()
        return site

    return make


@pytest.fixture
def site(new_site):
    site = new_site()
    yield site
    shutil.rmtree(site.folder)  # Weights and checkpoints, which pytest would keep.


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The settings of a very small encoder with random weights, for tests of the machinery."""
    from benchmarks.faults.victims import write_tiny_encoder

    return write_tiny_encoder(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def tiny(site, tiny_encoder):
    """A site whose study is as cheap as it can be."""
    site.configure(features=[tiny_encoder], grid={"poolings": ["mean"]})
    return site


@pytest.fixture(scope="session")
def _studied_once(new_site, cluster, tmp_path_factory):
    site = new_site()
    run_study(site, cluster)
    return site, site.folder.rename(tmp_path_factory.mktemp("kept") / "site")


@pytest.fixture
def studied(_studied_once):
    """A site just after `miv run`. A test may change it.

    The study runs once. Each test gets a copy at the same path, since a workspace records paths.
    """
    site, kept = _studied_once
    shutil.copytree(kept, site.folder)
    yield site
    shutil.rmtree(site.folder)


def run_study(site, cluster):
    from flows.study import study

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIV_DASK_SCHEDULER", cluster.scheduler_address)
        study(site.manifest, config=site.config, workspace=site.workspace)


@pytest.fixture(scope="session")
def finished(new_site, cluster):
    """A site whose study has run, with a pretrained and a SimCLR feature set. Read only."""
    site = new_site()
    site.configure(features=[RESNET, RESNET | {"name": "small_simclr"}])
    run_study(site, cluster)
    return site


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    return folder


@pytest.fixture(scope="session")
def detections(tmp_path_factory):
    return write_detections(tmp_path_factory.mktemp("new"), polyps_per_patient=[4, 2], side=64)

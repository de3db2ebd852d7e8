"""Write a fixture of this release's store, studies, matchers, results and a review.

The frames are synthetic.

Usage: python -m tests.formats.make FOLDER ARCHIVE.tar.xz

FOLDER must be new. Its path is recorded in what is stored, so choose one that says nothing.
"""

import os
import shutil
import sys
import tarfile
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

from benchmarks.faults.kills import sign_patients
from flows.identify import identify
from flows.matching.calibrate import calibrate
from flows.steps.reviewing import apply_review
from flows.study import study
from miv.simulation.generated.cohorts import write_detections
from miv.simulation.generated.recordings import write_box_cohort
from storage import FeatureStore

NETWORK = {"model": "test_resnet", "weights": "random.safetensors"}
# In float32, so that every machine gives the same probabilities.
ENCODER = NETWORK | {"image_size": 32, "precision": "float32"}
SETTINGS = {
    "counting": {"hidden_share": 0.3},
    "splits": {"folds": 2},
    "transform": {"channels": 16},
    "training": {"epochs": 20, "rate": 1e-2},
}
STUDIES = {
    "trained": {"features": [ENCODER | {"name": "plain"}], "grid": {"poolings": ["dba_l1"]}},
    "whitened": {
        "features": [
            ENCODER
            | {"name": "joined", "join": [NETWORK], "view": "both", "layers": [2], "spread": True}
            | {"framing": "disc", "levelled": True, "turns": 3}
            | {"image_size": 96}
        ],
        "grid": {"poolings": ["whitened"]},
    },
}


def write_weights() -> None:
    torch.manual_seed(0)
    weights = timm.create_model(ENCODER["model"], zero_init_last=False).state_dict()
    # Coarse values, which compress.
    save_file(
        {n: ((w * 16).round() / 16).to(w.dtype) for n, w in weights.items()}, ENCODER["weights"]
    )


def write_everything() -> None:
    write_weights()
    cohort = write_box_cohort(Path("cohort"), polyps_per_patient=[2] * 6, side=48, alarms=2)
    detections = write_detections(Path("detections"), polyps_per_patient=[3, 2], side=48)
    for name, settings in STUDIES.items():
        matcher = study(cohort, config=SETTINGS | settings, name=name) / "matcher"
        identify(detections, matcher, f"result-{name}")
    calibrate(
        [detections],
        matcher,
        Path("calibrated"),
        detections=True,
        device="cpu",
        skip_unreadable=False,
    )
    identify(detections, "calibrated", "result-calibrated")
    result = Path("result-trained")
    apply_review([sign_patients(result, 2, Path()).rename("signed.json")], result, Path("reviewed"))
    FeatureStore.open("workspace/features.zarr")["plain"].select().to_pandas().to_csv("plain.csv")
    for scratch in ("locks", "scratch"):
        shutil.rmtree(Path("workspace", scratch), ignore_errors=True)


def pack(folder: Path, archive: Path) -> None:
    def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(archive, "x:xz", preset=9) as packed:
        packed.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    folder, archive = (Path(argument).absolute() for argument in sys.argv[1:])
    folder.mkdir()
    os.chdir(folder)
    write_everything()
    pack(folder, archive)

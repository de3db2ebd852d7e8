"""The time of running a finished study again, at the paper's size, on generated frames.

Usage: python -m benchmarks.speed.rerun FOLDER [MIV]

MIV is the `miv` command of another installation, such as a release's, to compare with.
"""

import sys
from functools import partial
from pathlib import Path

import yaml

from benchmarks.commands import MIV, measured
from benchmarks.speed.workloads import interleaved, polyps_per_patient
from miv.simulation.generated.cohorts import write_cohort

ROUNDS = 3


def rerun(folder: Path, other: str | None = None) -> None:
    """Run a finished study again. It is made at 32 px and for one epoch, which no rerun sees."""
    manifest, config = folder / "cohort" / "manifest.csv", folder / "rerun.yaml"
    if not manifest.exists():
        write_cohort(manifest.parent, polyps_per_patient=polyps_per_patient().tolist())
    settings = {"features": [{"name": "resnet50", "image_size": 32}], "training": {"epochs": 1}}
    config.write_text(yaml.safe_dump(settings))
    run = ("run", manifest, "--preset", "paper", "--config", config, "--workspace")
    sides = {
        name: partial(measured, [command, *run, folder / name])
        for name, command in {"ours": MIV, "other": other}.items()
        if command
    }
    for first_run in sides.values():
        first_run()
    seconds = interleaved(ROUNDS, **sides)
    print(f"rerun: {seconds['ours']:.1f} s")
    if other:
        print(f"{seconds['ours'] / seconds['other']:.2f} × the time of {other}")


if __name__ == "__main__":
    rerun(Path(sys.argv[1]).absolute(), *sys.argv[2:])

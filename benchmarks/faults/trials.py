"""Break real runs, and check that nothing is lost.

Usage: python -m benchmarks.faults.trials [--kills 100] [--only WORD...]

After each fault the store must verify, no lock may be held, and the study, run again, must end
with the very results of an unbroken one. The full disk is a small tmpfs, and needs root.
So does the exFAT disk, which has no hard links, and also needs exfatprogs and exfat-fuse.
Then benchmarks/faults/kills.py makes the kills. `--only intake review` chooses those two commands.
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path

import pandas as pd
import yaml
from prefect.client.base import PrefectHttpxSyncClient

from benchmarks.commands import MIV
from benchmarks.faults.disks import small_disk
from benchmarks.faults.kills import SHARES, Kills
from benchmarks.faults.runs import Run
from benchmarks.faults.victims import write_tiny_encoder
from miv.simulation.generated.cohorts import write_cohort
from storage.files.layout import Workspace
from storage.files.locks import is_locked
from storage.workspace.maintenance import verify_store

SETTINGS = {
    "grid": {"poolings": ["mean", "dba_l1"]},
    "splits": {"folds": 3},
    "transform": {"channels": 64},
    "counting": {"recordings": 12},
    "training": {"epochs": 6},
    "workers": 2,
}
SIMCLR = {"simclr": {"keep": "loss", "epochs": 3, "warmup_epochs": 1}, "workers": 1}
PARTS, FITS = "scratch/encoded-*/*.safetensors", "fits/*.safetensors"
_FIT_COUNT = 6


class Trials:
    def __init__(self, folder: Path, variables: Mapping[str, str] = {}) -> None:
        """Write a cohort and its settings. Every run gets the `variables`."""
        self.folder, self._variables = folder, variables
        write_cohort(folder, polyps_per_patient=[2] * 26, side=48)
        encoder = write_tiny_encoder(folder)
        (folder / "run.yaml").write_text(yaml.safe_dump(SETTINGS | {"features": [encoder]}))
        simclr = SIMCLR | {"features": [encoder | {"name": "tiny_simclr"}]}
        (folder / "pretrain.yaml").write_text(yaml.safe_dump(SETTINGS | simclr))

    @cached_property
    def unbroken(self) -> Path:
        """The workspace of a run with no fault."""
        run = self.start("unbroken")
        assert run.end() == 0, run.output
        return run.workspace

    def start(self, name: str) -> Run:
        return Run(self.folder, self.folder / name, "run", self._variables)

    def worker_killed(self, name: str, *, after: str) -> str:
        run = self.start(name)
        run.until_written(after)
        run.kill_a_worker()
        assert run.end() == 0, run.output
        self.compare(run.workspace)
        return "the same run went on"

    def command_killed(self, name: str, *, after: str) -> str:
        """Kill only the command. Its workers must end by themselves."""
        run = self.start(name)
        run.until_written(after)
        run.process.kill()
        assert run.end() == -signal.SIGKILL
        return self.resume(name)

    def service_killed(self, root: Path) -> str:
        """Kill `miv serve` during a refresh, start it again, and ask for the next night's run."""
        workspace = Workspace(root)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        url = f"http://127.0.0.1:{port}/api"
        api = PrefectHttpxSyncClient(base_url=url, timeout=60, trust_env=False)

        def refresh_until(*states: str) -> tuple[Run, str]:
            polling = {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
            service = Run(self.folder, workspace.root, "serve", polling, ["--port", str(port)])
            service.until(lambda: "Serving" in service.output or service.process.poll() is not None)
            assert service.process.poll() is None, service.output
            api.auth = tuple((workspace.runs / "login").read_text().strip().split(":"))
            nightly = api.get("deployments/name/refresh/nightly").json()["id"]
            run = api.post(f"deployments/{nightly}/create_flow_run", json={}).json()["id"]

            def state() -> str:
                time.sleep(1)
                return api.get(f"flow_runs/{run}").json()["state_type"]

            service.until(lambda: state() in states)
            return service, state()

        with workspace.lock("refresh"):  # The run waits for this.
            killed, _ = refresh_until("RUNNING")
            os.killpg(killed.process.pid, signal.SIGKILL)
            assert killed.end() == -signal.SIGKILL
        service, outcome = refresh_until("COMPLETED", "CANCELLED", "FAILED", "CRASHED")
        states = sorted(run["state_type"] for run in api.post("flow_runs/filter").json())
        os.killpg(service.process.pid, signal.SIGTERM)
        assert (outcome, service.end()) == ("COMPLETED", 0), service.output
        assert "CRASHED" in states, states
        return "the run is marked as crashed, and the next one completed"

    def on_exfat(self, name: str) -> str:
        disk, image = self.folder / name, self.folder / f"{name}.image"
        disk.mkdir()
        subprocess.run(["truncate", "--size=200M", image], check=True)
        subprocess.run(["mkfs.exfat", image], check=True, capture_output=True)
        mount = ["mount", "-t", "exfat-fuse", "-o", "loop", image, disk]
        subprocess.run(mount, check=True, capture_output=True)
        try:
            resumed = self.command_killed(name, after=FITS)
            (notes := disk / "studies/quick/notes.txt").write_text("The user's own file.")
            (disk / "studies/quick/report.html").unlink()
            patient = pd.read_csv(self.folder / "manifest.csv")["patient_id"][0]
            for command in (["report"], ["forget", patient, "--yes"], ["store", "verify"]):
                subprocess.run(
                    [MIV, *command, "--workspace", disk], check=True, capture_output=True
                )
            assert notes.exists()
            return f"{resumed} Then report, forget and verify."
        finally:
            subprocess.run(["umount", disk], check=True)

    def pretraining_killed(self) -> str:
        def start(name: str) -> Run:
            return Run(self.folder, self.folder / name, "pretrain")

        killed = start("simclr-killed")
        killed.until_written("pretraining/*/checkpoint.safetensors")
        os.killpg(killed.process.pid, signal.SIGKILL)
        assert killed.end() == -signal.SIGKILL
        runs = [start("simclr-killed"), start("simclr-unbroken")]
        assert [run.end() for run in runs] == [0, 0], "".join(run.output for run in runs)
        assert "resuming SimCLR" in runs[0].output, runs[0].output
        results = {next(r.workspace.glob("pretraining/*/result.json")).read_text() for r in runs}
        assert len(results) == 1
        return "the same weights and losses as an unbroken run"

    def two_at_once(self, name: str) -> str:
        runs = [self.start(name), self.start(name)]
        assert [run.end() for run in runs] == [0, 0], "".join(run.output for run in runs)
        self.compare(runs[0].workspace)
        assert sum("encoded 0 of" in run.output for run in runs) == 1
        return "both ended, and one encoded"

    def full_disk(self, name: str, *, after: str) -> str:
        """Fill the workspace's disk once a file appears, and free it after the run has failed."""
        with small_disk(self.folder / name, megabytes=300) as disk:
            run = self.start(name)
            run.until_written(after)
            disk.fill()
            assert run.end() == 2, run.output
            assert "No space left" in run.output, run.output
            assert "Traceback" not in run.output, run.output
            disk.free()
            return self.resume(name)

    def resume(self, name: str) -> str:
        workspace = self.folder / name
        check_sound(workspace)
        kept = len(list(workspace.glob(FITS)))
        run = self.start(name)
        assert run.end() == 0, run.output
        self.compare(workspace)
        assert f"Ran {_FIT_COUNT - kept} of {_FIT_COUNT} fits" in run.output, run.output
        return " ".join(
            line for line in run.output.splitlines() if "encoded" in line or "Ran" in line
        )

    def compare(self, workspace: Path) -> None:
        check_sound(workspace)
        ours, theirs = (place / "studies/quick" for place in (workspace, self.unbroken))
        assert (ours / "results.csv").read_text() == (theirs / "results.csv").read_text()
        assert pd.read_parquet(ours / "predictions.parquet")["probability"].equals(
            pd.read_parquet(theirs / "predictions.parquet")["probability"]
        )


def check_sound(workspace: Path) -> None:
    if (workspace / "features.zarr" / "zarr.json").exists():
        assert not any(verify_store(Workspace(workspace)).values())
    assert not any(map(is_locked, workspace.glob("locks/*.lock")))


def main() -> None:
    parser = argparse.ArgumentParser(description="Break real runs, and check what is kept.")
    parser.add_argument("--kills", type=int, default=100, help="at least one for each command")
    parser.add_argument("--only", nargs="+", default=[""], help="words in the trials' names")
    asked, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="miv-faults-"))
    print(f"Working in {folder}, which is kept if a trial fails.", flush=True)
    trials, kills, every = Trials(folder), Kills(folder / "kills"), {}
    names = [name for name in SHARES if name in asked.only] or list(SHARES)
    for stage, pattern in {"extraction": PARTS, "training": FITS}.items():
        every[f"worker killed in {stage}"] = partial(trials.worker_killed, stage, after=pattern)
        every[f"disk full in {stage}"] = partial(trials.full_disk, f"full-{stage}", after=pattern)
    every |= {
        "two runs at once": partial(trials.two_at_once, "twice"),
        "SimCLR killed": trials.pretraining_killed,
        "service killed in a refresh": lambda: trials.service_killed(trials.unbroken),
        "run killed on an exFAT disk": partial(trials.on_exfat, "exfat"),
        "disk full in intake": partial(kills.fill_disk, "intake"),
        "disk full in review": partial(kills.fill_disk, "review"),
        f"{', '.join(names)} killed at their writes": partial(kills.kill, names, asked.kills),
    }
    if not (chosen := [name for name in every if any(word in name for word in asked.only)]):
        parser.error(f"No trial has such a name. They are: {'; '.join(every)}.")
    for name in chosen:
        print(f"{name}: {_why_skipped(name, folder) or every[name]()}", flush=True)
    shutil.rmtree(folder)


def _why_skipped(name: str, folder: Path) -> str | None:
    if "disk" not in name:
        return None
    (place := folder / "mount").mkdir(exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "tmpfs", place], capture_output=True).returncode:
        return "SKIPPED, since it needs the right to mount"
    subprocess.run(["umount", place], check=True)
    programs = all(map(shutil.which, ["mkfs.exfat", "mount.exfat-fuse"]))
    if "exFAT" in name and not (programs and Path("/dev/fuse").exists()):
        return "SKIPPED, since it needs exfatprogs, exfat-fuse and /dev/fuse"
    return None


if __name__ == "__main__":
    main()

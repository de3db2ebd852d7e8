"""The paper's 1,360 fits through `prefect deployment run`, on generated embeddings of its size.

Usage: python -m benchmarks.speed.grid NEW_FOLDER [EPOCHS]

It starts `miv serve`, and kills it with all its processes after a third of the fits. It then starts
it again, lets the same deployment finish the fits, and has the report written. A polyp's frames
share a faint signal, so that fits learn and stop early as real ones do.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.commands import MIV
from benchmarks.speed.workloads import HEADS, polyps_per_patient
from flows.runtime.workers.limits import usable_cores
from flows.steps.importing.embeddings import import_embeddings
from storage.files.layout import Workspace
from storage.workspace.fits import load_scores

WIDTHS = (2048, 2048, 768, 768, 2048, 2048, 1024, 1024)
_FRAMES, _TRAITS, _FOLDS = 5, 16, 10


def import_sets(folder: Path, workspace: Workspace, widths: tuple[int, ...]) -> list[str]:
    """Write `keys.csv` and import a feature set of each width. Return their names."""
    counts, rng = polyps_per_patient(), np.random.default_rng(0)
    polyp = np.arange(counts.sum()).repeat(_FRAMES)
    patient, frame = np.arange(len(counts)).repeat(counts)[polyp], np.arange(len(polyp)) % _FRAMES
    keys = pd.DataFrame({"patient_id": patient, "polyp_id": polyp, "frame": frame})
    keys.to_csv(folder / "keys.csv", index=False)
    names = [f"set{number}" for number in range(len(widths))]
    for name, width in zip(names, widths, strict=True):
        traits = rng.normal(size=(counts.sum(), _TRAITS))[polyp]
        seen = (traits + rng.normal(size=traits.shape)) @ rng.normal(size=(_TRAITS, width))
        values = seen / _TRAITS**0.5 + rng.normal(size=seen.shape)
        np.save(folder / "vectors.npy", values.astype(np.float32))
        import_embeddings(folder / "vectors.npy", folder / "keys.csv", name, workspace)
    return names


@dataclass
class Service:
    """A running `miv serve`, and the peak memory and the threads' times of its processes."""

    process: psutil.Process
    environment: dict[str, str]
    largest: int = 0
    total: int = 0
    workers: dict[int, float] = field(default_factory=dict)
    """The CPU-seconds of each Dask worker's busiest thread, which is the one that runs tasks."""
    working: list[float] = field(default_factory=list)
    """The moments at which a worker was seen."""

    def run(self, flow: str, *, until: Callable[[], bool] = lambda: False, **given: object) -> None:
        """Run a deployment to its end, or leave it running once `until` holds."""
        line = [Path(MIV).with_name("prefect"), "deployment", "run", f"{flow}/default", "--watch"]
        line += ["--params", json.dumps(given, default=str)]
        with subprocess.Popen(line, env=self.environment, stdout=subprocess.DEVNULL) as watching:
            while watching.poll() is None and not until():
                self._measure()
                time.sleep(2)
            if watching.returncode:
                raise SystemExit(f"The flow {flow} failed. See serve.log.")
            watching.kill()

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def _measure(self) -> None:
        with suppress(psutil.NoSuchProcess):
            family = self.family()
            sizes = [own.memory_info().rss for own in family]
            self.largest, self.total = max(self.largest, *sizes), max(self.total, sum(sizes))
            for own in family[1:]:  # The run is the service's child, and the workers are the run's.
                if "--multiprocessing-fork" in own.cmdline() and own.ppid() != self.process.pid:
                    busiest = max(thread.user_time + thread.system_time for thread in own.threads())
                    self.workers[own.pid] = max(self.workers.get(own.pid, 0), busiest)
                    self.working.append(time.perf_counter())


@contextmanager
def _served(workspace: Workspace) -> Iterator[Service]:
    """Start the service, and at the end kill all its processes."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = workspace.root.with_name("serve.log")
    with log.open("w") as file:
        line = [MIV, "serve", "--workspace", workspace.root, "--port", str(port)]
        process = psutil.Popen(line, stdout=file, stderr=file)
    service = Service(process, os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"})
    try:
        while "prefect deployment run" not in log.read_text():
            if process.poll() is not None:
                raise SystemExit(log.read_text())
            time.sleep(0.5)
        login = (workspace.root / "runs/login").read_text().strip()
        service.environment["PREFECT_API_AUTH_STRING"] = login
        yield service
    finally:
        with suppress(psutil.NoSuchProcess):
            family = service.family()
            for own in family:
                with suppress(psutil.NoSuchProcess):
                    own.kill()
            psutil.wait_procs(family, timeout=5)


def main(folder: Path, epochs: int | None) -> None:
    folder.mkdir(parents=True)
    workspace = Workspace.at(folder / "workspace")
    config: dict[str, object] = {"features": import_sets(folder, workspace, WIDTHS)}
    config |= {"training": {"epochs": epochs}} if epochs else {}
    study = {"cohort": folder / "keys.csv", "preset": "paper", "config": config}
    fits, began = len(WIDTHS) * len(HEADS) * _FOLDS, time.perf_counter()

    def saved() -> dict[str, int]:
        files = workspace.fits.glob("[!.]*.safetensors")
        return {file.stem: file.stat().st_mtime_ns for file in files}

    with _served(workspace) as first:
        first.run("train", until=lambda: len(saved()) >= fits // 3, **study)
    before = saved()
    print(f"killed after {len(before):,} fits, at {time.perf_counter() - began:.0f} s", flush=True)
    with _served(workspace) as second:
        second.run("train", **study)
        seconds, services = time.perf_counter() - began, (first, second)
        in_tasks = sum(sum(own.workers.values()) for own in services) / usable_cores()
        working = sum(np.ptp(own.working) for own in services)
        losses = [load_scores(workspace, key).val_loss for key in saved()]
        length, least = (np.mean([of(own) for own in losses]) for of in (len, min))
        print(
            f"{len(losses):,} fits: {seconds:.0f} s; {length:.1f} epochs, to a loss of {least:.2f}"
        )
        print(f"fitted twice: {len(before.items() - saved().items())}")
        print(f"orchestration and idle time, while workers are up: {1 - in_tasks / working:.1%}")
        print(f"the same with both starts of the service: {1 - in_tasks / seconds:.1%}")
        _print_memory(*services)
        report, began = Service(second.process, second.environment), time.perf_counter()
        report.run("aggregate", name="paper")
    print(f"the tables and the report: {time.perf_counter() - began:.0f} s")
    _print_memory(report)


def _print_memory(*services: Service) -> None:
    largest, total = np.max([(own.largest, own.total) for own in services], axis=0) / 2**30
    print(f"peak memory: {largest:.2f} GiB in one process, {total:.2f} in all", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if sys.argv[2:] else None)

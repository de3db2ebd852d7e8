"""Processes that get SIGKILL at a chosen write, forked from one that has done the imports."""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

_PATIENCE_SECONDS = 1200
_FORKS = multiprocessing.get_context("forkserver")
_one_at_a_time = threading.Lock()  # Starting a process also collects the status of the others.


@dataclass(frozen=True)
class Ended:
    status: int
    writes: int
    """How many times it had written, renamed or deleted a file in the watched folder."""
    output: str

    @property
    def was_killed(self) -> bool:
        return self.status == -signal.SIGKILL


def preload(modules: Sequence[str]) -> None:
    """Name the modules to import once for all victims. Call this before the first one."""
    _FORKS.set_forkserver_preload([*modules, __name__])


class Victim:
    """Runs `work` in a new process, which is killed `delay` seconds after it begins that write."""

    def __init__(
        self, work: Callable[[], object], folder: Path, *, kill_at: int = 0, delay: float = 0
    ) -> None:
        self._log, self._writes = folder.with_name(f"{folder.name}.log"), _FORKS.RawValue("i", 0)
        self._log.write_text("")
        arguments = (work, str(folder), self._log, self._writes, kill_at, delay)
        self._process = _FORKS.Process(target=_live, args=arguments)
        with _one_at_a_time:
            self._process.start()

    @property
    def output(self) -> str:
        return self._log.read_text()

    def ends_within(self, seconds: float) -> bool:
        return bool(wait([self._process.sentinel], seconds))

    def end(self, *, kill: bool = False) -> Ended:
        has_ended = self.ends_within(0 if kill else _PATIENCE_SECONDS)
        with _one_at_a_time:
            if not has_ended:
                self._process.kill()
            self._process.join()
        if not (has_ended or kill):
            raise TimeoutError(f"The process hangs:\n{self.output}")
        return Ended(self._process.exitcode, self._writes.value, self.output)


def run_victim(
    work: Callable[[], object], folder: Path, *, kill_at: int = 0, delay: float = 0
) -> Ended:
    """Start a `Victim`, and wait for its end."""
    return Victim(work, folder, kill_at=kill_at, delay=delay).end()


def moments(writes: int, times: int, seed: str) -> Iterator[tuple[int, float]]:
    """Yield `kill_at` and `delay` at random, one pair from each equal stretch of the writes."""
    rng = random.Random(seed)
    for number in range(times):
        at = 1 + int((number + rng.random()) * writes / times)
        yield at, rng.uniform(0, 0.005) * (number % 2)  # Half land in the middle of something.


def command(*arguments: object) -> None:
    """Run `miv`. If it needs a Dask worker, that is in this process, to die with it."""
    import distributed
    import huggingface_hub.constants

    from flows.cli.main import main

    if arguments[0] in ("run", "refresh"):
        places = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
        cluster = distributed.LocalCluster(1, 1, processes=False, memory_limit=0, **places)
        os.environ["MIV_DASK_SCHEDULER"] = cluster.scheduler_address
    if arguments[0] == "forget":  # It removes the graphs, which the other trials are using.
        huggingface_hub.constants.HF_ASSETS_CACHE += "-forgotten"
    sys.argv = ["miv", *map(str, arguments)]
    main()


def restore(source: Path, target: Path) -> None:
    """Make `target` a copy of `source`. It may be a mount point."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, dirs_exist_ok=True)


def write_tiny_encoder(folder: Path) -> dict[str, Any]:
    """Write random weights for timm's smallest ResNet, and return the feature set's settings."""
    import timm
    import torch
    from safetensors.torch import save_file

    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = timm.create_model("test_resnet", zero_init_last=False)
    save_file(network.state_dict(), file := folder / "tiny.safetensors")
    return {"name": "tiny", "model": "test_resnet", "weights": str(file), "image_size": 32}


def _live(
    work: Callable[[], object], folder: str, log: Path, writes: Any, kill_at: int, delay: float
) -> None:
    with log.open("w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    numbers = itertools.count(1)

    def watch(event: str, details: tuple[Any, ...]) -> None:
        if _is_write(event, details, folder):
            writes.value = number = next(numbers)
            if number == kill_at and delay:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
            elif number == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    status = 0
    try:
        work()
    except SystemExit as ended:
        status = ended.code or 0
    sys.stdout.flush()
    os._exit(status)  # Libraries' threads would take seconds to end.


def _is_write(event: str, details: tuple[Any, ...], folder: str) -> bool:
    if event == "open":
        if not details[2] & (os.O_WRONLY | os.O_RDWR):
            return False
    elif event not in ("os.rename", "os.remove", "os.rmdir"):
        return False
    path = str(details[0])
    is_in_rmtree = event != "open" and not path.startswith("/")
    return (path.startswith(folder) or is_in_rmtree) and not path.endswith(".lock")

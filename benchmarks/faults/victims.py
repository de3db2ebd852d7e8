"""Processes that get SIGKILL at a chosen write, forked from one that has done the imports."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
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


def run_victim(
    work: Callable[[], object], folder: Path, *, kill_at: int = 0, delay: float = 0
) -> Ended:
    """Run `work` in a new process, which is killed `delay` seconds after it begins that write."""
    log, writes = folder.with_name(f"{folder.name}.log"), _FORKS.RawValue("i", 0)
    victim = _FORKS.Process(target=_live, args=(work, str(folder), log, writes, kill_at, delay))
    with _one_at_a_time:
        victim.start()
    if not wait([victim.sentinel], _PATIENCE_SECONDS):
        victim.kill()
        raise TimeoutError(f"The process hangs:\n{log.read_text()}")
    with _one_at_a_time:
        victim.join()
    return Ended(victim.exitcode, writes.value, log.read_text())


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
    work()
    sys.stdout.flush()
    os._exit(0)  # Libraries' threads would take seconds to end.


def _is_write(event: str, details: tuple[Any, ...], folder: str) -> bool:
    if event == "open":
        if not details[2] & (os.O_WRONLY | os.O_RDWR):
            return False
    elif event not in ("os.rename", "os.remove", "os.rmdir"):
        return False
    path = str(details[0])
    is_in_rmtree = event != "open" and not path.startswith("/")
    return (path.startswith(folder) or is_in_rmtree) and not path.endswith(".lock")

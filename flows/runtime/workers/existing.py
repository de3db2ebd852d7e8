"""An existing Dask cluster, named by MIV_DASK_SCHEDULER. It may have no worker yet."""

import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import Any

import distributed
from prefect import Task

from features.settings import Precision
from flows.runtime.progress import tell
from flows.runtime.workers.pool import device_precision
from flows.runtime.workers.relay import GONE, Relay
from flows.runtime.workers.settings import Compute
from storage.errors import InputError

SCHEDULER_VARIABLE = "MIV_DASK_SCHEDULER"
_CONNECT_SECONDS = 5


def scheduler_address() -> str | None:
    return os.environ.get(SCHEDULER_VARIABLE) or None


def connect(address: str) -> distributed.Client:
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach the Dask scheduler at {address} ({error}). Start it, correct "
            f"{SCHEDULER_VARIABLE}, or unset that to work on this machine."
        ) from None


class ExistingPool:
    """The workers of a cluster that someone else runs."""

    def __init__(self, stack: ExitStack, compute: Compute, address: str) -> None:
        self._compute, self._client = compute, stack.enter_context(connect(address))
        self._relay = Relay(self._client)
        self._waiting_since: float | None = None

    @cached_property
    def has_gpu(self) -> bool:
        if self._compute.device == "cpu":
            return False
        self._wake()
        return bool(self.workers(gpu=True))

    @property
    def count(self) -> int:
        return max(1, len(self.workers(gpu=False)))

    @cached_property
    def precision(self) -> Precision:
        gpu = self.has_gpu
        while not (where := self.workers(gpu=gpu)):
            self._wake(gpu=gpu)
        found = self._client.run(device_precision, self._compute.device, workers=where)
        return next(iter(found.values())) if len(set(found.values())) == 1 else "float32"

    def threads(self, *, alone: bool) -> None:
        return None

    def submit(
        self, task: Task[..., Any], calls: Sequence[dict[str, Any]], *, gpu: bool
    ) -> AbstractContextManager[list[Any]]:
        return self._relay.submit(task, calls, gpu=gpu, at_once=self.count)

    def tend(self, *, gpu: bool, pending: int) -> None:
        self._relay.pass_on_messages()
        if self.workers(gpu=gpu):
            self._waiting_since = None
            return
        worker, minutes = f"{'GPU ' * gpu}worker", self._compute.worker_wait_minutes
        if self._waiting_since is None:
            self._waiting_since = time.monotonic()
            tell(f"Waiting for a Dask {worker}, for at most {minutes:,g} minutes.")
        elif time.monotonic() - self._waiting_since > 60 * minutes:
            raise InputError(
                f"The Dask scheduler has had no {worker} for {minutes:,g} minutes. Start one, or "
                "raise worker_wait_minutes, and run again. Finished work is kept."
            )

    def workers(self, *, gpu: bool) -> list[str]:
        """Return the addresses of the workers that are there now."""
        if self._client.status != "running":
            raise InputError(GONE)
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        return [name for name, w in workers.items() if not gpu or w["resources"].get("GPU", 0) >= 1]

    def _wake(self, *, gpu: bool = False) -> None:
        """Wait for a worker. An adaptive cluster starts one only for a task, so send it one."""
        if self.workers(gpu=gpu):
            return
        # The result stays on its worker, which keeps the cluster from shrinking to nothing again.
        self._held = self._client.submit(int, pure=False, resources={"GPU": 1} if gpu else None)
        while not self._held.done():
            self.tend(gpu=gpu, pending=1)
            time.sleep(0.5)

"""Dask workers on this machine, started when work arrives."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import dask
import distributed

from features.settings import Precision
from flows.runtime.progress import warn
from flows.runtime.workers.limits import usable_cores, usable_memory
from flows.runtime.workers.pool import KEEP_MEMORY, NO_DASHBOARD, NO_PAGES
from flows.runtime.workers.settings import Compute

if TYPE_CHECKING:
    import torch

_WORKER_BYTES = 3 * 2**30
_WORKER_VARIABLES = "distributed.nanny.pre-spawn-environ"
COLLECT_RARELY = "from flows.runtime.collector import collect_rarely; collect_rarely()"


class LocalPool:
    """Worker processes that take work only from this run."""

    def __init__(self, stack: ExitStack, compute: Compute) -> None:
        self._stack, self._compute = stack, compute

    @cached_property
    def client(self) -> distributed.Client:
        cluster = self._stack.enter_context(_local_cluster(self.count, gpu=self.gpu is not None))
        return self._stack.enter_context(distributed.Client(cluster, set_as_default=False))

    @property
    def gpu(self) -> str | None:
        if self._compute.device == "cpu" or self._device.type == "cpu":
            return None
        return self._device.type

    @cached_property
    def count(self) -> int:
        # Each card gets a worker. With one, a second keeps it busy while the first reads or writes.
        most = min(usable_cores(), max(2, self.large_at_once) if self.gpu else 32)
        return self._compute.workers or max(1, min(most, usable_memory() // _WORKER_BYTES))

    @cached_property
    def large_at_once(self) -> int:
        if self.gpu != "cuda" or self._device.index is not None:
            return 1
        import torch

        return torch.cuda.device_count()

    @cached_property
    def precision(self) -> Precision:
        from features.devices import native_precision

        return native_precision(self._device)

    def threads(self, *, large: bool) -> int:
        sharing = min(self.large_at_once, self.count) if large else self.count
        return max(1, usable_cores() // sharing)

    def tend(self, *, gpu: bool, pending: int) -> None:
        """Dask itself restarts a local worker that dies."""

    @cached_property
    def _device(self) -> "torch.device":
        from features.devices import choose_device

        return choose_device(self._compute.device, warn)


@contextmanager
def _local_cluster(workers: int, *, gpu: bool) -> Iterator[distributed.LocalCluster]:
    settings = {
        **{f"{_WORKER_VARIABLES}.{name}": value for name, value in KEEP_MEMORY.items()},
        # Dask watches itself for a dashboard. At its own pace, that takes a tenth of a core.
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "60s",
        **NO_PAGES,
    }
    with (
        dask.config.set(settings),
        _restoring(["PYTHONHASHSEED", "__DASK_PARENT_PID", *dask.config.get(_WORKER_VARIABLES)]),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            resources={"GPU": 1} if gpu else None,
            host="127.0.0.1",
            security=True,  # Whoever can talk to a scheduler can run code. The keys stay in memory.
            dashboard_address=None,
            scheduler_kwargs=dict(NO_DASHBOARD),
            memory_limit=0,  # Dask cannot spill a task's memory, only pause or kill the worker.
            silence_logs=logging.CRITICAL,
            # Ctrl-C reaches the whole process group. Workers ignore it; this process stops them.
            preload=["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)", COLLECT_RARELY],
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _restoring(variables: Sequence[str]) -> Iterator[None]:
    """Put these environment variables back as they were.

    Dask sets its workers' variables in this process. Left there, OMP_NUM_THREADS=1 would hold every
    program that a notebook starts later to one core.
    """
    before = {name: os.environ[name] for name in variables if name in os.environ}
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)

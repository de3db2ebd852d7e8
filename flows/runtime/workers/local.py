"""Dask workers on this machine, started when work arrives."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import dask
import distributed
from prefect import Task
from prefect_dask import DaskTaskRunner
from prefect_dask.client import PrefectDaskClient

from features.settings import Precision
from flows.runtime.progress import warn
from flows.runtime.workers.limits import usable_cores, usable_memory
from flows.runtime.workers.pool import device_precision
from flows.runtime.workers.settings import Compute

_WORKER_BYTES = 3 * 2**30
_WORKER_VARIABLES = "distributed.nanny.pre-spawn-environ"
# By default Dask makes malloc release freed memory at once, so every training step page-faults.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**29), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
COLLECT_RARELY = "from flows.runtime.collector import collect_rarely; collect_rarely()"
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


class LocalPool:
    """Worker processes that run Prefect tasks, and report to Prefect themselves."""

    def __init__(self, stack: ExitStack, compute: Compute) -> None:
        self._stack, self._compute = stack, compute

    @cached_property
    def has_gpu(self) -> bool:
        if self._compute.device == "cpu":
            return False
        from features.devices import choose_device

        return choose_device(self._compute.device, warn).type != "cpu"

    @cached_property
    def count(self) -> int:
        # A second process keeps a GPU busy while the first reads or writes.
        most = min(usable_cores(), 2 if self.has_gpu else 32)
        return self._compute.workers or max(1, min(most, usable_memory() // _WORKER_BYTES))

    @cached_property
    def precision(self) -> Precision:
        return device_precision(self._compute.device if self.has_gpu else "cpu")

    def threads(self, *, alone: bool) -> int:
        return max(1, usable_cores() // (1 if alone else self.count))

    @contextmanager
    def submit(
        self, task: Task[..., Any], calls: Sequence[dict[str, Any]], *, gpu: bool
    ) -> Iterator[list[Any]]:
        futures = [self._runner.submit(task, parameters=call) for call in calls]
        try:
            yield futures
        finally:
            with suppress(OSError):
                self._runner.client.cancel([future.wrapped_future for future in futures])

    def tend(self, *, gpu: bool, pending: int) -> None:
        """Dask itself restarts a local worker that dies."""

    @cached_property
    def _runner(self) -> DaskTaskRunner:
        cluster = self._stack.enter_context(_local_cluster(self.count))
        client = self._stack.enter_context(PrefectDaskClient(cluster, set_as_default=False))
        return self._stack.enter_context(_BoundRunner(client))


class _BoundRunner(DaskTaskRunner):
    """Uses the client that it is given. Its parent class would prefer the process's default one."""

    def __init__(self, client: PrefectDaskClient) -> None:
        super().__init__()
        self._bound = client

    @property
    def client(self) -> PrefectDaskClient:
        return self._bound


@contextmanager
def _local_cluster(workers: int) -> Iterator[distributed.LocalCluster]:
    settings = {f"{_WORKER_VARIABLES}.{name}": value for name, value in KEEP_MEMORY.items()}
    with (
        dask.config.set(settings | {"distributed.worker.profile.enabled": False}),
        _restoring(["PYTHONHASHSEED", *dask.config.get(_WORKER_VARIABLES)]),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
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

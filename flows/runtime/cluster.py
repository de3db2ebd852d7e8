"""The Dask workers of a run: an existing cluster, SLURM jobs, or local processes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar

from features.settings import Precision
from flows.runtime.workers.existing import ExistingPool, connect, scheduler_address
from flows.runtime.workers.local import LocalPool
from flows.runtime.workers.pool import Pool, task_device
from flows.runtime.workers.relay import Relay
from flows.runtime.workers.settings import Compute
from flows.runtime.workers.slurm import SlurmPool, check_slurm
from storage.files.layout import Workspace

R = TypeVar("R")

_ANYWHERE = Compute()
_TEND_SECONDS = 0.5
_current: ContextVar["Workers | None"] = ContextVar("workers", default=None)


@contextmanager
def working(workspace: Workspace, compute: Compute = _ANYWHERE) -> Iterator["Workers"]:
    """Mark the workspace as in use, and yield the run's workers. Nested calls share the workers."""
    if outer := _current.get():
        yield outer
        return
    with workspace.in_use(), _quiet_dask(), ExitStack() as stack:
        workers = Workers(_pool(stack, workspace, compute), workspace, compute)
        stack.callback(_current.reset, _current.set(workers))
        yield workers


class Workers:
    """Runs tasks on a pool of Dask workers."""

    def __init__(self, pool: Pool, workspace: Workspace, compute: Compute) -> None:
        self._pool, self._workspace, self.compute = pool, workspace, compute

    @property
    def has_gpu(self) -> bool:
        return self.compute.device != "cpu" and self._pool.gpu is not None

    @property
    def device(self) -> str:
        """The device to give a task."""
        return task_device(self.compute.device, self._pool.gpu)

    @property
    def count(self) -> int:
        return self._pool.count

    @property
    def large_at_once(self) -> int | None:
        """How many tasks that fill a machine or a GPU may run at once, or None for any number."""
        return self._pool.large_at_once

    @property
    def precision(self) -> Precision:
        """The precision that `auto` resolves to on the workers that will encode."""
        return self._pool.precision

    def threads(self, *, large: bool = False) -> int | None:
        """Return one task's threads, or None on an existing cluster."""
        return self._pool.threads(large=large)

    def run(
        self,
        task: Callable[..., R],
        calls: Sequence[dict[str, Any]],
        *,
        gpu: bool,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> Iterator[R]:
        """Run the task with each set of arguments, and yield the results as they come.

        Each call has a `label`, which names it in Prefect. With `gpu`, the tasks ask for a GPU
        resource, if any worker offers one.
        """
        gpu = gpu and self.has_gpu
        with self._relay.submit(task, calls, gpu=gpu, at_once=self.count) as pending:
            while pending:
                self._pool.tend(gpu=gpu, pending=len(pending))
                done, pending = wait(pending, _TEND_SECONDS, FIRST_COMPLETED)
                self._relay.pass_on_messages()
                yield from (future.result() for future in done)
                while_waiting()

    @cached_property
    def _relay(self) -> Relay:
        return Relay(self._pool.client, self._workspace)


def planned_precision(workspace: Workspace, compute: Compute) -> Precision:
    """Return the precision that `auto` will resolve to, without starting a worker."""
    with ExitStack() as stack:
        pool = _pool(stack, workspace, compute)
        is_unknown = isinstance(pool, ExistingPool) and not pool.workers(gpu=False)
        return "float32" if is_unknown else pool.precision


def check_cluster(compute: Compute = _ANYWHERE) -> None:
    """Raise if the Dask scheduler or SLURM is out of reach. There need be no worker yet."""
    if address := scheduler_address():
        connect(address).close()
    elif compute.slurm:
        check_slurm()


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Keep Dask's account of every start and stop out of the log. Its warnings stay."""
    log = logging.getLogger("distributed")
    level = log.level
    log.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


def _pool(stack: ExitStack, workspace: Workspace, compute: Compute) -> Pool:
    if address := scheduler_address():
        return ExistingPool(stack, compute, address)
    if compute.slurm:
        folder = workspace.scratch / "slurm"
        return SlurmPool(stack, compute.slurm, jobs=compute.workers, folder=folder)
    return LocalPool(stack, compute)

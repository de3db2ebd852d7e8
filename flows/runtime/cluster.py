"""The Dask workers of a run: an existing cluster, SLURM jobs, or local processes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import distributed
from prefect import Task

from features.settings import Precision
from flows.runtime.serverless import ServerNeededError, is_serverless
from flows.runtime.workers.existing import ExistingPool, connect, scheduler_address
from flows.runtime.workers.local import LocalPool
from flows.runtime.workers.pool import Pool
from flows.runtime.workers.settings import Compute
from flows.runtime.workers.slurm import SlurmPool, check_slurm
from storage.errors import InputError
from storage.files.layout import Workspace

R = TypeVar("R")

_ANYWHERE = Compute()
_current: ContextVar["Workers | None"] = ContextVar("workers", default=None)


@contextmanager
def working(workspace: Workspace, compute: Compute = _ANYWHERE) -> Iterator["Workers"]:
    """Mark the workspace as in use, and yield the run's workers. Nested calls share the workers."""
    if outer := _current.get():
        yield outer
        return
    with workspace.in_use(), ExitStack() as stack:
        workers = Workers(_pool(stack, workspace, compute), compute)
        stack.callback(_current.reset, _current.set(workers))
        yield workers


class Workers:
    """Runs Prefect tasks on a pool of Dask workers."""

    def __init__(self, pool: Pool, compute: Compute) -> None:
        self._pool, self.compute, self.device = pool, compute, compute.device
        self.is_local = isinstance(pool, LocalPool)

    @property
    def has_gpu(self) -> bool:
        return self.device != "cpu" and self._pool.has_gpu

    @property
    def count(self) -> int:
        return self._pool.count

    @property
    def precision(self) -> Precision:
        """The precision that `auto` resolves to on the workers that will encode."""
        return self._pool.precision

    def threads(self, *, alone: bool = False) -> int | None:
        """Return one task's threads (all cores if `alone`), or None on an existing cluster."""
        return self._pool.threads(alone=alone)

    def run(
        self,
        task: Task[..., R],
        calls: Sequence[dict[str, Any]],
        *,
        gpu: bool,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> Iterator[R]:
        """Run the task with each set of arguments, and yield the results as they come.

        With `gpu`, the tasks ask for a GPU resource, if any worker offers one.
        """
        if is_serverless():
            raise ServerNeededError
        gpu = gpu and self.has_gpu
        finished: SimpleQueue[Any] = SimpleQueue()
        with self._pool.submit(task, calls, gpu=gpu) as submitted:
            pending = {future.wrapped_future: future for future in submitted}
            for future in pending:
                future.add_done_callback(finished.put)
            while pending:
                if (done := _next(finished)) is not None:
                    yield _result(pending.pop(done))
                if pending:
                    while_waiting()
                    self._pool.tend(gpu=gpu, pending=len(pending))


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


def _pool(stack: ExitStack, workspace: Workspace, compute: Compute) -> Pool:
    if address := scheduler_address():
        return ExistingPool(stack, compute, address)
    if compute.slurm:
        folder = workspace.scratch / "slurm"
        return SlurmPool(stack, compute.slurm, jobs=compute.workers, folder=folder)
    return LocalPool(stack, compute)


def _next(finished: SimpleQueue[Any]) -> Any:
    with suppress(Empty):
        return finished.get(timeout=1)
    return None


def _result(future: Any) -> Any:
    try:
        return future.result()
    except distributed.KilledWorker as error:
        raise InputError(
            "Workers keep dying in one task, most likely for lack of memory. Lower `workers` or "
            "simclr.batch_size. On a cluster, give the workers more memory or wall time. "
            "Finished work is kept."
        ) from error

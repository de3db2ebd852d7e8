"""The interface that local processes, an existing cluster and SLURM jobs all offer to a run."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from prefect import Task

from features.settings import Precision


class Pool(Protocol):
    """Dask workers of one kind."""

    @property
    def has_gpu(self) -> bool: ...

    @property
    def count(self) -> int:
        """How many tasks can run at once."""

    @property
    def precision(self) -> Precision:
        """The precision that `auto` resolves to on the workers that will encode."""

    def threads(self, *, alone: bool) -> int | None:
        """Return one task's threads (all cores if `alone`). None leaves it to the worker."""

    def submit(
        self, task: Task[..., Any], calls: Sequence[dict[str, Any]], *, gpu: bool
    ) -> AbstractContextManager[list[Any]]:
        """Start the calls, and yield their Prefect futures. Leaving the block cancels the rest."""

    def tend(self, *, gpu: bool, pending: int) -> None:
        """Look after the workers while tasks are pending. Raise if these can never finish."""


def device_precision(device: str) -> Precision:
    """Return the native precision of this device, on the machine that runs the call."""
    from features.devices import choose_device, native_precision

    return native_precision(choose_device(device))

"""Decorators that declare this project's Prefect flows and tasks."""

import errno
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, wraps
from inspect import signature
from pathlib import PurePath
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, Task, task
from prefect.cache_policies import NO_CACHE
from prefect.filesystems import LocalFileSystem
from prefect.runtime import flow_run
from prefect.states import State

from flows.runtime.api import call_flow
from flows.runtime.serverless import is_serverless
from storage.errors import UnreachableError

P = ParamSpec("P")
R = TypeVar("R")

# Transient errors of a network file system or a busy host. A full disk is not transient.
_TRANSIENT = {errno.EAGAIN, errno.EBUSY, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ESTALE}


class _Nowhere(LocalFileSystem):
    """Result storage that keeps nothing.

    Even with results switched off, Prefect saves a failed flow's error, which may name a patient.
    """

    _block_type_name = "Nowhere"  # Prefect registers blocks by this name.
    _block_type_slug = "polyp-miv-nowhere"

    def write_path(self, *_: Any, **__: Any) -> Any:
        return ""

    async def awrite_path(self, *_: Any, **__: Any) -> Any:
        return ""


class _PipelineFlow(Flow[P, R]):
    """A flow that, called from Python, chooses its server as the commands do."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_serverless():
            return self.fn(*args, **kwargs)
        return call_flow(partial(super().__call__, *args, **kwargs))

    def with_options(self, **options: Any) -> "Flow[P, R]":
        changed = super().with_options(**{"result_storage": None} | options)
        changed.result_storage = changed.result_storage or _Nowhere()
        changed.__class__ = type(self)  # Prefect makes a plain flow.
        return changed


def pipeline_flow(function: Callable[P, R]) -> Flow[P, R]:
    """Declare a flow with a readable run name. The workspace holds all results, not Prefect."""
    flow = _PipelineFlow(function, flow_run_name=_run_name, persist_result=False)
    flow.result_storage = _Nowhere()  # Set here, since the constructor wants it saved on a server.
    return flow


def worker_task(function: Callable[P, R]) -> Task[P, R]:
    """Declare a task that is retried only after a transient error.

    It marks its `workspace` as in use, because a task can outlive a run that is killed.
    """

    @wraps(function)
    def marking(*args: P.args, **kwargs: P.kwargs) -> R:
        workspace = signature(function).bind(*args, **kwargs).arguments.get("workspace")
        with workspace.in_use() if workspace else nullcontext():
            return function(*args, **kwargs)

    return task(
        cache_policy=NO_CACHE,
        persist_result=False,
        task_run_name="{label}",
        retries=2,
        retry_delay_seconds=[1, 10],
        retry_condition_fn=_is_transient,
    )(marking)


def artifact_key(kind: str, name: str) -> str:
    """Return a valid Prefect artifact key: only lower-case letters, digits and dashes."""
    return re.sub("[^a-z0-9]+", "-", f"{kind}-{name}".lower()).strip("-")


def _is_transient(_task: Any, _run: Any, state: State[Any]) -> bool:
    error = state.data
    if isinstance(error, ConnectionError | TimeoutError | UnreachableError):
        return True
    return isinstance(error, OSError) and error.errno in _TRANSIENT


def _run_name() -> str:
    given = flow_run.parameters
    subject = given.get("cohort") or given.get("detections") or given.get("workspace") or ""
    words = [flow_run.flow_name, given.get("name") or given.get("preset")]
    words.append("/".join(PurePath(subject).parts[-2:]))
    return " · ".join(str(word) for word in words if word)

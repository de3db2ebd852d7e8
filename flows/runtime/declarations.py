"""Declaring a Prefect flow, and what Prefect records of its runs. No record names a patient."""

import logging
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.exceptions import CancelledRun
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed

from flows.runtime.masking import MASK, masked, masked_error
from flows.runtime.progress import ON_WORKER, Listener, heard_by, listener, on_terminal, tell
from flows.runtime.server.named import VARIABLE, named_server, shown, using_server
from storage.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")

# These stand for many patients. The path of `detections` or `out` may be named for one.
_HARMLESS_PARAMETERS = ("cohort", "config", "workspace", "name", "matcher")


class _Flow(Flow[P, R]):
    """A flow that is a plain call when no server is named.

    Prefect would send the parameters to the server of the user's profile, or else start one, which
    takes about 15 CPU-seconds and shows them to any local user.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_recorded():
            return super().__call__(*args, **kwargs)
        if url := named_server():
            tell(f"Recording the run on the Prefect server at {shown(url)}.")
            with using_server(url):
                return super().__call__(*args, **kwargs)
        if kwargs.keys() & {"return_state", "wait_for"}:
            raise InputError(f"`return_state` and `wait_for` need a server. Set {VARIABLE}.")
        with on_terminal():
            return self.fn(*args, **kwargs)


def flow(function: Callable[P, R]) -> Flow[P, R]:
    """Prefect's `@flow`, with records that name no patient. The workspace holds the results."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> Any:
        context = FlowRunContext.get()
        if context and context.flow and context.flow.fn is run:
            return _record(lambda: function(*args, **kwargs))
        return function(*args, **kwargs)

    return _Flow(run, flow_run_name=_run_name, persist_result=False)


def is_recorded() -> bool:
    """Tell whether this code is part of a flow's run on a Prefect server."""
    return isinstance(listener.get(), _Recorder)


def attach(key: str, content: str | Sequence[dict[str, Any]], description: str) -> None:
    """Attach Markdown or a table to a recorded run. It must name no patient."""
    if not is_recorded():
        return
    key = re.sub("[^a-z0-9]+", "-", key.lower()).strip("-")  # All that Prefect allows.
    if isinstance(content, str):
        create_markdown_artifact(content, key, description)
    else:
        create_table_artifact(list(content), key, description)


def cancel_if_scheduled(reason: str) -> None:
    """End this run as cancelled if a schedule started it, so that such runs do not pile up.

    A concurrency limit would do so too, but its slot stays taken if the server is killed in a run.
    """
    context = FlowRunContext.get()
    if is_recorded() and context and context.flow_run and context.flow_run.auto_scheduled:
        raise CancelledRun(reason)


class _TaskFailedError(Exception):
    """Stands for a task's error in Prefect's records."""


class _Recorder(Listener):
    """Gives a run's messages and tasks to Prefect, so that no worker has to reach the server."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        given = [parameters.get(name) for name in _HARMLESS_PARAMETERS]
        texts = [str(value) for value in given if value and isinstance(value, str | Path)]
        self._harmless = {*texts, *(str(Path(text).absolute()) for text in texts)}
        self._log = get_run_logger()

    def hear(self, level: int, message: str) -> None:
        self._log.log(level, "%s", message if level <= logging.INFO else self._masked(message))

    def follow(self, name: str, label: str, wait: Callable[[], R]) -> R:
        errors: list[Exception] = []

        @task(name=name, task_run_name=lambda: label, cache_policy=NO_CACHE, persist_result=False)
        def waiting() -> R:
            try:
                return wait()
            except Exception as error:  # noqa: BLE001  It is raised below.
                errors.append(error)
            raise _TaskFailedError(self._describe(errors[0]))

        try:
            return waiting()
        except _TaskFailedError:
            pass
        raise errors[0]

    def report(self, error: Exception) -> str:
        """Log an error, with its traceback if it is unexpected. Return its first line."""
        text = self._describe(error)
        if not isinstance(error, InputError | OSError):
            notes = getattr(error, "__notes__", [])
            on_worker = [note for note in notes if note.startswith(ON_WORKER)]
            text += "\n" + "".join([*traceback.format_tb(error.__traceback__), *on_worker])
        if MASK in text:
            text += "\nWhat may name a patient is masked. `miv` in a terminal prints it all."
        self._log.error("%s", text)
        return text.partition("\n")[0]

    def _describe(self, error: Exception) -> str:
        return masked_error(error, harmless=self._harmless)

    def _masked(self, message: str) -> str:
        return masked(message, harmless=self._harmless)


def _record(call: Callable[[], Any]) -> Any:
    recorder = _Recorder(flow_run.parameters)
    try:
        with heard_by(recorder):
            return call()
    except CancelledRun as cancelled:
        return Cancelled(message=str(cancelled))
    except Exception as error:  # noqa: BLE001  Prefect raises the state's error in the caller.
        # Raised here, it would be logged as it is, and pickled into ~/.prefect.
        return Failed(message=recorder.report(error), data=error)


def _run_name() -> str:
    given = flow_run.parameters
    subject = "/".join(Path(given.get("cohort") or given.get("workspace") or "").parts[-2:])
    words = [flow_run.flow_name, given.get("name") or given.get("preset"), subject]
    return " · ".join(str(word) for word in words if word)

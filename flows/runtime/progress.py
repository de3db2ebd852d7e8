"""Progress messages and bars, for Prefect's log and, on the command line, the terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn
from rich.text import Text

terminal = Console(stderr=True, quiet=True, soft_wrap=True, markup=False, highlight=False)
"""The console for progress output. It is silent until the command line enables it."""

_forward: ContextVar[Callable[[str], None] | None] = ContextVar("forward", default=None)
_said: ContextVar[set[str] | None] = ContextVar("said", default=None)


def tell(message: str) -> None:
    """Log and print a progress message."""
    _log(logging.INFO, message)
    _print(Text(message))


def warn(message: str) -> None:
    """Log and print a warning."""
    _log(logging.WARNING, message)
    _print(Text(f"Warning: {message}", style="yellow"))


@contextmanager
def saying_once() -> Iterator[None]:
    """Print each message only the first time, however many stages or attempts give it."""
    token = _said.set(set())
    try:
        yield
    finally:
        _said.reset(token)


@contextmanager
def forwarding(send: Callable[[str], None]) -> Iterator[None]:
    """Give messages to `send` instead of Prefect's log, as a worker on another machine must."""
    token = _forward.set(send)
    try:
        yield
    finally:
        _forward.reset(token)


@dataclass(frozen=True)
class Bar:
    """A handle for updating one progress bar."""

    _progress: Progress
    _row: TaskID

    def advance(self, done: int) -> None:
        self._progress.advance(self._row, done)

    def move_to(self, done: int) -> None:
        self._progress.update(self._row, completed=done)


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Bar]:
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=terminal, disable=terminal.quiet, refresh_per_second=2) as bar:
        yield Bar(bar, bar.add_task(label, total=total))


def _print(text: Text) -> None:
    said = _said.get()
    if said is None or text.plain not in said:
        terminal.print(text)
    if said is not None:
        said.add(text.plain)


def _log(level: int, message: str) -> None:
    if send := _forward.get():
        send(message)
    elif "prefect" in sys.modules:  # Without it there is no run, and it takes a second to import.
        from prefect.context import FlowRunContext
        from prefect.logging import get_run_logger

        if FlowRunContext.get():
            get_run_logger().log(level, "%s", message)

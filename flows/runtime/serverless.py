"""Running flows as plain functions, for as long as they need no worker.

A private Prefect server takes seconds to start, and its records end with the command. So a command
that may find all its work done first tries without one.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

R = TypeVar("R")

_is_trying: ContextVar[bool] = ContextVar("serverless", default=False)


class ServerNeededError(Exception):
    """There is work for a worker. Nothing is half done, so the flow can simply be called again."""


def without_server(call: Callable[[], R]) -> R:
    """Call flows with no server. Raises `ServerNeededError` as soon as one has a task to run."""
    token = _is_trying.set(True)
    try:
        return call()
    finally:
        _is_trying.reset(token)


def is_serverless() -> bool:
    return _is_trying.get()

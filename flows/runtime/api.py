"""Choosing the Prefect server: the one that the user names, or a private one on loopback.

Run records hold patient ids. So a server that only a Prefect profile or settings file names, as it
may for the user's other work, is never used.
"""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context, ContextVar
from functools import cache
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx
import prefect.context
from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext, get_settings_context
from prefect.logging import get_logger
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_KEY,
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    temporary_settings,
)

from flows.runtime.progress import tell, terminal, warn
from flows.runtime.proxies import bypass_proxy
from flows.runtime.server.private import PrivateServer, Service, private_server
from storage.errors import InputError

R = TypeVar("R")

_VARIABLE = "PREFECT_API_URL"
_in_use: ContextVar[str | None] = ContextVar("prefect_server", default=None)


@contextmanager
def prefect_api(
    *, service: Service | None = None, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[str]:
    """Say which server is used, and yield its address. `meanwhile` runs while a server starts."""
    if url := chosen_server():
        tell(f"Using the Prefect server at {shown(url)}{_by_way_of(url)}.")
        with using_chosen(url):
            yield url
        return
    _mention_unused()
    kept = f"in {service.workspace.runs}" if service else "only until this command ends"
    tell(f"Using a private Prefect server, whose records are kept {kept}.")
    with private_server(service, meanwhile) as server, _using_private(server):
        yield server.url


def call_flow(call: Callable[[], R]) -> R:
    """Call a flow from Python, on the same server as a command would."""
    configured = get_settings_context().settings.api.url
    if configured and configured == _in_use.get():
        return call()
    if url := chosen_server():
        with using_chosen(url):
            return call()

    def privately() -> R:
        with _using_private(_lasting_server()):
            return call()

    _mention_unused()
    # A flow of the user's may be running on the other server. This one must not be its subflow.
    return Context().run(privately) if FlowRunContext.get() else privately()


def chosen_server() -> str | None:
    """Return the address that the environment or the calling program has set, if any."""
    context = get_settings_context()
    url, chosen = context.settings.api.url, os.environ.get(_VARIABLE) or None
    if url and url in (chosen, _in_use.get()):
        return url
    # The global context holds what Prefect read from its files when it was imported.
    at_import = prefect.context.GLOBAL_SETTINGS_CONTEXT.settings.api.url
    return (
        chosen
        if url in (None, "", at_import, context.profile.settings.get(PREFECT_API_URL))
        else url
    )


@contextmanager
def using_chosen(url: str) -> Iterator[None]:
    """Use this server, or raise if it cannot be reached or refuses the login."""
    bypass_proxy(url)
    with temporary_settings({PREFECT_API_URL: url}), ExitStack() as stack:
        _greet(url)
        stack.callback(_in_use.reset, _in_use.set(url))
        yield


def shown(url: str) -> str:
    """Return an address without the user and password that it may hold."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


@contextmanager
def _using_private(server: PrivateServer) -> Iterator[None]:
    bypass_proxy()
    _flush()
    login = {PREFECT_API_AUTH_STRING: server.login or "", PREFECT_API_KEY: ""}
    with temporary_settings({PREFECT_API_URL: server.url, **login}), ExitStack() as stack:
        stack.callback(_in_use.reset, _in_use.set(server.url))
        stack.callback(_flush)
        yield


@cache
def _lasting_server() -> PrivateServer:
    """Start one server for all the flows that this process calls."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(private_server())


def _mention_unused() -> None:
    if url := get_settings_context().settings.api.url:
        (get_logger("miv").warning if terminal.quiet else warn)(
            f"A Prefect profile or settings file names the server {shown(url)}. It is not used, "
            f"because run records hold patient ids. To use it, set {_VARIABLE} in the environment."
        )


def _by_way_of(url: str) -> str:
    bypass_proxy(url)
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return ""
    return f", through the proxy {shown(proxy if '//' in proxy else f'http://{proxy}')}"


def _greet(url: str) -> None:
    where, instead = shown(url), f"or unset {_VARIABLE} to work without one."
    try:
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
            client = get_client({"timeout": 10}, sync_client=True)
            with client:
                client.hello().json()
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise InputError(
                f"The Prefect server at {where} refuses the login ({status}). Set "
                f"PREFECT_API_AUTH_STRING, or for Prefect Cloud PREFECT_API_KEY, {instead}"
            ) from None
        raise InputError(
            f"The Prefect server at {where}{_by_way_of(url)} answers with error {status}. Check "
            f"the server, and that its address ends in /api, {instead}"
        ) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InputError(
            f"Cannot reach the Prefect server at {where}{_by_way_of(url)} ({error}). Start it, "
            f"{instead}"
        ) from None
    except ValueError:
        raise InputError(
            f"{where} is not a Prefect API, whose address ends in /api. Correct it, {instead}"
        ) from None


def _flush() -> None:
    """Send Prefect's queued logs and events, and close its connections to the last server."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=5)
    EventsWorker.drain_all(timeout=5)

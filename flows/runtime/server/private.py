"""Starting a private Prefect server on loopback, which shares nothing with the user's own."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import httpx
from prefect.settings import get_current_settings

from storage.errors import InputError
from storage.files.layout import Workspace

_START_SECONDS = 180
_LOG_LINES = 15


@dataclass(frozen=True)
class Service:
    """Asks for the full server, with its scheduler and web UI, and its history in a workspace."""

    port: int
    workspace: Workspace


@dataclass(frozen=True)
class PrivateServer:
    """A running server's address, and its `user:password` if it has one."""

    url: str
    login: str | None


@contextmanager
def private_server(
    service: Service | None = None, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[PrivateServer]:
    """Run a server until the block ends. `meanwhile` runs while it starts."""
    port = _free_port(service.port if service else 0)
    if service:
        chosen = get_current_settings().server.api.auth_string
        login = chosen.get_secret_value() if chosen else None
    else:  # Other users of this machine can reach loopback too.
        login = f"miv:{secrets.token_urlsafe()}"
    server = PrivateServer(f"http://127.0.0.1:{port}/api", login)
    settings = {
        "PREFECT_API_URL": server.url,
        "PREFECT_UI_API_URL": server.url,
        "PREFECT_UI_ENABLED": str(service is not None),
        **({"PREFECT_SERVER_API_AUTH_STRING": login} if login else {}),
    }
    # -P keeps a flows.py in the working folder from hiding this package.
    command = [sys.executable, "-P", "-m", "flows.runtime.server.process", str(port)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(  # Leaving the block closes the pipe, and waits.
            [*command, *([str(service.workspace.root)] if service else [])],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # It outlives a killed command, to delete its database.
        ) as process,
    ):
        meanwhile()
        _await_start(process, server.url, log)
        yield server


def _free_port(port: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port} ({error.strerror}). Pass another --port, or set "
            "PREFECT_API_URL if a Prefect server runs there."
        ) from None


def _await_start(process: subprocess.Popen[bytes], url: str, log: IO[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(timeout=5, trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            try:
                client.get(f"{url}/health")
            except httpx.HTTPError:
                time.sleep(0.1)
            else:
                return
    log.seek(0)
    output = "\n".join(log.read().decode(errors="replace").splitlines()[-_LOG_LINES:])
    silence = (
        f"It gave no answer in {_START_SECONDS} seconds."
        if process.returncode is None
        else f"It ended with status {process.returncode}, and wrote nothing."
    )
    raise InputError(
        f"Prefect's server did not start.\n{output or silence}\nIt needs room on a local disk in "
        f"{tempfile.gettempdir()}, which TMPDIR changes. Or set PREFECT_API_URL to another server."
    )

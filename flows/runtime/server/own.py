"""The Prefect server of `miv serve`. It runs in a thread, so it cannot outlive the command.

`prefect server start` would be a second process to watch, which systemd stops before the runs.
"""

import secrets
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any

import uvicorn
from prefect import settings
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from sqlalchemy import URL

from storage.errors import InputError
from storage.files.access import close_if_public, make_file, make_folder

_STOP_SECONDS = 5


def login_file(folder: Path) -> Path:
    """Return a file for the login that only its owner can read: in `folder`, or else at home."""
    for file in (folder / "login", Path.home() / ".config/polyp-miv/login"):
        make_folder(file.parent)
        file.touch(mode=0o600)
        with suppress(OSError):  # Some shares and removable disks have no permissions.
            file.chmod(0o600)
        if not file.stat().st_mode & 0o077:
            return file
        file.unlink()
    raise InputError(
        f"Cannot store the login privately: neither {folder} nor your home folder has file "
        "permissions. Use a workspace on another disk."
    )


def stored_login(file: Path, chosen: str | None) -> str:
    """Return the `user:password` to ask for: the `chosen` one, or the file's, or a new one."""
    login = chosen or file.read_text().strip() or f"miv:{secrets.token_urlsafe()}"
    file.write_text(f"{login}\n")
    return login


@contextmanager
def own_server(database: Path, *, port: int, login: str) -> Iterator[str]:
    """Serve Prefect's API and web UI on loopback, and yield the API's address."""
    make_file(database)  # SQLite gives its other files the same permissions.
    close_if_public(database)
    with _listening(port) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/api"
        changed: dict[Any, Any] = {
            settings.PREFECT_SERVER_DATABASE_CONNECTION_URL: _database_url(database),
            settings.PREFECT_SERVER_API_AUTH_STRING: login,
            settings.PREFECT_SERVER_ANALYTICS_ENABLED: False,
            settings.PREFECT_SERVER_REGISTER_BLOCKS_ON_START: False,
            settings.PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION: False,
            # Without these two, `prefect deployment run --watch` does not say why a run failed.
            settings.PREFECT_SERVER_LOGS_STREAM_OUT_ENABLED: True,
            settings.PREFECT_SERVER_LOGS_STREAM_PUBLISHING_ENABLED: True,
            # A deleted run leaves its artifacts behind, as orphans.
            settings.PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: "events,orphans",
            settings.PREFECT_UI_API_URL: url,
        }
        with settings.temporary_settings(changed):
            from prefect.server.api.server import create_app

            config = uvicorn.Config(
                create_app(), log_config=None, timeout_graceful_shutdown=_STOP_SECONDS
            )
            server = uvicorn.Server(config)
            thread = threading.Thread(
                target=copy_context().run, args=(server.run, [listening]), daemon=True
            )
        import_path = [*sys.path]
        thread.start()
        while not server.started:
            if not thread.is_alive():
                raise InputError(
                    f"Prefect's server did not start. If its history, {database}, is damaged, "
                    "remove that file. Studies and results do not depend on it."
                )
            time.sleep(0.1)
        # The migrations add the working folder, where a flows.py would hide this package from runs.
        sys.path[:] = import_path
        try:
            yield url
        finally:
            APILogWorker.drain_all(timeout=_STOP_SECONDS)
            EventsWorker.drain_all(timeout=_STOP_SECONDS)
            server.should_exit = True
            thread.join(2 * _STOP_SECONDS)


def _database_url(database: Path) -> str:
    # With unix-excl, SQLite takes one lock and needs no shared memory, which network shares lack.
    options = {"vfs": "unix-excl", "uri": "true"}
    return str(URL.create("sqlite+aiosqlite", database=database.as_uri(), query=options))


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port} ({error.strerror}). Pass another --port, or set "
            "PREFECT_API_URL if a Prefect server runs there."
        ) from None

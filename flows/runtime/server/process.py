"""The process of the private Prefect server. It ends with its parent, even if that is killed.

Usage: python -P -m flows.runtime.server.process PORT [WORKSPACE]

The database lies in a temporary folder, because SQLite cannot work on a network share, and is
deleted at the end. With a WORKSPACE this is the full server, with its scheduler and web UI, and a
copy of the database is kept in the workspace for the next start.
"""

import asyncio
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
import threading
import traceback
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from importlib.metadata import version
from pathlib import Path

from flows.runtime.collector import collect_rarely
from storage.errors import InputError
from storage.files.atomic import replacing_file
from storage.files.layout import Workspace
from storage.files.locks import is_locked, locked

_PREFIX, _DATABASE, _LOCK = "miv-server-", "prefect.db", "server.lock"
_SAVE_SECONDS = 600


def remove_abandoned_databases() -> None:
    """Delete the folders of private servers that were killed before they could do so."""
    for database in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_DATABASE}"):
        with suppress(OSError):  # Another user's, or another process is deleting it.
            if not is_locked(database.with_name(_LOCK)):
                shutil.rmtree(database.parent)


def main(port: int, workspace: Workspace | None) -> None:
    """Serve Prefect's API on loopback until the parent process ends."""
    # systemd signals every process of a service, but the parent needs its server to stop cleanly.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    remove_abandoned_databases()
    with ExitStack() as stack:
        home = Path(tempfile.mkdtemp(prefix=_PREFIX))
        stack.callback(shutil.rmtree, home, ignore_errors=True)
        stack.enter_context(locked(home / _LOCK))
        if workspace:
            stack.enter_context(workspace.in_use("service"))
        history = workspace.runs / _DATABASE if workspace else None
        _isolate(home)
        # Outside the main thread, uvicorn leaves the signals alone.
        threads, started = ThreadPoolExecutor(2), threading.Event()
        serving: Future[object] = threads.submit(_serve, port, home / _DATABASE, history, started)
        # The parent holds the pipe's other end, and never writes.
        parent: Future[object] = threads.submit(os.read, sys.stdin.fileno(), 1)
        while not (serving.done() or parent.done()):
            wait([serving, parent], _SAVE_SECONDS, FIRST_COMPLETED)
            if history and started.is_set():
                _save(home / _DATABASE, history)
        # With SystemExit, uvicorn has already said why.
        if serving.done() and isinstance(error := serving.exception(), Exception):
            traceback.print_exception(error)


def _isolate(home: Path) -> None:
    """Keep Prefect from reading the user's profiles and settings files, and from their database."""
    os.chdir(home)
    for name in [*os.environ]:
        if name.startswith("PREFECT_") and ("DATABASE" in name or "PROFILE" in name):
            del os.environ[name]
    os.environ |= {
        "PREFECT_HOME": str(home),
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR",  # The command line has silenced it.
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }


def _serve(port: int, database: Path, history: Path | None, started: threading.Event) -> None:
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface

    # Creating Prefect's tables takes seconds, so an empty database is cached.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    empty = cache / "polyp-miv" / f"empty-prefect-{version('prefect')}.db"
    has_history = history is not None and _restore(history, database)
    if has_history or not _restore(empty, database):
        asyncio.run(provide_database_interface().create_db())
        if not has_history:
            _save(database, empty)
    app = create_app(ephemeral=history is None, final=True)
    started.set()
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


def _restore(saved: Path, database: Path) -> bool:
    """Copy a saved database into place. Return False if it is missing or damaged."""
    with suppress(OSError, sqlite3.DatabaseError):
        shutil.copyfile(saved, database)
        with closing(sqlite3.connect(database)) as opened:
            opened.execute("SELECT * FROM alembic_version")
            if opened.execute("PRAGMA quick_check").fetchone() == ("ok",):
                return True
    database.unlink(missing_ok=True)
    return False


def _save(database: Path, saved: Path) -> None:
    # By way of a local copy, since SQLite must not open a file on a network share.
    copy = database.with_name("copy.db")
    try:
        with closing(sqlite3.connect(database)) as live, closing(sqlite3.connect(copy)) as still:
            live.backup(still)
        with replacing_file(saved) as draft:
            shutil.copyfile(copy, draft)
    except (OSError, sqlite3.Error) as error:
        print(f"Cannot save {saved}: {error}", file=sys.stderr)


if __name__ == "__main__":
    collect_rarely()
    try:
        main(int(sys.argv[1]), Workspace(Path(sys.argv[2])) if sys.argv[2:] else None)
    except (InputError, OSError) as error:
        print(error, file=sys.stderr)
    finally:
        sys.stderr.flush()
        os._exit(0)  # The server's threads would keep the process alive.

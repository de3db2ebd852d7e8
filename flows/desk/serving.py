"""Running the server on loopback, and opening a browser on it."""

import errno
import html
import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from flows.desk.routes import review_app
from miv.clinic.cases.result import Result
from storage.errors import InputError

_HOST = "127.0.0.1"


@dataclass(frozen=True)
class ReviewServer:
    """It listens from the start, so its address works at once. `run` answers."""

    address: str
    """With the token."""
    _server: uvicorn.Server
    _socket: socket.socket

    @classmethod
    def listen(cls, result: Result, port: int) -> "ReviewServer":
        """Take this port, or with 0 any free one."""
        token = secrets.token_hex(24)
        config = uvicorn.Config(
            review_app(result, token),
            ws="none",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            log_config=None,
            access_log=False,  # Addresses hold readers' names, and the token.
        )
        try:
            listening = socket.create_server((_HOST, port))
        except OSError as error:
            is_taken = error.errno == errno.EADDRINUSE
            why = "is in use, perhaps by another `miv review`" if is_taken else "is not allowed"
            raise InputError(f"Port {port} {why}. Give another with --port.") from None
        # Without this, each reply waits 40 ms for the browser to acknowledge its headers.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"http://{_HOST}:{listening.getsockname()[1]}/?token={token}"
        return cls(address, uvicorn.Server(config), listening)

    def run(self) -> None:
        """Serve until Ctrl+C, or until `stop` is called. Saves that are under way are finished."""
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


@contextmanager
def browser_at(address: str) -> Iterator[None]:
    """Open a browser by way of a private file, since other users can read its command line."""
    with tempfile.NamedTemporaryFile("w", prefix="miv-review-", suffix=".html") as file:
        file.write(f'<meta http-equiv="refresh" content="0;url={html.escape(address)}">')
        file.flush()
        # A text browser would not return.
        threading.Thread(
            target=webbrowser.open, args=[Path(file.name).as_uri()], daemon=True
        ).start()
        yield

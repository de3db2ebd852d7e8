"""An HTTP server on loopback that stands in for a proxy, a webhook, or someone else's server."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def listener(status=502, headers=()):
    """Yield the server's address, and the list of the requests' first lines and bodies."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            heard.append((self.requestline, body))
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()

        do_GET = do_HEAD = do_POST = do_PATCH = do_CONNECT = answer  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", heard
        server.shutdown()


def hospital_surroundings(folder, address):
    """Set `folder` up as a Prefect user's behind a proxy. Return the variables that go with it.

    Both the proxy and the server of the user's profile are at `address`.
    """
    (folder / "flows.py").write_text("raise SystemExit('This is the wrong flows.')")
    for name in ("prefect", "tmp"):
        (folder / name).mkdir()
    (folder / "prefect/profiles.toml").write_text(
        f'active = "work"\n[profiles.work]\nPREFECT_API_URL = "{address}/api"\n'
        f'PREFECT_SERVER_DATABASE_CONNECTION_URL = "sqlite+aiosqlite:///{folder}/prefect/work.db"\n'
    )
    proxies = dict.fromkeys(["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"], address)
    return proxies | {
        "NO_PROXY": "example.org",
        "no_proxy": "example.org",
        "PREFECT_HOME": str(folder / "prefect"),
        "TMPDIR": str(folder / "tmp"),
    }

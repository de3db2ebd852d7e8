"""`miv review` for tests: in a thread, which is quick, or as the command, which can be killed."""

import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx

from flows.desk.serving import ReviewServer
from miv.clinic.cases.result import Result


@contextmanager
def serving(folder, port=0):
    """Serve a result from this process, and yield the address with its token."""
    server = ReviewServer.listen(Result.open(folder), port)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield server.address
    finally:
        server.stop()
        thread.join()


@contextmanager
def review_command(folder, port=0):
    """Run `miv review`, and yield its process and its address. It is killed at the end."""
    command = [Path(sys.executable).with_name("miv"), "review", folder, "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*command, "--port", str(port)], **pipes) as process:
        try:
            found = next(filter(None, (re.search(r"http://\S+", line) for line in process.stdout)))
            yield process, found[0]
        finally:
            process.kill()


def port_of(address):
    return httpx.URL(address).port


@contextmanager
def client_of(address):
    """Yield an HTTP client that has the server's cookie."""
    root = address.partition("?")[0]
    with httpx.Client(base_url=root, trust_env=False, verify=False, timeout=60) as client:
        client.get(address).raise_for_status()
        yield client

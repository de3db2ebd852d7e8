"""Which Prefect server is used. test_faults.py and test_service.py check it for whole commands."""

import os
import socket
import subprocess
import sys

import httpx
import pytest
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

from flows.runtime.proxies import bypass_proxy
from flows.runtime.server import private
from storage import InputError
from tests.flows.runtime.listener import hospital_surroundings, listener

SCRIPT = """
from flows.runtime.declarations import pipeline_flow
from flows.runtime.progress import warn

def count():
    from prefect.artifacts import create_table_artifact
    create_table_artifact([{"patient_id": "secret"}], "counts")
    warn("Patient secret has a blank frame.")

pipeline_flow(count)()
pipeline_flow(count).with_options(name="again")()
"""


def test_a_flow_called_from_python_sends_nothing_to_a_profiles_server_or_a_proxy(tmp_path):
    with listener() as (address, heard):
        environment = os.environ | hospital_surroundings(tmp_path, address)
        ended = subprocess.run(
            [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
        )
    assert (ended.returncode, heard) == (0, []), ended.stderr
    assert f"names the server {address}/api. It is not used" in ended.stderr
    assert [path.name for path in tmp_path.glob("*/*")] == ["profiles.toml"]


def test_the_server_is_named_and_a_refused_login_gets_a_message(miv, api, tiny):
    assert httpx.post(f"{api}/logs/filter").status_code == 401  # Other users of this machine.
    with temporary_settings({PREFECT_API_AUTH_STRING: "miv:wrong"}):
        output = miv("run", *tiny.arguments, status=2)
    assert f"Using the Prefect server at {api}." in output
    assert "refuses the login (401). Set PREFECT_API_AUTH_STRING" in output


def test_an_address_that_is_no_prefect_api_gets_a_message_without_its_password(miv, tiny):
    with (
        listener(404) as (address, _),
        temporary_settings({PREFECT_API_URL: address.replace("//", "//me:secret@")}),
    ):
        output = miv("run", *tiny.arguments, status=2)
    assert "its address ends in /api" in output
    assert "secret" not in output


def test_a_server_that_cannot_start_says_why(monkeypatch):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        monkeypatch.setattr(private, "_free_port", lambda _: taken.getsockname()[1])
        with pytest.raises(InputError, match="address already in use"), private.private_server():
            pass


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"NO_PROXY": "a.org"}, "a.org,localhost,127.0.0.1,::1,127.0.0.2"),
        ({"no_proxy": "b.org, localhost"}, "b.org,localhost,127.0.0.1,::1,127.0.0.2"),
        ({"no_proxy": "*"}, "*"),
    ],
)
def test_loopback_is_added_to_the_hosts_that_bypass_a_proxy(monkeypatch, before, after):
    monkeypatch.setattr(os, "environ", before | {"ALL_PROXY": "http://127.0.0.1:1"})
    bypass_proxy("http://127.0.0.2:4200/api", "http://prefect.example.org/api")
    assert os.environ["no_proxy"] == after

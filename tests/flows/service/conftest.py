"""One `miv serve`, with a server of its own, for all tests here. The last one stops it.

It runs behind a proxy, for a user whose Prefect profile names another server, beside a flows.py.
"""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import psutil
import pytest
from prefect.client.base import PrefectHttpxSyncClient
from prefect.settings import PREFECT_API_AUTH_STRING, temporary_settings

from benchmarks.faults.victims import write_tiny_encoder
from flows.steps.intake.request import IntakeRequest
from flows.steps.intake.running import take_in
from tests.flows.runtime.listener import hospital_surroundings, listener

BIN = Path(sys.executable).parent


class Service:
    def __init__(self, site, scheduler, elsewhere):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.site, self.url = site, f"http://127.0.0.1:{port}/api"
        self.environment = (
            os.environ
            | hospital_surroundings(site.folder, elsewhere)
            | {
                "MIV_DASK_SCHEDULER": scheduler,
                "PREFECT_RUNNER_POLL_FREQUENCY": "1",
                "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
                "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
                "PREFECT_UI_ENABLED": "false",
            }
        )
        self.cron = f"0 {(time.gmtime().tm_hour + 12) % 24} * * *"  # Not during the tests.
        options = ["--workspace", site.workspace, "--port", str(port), "--cron", self.cron]
        self.inbox, self.result = site.folder / "inbox", site.folder / "result"
        self.inbox.mkdir()
        take_in(IntakeRequest.of(self.inbox, self.result))  # So no minute has work unasked.
        options += ["--inbox", self.inbox, "--result", self.result, "--settle", "0"]
        with (site.folder / "serve.log").open("w") as log:
            self.process = psutil.Popen(
                [BIN / "miv", "serve", *options],
                env=self.environment,
                cwd=site.folder,
                stdout=log,
                stderr=log,
            )

    @cached_property
    def login(self):
        return (self.site.workspace / "runs/login").read_text().strip()

    @cached_property
    def api(self):
        """Prefect's own client, which tries again when the server says that it is busy."""
        auth = tuple(self.login.split(":"))
        return PrefectHttpxSyncClient(base_url=self.url, auth=auth, timeout=60, trust_env=False)

    def until(self, condition):
        deadline = time.monotonic() + 240
        while not (found := condition()):
            assert self.process.poll() is None, self.output()
            assert time.monotonic() < deadline, self.output()
            time.sleep(0.3)
        return found

    def stop(self):
        """Send SIGTERM to every process at once, as systemd does. Return the exit status."""
        family = [self.process, *self.process.children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGTERM)
        _, alive = psutil.wait_procs(family, timeout=90)
        alive = [process for process in alive if process.status() != "zombie"]
        for process in alive:
            process.kill()
        assert alive == [], self.output()
        return self.process.wait()

    def output(self):
        return (self.site.folder / "serve.log").read_text()

    def list(self, kind, **filters):
        return self.api.post(f"/{kind}/filter", json=filters).json()

    def run(self, deployment, **parameters):
        """Start a run from a shell, with the line that the service has printed."""
        (export,) = re.findall("export PREFECT_API_URL=.*", self.output())
        command = [str(BIN / "prefect"), "deployment", "run", deployment]
        command += ["--watch", "--watch-interval=1"]
        command += [f"--param={name}={value}" for name, value in parameters.items()]
        return subprocess.run(
            ["sh", "-c", f"{export}; {shlex.join(command)}"],
            env=self.environment | {"no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
            timeout=400,
        )

    def deployment(self, entrypoint):
        (found,) = (d for d in self.list("deployments") if d["entrypoint"] == entrypoint)
        return found

    def start(self, entrypoint, **parameters):
        """Like `run`, without the seconds that Prefect's command line takes to start."""
        where = f"/deployments/{self.deployment(entrypoint)['id']}/create_flow_run"
        return self.api.post(where, json={"parameters": parameters}).json()["id"]

    def runs(self, flow, state):
        own, states = {"name": {"any_": [flow]}}, {"state": {"type": {"any_": [state]}}}
        return self.list("flow_runs", flows=own, flow_runs=states, sort="EXPECTED_START_TIME_DESC")

    def make_due(self, flow):
        """Bring the schedule's most distant run forward to now."""
        scheduled = self.until(lambda: self.runs(flow, "SCHEDULED"))[0]
        # Automations wait 15 minutes for the event of so recent a state, which the scheduler omits.
        event = {"id": scheduled["state_id"], "event": "made", "occurred": str(datetime.now(UTC))}
        self.api.post("/events", json=[event | {"resource": {"prefect.resource.id": "schedule"}}])
        run = scheduled["id"]
        now = {"type": "SCHEDULED", "state_details": {"scheduled_time": str(datetime.now(UTC))}}
        self.api.post(f"/flow_runs/{run}/set_state", json={"state": now, "force": True})
        return run

    def bring_forward(self, flow):
        """Like `make_due`, and return how the run ends."""
        run = self.make_due(flow)
        self.until(lambda: self.state(run) not in {"SCHEDULED", "PENDING", "RUNNING"})
        return self.state(run)

    def state(self, run):
        found = self.list("flow_runs", flow_runs={"id": {"any_": [run]}})
        return found[0]["state_type"] if found else "deleted"

    def log(self):
        newest = self.list("logs", sort="TIMESTAMP_DESC", limit=100)
        return "\n".join(line["message"] for line in newest)


@pytest.fixture(scope="session")
def elsewhere():
    with listener() as made:
        yield made


@pytest.fixture(scope="session")
def service(new_site, cluster, elsewhere):
    site = new_site()
    site.configure(features=[write_tiny_encoder(site.folder)], grid={"poolings": ["mean"]})
    site.workspace = site.folder / "work space #1 %41?"
    site.study = site.workspace / "studies/quick"
    served = Service(site, cluster.scheduler_address, elsewhere[0])
    try:
        served.until(lambda: "prefect deployment run" in served.output())
        yield served
        served.api.close()
    finally:
        if served.process.poll() is None:
            served.stop()


@pytest.fixture
def named(service, services, monkeypatch):
    """The service, as the server that this process names."""
    monkeypatch.setenv("PREFECT_API_URL", service.url)
    with temporary_settings({PREFECT_API_AUTH_STRING: service.login}):
        yield service

"""`miv serve` with a server of its own, driven by Prefect's command line and by its schedule.

It runs behind a proxy, for a user whose Prefect profile names another server, beside a flows.py.
The tests share one service, and the last one stops it.
"""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from prefect.client.base import PrefectHttpxSyncClient
from safetensors.numpy import load_file, save_file

from benchmarks.faults.victims import write_tiny_encoder
from storage import FeatureStore
from storage.files.layout import Workspace
from tests.flows.runtime.listener import hospital_surroundings, listener

BIN = Path(sys.executable).parent
STAGES = ["aggregate", "extract", "identify", "pretrain", "study", "train"]


class Service:
    def __init__(self, site, scheduler, elsewhere):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.site, self.url = site, f"http://127.0.0.1:{port}/api"
        # Prefect's own client, which tries again when the server says that its database is busy.
        self.api = PrefectHttpxSyncClient(base_url=self.url, timeout=60, trust_env=False)
        self.environment = (
            os.environ
            | hospital_surroundings(site.folder, elsewhere)
            | {
                "MIV_DASK_SCHEDULER": scheduler,
                "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            }
        )
        with (site.folder / "serve.log").open("w") as log:
            self.process = psutil.Popen(
                [BIN / "miv", "serve", "--workspace", site.workspace, "--port", str(port)],
                env=self.environment,
                cwd=site.folder,
                stdout=log,
                stderr=log,
            )

    def until(self, condition):
        deadline = time.monotonic() + 240
        while not (found := condition()):
            assert self.process.poll() is None, self.output()
            assert time.monotonic() < deadline, self.output()
            time.sleep(0.5)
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
        command = [
            BIN / "prefect",
            "deployment",
            "run",
            deployment,
            "--watch",
            "--watch-interval",
            "1",
        ]
        command += [f"--param={name}={value}" for name, value in parameters.items()]
        environment = self.environment | {"PREFECT_API_URL": self.url, "no_proxy": "127.0.0.1"}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)

    def deployment(self, entrypoint):
        (found,) = (d for d in self.list("deployments") if d["entrypoint"] == entrypoint)
        return found

    def start(self, entrypoint, **parameters):
        """Like `run`, without the seconds that Prefect's command line takes to start."""
        where = f"/deployments/{self.deployment(entrypoint)['id']}/create_flow_run"
        return self.api.post(where, json={"parameters": parameters}).json()["id"]

    def state(self, run):
        return self.api.get(f"/flow_runs/{run}").json()["state_type"]

    def log(self):
        newest = self.list("logs", sort="TIMESTAMP_DESC", limit=100)
        return "\n".join(line["message"] for line in newest)


@pytest.fixture(scope="module")
def elsewhere():
    with listener() as made:
        yield made


@pytest.fixture(scope="module")
def service(new_site, cluster, elsewhere):
    site = new_site()
    site.configure(features=[write_tiny_encoder(site.folder)], grid={"poolings": ["mean"]})
    served = Service(site, cluster.scheduler_address, elsewhere[0])
    try:
        served.until(
            lambda: "PREFECT_API_URL=" in served.output() and len(served.list("deployments")) == 7
        )
        yield served
    finally:
        served.api.close()
        if served.process.poll() is None:
            served.stop()


@pytest.fixture(scope="module")
def studied(service):
    return service.run("study/default", cohort=service.site.manifest, config=service.site.config)


def test_deployments_have_module_paths_and_described_parameters(service):
    deployments = {d["entrypoint"]: d for d in service.list("deployments")}
    names = {f"flows.{stage}.{stage}": "default" for stage in STAGES}
    assert {e: d["name"] for e, d in deployments.items()} == names | {
        "flows.refresh.refresh": "nightly"
    }
    schemas = {e: d["parameter_openapi_schema"] for e, d in deployments.items()}
    assert schemas["flows.study.study"]["required"] == ["cohort"]
    assert all(
        p["description"] for schema in schemas.values() for p in schema["properties"].values()
    )
    nightly = deployments["flows.refresh.refresh"]
    assert nightly["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    assert nightly["global_concurrency_limit"]["limit"] == 1
    assert nightly["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"


def test_a_deployed_study_ends_in_results_and_an_artifact(service, studied):
    assert studied.returncode == 0, studied.stdout + service.output()
    assert (service.site.study / "results.csv").is_file()
    artifacts = {artifact["key"]: artifact["data"] for artifact in service.list("artifacts")}
    assert artifacts["results-quick"] == (service.site.study / "tables.md").read_text()
    assert "study · quick · cohort/manifest.csv" in [
        run["name"] for run in service.list("flow_runs")
    ]


def test_a_wrong_parameter_fails_the_run_with_the_cause_in_the_log(service):
    run = service.start("flows.study.study", cohort=str(service.site.folder / "nowhere.csv"))
    assert service.until(lambda: service.state(run) == "FAILED")
    assert service.until(lambda: "nowhere.csv does not exist" in service.log())


def test_the_schedule_publishes_new_weights_once(service, studied):
    store = FeatureStore.open(service.site.workspace / "features.zarr")
    old, file = store["tiny"], service.site.folder / "tiny.safetensors"
    values, weights = old.select(), load_file(file)
    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 0.1}, file.with_name("new"))
    file.with_name("new").replace(file)

    nightly = service.deployment("flows.refresh.refresh")
    schedule = f"/deployments/{nightly['id']}/schedules/{nightly['schedules'][0]['id']}"
    service.api.patch(schedule, json={"schedule": {"interval": 5}})
    try:
        service.until(lambda: "no change" in service.log())
    finally:
        service.api.patch(schedule, json={"active": False})
    assert "the weights changed" in service.log()
    assert "Stale studies: quick" in service.log()
    assert store.list()["version"].tolist() == [old.version, store["tiny"].version]
    assert store[f"tiny/{old.version}"].select().equals(values)
    # Runs came due faster than they ended, and were dropped.
    assert "CANCELLED" in {run["state_type"] for run in service.list("flow_runs")}


def test_sigterm_to_all_processes_stops_it_in_mid_run_and_keeps_the_history(service, elsewhere):
    workspace = Workspace(service.site.workspace)
    going = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
    service.until(lambda: not service.list("flow_runs", flow_runs=going))
    with workspace.lock("refresh"):  # The run waits for this.
        run = service.start("flows.refresh.refresh")
        service.until(lambda: service.state(run) == "RUNNING")
        assert service.stop() == 0, service.output()
    with closing(sqlite3.connect(workspace.runs / "prefect.db")) as history:
        states = dict(history.execute("SELECT id, state_type FROM flow_run"))
        slots = history.execute("SELECT active_slots FROM concurrency_limit_v2").fetchall()
    assert states[run] in {"CANCELLED", "CRASHED"}
    assert slots == [(0,)]
    assert elsewhere[1] == []
    assert [path.name for path in service.site.folder.glob("prefect/*")] == ["profiles.toml"]
    assert list(service.site.folder.glob("tmp/miv-server-*")) == []

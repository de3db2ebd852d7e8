"""`miv serve`, driven by Prefect's command line and by its schedule."""

import json
import runpy
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from safetensors.numpy import load_file, save_file

from flows.runtime.server.named import using_server
from miv.clinic.cases.arrivals import INTAKE_LOCK
from storage import FeatureStore
from storage.files.layout import Workspace
from storage.files.locks import locked
from tests.flows.runtime.listener import listener

STAGES = ["aggregate", "extract", "identify", "intake", "pretrain", "study", "train"]
EXAMPLE = str(Path(__file__).parents[3] / "examples/notice_of_failure.py")


@pytest.fixture(scope="module")
def studied(service):
    return service.run("study/default", cohort=service.site.manifest, config=service.site.config)


def test_only_the_owner_can_read_the_login_that_the_server_asks_for(service):
    for kind in ("logs", "flow_runs", "deployments"):
        assert httpx.post(f"{service.url}/{kind}/filter", trust_env=False).status_code == 401
    assert stat.S_IMODE((service.site.workspace / "runs/login").stat().st_mode) == 0o600
    assert len(service.login) > 40
    assert service.login not in service.output()


def test_a_second_service_for_the_workspace_or_the_port_is_refused(service, miv, tmp_path):
    assert "Another `miv serve`" in miv("serve", "--workspace", service.site.workspace, status=2)
    port = httpx.URL(service.url).port
    assert "another --port" in miv("serve", "--workspace", tmp_path, "--port", port, status=2)


def test_an_inbox_or_a_result_that_cannot_be_used_is_refused_at_the_start(service, miv, tmp_path):
    serve = ("serve", "--workspace", tmp_path / "workspace", "--inbox")
    assert "Give both" in miv(*serve, service.inbox, status=2)
    assert "is no folder" in miv(*serve, tmp_path / "typo", "--result", service.result, status=2)
    cohort = service.site.manifest.parent
    assert "is no earlier result" in miv(*serve, service.inbox, "--result", cohort, status=2)


def test_deployments_have_module_paths_and_described_parameters(service, miv):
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
    assert nightly["schedules"][0]["schedule"]["cron"] == service.cron
    assert "0 2 * * *" in miv("serve", "--help")


def test_a_deployed_study_ends_in_results_and_an_artifact(service, studied):
    assert studied.returncode == 0, studied.stdout + service.output()
    assert "Finished in state Completed" in studied.stdout  # So `--watch` shows the run's log.
    assert (service.site.study / "results.csv").is_file()
    artifacts = {artifact["key"]: artifact["data"] for artifact in service.list("artifacts")}
    assert artifacts["results-quick"].startswith((service.site.study / "tables.md").read_text())
    runs = {run["name"] for run in service.list("flow_runs")}
    assert {"study · quick · cohort/manifest.csv", "train · quick · cohort/manifest.csv"} <= runs
    assert service.until(lambda: "tiny · part 2 of 2" in str(service.list("task_runs")))


def test_the_schedule_publishes_new_weights_unless_a_refresh_is_going(service, studied):
    store = FeatureStore.open(service.site.workspace / "features.zarr")
    old, file = store["tiny"], service.site.folder / "tiny.safetensors"
    values, weights = old.select(), load_file(file)
    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 0.1}, file.with_name("new"))
    file.with_name("new").replace(file)

    with Workspace(service.site.workspace).lock("refresh"):  # As if last night's were still going.
        assert service.bring_forward("refresh") == "CANCELLED"
    assert service.bring_forward("refresh") == "COMPLETED"
    assert service.until(lambda: "Stale studies: quick" in service.log())
    assert "the weights changed" in service.log()
    assert store.list()["version"].tolist() == [old.version, store["tiny"].version]
    assert store[f"tiny/{old.version}"].select().equals(values)


def test_a_minute_with_nothing_new_leaves_no_run(service):
    (own,) = service.deployment("flows.intake.intake")["schedules"]
    assert own["schedule"]["cron"] == "* * * * *"
    assert service.bring_forward("intake") == "deleted"


def test_a_bad_arrival_gives_one_run_and_one_notice_that_names_no_patient(named, miv):
    (named.inbox / ".copying").mkdir()
    (named.inbox / ".copying/front.mp4").write_text("cut")
    with listener(200) as (address, heard), using_server(named.url):
        runpy.run_path(EXAMPLE)["notify"](address)
        with locked(named.result / INTAKE_LOCK):  # The run waits for this, as if it were long.
            (named.inbox / ".copying").rename(named.inbox / "Zq-0815")
            named.make_due("intake")
            named.until(lambda: named.runs("intake", "RUNNING"))
            assert named.bring_forward("intake") == "deleted"
        named.until(lambda: heard)
        assert named.bring_forward("intake") == "deleted"
    ((_, notice),), (run,) = heard, named.runs("intake", "FAILED")
    said = f"Failed run {run['id']} of intake: 1 folder could not be counted."
    assert json.loads(notice) == {"text": said}
    assert "Zq-0815" not in named.log() + named.output()
    output = miv("status", "--workspace", named.site.workspace, "--result", named.result, status=1)
    assert all(line in output for line in ["the service, since", "failed: 1", "Zq-0815 failed: "])


def test_sigterm_to_all_processes_stops_it_in_mid_run_and_keeps_the_history(service, elsewhere):
    workspace = Workspace(service.site.workspace)
    with workspace.lock("refresh"):  # The run waits for this.
        run = service.start("flows.refresh.refresh")
        service.until(lambda: service.state(run) == "RUNNING")
        assert service.stop() == 0, service.output()
    with closing(sqlite3.connect(workspace.runs / "prefect.db")) as history:
        states = dict(history.execute("SELECT id, state_type FROM flow_run"))
    assert states[run] in {"CANCELLED", "CRASHED"}
    assert elsewhere[1] == []
    assert [path.name for path in service.site.folder.glob("prefect/*")] == ["profiles.toml"]

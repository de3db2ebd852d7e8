"""What a named server records of commands and of flows that are called from Python."""

import os
from pathlib import Path

import pandas as pd
import pytest
from prefect.settings import PREFECT_API_AUTH_STRING, temporary_settings

from flows.runtime.cluster import working
from flows.runtime.declarations import flow
from flows.runtime.progress import tell, warn
from storage.files.layout import Workspace

WHO = "Zq-4711"


def all_records(service, last):
    """Return the bytes of the server's database, once this text has reached its events."""
    service.until(lambda: last in service.api.post("/events/filter", json={}).text)
    return b"".join(map(Path.read_bytes, service.site.workspace.glob("runs/prefect.db*")))


def test_a_wrong_login_gets_a_message(named, miv, tiny):
    with temporary_settings({PREFECT_API_AUTH_STRING: "miv:wrong"}):
        output = miv("run", *tiny.arguments, status=2)
    assert f"server at {named.url} refuses the login (401). Set PREFECT_API_AUTH_STRING" in output


def test_no_record_of_identify_names_a_patient(named, miv, detections, tmp_path):
    table = pd.read_csv(detections).head(4).assign(patient_id=WHO)
    table["path"] = [detections.parent / path for path in table["path"]]
    table.loc[3, "path"] = tmp_path / f"{WHO}.jpg"
    table.to_csv(boxes := tmp_path / "boxes.csv", index=False)
    command = ("identify", boxes, "--out", tmp_path / "result")

    assert f"{WHO}.jpg" in miv(*command, "--skip-unreadable")
    assert f"{WHO}.jpg" in miv(*command, status=2)
    ours = {"name": {"any_": ["identify"]}}
    newest = named.list("flow_runs", flows=ours, sort="START_TIME_DESC")[0]
    assert (newest["state_type"], "line 5: …" in newest["state"]["message"]) == ("FAILED", True)
    assert '"patients": 1' in named.list("artifacts", sort="CREATED_DESC")[0]["data"]
    named.until(lambda: "in a terminal" in named.log())
    assert WHO.encode() not in all_records(named, newest["state"]["id"])


def test_a_workers_task_is_recorded_for_it_without_the_patient(named, tmp_path):
    def decode(label, patient):
        tell("A word from a worker.")
        warn(f"Patient {patient} has a blank frame.")
        raise ValueError(f"Cannot read {patient}")

    @flow
    def fan_out():
        with working(Workspace(tmp_path)) as workers:
            return list(workers.run(decode, [{"label": "part {1}", "patient": WHO}], gpu=False))

    state = fan_out(return_state=True)
    assert state.message == "ValueError: Cannot read …"
    with pytest.raises(ValueError, match=WHO):
        state.result()
    own = {"id": {"any_": [str(state.state_details.flow_run_id)]}}
    failed = {"state": {"type": {"any_": ["FAILED"]}}}
    (task,) = named.until(lambda: named.list("task_runs", flow_runs=own, task_runs=failed))
    assert task["name"] == "part {1}"
    logged = ["A word from a worker.", "Patient … has a blank frame.", "in decode"]
    named.until(lambda: all(line in named.log() for line in logged))
    assert WHO.encode() not in all_records(named, str(state.id))
    assert not any(Path(os.environ["PREFECT_HOME"]).glob("storage/*"))


def test_a_wrong_parameter_fails_the_run_with_the_cause_as_its_state(named):
    from flows.study import study

    state = study(missing := named.site.folder / "nowhere.csv", return_state=True)
    assert state.is_failed()
    assert state.message.startswith(f"{missing} does not exist")


def test_forget_deletes_the_runs_whose_parameters_name_the_patient(named, miv, tmp_path):
    @flow
    def identify(detections):
        tell(f"Counting in {len(detections)} characters.")

    identify("/data/withdrawn/boxes.csv")
    identify("/data/another/boxes.csv")
    (tmp_path / "locks").mkdir()
    output = miv("forget", "withdrawn", "--yes", "--workspace", tmp_path)
    assert "1 run on the Prefect server" in output
    runs = str(named.list("flow_runs"))
    assert ("withdrawn" in runs, "another" in runs) == (False, True)

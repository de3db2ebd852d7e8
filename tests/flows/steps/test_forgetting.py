"""`miv forget` on a workspace with SimCLR, and the runs that follow it."""

import shlex
import shutil
import time

import pandas as pd
from prefect.artifacts import create_table_artifact
from prefect.client.orchestration import get_client

from flows.refresh import refresh
from flows.runtime.declarations import pipeline_flow
from flows.runtime.progress import warn
from storage import FeatureStore
from tests.traces import places_holding

WHO = "withdrawn-patient"


def test_a_forgotten_patient_is_gone_and_does_not_come_back(miv, tiny, tiny_encoder):
    table, here = tiny.table(), ("--workspace", tiny.workspace)
    table = table.replace({"patient_id": {"NA": WHO}})
    table.to_csv(tiny.manifest, index=False)
    tiny.configure(features=[tiny_encoder, tiny_encoder | {"name": "tiny_simclr"}])
    miv("run", *tiny.arguments)
    shutil.copytree(tiny.study, tiny.workspace / "studies/.history/quick/2026")
    splits = pd.read_csv(tiny.study / "splits.csv", dtype=str).set_index("patient_id")["split"]
    assert splits[WHO] != "test"
    store = FeatureStore.open(tiny.workspace / "features.zarr")
    hashes = store["tiny"].keys.query("patient_id == @WHO")["frame_hash"].tolist()
    trained = f"encoders/{store['tiny_simclr'].provenance['encoder']['weights']}.safetensors"

    assert "Would remove" in miv("forget", WHO, *here)
    assert tiny.study.exists()
    output = miv("forget", WHO, "--yes", *here)
    assert trained in output
    assert f"{tiny.manifest}, and the frames" in output
    assert places_holding(tiny.workspace, WHO, hashes) == []
    assert "DAMAGED" not in miv("store", "verify", *here)
    assert list(store) == ["tiny"]
    assert not (tiny.workspace / trained).exists()
    assert not any(tiny.workspace.glob("pretraining/*"))

    assert refresh(tiny.workspace) == []
    (rerun,) = (line for line in output.splitlines() if "miv run" in line)
    output = miv(*shlex.split(rerun)[1:])
    assert "still names 1 patient whom `miv forget` has removed" in output
    assert "tiny: encoded 0 of 65" in output
    assert WHO not in output
    assert places_holding(tiny.workspace, WHO, hashes) == []
    after = pd.read_csv(tiny.study / "splits.csv", dtype=str).set_index("patient_id")["split"]
    assert after.equals(splits.drop(WHO))

    table.replace({"patient_id": {WHO: "renamed"}}).to_csv(tiny.manifest, index=False)
    assert "a frame of a patient whom `miv forget`" in miv("run", *tiny.arguments, status=2)


def test_runs_that_name_a_patient_are_deleted_from_the_chosen_server(
    miv, api, tmp_path, monkeypatch
):
    @pipeline_flow
    def identify(detections, matcher="", out=""):
        create_table_artifact([{"patient_id": WHO if out == "table" else "b"}], "counts-forgetting")
        warn(f"Patient {WHO if out == 'log' else out} has a blank frame.")

    def records():
        with get_client(sync_client=True) as client:
            logs = client.read_logs(sort="TIMESTAMP_DESC", limit=50)
            runs = client.read_flow_runs(sort="START_TIME_DESC", limit=10)
            artifacts = client.read_artifacts(sort="CREATED_DESC", limit=10)
        return repr(
            [[a.message for a in logs], [r.parameters for r in runs], [a.data for a in artifacts]]
        )

    def until(condition):
        return any(condition() or time.sleep(0.2) for _ in range(300))

    identify(f"/data/{WHO}/boxes.csv")
    identify("boxes.csv", out="table")
    identify("boxes.csv", out="log")
    identify("boxes.csv", out="another")
    assert until(lambda: "Patient another" in records())
    (tmp_path / "locks").mkdir()
    monkeypatch.setenv("PREFECT_API_URL", api)
    assert "3 runs on the Prefect server" in miv("forget", WHO, "--yes", "--workspace", tmp_path)
    assert until(lambda: WHO not in records())
    assert "Patient another" in records()

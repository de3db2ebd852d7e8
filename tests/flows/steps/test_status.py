"""`miv status`, and refusals that come before any work."""

import subprocess
import sys

import pytest

from flows.planning.job import Job
from miv.clinic.cases.arrivals import INTAKE_LOCK
from storage.files.layout import Workspace
from storage.files.locks import locked
from storage.workspace.activity import SERVICE, doing, note_intake_fault
from tests.flows.runtime.listener import listener
from tests.miv.clinic.review.made import draw_frames, make_result
from tests.test_surface import python_without

KILLED = """
import os, sys
from storage.files.layout import Workspace
from storage.workspace.activity import SERVICE, doing
with doing(Workspace.at(sys.argv[1]), SERVICE), doing(Workspace.at(sys.argv[1]), "some work"):
    os._exit(0)
"""


def test_status_and_check_need_neither_torch_nor_prefect_nor_dask(studied):
    made = make_result(studied.folder / "result", draw_frames(studied.folder), {"1": [["a"]]})
    commands = [
        ["status", "--workspace", str(studied.workspace), "--result", str(made.folder)],
        ["check", str(studied.manifest), "--exact-ids"],
    ]
    code = f"from flows.cli.main import app\nfor own in {commands}: app(own, standalone_mode=False)"
    output = python_without("torch timm prefect distributed sklearn matplotlib", code)
    assert "small: 80 frames of 6 patients, version " in output
    assert "quick: up to date\nRunning: none\nLast refresh: none\n" in output
    assert "new: 1" in output
    assert "No problems found." in output


def test_a_stage_is_listed_while_it_runs(miv, site):
    here = ("--workspace", site.workspace)
    with Job.of(site.manifest, "quick", None, site.workspace, "ours").workers("the training"):
        assert "Running:\n  the training of the study ours, since 20" in miv("status", *here)
    assert "Running: none" in miv("status", *here)


def test_a_killed_service_needs_attention_until_it_is_started_again(miv, tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=True)
    output = miv("status", "--workspace", tmp_path, status=1)
    assert ("was killed. Run `miv serve`." in output, "some work" in output) == (True, False)
    with doing(Workspace(tmp_path), SERVICE):
        assert "the service, since" in miv("status", "--workspace", tmp_path)


@pytest.mark.parametrize(
    "record", ["runs/refresh.json", "features.zarr/zarr.json", "extractions/*.json"]
)
def test_a_damaged_record_is_named_and_the_rest_is_still_shown(miv, studied, record):
    (studied.workspace / "runs").mkdir()
    (studied.workspace / "runs/refresh.json").touch()
    (file,) = studied.workspace.glob(record)
    file.write_text("cut")
    output = miv("status", "--workspace", studied.workspace, status=1)
    assert (f"{file} is damaged" in output, "Running: none" in output) == (True, True)


@pytest.mark.parametrize("command", ["status", "refresh"])
def test_a_mistyped_workspace_is_refused_and_not_made(miv, tmp_path, command):
    assert "is no workspace" in miv(command, "--workspace", tmp_path / "typo", status=2)
    assert not (tmp_path / "typo").exists()


def test_a_result_is_counted_by_state_and_needs_no_workspace(miv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "is no result" in miv("status", "--result", "result", status=2)
    groups = {patient: [["a"], ["b"]] for patient in "1234"}
    made = make_result(tmp_path / "result", draw_frames(tmp_path), groups)
    apart, merged = made.reading("2"), made.reading("2", [["a", "b"]])
    first = made.decisions("Ann", made.reading("1"), apart)
    made.apply(first, made.decisions("Bo", merged))
    said = "new: 2\n  begun: 0\n  signed: 1\n  disputed: 1\n  failed: 0\n"
    with locked(made.folder / INTAKE_LOCK):
        assert f"{said}Running:\n  an intake" in miv("status", "--result", "result")


def test_an_intake_that_keeps_failing_needs_attention(miv, tmp_path):
    with doing(workspace := Workspace(tmp_path), SERVICE):
        note_intake_fault(workspace, "No space left on device")
        assert "intake fails: No space left" in miv("status", "--workspace", tmp_path, status=1)
        note_intake_fault(workspace, "")
        miv("status", "--workspace", tmp_path)


def test_a_study_of_one_patient_is_refused_before_a_frame_is_opened(miv, site):
    site.table().head(10).assign(path="gone.jpg").to_csv(site.manifest, index=False)
    output = miv("run", *site.arguments, status=2)
    assert "Too few patients" in output
    assert ("built-in matcher" in output, "test_share" in output) == (True, False)


@pytest.mark.parametrize("model", ["hf-hub:lab/gated", "transformers:lab/gated"])
def test_a_gated_model_gets_advice_on_logging_in(miv, site, monkeypatch, model):
    site.configure(features=[{"name": "gated", "model": model}])
    with listener(401, [("X-Error-Code", "GatedRepo")]) as (address, _):
        url = f"{address}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        output = miv("extract", *site.arguments, status=2)
    assert "lab/gated is a gated model" in output
    assert "`hf auth login`, or set HF_TOKEN" in output

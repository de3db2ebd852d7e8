"""`miv status`, and the other answers that a user should not wait for."""

import subprocess
import sys

import pytest

from flows.planning.job import Job
from storage.files.layout import Workspace
from storage.workspace.activity import SERVICE, doing
from tests.test_surface import python_without

KILLED = """
import os, sys
from storage.files.layout import Workspace
from storage.workspace.activity import SERVICE, doing
with doing(Workspace.at(sys.argv[1]), SERVICE), doing(Workspace.at(sys.argv[1]), "some work"):
    os._exit(0)
"""


def test_status_and_check_need_neither_torch_nor_prefect_nor_dask(studied):
    commands = [
        ["status", "--workspace", str(studied.workspace)],
        ["check", str(studied.manifest), "--exact-ids"],
    ]
    code = f"from flows.cli.main import app\nfor own in {commands}: app(own, standalone_mode=False)"
    output = python_without("torch timm prefect distributed sklearn matplotlib", code)
    assert "small: 80 frames of 6 patients, version " in output
    assert "quick: up to date\nRunning: none\nLast refresh: none\n" in output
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

"""Quick cases of benchmarks/faults/trials.py: the real command, with no server or cluster named.

It runs behind a proxy, for a user whose Prefect profile names another server, beside a flows.py.
"""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from benchmarks.faults.trials import FITS, PARTS, Trials, check_sound
from flows.runtime.server.process import remove_abandoned_databases
from storage.files.locks import locked
from tests.flows.runtime.listener import hospital_surroundings, listener


@pytest.fixture(scope="module")
def elsewhere():
    with listener() as made:
        yield made


@pytest.fixture(scope="module")
def trials(tmp_path_factory, elsewhere):
    folder = tmp_path_factory.mktemp("faults")
    path = [str(Path(__file__).with_name("socket_log")), *filter(None, [os.getenv("PYTHONPATH")])]
    variables = {"PYTHONPATH": os.pathsep.join(path), "SOCKET_LOG": str(folder / "sockets.txt")}
    yield Trials(folder, hospital_surroundings(folder, elsewhere[0]) | variables)
    shutil.rmtree(folder)


def test_a_whole_study_stays_on_loopback(trials):
    used = [line.split() for line in (trials.folder / "sockets.txt").read_text().splitlines()]
    assert len({process for process, *_ in used}) >= 4  # The command, the server and two workers.
    assert {host for *_, host in used} <= {"127.0.0.1", "localhost", "::1"}


def test_a_whole_study_leaves_the_proxy_and_the_users_prefect_alone(trials, elsewhere):
    address, heard = elsewhere
    assert heard == []
    assert f"names the server {address}/api. It is not used" in trials.unbroken.output
    assert "Using a private Prefect server" in trials.unbroken.output
    assert [path.name for path in trials.folder.glob("prefect/*")] == ["profiles.toml"]


def test_a_study_comes_through_ctrl_c_a_kill_and_a_killed_worker_to_the_same_results(trials):
    interrupted = trials.start("broken")
    interrupted.until_written(PARTS)
    os.killpg(interrupted.process.pid, signal.SIGINT)
    assert interrupted.end() == 130  # This also checks that no process is left behind.
    assert len(interrupted.family) >= 4
    assert "Traceback" not in interrupted.output

    killed, workspace = trials.start("broken"), interrupted.workspace
    killed.until_written(FITS)
    killed.process.kill()
    assert killed.end() == -signal.SIGKILL
    assert " of 260 frames" in killed.output
    assert "encoded 260 of" not in killed.output
    check_sound(workspace)
    assert list(trials.folder.glob("tmp/miv-server-*")) == []

    kept, resumed = len(list(workspace.glob(FITS))), trials.start("broken")
    resumed.until(
        lambda: len(list(workspace.glob(FITS))) > kept or resumed.process.poll() is not None
    )
    resumed.kill_a_worker()
    assert resumed.end() == 0, resumed.output
    assert f"Ran {6 - kept} of 6 fits" in resumed.output
    trials.compare(workspace)


def test_the_database_of_a_killed_server_is_removed_later(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("dead", "alive"):
        (tmp_path / f"miv-server-{name}").mkdir()
        (tmp_path / f"miv-server-{name}/prefect.db").touch()
    with locked(tmp_path / "miv-server-alive/server.lock"):
        remove_abandoned_databases()
    assert [path.name for path in tmp_path.iterdir()] == ["miv-server-alive"]

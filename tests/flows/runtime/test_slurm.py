"""Studies through a real SLURM with one node."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from flows.config.files import load_config
from flows.runtime.workers import slurm
from storage import InputError
from tests.conftest import need
from tests.flows.runtime.slurm_node import slurm_node

JOB = {"memory": "2G", "wall_time": "20m", "interface": "lo"}


@pytest.fixture(scope="module")
def node():
    need(all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged"])), "needs SLURM")
    with slurm_node() as variables:
        yield variables


@pytest.fixture
def on_slurm(node, miv, tiny, monkeypatch):
    """A site whose workspace has a blank in its path, and whose folder has a flows.py."""
    monkeypatch.delenv("MIV_DASK_SCHEDULER")
    monkeypatch.setenv("SLURM_CONF", node["SLURM_CONF"])
    monkeypatch.setattr(slurm, "_POLL_SECONDS", 0.5)
    monkeypatch.chdir(tiny.folder)
    (tiny.folder / "flows.py").write_text("raise SystemExit('the wrong flows')")
    tiny.workspace = tiny.folder / "work space"

    def run(status=0, **job):
        tiny.configure(slurm=JOB | job, workers=1, device="cpu")
        options = ("--config", tiny.config, "--workspace", tiny.workspace)
        return miv("run", tiny.manifest, *options, status=status)

    return run


def jobs(*filters, shown="%i"):
    command = ["squeue", "--noheader", f"--format={shown}", *filters]
    return subprocess.check_output(command, text=True).splitlines()


def until(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def test_a_study_waits_in_the_queue_and_outlives_a_cancelled_worker(on_slurm, tiny):
    def interfere():
        (held,) = until(lambda: jobs("--states=PENDING"))
        asked = jobs(shown="%P %c %m %l %b")
        time.sleep(3)
        subprocess.run(["scontrol", "release", held], check=True)
        until(lambda: any(tiny.workspace.glob("scratch/encoded-*/*.safetensors")))
        subprocess.run(["scancel", held], check=True)
        (second,) = until(lambda: set(jobs("--states=PENDING")) - {held})
        subprocess.run(["scontrol", "release", second], check=True)
        return held, asked

    with ThreadPoolExecutor() as threads:
        interfering = threads.submit(interfere)
        output = on_slurm(partition="main", cores=2, gpus=1, options=["--hold"])
    cancelled, asked = interfering.result()
    assert asked == ["main 2 2G 20:00 gres:gpu:1"]
    assert "Waiting in SLURM's queue (JobHeldUser)" in output
    assert f"SLURM job {cancelled} has ended" in output
    assert "Ran 2 of 2 fits" in output
    assert (tiny.workspace / "studies/quick/matcher/matcher.json").is_file()
    assert jobs("--states=PENDING,RUNNING") == []
    logs = list(tiny.workspace.glob("scratch/slurm/*"))
    assert [log.suffix for log in logs] == [".log", ".log"]  # The keys are gone.
    assert all("Registered to: " in log.read_text() and "tls://" in log.read_text() for log in logs)
    assert "Submitted" not in on_slurm()  # With nothing to do, it does not queue.


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"partition": "none"}, "Invalid partition name"),
        ({"wall_time": "2d"}, "will never start these jobs (PartitionTimeLimit)"),
        ({"setup": ["echo no such module; exit 1"]}, "no such module"),
    ],
)
def test_jobs_that_cannot_work_end_the_run_with_the_cause(on_slurm, job, message):
    assert message in on_slurm(status=2, **job)
    assert jobs("--states=PENDING,RUNNING") == []


def test_a_missing_extra_or_sbatch_is_named(miv, tiny, monkeypatch):
    monkeypatch.delenv("MIV_DASK_SCHEDULER")
    tiny.configure(slurm={})
    monkeypatch.setenv("PATH", "")
    assert "has no sbatch" in miv("run", *tiny.arguments, status=2)
    monkeypatch.setitem(sys.modules, "dask_jobqueue", None)
    assert 'pip install ".[slurm]"' in miv("run", *tiny.arguments, status=2)


def read(tmp_path, line):
    (tmp_path / "miv.yaml").write_text(f"slurm:\n  {line}\n")
    return load_config("quick", tmp_path / "miv.yaml").slurm


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("wall_time: 4:00:00", "04:00:00"),  # To YAML 1.1 this is the number 14400.
        ("wall_time: 1-12:00:00", "36:00:00"),
        ("wall_time: 90", "01:30:00"),
        ("wall_time: 1.5 hours", "01:30:00"),
        ("memory: 16 GB", "16G"),
        ("memory: 1.5g", "1536M"),
        ("account: 1234", "1234"),
    ],
)
def test_slurm_settings_are_read_as_people_type_them(tmp_path, line, value):
    assert getattr(read(tmp_path, line), line.partition(":")[0]) == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("wall_time: 4:00", "hours:minutes:seconds"),
        ("memory: 16", "with its unit"),
        ("walltime: 4h", "Did you mean slurm.wall_time"),
    ],
)
def test_an_ambiguous_slurm_setting_is_refused(tmp_path, line, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read(tmp_path, line)

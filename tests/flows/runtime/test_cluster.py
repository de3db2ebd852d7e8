import errno
import logging
import os
import socket
import time
from contextlib import nullcontext

import distributed
import httpx
import pytest
import torch

from flows.refresh import refresh
from flows.runtime.cluster import working
from flows.runtime.progress import tell
from flows.runtime.workers.settings import Compute
from storage import InputError
from storage.files.layout import Workspace
from storage.store.extractions import list_extractions


@pytest.fixture
def run(tmp_path):
    def fan_out(function, calls, gpu=False):
        with working(Workspace(tmp_path), Compute(workers=1, device="auto")) as workers:
            return list(workers.run(function, [{"label": "x"}] * calls, gpu=gpu))

    return fan_out


def where():
    def name_worker(label):
        time.sleep(0.05)
        return distributed.get_worker().address

    return name_worker


def test_gpu_work_goes_where_a_gpu_is_offered_and_else_anywhere(run, empty):
    empty.scale(2)
    empty.wait_for_workers(2)
    assert len(set(run(where(), 8, gpu=True))) == 2
    with distributed.Client(empty, set_as_default=False) as client:
        chosen = min(client.nthreads())

        async def offer_a_gpu(dask_worker):
            await dask_worker.set_resources(GPU=1)

        client.run(offer_a_gpu, workers=[chosen])
        assert set(run(where(), 4, gpu=True)) == {chosen}
        assert len(set(run(where(), 8, gpu=False))) == 2


def test_a_worker_that_offers_a_gpu_and_has_none_does_not_use_its_cpu(
    miv, tiny, empty, monkeypatch
):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    empty.new_spec["options"]["resources"] = {"GPU": 1}
    empty.scale(1)
    assert "There is no device 'cuda'" in miv("extract", *tiny.arguments, status=2)


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        (OSError(errno.ESTALE, "stale"), 2),
        (OSError(errno.ENOSPC, "full"), 1),
        (InputError("bad"), 1),
    ],
)
def test_only_faults_that_can_pass_are_retried(run, empty, tmp_path, fault, tries):
    def fail_once(label):
        with (tmp_path / "tries").open("a") as log:
            log.write("x")
            if log.tell() == 1:
                raise fault
        return "done"

    empty.scale(1)
    with nullcontext() if tries == 2 else pytest.raises(type(fault)):
        assert run(fail_once, 1) == ["done"]
    assert len((tmp_path / "tries").read_text()) == tries


def test_a_worker_logs_nothing_of_a_task_that_fails(run, empty):
    def fail(label):
        raise InputError("frames/P7.jpg is not an image.")

    empty.scale(1)
    with pytest.raises(InputError, match="P7"):
        run(fail, 1)
    assert "P7" not in str(empty.get_logs())


@pytest.fixture
def empty(monkeypatch):
    """A scheduler with no worker. Those that it gets are threads, which start at once."""
    with distributed.LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as made:
        monkeypatch.setenv("MIV_DASK_SCHEDULER", made.scheduler_address)
        yield made


def test_a_scheduler_with_no_worker_is_not_waited_for_forever(miv, tiny, empty):
    tiny.configure(worker_wait_minutes=0.01)
    output = miv("run", *tiny.arguments, status=2)
    assert "Waiting for a Dask worker" in output
    assert "has had no worker" in output


def test_an_adaptive_cluster_gets_its_first_worker(miv, tiny, empty):
    empty.adapt(minimum=0, maximum=1, interval="200ms")
    assert "Frames to encode" in miv("run", *tiny.arguments, "--dry-run")
    assert not empty.workers
    assert "encoded 80 of 80" in miv("extract", *tiny.arguments)


def test_the_named_scheduler_wins_over_a_default_client(run, cluster, empty, monkeypatch):
    empty.scale(1)
    monkeypatch.setenv("MIV_DASK_SCHEDULER", cluster.scheduler_address)
    with distributed.Client(empty):
        assert set(run(where(), 2)) <= set(cluster.scheduler_info["workers"])


@pytest.fixture
def three_cards(monkeypatch):
    """Stand-ins, which only this process sees."""
    monkeypatch.delenv("MIV_DASK_SCHEDULER", raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr("torch.ones", lambda size, device: torch.zeros(size))


@pytest.mark.parametrize(
    ("asked", "expected"),
    [("auto", ("cuda", 3, 3)), ("cuda:1", ("cuda:1", 2, 1)), ("cpu", ("cpu", 8, 1))],
)
def test_each_card_of_this_machine_gets_a_worker_and_a_simclr_run(
    three_cards, tmp_path, monkeypatch, asked, expected
):
    monkeypatch.setattr("flows.runtime.workers.local.usable_cores", lambda: 8)
    monkeypatch.setattr("flows.runtime.workers.local.usable_memory", lambda: 2**40)
    with working(Workspace(tmp_path), Compute(device=asked)) as workers:
        assert (workers.device, workers.count, workers.large_at_once) == expected


def test_local_workers_are_the_runs_alone_and_leave_its_environment_as_it_was(
    run, empty, three_cards, monkeypatch, caplog
):
    def look_around(label):
        worker = distributed.get_worker()
        port = worker.http_server.port
        page = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False)
        return worker.scheduler.address[:6], worker.address[:6], page.status_code

    for name in ("MIV_DASK_SCHEDULER", "MKL_NUM_THREADS", "PYTHONHASHSEED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    before = dict(os.environ)
    caplog.set_level("INFO", "distributed")  # As in a deployment's run.
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    with distributed.Client(empty):  # The program's own, which is not used.
        assert run(look_around, 1, gpu=True) == [("tls://", "tls://", 404)]
    assert dict(os.environ) == before
    assert "Lost all workers" not in caplog.text


@pytest.mark.parametrize("advances", [True, False])
def test_a_task_outlives_its_workers_for_as_long_as_it_advances(run, empty, tmp_path, advances):
    """As SimCLR does, when each job ends at its wall time."""

    def long_task(label):
        with (tmp_path / "starts").open("a") as starts:
            starts.write("x")
            if starts.tell() == 3:
                return "done"
        if advances:
            tell("One more epoch.")
        worker = distributed.get_worker()
        time.sleep(0.5)
        worker.loop.add_callback(worker.close, executor_wait=False)
        time.sleep(0.5)
        return "too late"

    empty.scheduler.allowed_failures = 0
    empty.scale(3)
    empty.wait_for_workers(3)
    if advances:
        assert run(long_task, 1) == ["done"]
    else:
        with pytest.raises(InputError, match="Workers keep dying"):
            run(long_task, 1)


def test_refresh_works_with_the_workers_of_the_extraction(miv, tiny):
    tiny.configure(workers=3, device="cpu")
    miv("extract", *tiny.arguments)
    (before,) = list_extractions(Workspace(tiny.workspace))
    tiny.change_frame(0)
    refresh(tiny.workspace)
    (refreshed,) = list_extractions(Workspace(tiny.workspace))
    assert refreshed.version != before.version
    assert refreshed.compute == {"workers": 3, "device": "cpu"}


def test_an_unreachable_scheduler_gets_a_message(miv, site, monkeypatch):
    monkeypatch.setenv("MIV_DASK_SCHEDULER", "nonsense://127.0.0.1")
    assert "Cannot reach the Dask scheduler" in miv("run", *site.arguments, status=2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MIV_DASK_SCHEDULER", f"tcp://127.0.0.1:{closed.getsockname()[1]}")
        assert "Cannot reach the Dask scheduler" in miv("run", *site.arguments, status=2)

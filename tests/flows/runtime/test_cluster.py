import errno
import socket

import distributed
import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

from flows.runtime import cluster as cluster_module
from flows.runtime.cluster import working
from flows.runtime.declarations import pipeline_flow, worker_task
from storage import InputError
from storage.files.layout import Workspace


@pytest.fixture
def run(services, tmp_path):
    @pipeline_flow
    def fan_out(function, calls, gpu=False):
        with working(Workspace(tmp_path)) as workers:
            return list(workers.run(worker_task(function), [{"label": "x"}] * calls, gpu=gpu))

    return fan_out


def where():
    def name_worker(label):
        import time

        time.sleep(0.2)
        return distributed.get_worker().address

    return name_worker


def test_gpu_work_goes_where_a_gpu_is_offered_and_else_anywhere(run, cluster):
    assert len(set(run(where(), 8, gpu=True))) == 2
    with distributed.Client(cluster, set_as_default=False) as client:
        chosen = min(client.nthreads())

        def offer(count):
            async def set_resources(dask_worker):
                await dask_worker.set_resources(GPU=count)

            client.run(set_resources, workers=[chosen])

        offer(1)
        try:
            assert set(run(where(), 4, gpu=True)) == {chosen}
            assert len(set(run(where(), 8, gpu=False))) == 2
        finally:
            offer(0)


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        (OSError(errno.ESTALE, "stale"), 2),
        (OSError(errno.ENOSPC, "full"), 1),
        (InputError("bad"), 1),
    ],
)
def test_only_faults_that_can_pass_are_retried(run, tmp_path, fault, tries):
    def fail_once(label):
        with (tmp_path / "tries").open("a") as log:
            log.write("x")
            if log.tell() == 1:
                raise fault
        return "done"

    state = run(fail_once, 1, return_state=True)
    assert (len((tmp_path / "tries").read_text()), state.is_completed()) == (tries, tries == 2)


def test_a_scheduler_with_no_worker_is_not_waited_for_forever(miv, site, monkeypatch):
    monkeypatch.setattr(cluster_module, "_WORKER_SECONDS", 1)
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as empty:
        monkeypatch.setenv("MIV_DASK_SCHEDULER", empty.scheduler_address)
        assert "no worker" in miv("run", *site.arguments, status=2)


def test_an_unreachable_server_or_scheduler_gets_a_message(miv, site, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with temporary_settings({PREFECT_API_URL: f"http://{address}/api"}):
            assert "Cannot reach the Prefect server" in miv("run", *site.arguments, status=2)
        monkeypatch.setenv("MIV_DASK_SCHEDULER", f"tcp://{address}")
        assert "Cannot reach the Dask scheduler" in miv("run", *site.arguments, status=2)

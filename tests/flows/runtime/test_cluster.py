import errno
import os
import socket
import time

import distributed
import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.settings import PREFECT_API_URL, temporary_settings

from flows.refresh import refresh
from flows.runtime.cluster import working
from flows.runtime.declarations import pipeline_flow, worker_task
from flows.runtime.progress import tell
from flows.runtime.workers.settings import Compute
from storage import InputError
from storage.files.layout import Workspace


@pytest.fixture
def run(services, tmp_path):
    @pipeline_flow
    def fan_out(function, calls, gpu=False):
        with working(Workspace(tmp_path), Compute(workers=1)) as workers:
            return list(workers.run(worker_task(function), [{"label": "x"}] * calls, gpu=gpu))

    return fan_out


def where():
    def name_worker(label):
        time.sleep(0.2)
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


@pytest.fixture
def empty(run, monkeypatch):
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


def test_the_named_scheduler_and_local_workers_win_over_a_default_client(
    run, cluster, empty, monkeypatch
):
    empty.scale(1)
    empty.wait_for_workers(1)
    monkeypatch.setenv("MIV_DASK_SCHEDULER", cluster.scheduler_address)
    with distributed.Client(empty):
        assert set(run(where(), 2)) <= set(cluster.scheduler_info["workers"])
        monkeypatch.delenv("MIV_DASK_SCHEDULER")
        assert set(run(where(), 1)).isdisjoint(empty.scheduler_info["workers"])


def test_local_workers_leave_the_callers_environment_as_it_was(run, monkeypatch):
    for name in ("MIV_DASK_SCHEDULER", "MKL_NUM_THREADS", "PYTHONHASHSEED"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    before = dict(os.environ)
    run(where(), 1)
    assert dict(os.environ) == before


def test_workers_on_a_cluster_need_no_way_to_prefect(run, api):
    def report(label):
        from prefect.context import FlowRunContext, TaskRunContext

        tell("A word from a worker.")
        return FlowRunContext.get() or TaskRunContext.get()

    state = run(report, 1, return_state=True)
    assert state.result() == [None]
    own = FlowRunFilter(id={"any_": [state.state_details.flow_run_id]})
    with get_client(sync_client=True) as client:
        for _ in range(300):
            tasks = client.read_task_runs(flow_run_filter=own)
            logs = [log.message for log in client.read_logs(sort="TIMESTAMP_DESC", limit=50)]
            if tasks and tasks[0].state.is_final() and "A word from a worker." in logs:
                break
            time.sleep(0.2)
    assert [(task.name, task.state.name) for task in tasks] == [("x", "Completed")]
    assert "A word from a worker." in logs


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


def test_refresh_works_with_the_workers_of_the_extraction(miv, tiny, monkeypatch):
    tiny.configure(workers=3, device="cpu")
    miv("extract", *tiny.arguments)
    asked = []
    monkeypatch.setattr(
        "flows.steps.study.refreshing.working",
        lambda place, how: asked.append(how) or working(place, how),
    )
    tiny.change_frame(0)
    refresh(tiny.workspace)
    assert [(how.workers, how.device) for how in asked] == [(3, "cpu")]


def test_an_unreachable_server_or_scheduler_gets_a_message(miv, site, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with temporary_settings({PREFECT_API_URL: f"http://{address}/api"}):
            assert "Cannot reach the Prefect server" in miv("run", *site.arguments, status=2)
        monkeypatch.setenv("MIV_DASK_SCHEDULER", f"tcp://{address}")
        assert "Cannot reach the Dask scheduler" in miv("run", *site.arguments, status=2)

from datetime import timedelta

from prefect.client.orchestration import get_client
from prefect.runner import Runner
from prefect.states import Pending, Running

from flows.cli.deployments import deployments
from flows.runtime.server.serving import _register, free_slot
from storage.files.layout import Workspace


def test_a_slot_that_a_dead_run_holds_is_freed_and_a_live_runs_is_not(api, tmp_path):
    workspace = Workspace(tmp_path)
    nightly = deployments(workspace, cron="0 2 * * *", retrain=False)[-1]
    deployment = _register(Runner(), nightly)
    with get_client(sync_client=True) as client:

        def night(grace=timedelta(0)):
            free_slot(deployment, nightly.is_alive, grace=grace)
            run = client.create_flow_run_from_deployment(deployment)
            return run.id, client.set_flow_run_state(run.id, Pending()).state.name

        killed, _ = night()
        client.set_flow_run_state(killed, Running())
        assert night(grace=timedelta(hours=1))[1] == "Cancelled"
        with workspace.lock("refresh"):
            assert night()[1] == "Cancelled"
        assert night()[1] == "Pending"
        assert client.read_flow_run(killed).state.name == "Crashed"

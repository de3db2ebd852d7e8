"""Finding and changing the records of this project's runs on a Prefect server."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

_FLOWS = ["study", "pretrain", "extract", "train", "aggregate", "refresh", "identify", "intake"]
_OURS = FlowFilter.model_validate({"name": {"any_": _FLOWS}})


def runs_naming(pattern: re.Pattern[str], workspace: Path) -> list[UUID]:
    """List this workspace's runs, and those that count, with the pattern in a parameter."""
    return [
        run.id
        for run in _runs(FlowRunFilter())
        if _is_ours(run, workspace)
        and any(isinstance(text, str) and pattern.search(text) for text in run.parameters.values())
    ]


def delete_runs(runs: Sequence[UUID]) -> None:
    """Delete runs. The server then deletes their tasks and logs."""
    with get_client(sync_client=True) as client:
        for run in runs:
            with suppress(ObjectNotFound):
                client.delete_flow_run(run)


def tidy_after_kill() -> None:
    """Do what a killed service could not: end its runs, as crashed, and pause its schedules.

    A deployment that is served again is resumed. Any other would collect late runs for ever.
    """
    going = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
    with get_client(sync_client=True) as client:
        for run in list(_runs(FlowRunFilter.model_validate(going))):
            client.set_flow_run_state(run.id, Crashed(message="It was killed."), force=True)
        for deployment in client.read_deployments(flow_filter=_OURS):
            client.pause_deployment(deployment.id)


def _runs(own: FlowRunFilter) -> Iterator[FlowRun]:
    offset = 0
    with get_client(sync_client=True) as client:
        while page := client.read_flow_runs(flow_filter=_OURS, flow_run_filter=own, offset=offset):
            yield from page
            offset += len(page)


def _is_ours(run: FlowRun, workspace: Path) -> bool:
    """Tell our runs from those of other flows with the same names, by their parameters."""
    given = run.parameters
    if given.keys() & {"detections", "inbox"}:
        return True
    if "workspace" not in given or given.keys().isdisjoint({"cohort", "name", "retrain"}):
        return False
    return Path(str(given["workspace"])).expanduser().resolve() == workspace

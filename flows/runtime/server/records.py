"""Finding and deleting the records of this project's runs that mention a patient, on a server."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, LogFilter
from prefect.client.schemas.objects import Artifact, FlowRun
from prefect.exceptions import ObjectNotFound

T = TypeVar("T")

_FLOWS = ["study", "pretrain", "extract", "train", "aggregate", "refresh", "identify"]
_PAGE = 200


def runs_mentioning(pattern: re.Pattern[str], workspace: Path) -> list[UUID]:
    """List this workspace's runs, and runs of `identify`, in whose records the pattern occurs."""
    with get_client(sync_client=True) as client:
        flows = FlowFilter.model_validate({"name": {"any_": _FLOWS}})
        every = _pages(partial(client.read_flow_runs, flow_filter=flows))
        runs = [run for run in every if _is_ours(run, workspace)]
        found = {run.id for run in runs if pattern.search(_text_of(run))}
        for start in range(0, len(runs), _PAGE):
            ids = [run.id for run in runs[start : start + _PAGE]]
            own = LogFilter.model_validate({"flow_run_id": {"any_": ids}})
            logs = _pages(partial(client.read_logs, own))
            found |= {log.flow_run_id for log in logs if pattern.search(log.message)}
            artifacts = _artifacts(client, ids)
            found |= {a.flow_run_id for a in artifacts if _artifact_mentions(a, pattern)}
    return [run.id for run in runs if run.id in found]


def delete_runs(runs: Sequence[UUID]) -> None:
    """Delete runs with their artifacts. The server then deletes their tasks and logs."""
    with get_client(sync_client=True) as client:
        for run in runs:
            for artifact in _artifacts(client, [run]):
                client.delete_artifact(artifact.id)
            with suppress(ObjectNotFound):
                client.delete_flow_run(run)


def _is_ours(run: FlowRun, workspace: Path) -> bool:
    """Tell our runs from those of other flows with the same names, by their parameters."""
    given = run.parameters
    if {"detections", "matcher", "out"} <= given.keys():
        return True
    if "workspace" not in given or given.keys().isdisjoint({"cohort", "name", "retrain"}):
        return False
    return Path(str(given["workspace"])).expanduser().resolve() == workspace


def _text_of(run: FlowRun) -> str:
    given = (value for value in run.parameters.values() if isinstance(value, str))
    return "\n".join([*given, (run.state and run.state.message) or ""])


def _artifact_mentions(artifact: Artifact, pattern: re.Pattern[str]) -> bool:
    """Only tables name patients. A study's results are figures, which could pass for short ids."""
    rows = json.loads(str(artifact.data)) if artifact.type == "table" else []
    cells = (cell for row in rows for cell in row.values() if isinstance(cell, str))
    return any(map(pattern.search, cells))


def _artifacts(client: SyncPrefectClient, runs: Sequence[UUID]) -> list[Artifact]:
    own = ArtifactFilter.model_validate({"flow_run_id": {"any_": runs}})
    return list(_pages(partial(client.read_artifacts, artifact_filter=own)))


def _pages(read: Callable[..., list[T]]) -> Iterator[T]:
    offset = 0
    while page := read(limit=_PAGE, offset=offset):
        yield from page
        offset += len(page)

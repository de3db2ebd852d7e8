"""Running deployments until a signal stops them, and keeping a schedule from getting stuck."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import (
    ConcurrencyLimitConfig,
    ConcurrencyLimitStrategy,
    FlowRun,
)
from prefect.exceptions import PrefectException, TerminationSignal
from prefect.runner import Runner
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from storage.errors import InputError

_RUNS_AT_ONCE = 4
_STOP_SECONDS = 45  # systemd kills a service after 90.
_CHECK_SECONDS = 60
_START_GRACE = timedelta(minutes=10)
_UNFINISHED = FlowRunFilter.model_validate(
    {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
)


@dataclass(frozen=True)
class Deployment:
    """A flow to serve, with its default parameters."""

    flow: Flow[..., Any]
    name: str = "default"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    cron: str | None = None
    is_alive: Callable[[Mapping[str, Any]], bool] | None = None
    """Tells whether a run with these parameters is going. If set, runs never overlap."""


def serve(deployments: Sequence[Deployment], *, on_ready: Callable[[], None]) -> None:
    """Register the deployments, and run them until SIGTERM or Ctrl-C."""
    runner = _BoundedRunner(limit=_RUNS_AT_ONCE)
    for deployment in deployments:
        registered = _register(runner, deployment)
        if deployment.is_alive:
            free_slot(registered, deployment.is_alive, grace=timedelta(0))
            watch = (_keep_slot_free, registered, deployment.is_alive)
            threading.Thread(target=copy_context().run, args=watch, daemon=True).start()
    on_ready()
    with suppress(KeyboardInterrupt, TerminationSignal):
        asyncio.run(runner.start())


def free_slot(
    deployment: UUID, is_alive: Callable[[Mapping[str, Any]], bool], *, grace: timedelta
) -> None:
    """Free a deployment's concurrency slot if the run that holds it is dead.

    Prefect keeps the slot in its database, but the lease that would free it only in memory. So a
    server that stops during a run would cancel every later one. A run younger than `grace` may
    still be starting, and counts as alive.
    """

    def is_going(run: FlowRun) -> bool:
        since = run.state.timestamp if run.state else datetime.now(UTC)
        return datetime.now(UTC) - since < grace or is_alive(run.parameters)

    with get_client(sync_client=True) as client:
        limit = client.read_deployment(deployment).global_concurrency_limit
        if not limit or not limit.active_slots:
            return
        own = DeploymentFilter.model_validate({"id": {"any_": [deployment]}})
        runs = client.read_flow_runs(deployment_filter=own, flow_run_filter=_UNFINISHED)
        if not any(map(is_going, runs)):
            for run in runs:
                client.set_flow_run_state(run.id, Crashed(message="It was killed."), force=True)
            client.update_global_concurrency_limit(
                limit.name, GlobalConcurrencyLimitUpdate(active_slots=0)
            )


def _keep_slot_free(deployment: UUID, is_alive: Callable[[Mapping[str, Any]], bool]) -> None:
    while True:
        time.sleep(_CHECK_SECONDS)
        # The server or the share is away for now.
        with suppress(httpx.HTTPError, PrefectException, OSError, InputError):
            free_slot(deployment, is_alive, grace=_START_GRACE)


def _register(runner: Runner, deployment: Deployment) -> UUID:
    # Runs that overlap, or that were missed and all come due together, are dropped, not queued.
    alone = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
    # Given the flow itself, Prefect does not import it from the working folder.
    return runner.add_flow(  # type: ignore[return-value]
        deployment.flow,
        deployment.name,
        cron=deployment.cron,
        parameters=dict(deployment.parameters),
        concurrency_limit=alone if deployment.is_alive else None,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


class _BoundedRunner(Runner):
    """Stops even if its server has stopped first, which Prefect's runner would wait for."""

    def handle_sigterm(self, *args: Any, **kwargs: Any) -> None:
        deadline = threading.Timer(_STOP_SECONDS, _give_up)
        deadline.daemon = True
        deadline.start()
        super().handle_sigterm(*args, **kwargs)


def _give_up() -> None:
    print("Stopped before Prefect could record it. Finished work is kept.", file=sys.stderr)
    os._exit(1)

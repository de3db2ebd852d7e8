"""Serving a deployment that is due every minute, and that mostly has nothing to do.

A run costs a process and a few seconds of imports, and leaves a record. So the service looks for
work itself, and deletes a scheduled run that has none, or that would wait behind another. The
deployment has a runner of its own, so that it neither waits for studies nor holds them up.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.settings import PREFECT_RUNNER_SERVER_ENABLE, temporary_settings
from prefect.utilities.services import critical_service_loop

from storage.errors import InputError

KEPT_RUNS = 1000
_LONGEST_PAUSE_MINUTES = 60


class FrequentRunner(Runner):
    """Runs one deployment, one run at a time, and its scheduled runs only if `has_work` says so."""

    def __init__(self, has_work: Callable[[], bool], on_sigterm: Callable[[], None]) -> None:
        super().__init__(limit=1, prefetch_seconds=0, pause_on_shutdown=False)
        self._has_work, self._on_sigterm = has_work, on_sigterm
        self._going: asyncio.Task[None] | None = None
        self._pause_minutes, self._paused_until = 0, 0.0

    def handle_sigterm(self, *args: Any, **kwargs: Any) -> None:
        """Pass the signal on, since each runner that starts takes it over."""
        self._on_sigterm()

    async def serve(self, deployment: UUID) -> None:
        """Serve until cancelled. Then stop the run in progress, and pause the schedule."""
        async with get_client() as client:
            try:
                await critical_service_loop(
                    lambda: self._look(client, deployment), self.query_seconds
                )
            finally:
                while self._going and not self._going.done():
                    if self.started:
                        await self.astop()
                    await asyncio.wait([self._going], timeout=0.1)
                await client.pause_deployment(deployment)

    async def _look(self, client: PrefectClient, deployment: UUID) -> None:
        if self._going and self._going.done():
            ended, self._going = self._going, None
            ended.result()
        due = await client.get_scheduled_flow_runs_for_deployments([deployment], datetime.now(UTC))
        wanted = [run for run in due if not run.auto_scheduled]
        if due and not (self._going or wanted) and await asyncio.to_thread(self._is_worth_a_run):
            wanted = due[-1:]
        await _delete(client, [run for run in due if run not in wanted])
        if wanted and not self._going:
            self._going = asyncio.create_task(self._run(client, deployment))

    def _is_worth_a_run(self) -> bool:
        with suppress(InputError, OSError):  # A run will report it.
            if not self._has_work():
                self._pause_minutes, self._paused_until = 0, 0.0
                return False
        return time.monotonic() >= self._paused_until

    async def _run(self, client: PrefectClient, deployment: UUID) -> None:
        with temporary_settings({PREFECT_RUNNER_SERVER_ENABLE: False}):  # The main runner's port.
            await self.start(run_once=True)
        # A fault that lasts, such as a full disk, must not send a notice every minute.
        last = await _ended(client, deployment, limit=1)
        has_failed = any(run.state and not run.state.is_completed() for run in last)
        longer = min(2 * self._pause_minutes or 1, _LONGEST_PAUSE_MINUTES)
        self._pause_minutes = longer if has_failed else 0
        self._paused_until = time.monotonic() + 60 * self._pause_minutes
        await _delete(client, await _ended(client, deployment, offset=KEPT_RUNS))


async def _ended(client: PrefectClient, deployment: UUID, **page: Any) -> list[FlowRun]:
    """List a deployment's runs that have ended, newest first."""
    states = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}
    own = FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment]}, "state": states})
    newest_first = FlowRunSort.EXPECTED_START_TIME_DESC
    return await client.read_flow_runs(flow_run_filter=own, sort=newest_first, **page)


async def _delete(client: PrefectClient, runs: list[Any]) -> None:
    for run in runs:
        with suppress(ObjectNotFound):
            await client.delete_flow_run(run.id)

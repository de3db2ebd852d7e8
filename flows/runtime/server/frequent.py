"""Serving a deployment that is due every minute, and that mostly has nothing to do.

A run costs a process and a few seconds of imports, and leaves a record. So the service looks for
work itself, and deletes a scheduled run that has none, or that would wait behind another. The
deployment has a runner of its own, so that it neither waits for studies nor holds them up.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any
from uuid import UUID

from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.settings import PREFECT_RUNNER_SERVER_ENABLE, temporary_settings
from prefect.utilities.services import critical_service_loop

KEPT_RUNS = 1000
_LONGEST_PAUSE_MINUTES = 60


@dataclass(frozen=True)
class Watch:
    """How the service looks after a frequent deployment."""

    has_work: Callable[[], bool]
    """A quick look at whether a run would do anything."""
    note_fault: Callable[[str], None]
    """Is told why the last run failed while its work is still to do, and else an empty text."""


class FrequentRunner(Runner):
    """Runs one deployment, one run at a time, and its scheduled runs only if there is work."""

    def __init__(self, watch: Watch, on_sigterm: Callable[[], None]) -> None:
        super().__init__(limit=1, prefetch_seconds=0, pause_on_shutdown=False)
        self._watch, self._on_sigterm = watch, on_sigterm
        self._going: dict[UUID, asyncio.Task[None]] = {}
        self._cancelling = asyncio.Lock()
        self._fault, self._pause_minutes, self._paused_until = "", 0, 0.0

    def handle_sigterm(self, *args: Any, **kwargs: Any) -> None:
        """Pass the signal on, since each runner that starts takes it over."""
        self._on_sigterm()

    async def __aexit__(self, *exc_info: Any) -> None:
        async with self._cancelling:  # Its client is still needed, to record the cancellation.
            await super().__aexit__(*exc_info)

    async def serve(self, deployment: UUID) -> None:
        """Serve until cancelled. Then cancel the run in progress, and pause the schedule."""
        async with get_client() as client:
            try:
                look = partial(self._look, client, deployment)
                await critical_service_loop(look, self.query_seconds)
            finally:
                while not all(task.done() for task in self._going.values()):
                    async with self._cancelling:
                        if self.started:
                            await self.cancel_all()
                    await asyncio.wait(self._going.values(), timeout=0.1)
                await client.pause_deployment(deployment)

    async def _look(self, client: PrefectClient, deployment: UUID) -> None:
        for ended in [run for run, task in self._going.items() if task.done()]:
            self._going.pop(ended).result()
        due = await client.get_scheduled_flow_runs_for_deployments([deployment], datetime.now(UTC))
        kept = [run.id for run in due if not run.auto_scheduled or run.id in self._going]
        if due and not (self._going or kept) and await asyncio.to_thread(self._is_worth_a_run):
            kept = [due[-1].id]
        await _delete(client, [run.id for run in due if run.id not in kept])
        if kept and not self._going:
            self._going[kept[0]] = asyncio.create_task(self._run(client, deployment, kept[0]))

    def _is_worth_a_run(self) -> bool:
        try:
            has_work = self._watch.has_work()
        except Exception:  # noqa: BLE001  A run meets the same error, and reports it masked.
            has_work = True
        if not has_work:
            self._pause_for("")
        with suppress(OSError):
            self._watch.note_fault(self._fault)
        return has_work and time.monotonic() >= self._paused_until

    def _pause_for(self, fault: str) -> None:
        """Wait twice as long after each failure, so that a lasting one sends few notices."""
        longer = min(2 * self._pause_minutes or 1, _LONGEST_PAUSE_MINUTES)
        self._fault, self._pause_minutes = fault, longer if fault else 0
        self._paused_until = time.monotonic() + 60 * (self._pause_minutes - 1)

    async def _run(self, client: PrefectClient, deployment: UUID, run: UUID) -> None:
        """Execute `run`, which is the earliest that is due, and then thin out the history."""
        with temporary_settings({PREFECT_RUNNER_SERVER_ENABLE: False}):  # The main runner's port.
            await self.start(run_once=True)
        with suppress(ObjectNotFound):
            state = (await client.read_flow_run(run)).state
            if state and (state.is_failed() or state.is_crashed()):
                self._pause_for(state.message or str(state.name))
            else:
                self._pause_for("")
        states = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}
        ended = {"deployment_id": {"any_": [deployment]}, "state": states}
        old = await client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(ended),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
            offset=KEPT_RUNS,
        )
        await _delete(client, [own.id for own in old])


async def _delete(client: PrefectClient, runs: list[UUID]) -> None:
    for run in runs:
        with suppress(ObjectNotFound):
            await client.delete_flow_run(run)

"""Running deployments until a signal stops them."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import Flow
from prefect.exceptions import TerminationSignal
from prefect.runner import Runner
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_KEY,
    PREFECT_API_URL,
    temporary_settings,
)
from prefect.types.entrypoint import EntrypointType

from flows.runtime.server.frequent import FrequentRunner, Watch
from flows.runtime.server.named import named_server, using_server
from flows.runtime.server.own import login_file, own_server, stored_login
from flows.runtime.server.records import tidy_after_kill
from storage.errors import InputError
from storage.files.layout import Workspace

_RUNS_AT_ONCE = 4
_STOP_SECONDS = 45  # systemd kills a service after 90.


@dataclass(frozen=True)
class Deployment:
    """A flow to serve, with its default parameters."""

    flow: Flow[..., Any]
    name: str = "default"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    cron: str | None = None
    watch: Watch | None = None
    """For a schedule that is due every minute."""


@contextmanager
def service_server(workspace: Workspace, port: int) -> Iterator[tuple[str, Path | None]]:
    """Use the named server, or else start one. Yield its address, and the file with its login."""
    if url := named_server():
        with using_server(url):
            yield url, None
        return
    with ExitStack() as stack:
        if workspace.is_locked("server"):
            raise InputError(f"Another `miv serve` is running for {workspace.root}. Stop it first.")
        stack.enter_context(workspace.lock("server"))
        stack.enter_context(workspace.in_use("service"))
        file = login_file(workspace.runs)
        login = stored_login(file, os.environ.get("PREFECT_SERVER_API_AUTH_STRING"))
        url = stack.enter_context(own_server(workspace.runs / "prefect.db", port=port, login=login))
        # For the runs, the environment wins over the settings of this process.
        client: dict[Any, str] = {
            PREFECT_API_URL: url,
            PREFECT_API_AUTH_STRING: login,
            PREFECT_API_KEY: "",
        }
        os.environ.update({setting.name: value for setting, value in client.items()})
        stack.enter_context(temporary_settings(client))
        tidy_after_kill()
        yield url, file


def serve(deployments: Sequence[Deployment], *, on_ready: Callable[[], None]) -> None:
    """Register the deployments, and run them until SIGTERM or Ctrl-C."""
    main = _BoundedRunner(limit=_RUNS_AT_ONCE)
    frequent: dict[UUID, FrequentRunner] = {}
    for deployment in deployments:
        if deployment.watch:
            runner = FrequentRunner(deployment.watch, main.handle_sigterm)
            frequent[_register(deployment, runner)] = runner
        else:
            _register(deployment, main)
    on_ready()
    with suppress(KeyboardInterrupt, TerminationSignal):
        asyncio.run(_run(main, frequent))


def _register(deployment: Deployment, runner: Runner) -> UUID:
    # Given the flow itself, Prefect does not import it from the working folder.
    registered = runner.add_flow(
        deployment.flow,
        deployment.name,
        cron=deployment.cron,
        paused=False,
        parameters=dict(deployment.parameters),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    return cast(UUID, registered)


async def _run(main: Runner, frequent: Mapping[UUID, FrequentRunner]) -> None:
    async with asyncio.TaskGroup() as group:
        beside = [group.create_task(runner.serve(own)) for own, runner in frequent.items()]
        await main.start()
        for task in beside:
            task.cancel()


class _BoundedRunner(Runner):
    """Stops even if a named server has stopped first, which Prefect's runner would wait for."""

    def handle_sigterm(self, *args: Any, **kwargs: Any) -> None:
        deadline = threading.Timer(_STOP_SECONDS, _give_up)
        deadline.daemon = True
        deadline.start()
        super().handle_sigterm(*args, **kwargs)


def _give_up() -> None:
    print("Stopped before Prefect could record it. Finished work is kept.", file=sys.stderr)
    os._exit(1)

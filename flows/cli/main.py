"""The `miv` entry point: command registration and error reporting."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option, Typer

from flows.cli.commands import (
    cohorts,
    counting,
    demo,
    desk,
    forgetting,
    importers,
    intake,
    reviewing,
    service,
    store,
    studies,
)
from flows.runtime.collector import collect_rarely
from flows.runtime.progress import terminal
from flows.runtime.proxies import bypass_proxy
from storage.errors import InputError
from storage.files.addresses import local_path
from storage.files.s3 import place_of

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_PANELS: dict[str, list[Callable[..., object]]] = {
    "Get started": [demo.demo, cohorts.check, cohorts.init],
    "Train a matcher": [
        studies.run,
        studies.pretrain,
        studies.extract,
        studies.train,
        studies.report,
        studies.compare,
    ],
    "Count polyps": [
        intake.intake,
        counting.identify,
        desk.review,
        counting.verify,
        reviewing.apply_review,
        counting.evaluate,
        counting.calibrate,
    ],
    "Operate": [service.serve, service.status, service.refresh, forgetting.forget],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(importers.importers, name="import", rich_help_panel="Get started")
app.add_typer(store.commands, name="store", rich_help_panel="Operate")


def _with_checked_paths(command: Callable[..., object]) -> Callable[..., object]:
    """Make a command refuse an address that it does not support, where it takes a path."""

    @wraps(command)
    def checked(**given: Any) -> object:
        for name, value in given.items():
            for path in value if isinstance(value, list) else [value]:
                if isinstance(path, Path) and name in _FROM_S3:
                    place_of(path, of=name.replace("_", " "))
                elif isinstance(path, Path):
                    local_path(path, of=_NOUNS.get(name, name.replace("_", " ")))
        return command(**given)

    return checked


_FROM_S3 = {"cohort", "detections", "recording", "query", "bag_frames"}
_NOUNS = {"out": "output", "config": "settings file"}
for group in (app, importers.importers, store.commands):
    for registered in group.registered_commands:
        registered.callback = registered.callback and _with_checked_paths(registered.callback)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"polyp-miv {version('polyp-miv')}")
        raise Exit


@app.callback()
def _start(
    context: Context,
    _version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Count the unique polyps in a colon capsule video. Research software, not a medical device."""
    terminal.quiet = False
    bypass_proxy()
    if context.invoked_subcommand != "serve":
        # Prefect's log still reaches its server. Here it would bury the progress and the errors.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


def main() -> None:
    """Run the command line. Input and system errors print a message, and exit with status 2."""
    collect_rarely()
    try:
        app()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}. Mend this and run again.", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("Error: out of memory. Allow more, or give smaller frames.", file=sys.stderr)
        sys.exit(2)

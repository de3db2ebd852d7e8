"""The commands that operate a site: serving the flows, the refresh, and the status."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from flows.cli import options, terminal
from storage.errors import InputError


def serve(
    workspace: options.Workspace = options.WORKSPACE,
    cron: Annotated[
        str, Option(help="The cron schedule of refresh/nightly, in UTC.")
    ] = "0 2 * * *",
    retrain: Annotated[
        bool, Option("--retrain", help="Let the nightly refresh rerun stale studies.")
    ] = False,
    port: Annotated[
        int, Option(min=1, max=65535, help="The port of the Prefect server, if one is started.")
    ] = 4200,
    inbox: Annotated[
        Path | None, Option(help="Run intake on this folder of examinations every minute.")
    ] = None,
    result: Annotated[Path | None, Option(help="The result that intake adds them to.")] = None,
    settle: Annotated[
        float,
        Option(metavar="SECONDS", help="Take a folder once it has been unchanged for this long."),
    ] = 60,
) -> None:
    """Register the Prefect deployments, and run them until stopped."""
    if bool(inbox) != bool(result):
        raise InputError("Give both --inbox and --result, or neither.")
    from flows.cli.deployments import deployments
    from flows.runtime.cluster import check_cluster
    from flows.runtime.server import serving
    from flows.runtime.server.named import shown
    from flows.steps.intake.request import IntakeRequest
    from miv.clinic.cases.result import Result
    from storage.files.layout import Workspace
    from storage.workspace.activity import SERVICE, doing, note_intake_fault

    place = Workspace.at(workspace)
    arrivals = IntakeRequest.of(inbox, result, settle=settle) if inbox and result else None
    served = deployments(place, cron=cron, retrain=retrain, arrivals=arrivals)
    check_cluster()
    with place.in_use():  # Report a workspace that cannot be used now, and not at night.
        pass
    if arrivals:  # Likewise. And `miv review` can open it before the first examination comes.
        Result.open(arrivals.out, create=True, tell=terminal.say)
    with serving.service_server(place, port) as (url, login_file), doing(place, SERVICE):
        note_intake_fault(place, "")

        def announce() -> None:
            terminal.say(f"Serving {', '.join(f'{d.flow.name}/{d.name}' for d in served)}.")
            if arrivals:
                terminal.say(f"Every minute, what is new in {inbox} is added to {result}.")
            terminal.say(f"Watch the runs at {shown(url).removesuffix('/api')}.")
            export = f"export PREFECT_API_URL={shown(url)}"
            if login_file:
                terminal.say(f"Log in there with the line in {login_file}.")
                export += f' PREFECT_API_AUTH_STRING="$(cat {shlex.quote(str(login_file))})"'
            terminal.say(f"To start a run:\n\n  {export}")
            terminal.say(
                "  prefect deployment run study/default -p cohort=/path/to/manifest.csv --watch\n"
            )

        serving.serve(served, on_ready=announce)


def refresh(
    workspace: options.Workspace = options.WORKSPACE,
    retrain: Annotated[bool, Option("--retrain", help="Also rerun the stale studies.")] = False,
) -> None:
    """Encode again where weights, preprocessing or frames have changed, and name stale studies."""
    from flows.steps.status import check_workspace
    from storage.files.layout import Workspace

    check_workspace(place := Workspace.at(workspace))
    from flows.refresh import refresh

    if refresh(str(place.root), retrain) and not retrain:
        terminal.say("Pass --retrain to run them again.")


def status(
    workspace: Annotated[
        Path | None, Option(help="The workspace. Default: `workspace`, unless --result is given.")
    ] = None,
    result: Annotated[
        Path | None, Option(help="A result, whose examinations are counted by state.")
    ] = None,
) -> None:
    """Say what is stored, running, stale or failed. Exit with 1 if something needs attention."""
    from flows.steps.status import Status
    from storage.files.layout import Workspace

    found = Status()
    if workspace or not result:
        found.add_workspace(Workspace.at(workspace or options.WORKSPACE))
    if result:
        found.add_result(result.expanduser().absolute())
    for heading, lines in found.sections.items():
        terminal.show_list(heading, lines)
    if found.troubles:
        terminal.show_list("\nNeeds attention", found.troubles)
        raise Exit(1)
    terminal.say("\nNothing needs attention.")

"""The commands that operate a site: serving the flows, the refresh, and the status."""

import shlex
from typing import Annotated

from typer import Exit, Option

from flows.cli import options, terminal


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
) -> None:
    """Register the Prefect deployments, and run them until stopped."""
    from flows.cli.deployments import deployments
    from flows.runtime.cluster import check_cluster
    from flows.runtime.server import serving
    from flows.runtime.server.named import shown
    from storage.files.layout import Workspace
    from storage.workspace.activity import SERVICE, doing

    place = Workspace.at(workspace)
    served = deployments(place, cron=cron, retrain=retrain)
    check_cluster()
    with place.in_use():  # Report a workspace that cannot be used now, and not at night.
        pass
    with serving.service_server(place, port) as (url, login_file), doing(place, SERVICE):

        def announce() -> None:
            terminal.say(f"Serving {', '.join(f'{d.flow.name}/{d.name}' for d in served)}.")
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


def status(workspace: options.Workspace = options.WORKSPACE) -> None:
    """Say what is stored, running and stale. Exit with 1 if something needs attention."""
    from flows.steps.status import Status
    from storage.files.layout import Workspace

    found = Status()
    found.add_workspace(Workspace.at(workspace))
    for heading, lines in found.sections.items():
        terminal.show_list(heading, lines)
    if found.troubles:
        terminal.show_list("\nNeeds attention", found.troubles)
        raise Exit(1)
    terminal.say("\nNothing needs attention.")

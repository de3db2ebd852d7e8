"""`miv forget`: remove patients from a workspace or a result."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from flows.cli import options, terminal
from storage.errors import InputError


def forget(
    patients: Annotated[
        list[str] | None, Argument(metavar="PATIENT...", help="The patients' ids.")
    ] = None,
    workspace: Annotated[
        Path | None, Option(help="The workspace. Default, unless --result is given: workspace.")
    ] = None,
    result: Annotated[
        Path | None, Option(help="A result to erase them from, with their reviews and findings.")
    ] = None,
    yes: Annotated[
        bool, Option("--yes", help="Remove them. Without this, only say what would go.")
    ] = False,
) -> None:
    """Remove patients from a result, or from a workspace with all that has learned from them."""
    from flows.steps import forgetting
    from storage.files.layout import Workspace

    ids = [patient.strip() for patient in patients or []]
    if result and workspace:
        raise InputError("Give --result or --workspace, and run the command once for each.")
    if result:
        done = forgetting.forget_in_result(result, ids, remove=yes)
    else:
        done = forgetting.forget(Workspace.at(workspace or options.WORKSPACE), ids, remove=yes)
    sections = {
        "Removed:" if yes else "Would remove:": done.removed or ["nothing"],
        f"These studies {'must' if yes else 'would have to'} be run again:": done.reruns,
        "Out of reach, and yours to check:": done.out_of_reach,
    }
    for title, lines in sections.items():
        if lines:
            terminal.say("\n  ".join([title, *lines]))
    if not yes:
        terminal.say("Nothing was changed. Pass --yes to remove this, which cannot be undone.")

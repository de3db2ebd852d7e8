"""`miv forget`: remove patients from a workspace."""

from typing import Annotated

from typer import Argument, Option

from flows.cli import options, terminal


def forget(
    patients: Annotated[
        list[str] | None, Argument(metavar="PATIENT...", help="The patients' ids in the cohort.")
    ] = None,
    workspace: options.Workspace = options.WORKSPACE,
    yes: Annotated[
        bool, Option("--yes", help="Remove them. Without this, only say what would go.")
    ] = False,
) -> None:
    """Remove patients from the workspace, with all that has learned from them."""
    from flows.steps import forgetting
    from storage.files.layout import Workspace

    ids = [patient.strip() for patient in patients or []]
    done = forgetting.forget(Workspace.at(workspace), ids, remove=yes)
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

"""`miv store`: list, verify, prune, push and pull a workspace's feature store."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from flows.cli import options, terminal
from storage.wording import plural

commands = Typer(help="List, verify, prune or copy the feature store.", no_args_is_help=True)


@commands.command("list")
def list_versions(workspace: options.Workspace = options.WORKSPACE) -> None:
    """List every version of every feature set. A star marks each set's current one."""
    from storage import FeatureStore
    from storage.files.layout import Workspace

    listed = FeatureStore.open(Workspace.at(workspace).store).list()
    listed["version"] += listed["current"].map({True: " *", False: "  "}).astype(str)
    listed["created"] = [created[:16].replace("T", " ") for created in listed["created"]]
    terminal.show_table(listed[["features", "version", "created", "frames", "width", "cohort"]])


@commands.command()
def verify(workspace: options.Workspace = options.WORKSPACE) -> None:
    """Read every stored value, and find missing or altered chunks."""
    from storage.errors import refuse
    from storage.files.layout import Workspace
    from storage.workspace.maintenance import verify_store

    faults = verify_store(Workspace.at(workspace))
    for version, own in faults.items():
        terminal.say(f"{version}: {'DAMAGED' if own else 'sound'}")
    refuse([fault for own in faults.values() for fault in own])


@commands.command()
def prune(
    workspace: options.Workspace = options.WORKSPACE,
    yes: Annotated[
        bool, Option("--yes", help="Delete the files. Without this, only list them.")
    ] = False,
) -> None:
    """Remove old versions, fits and weights that no study uses."""
    from storage import FeatureStore
    from storage.files.layout import Workspace
    from storage.workspace.maintenance import remove, size_of, unused_paths

    place = Workspace.at(workspace)
    FeatureStore.open(place.store)
    with place.alone():
        paths = unused_paths(place)
        kinds: dict[Path, list[int]] = defaultdict(list)
        for path in paths:
            kinds[path if path.is_relative_to(place.store) else path.parent].append(size_of(path))
            if yes:
                remove(place, path)
    for where, sizes in kinds.items():
        what = (
            "" if where.is_relative_to(place.store) else f"{plural(len(sizes), 'unused file')} in "
        )
        verb = "Removed" if yes else "Would remove"
        terminal.say(f"{verb} {what}{where.relative_to(place.root)} ({sum(sizes) / 1e6:,.1f} MB)")
    if not paths:
        terminal.say("Nothing to remove.")
    elif not yes:
        terminal.say("Pass --yes to remove these.")


_Url = Annotated[str, Argument(help="A store on S3, such as s3://bucket/features.zarr.")]


@commands.command()
def push(url: _Url, workspace: options.Workspace = options.WORKSPACE) -> None:
    """Copy the versions that a store on S3 lacks to it. They hold patient ids."""
    from storage.files.layout import Workspace
    from storage.workspace.copies import push_store

    push_store(Workspace.at(workspace), url, tell=terminal.say)


@commands.command()
def pull(url: _Url, workspace: options.Workspace = options.WORKSPACE) -> None:
    """Copy the versions that the workspace lacks from a store on S3."""
    from storage.files.layout import Workspace
    from storage.workspace.copies import pull_store

    pull_store(Workspace.at(workspace), url, tell=terminal.say)

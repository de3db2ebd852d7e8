"""The `aggregate` flow: write a study's tables, report and matcher from its finished fits."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from flows.runtime.declarations import attach, flow
from flows.steps.study import parameters
from flows.steps.study.stages import aggregate_stage
from storage.files.layout import Workspace
from storage.workspace.studies import SUMMARY


@flow
def aggregate(
    workspace: parameters.Workspace = parameters.DEFAULT_WORKSPACE,
    name: Annotated[str, Field(description="The name of a study that `train` has run.")] = "quick",
    by: Annotated[str | None, Field(description="A column of the cohort, for subgroups.")] = None,
) -> Path:
    """Write a trained study's tables, report and matcher. Returns the study's folder."""
    folder = aggregate_stage(Workspace.at(workspace), name, by)
    tables = "\n".join(
        (folder / file).read_text(encoding="utf-8") for file in ("tables.md", SUMMARY)
    )
    attach(f"results-{name}", tables, f"Results of the study {name}")
    return folder

"""The `aggregate` flow: write a study's tables, report and matcher from its finished fits."""

from pathlib import Path
from typing import Annotated

from prefect.artifacts import create_markdown_artifact
from pydantic import Field

from flows.runtime.declarations import artifact_key, pipeline_flow
from flows.runtime.progress import tell, warn
from flows.runtime.serverless import is_serverless
from flows.steps.study.aggregation import NO_MATCHER, publish_study
from flows.steps.study.parameters import DEFAULT_WORKSPACE, WorkspaceParameter
from storage.files.layout import Workspace
from storage.workspace.matchers import MatcherFiles
from storage.workspace.studies import StudyRecord, trained_plan


@pipeline_flow
def aggregate(
    workspace: WorkspaceParameter = DEFAULT_WORKSPACE,
    name: Annotated[str, Field(description="The name of a study that `train` has run.")] = "quick",
    by: Annotated[str | None, Field(description="A column of the cohort, for subgroups.")] = None,
) -> Path:
    """Write a trained study's tables, report and matcher. Returns the study's folder."""
    place = Workspace.at(workspace)
    plan = trained_plan(place, name)
    with place.in_use(), place.lock(f"study-{name}", tell=tell):
        folder = publish_study(place, name, StudyRecord.read(plan), by)
        tables = (folder / "tables.md").read_text(encoding="utf-8")
        warnings = (
            MatcherFiles.open(folder).warnings if (folder / "matcher").exists() else [NO_MATCHER]
        )
    if not is_serverless():
        create_markdown_artifact(
            tables, artifact_key("results", name), f"Results of the study {name}"
        )
    for warning in warnings:
        warn(warning)
    return folder

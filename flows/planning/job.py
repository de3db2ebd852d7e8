"""The parameters that the stages of a study share, described once and checked once."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flows.config.files import load_config
from flows.config.settings import Config
from flows.runtime.cluster import Workers, working
from storage.cohorts.cohort import locate
from storage.errors import InputError
from storage.files.layout import Workspace, check_name
from storage.files.s3 import Place


@dataclass(frozen=True)
class Job:
    """The validated parameters of one study: its cohort, settings, workspace and name."""

    source: Place
    config: Config
    workspace: Workspace
    name: str

    @classmethod
    def of(
        cls,
        cohort: str | Path,
        preset: str,
        config: str | Path | dict[str, Any] | None,
        workspace: str | Path,
        name: str | None,
    ) -> "Job":
        """Build a job from the parameters of a flow or command."""
        if not str(cohort).strip():
            raise InputError("cohort is empty. Give a table, or a folder of frames.")
        settings = load_config(preset, config)
        study = check_name(name or preset, of="study")
        return cls(locate(cohort), settings, Workspace.at(workspace), study)

    def workers(self) -> AbstractContextManager[Workers]:
        """Mark the workspace as in use, and provide Dask workers, which nested stages share."""
        return working(self.workspace, self.config.compute)

    @property
    def parameters(self) -> dict[str, Any]:
        """Flow parameters that recreate this job, even if the settings file changes meanwhile."""
        return {
            "cohort": str(self.source),
            "config": self.config.model_dump(mode="json"),
            "workspace": str(self.workspace.root),
            "name": self.name,
        }

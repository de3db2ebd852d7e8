"""The parameters that the stages of a study share, described once and checked once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from features.settings import IMPORTED
from flows.config.files import load_config
from flows.config.settings import Config, Features
from storage.errors import InputError
from storage.files.layout import Workspace, check_name
from storage.files.s3 import Place
from storage.store.feature_store import stored_models
from storage.tables.frame_table import locate
from storage.workspace.activity import doing

if TYPE_CHECKING:
    from flows.runtime.cluster import Workers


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
        place = Workspace.at(workspace)
        imported = {name for name, model in stored_models(place).items() if model == IMPORTED}
        features = [
            Features.model_validate({"name": own.name, "model": IMPORTED})
            if own.name in imported
            and own == Features.model_validate({"name": own.name, "framing": own.framing})
            else own
            for own in settings.features
        ]
        return cls(
            locate(cohort), settings.model_copy(update={"features": tuple(features)}), place, study
        )

    @contextmanager
    def workers(self, stage: str) -> Iterator["Workers"]:
        """Show a stage as running, and provide Dask workers, which nested stages share."""
        from flows.runtime.cluster import working  # Planning alone does not wait for Dask.

        with (
            working(self.workspace, self.config.compute) as workers,
            doing(self.workspace, f"{stage} of the study {self.name}"),
        ):
            yield workers

    @property
    def parameters(self) -> dict[str, Any]:
        """Flow parameters that recreate this job, even if the settings file changes meanwhile."""
        return {
            "cohort": str(self.source),
            "config": self.config.model_dump(mode="json"),
            "workspace": str(self.workspace.root),
            "name": self.name,
        }

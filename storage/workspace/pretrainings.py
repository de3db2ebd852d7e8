"""SimCLR runs on disk: the frames that each reads, its checkpoint, and its result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from storage.errors import DamagedError
from storage.files.atomic import replacing_file
from storage.files.bundles import read_bundle
from storage.files.formats import read_record, write_record
from storage.files.layout import Workspace
from storage.migrations.names import pretraining_names
from storage.migrations.records import current_pretraining_frames

RECORDED = "is_recorded"
"""The column that marks the frames of unlabelled recordings."""


@dataclass(frozen=True)
class PretrainingFolder:
    """The folder of one SimCLR run, named by the hash of everything that affects its result."""

    path: Path

    @classmethod
    def of(cls, workspace: Workspace, inputs: Mapping[str, Any]) -> "PretrainingFolder":
        """Return the folder of the run with these inputs, which need not have begun."""
        paths = [workspace.pretraining / name for name in pretraining_names(inputs)]
        return cls(next(filter(Path.exists, paths), paths[0]))

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    def begin(self, frames: pd.DataFrame) -> None:
        """Save the table of the run's frames: whose they are, where they lie, and their use."""
        with replacing_file(self.path / "frames.parquet") as draft:
            frames.to_parquet(draft, index=False)

    def frames(self) -> pd.DataFrame:
        return current_pretraining_frames(pd.read_parquet(self.path / "frames.parquet"))

    def epochs_done(self) -> int:
        try:
            record = (
                self.result()
                or read_bundle("pretraining", self.checkpoint, prefix="-")[1]["history"]
            )
        except DamagedError:
            return 0
        return len(record["train_loss"])

    def finish(self, weights: str, history: Mapping[str, Any]) -> None:
        """Record the run's history, and delete the checkpoint.

        `weights` is the hash of the trained weights, or empty if the run kept its start.
        """
        write_record("pretraining", self.path / "result.json", {"weights": weights, **history})
        self.checkpoint.unlink(missing_ok=True)

    def result(self) -> dict[str, Any] | None:
        """Return what `finish` recorded, or None until the run ends."""
        path = self.path / "result.json"
        return read_record("pretraining", path) if path.exists() else None


def pretraining_of(workspace: Workspace, weights: str) -> PretrainingFolder | None:
    """Find the run that trained these weights, if they were trained in this workspace."""
    folders = map(PretrainingFolder, sorted(workspace.pretraining.glob("*")))
    return next((f for f in folders if (f.result() or {}).get("weights") == weights), None)


def learned_frames(workspace: Workspace, encoder: Mapping[str, Any]) -> set[str]:
    """Return the hashes of the frames that SimCLR has shown to any of an encoder's networks."""
    return {own for run in _runs_behind(workspace, encoder) for own in run.frames()["frame_hash"]}


def recorded_patients(workspace: Workspace, encoder: Mapping[str, Any]) -> set[str]:
    """Return the names of the unlabelled recordings that an encoder has learned from."""
    return {own for run in _runs_behind(workspace, encoder) for own in recordings_in(run.frames())}


def recordings_in(frames: pd.DataFrame) -> set[str]:
    """Return the names of the unlabelled recordings in a run's table of frames."""
    return set(frames.loc[frames[RECORDED], "patient_id"])


def _runs_behind(workspace: Workspace, encoder: Mapping[str, Any]) -> Iterator[PretrainingFolder]:
    """Follow each network's history to its start, since a run can start from another's weights."""
    weights, seen = [network["weights"] for network in (encoder, *encoder["joined"])], set()
    while weights:
        if (own := weights.pop()) not in seen and (run := pretraining_of(workspace, own)):
            yield run
            weights.append((run.result() or {})["start"])
        seen.add(own)

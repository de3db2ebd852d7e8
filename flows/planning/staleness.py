"""Why a study would change if it were run again, as the workspace's own records show it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd
from pydantic import ValidationError

from features.settings import EncoderSpec
from flows.config.settings import Config
from flows.planning.fits import encoder_request
from storage.errors import DamagedError
from storage.files.layout import Workspace
from storage.store.extractions import Extraction, extracted_frames, list_extractions
from storage.store.feature_set import FeatureSet, index_columns
from storage.tables.columns import BLANK, optional
from storage.tables.pictures import viewed
from storage.wording import plural
from storage.workspace.studies import StudyRecord, study_folders

NEW_START = "the weights that SimCLR starts from changed"
_NETWORK_CHANGES = {"weights": "the weights changed", "joined": "a joined network changed"}


def changes(
    encoders: tuple[EncoderSpec, EncoderSpec], frames: tuple[pd.DataFrame, pd.DataFrame]
) -> list[str]:
    """Say what differs between two encodings of a cohort. Each pair is (before, now)."""
    last, now = encoders
    differing = [part for part, own in vars(now).items() if own != getattr(last, part)]
    found = [_NETWORK_CHANGES[part] for part in differing if part in _NETWORK_CHANGES]
    if steps := [part for part in differing if part not in _NETWORK_CHANGES]:
        found.append(f"the preprocessing changed ({', '.join(steps)})")
    tables = (viewed(table, last.view) for table in frames)
    old, new = (list(table[index_columns(table)].itertuples(index=False)) for table in tables)
    if old != new:
        gone = len({row[:3] for row in old} - {row[:3] for row in new})
        found.append(f"{plural(len(set(new) - set(old)), 'frame')} new or changed, and {gone} gone")
    return found


def stale_studies(workspace: Workspace, needs_pretraining: Mapping[str, str]) -> dict[str, str]:
    """Return the name of each study that is stale or damaged, with the reason.

    `needs_pretraining` is as in `LastRefresh`.
    """
    extractions, stale = list_extractions(workspace), {}
    for folder in study_folders(workspace.studies):
        try:
            reasons = _reasons(workspace, folder, extractions, needs_pretraining)
            why = "; ".join(dict.fromkeys(reasons))
        except DamagedError:
            why = "its files are damaged"
        except ValidationError:
            why = "its settings are no longer valid, as when a plug-in is gone"
        if why:
            stale[folder.name] = why
    return stale


def _reasons(
    workspace: Workspace,
    folder: Path,
    extractions: Sequence[Extraction],
    needs_pretraining: Mapping[str, str],
) -> Iterator[str]:
    study = StudyRecord.read(folder)
    config = Config.model_validate(study.settings)
    keys = {
        Extraction.key_of(study.cohort, features.name, encoder_request(features, config))
        for features in config.features
    }
    for now in (extraction for extraction in extractions if extraction.key in keys):
        frames, version = extracted_frames(workspace, now), study.versions[now.name]
        if needs_pretraining.get(now.key) == now.version:
            yield NEW_START
        if now.version != version:
            used = FeatureSet(workspace.store / now.name / version).provenance["encoder"]
            encoders = EncoderSpec.from_record(used), EncoderSpec.from_record(now.encoder)
            yield from changes(encoders, (study.frames, frames)) or [f"{now.name} was encoded anew"]
        elif (blank := _blank_frames(frames) - _blank_frames(study.frames)) > 0:
            yield f"{plural(blank, 'frame')} turned out to be blank"


def _blank_frames(frames: pd.DataFrame) -> int:
    return int(optional(frames, BLANK, False).sum())

"""`miv import embeddings`: publish vectors that were computed elsewhere as a feature set."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from features.settings import IMPORTED, EncoderSpec
from flows.runtime.progress import warn
from storage.errors import InputError
from storage.files.layout import Workspace, check_name
from storage.importers.embeddings import read_vectors
from storage.store.feature_set import Encoded, FeatureSet
from storage.store.feature_store import stored_models
from storage.store.publishing import publish
from storage.tables.columns import KEYS
from storage.tables.frame_table import FrameTable
from storage.workspace.forgetting.register import Forgotten


def import_embeddings(file: Path, keys: Path | None, name: str, workspace: Workspace) -> FeatureSet:
    """Publish the file's vectors as the current version of the set `name`."""
    check_name(name, of="feature set")
    if stored_models(workspace).get(name, IMPORTED) != IMPORTED:
        raise InputError(f"The feature set {name} was encoded here. Give another --name.")
    frames, values = read_vectors(file, keys)
    # With no image to hash, a frame is known by its keys and its vector.
    rows = zip(frames[KEYS].to_numpy().tolist(), values, strict=True)
    hashes = pd.Index(
        [hashlib.sha256(repr(key).encode() + row.tobytes()).hexdigest() for key, row in rows]
    )
    listed = frames.assign(frame_hash=hashes)
    cohort = Forgotten.read(workspace).left_out(FrameTable(file.absolute(), listed, listed=listed))
    for warning in cohort.warnings:
        warn(warning)

    def take(wanted: Sequence[str]) -> Encoded:
        return Encoded(values[hashes.get_indexer(wanted)], np.zeros((len(wanted), 1), np.float32))

    spec = EncoderSpec(IMPORTED, "", 0, (), (), "", "float32")
    with workspace.in_use(), workspace.lock(spec.fingerprint):
        version = publish(workspace, name, cohort, encoder=asdict(spec), take=take)
    return FeatureSet(workspace.store / name / version)

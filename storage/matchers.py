"""A matcher on disk: JSON and safetensors under checksums, and a model card."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from storage.errors import DamagedError, InputError
from storage.formats import read_record, write_record
from storage.identity import fingerprint, hash_file

ENCODER = "encoder.safetensors"
_RECORD, _HEAD, _SEEN = "matcher.json", "head.safetensors", "training_frames.safetensors"


@dataclass(frozen=True)
class MatcherFiles:
    folder: Path
    description: Mapping[str, Any]
    identity: str

    @classmethod
    def open(cls, folder: Path) -> "MatcherFiles":
        """Check every file against its checksum."""
        if not (folder / _RECORD).is_file():
            raise InputError(
                f"{folder} is no matcher: it has no {_RECORD}. Each study exports one, as "
                "WORKSPACE/studies/NAME/matcher."
            )
        record = read_record("matcher", folder / _RECORD)
        description, files = record.get("description"), record.get("files")
        again = "Copy the matcher again, or export it again with `miv report`."
        if fingerprint(description, files) != record.get("checksum"):
            raise DamagedError(f"{folder / _RECORD} is damaged: it fails its checksum. {again}")
        for name in (ENCODER, _HEAD, _SEEN):
            if not (folder / name).is_file() or hash_file(folder / name) != record["files"][name]:
                raise DamagedError(f"{folder / name} is missing or damaged. {again}")
        return cls(folder, record["description"], record["checksum"])

    def head(self) -> dict[str, np.ndarray]:
        return load_file(self.folder / _HEAD)

    def has_seen(self, frame_hashes: Collection[str]) -> np.ndarray:
        """Tell for each frame whether the matcher was trained, chosen or calibrated on it."""
        return np.isin(_shortened(frame_hashes), load_file(self.folder / _SEEN)["hashes"])


def write_matcher(
    folder: Path,
    description: Mapping[str, Any],
    *,
    encoder: Path,
    head: Mapping[str, np.ndarray],
    seen: Collection[str],
    card: str,
) -> None:
    folder.mkdir(parents=True)
    shutil.copyfile(encoder, folder / ENCODER)
    (folder / _HEAD).write_bytes(save(dict(head)))
    (folder / _SEEN).write_bytes(save({"hashes": np.unique(_shortened(seen))}))
    (folder / "MODEL_CARD.md").write_text(card, encoding="utf-8")
    files = {name: hash_file(folder / name) for name in (ENCODER, _HEAD, _SEEN)}
    record = {
        "checksum": fingerprint(description, files),
        "files": files,
        "description": description,
    }
    write_record("matcher", folder / _RECORD, record)


def _shortened(frame_hashes: Collection[str]) -> np.ndarray:
    return np.array([int(frame[:15], 16) for frame in frame_hashes], dtype=np.int64)

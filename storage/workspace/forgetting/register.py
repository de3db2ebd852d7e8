"""The register of what a workspace has forgotten, which keeps it from coming back.

It holds no id and no frame's hash, only their salted hashes. These can confirm a guess, but cannot
be read back.
"""

import hmac
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from storage.errors import InputError, refuse
from storage.files.formats import read_record, write_record
from storage.files.layout import Workspace
from storage.tables.frame_table import FrameTable
from storage.tables.listing import line_of
from storage.wording import plural
from storage.workspace.recording_names import folded
from storage.workspace.splits import MARK_LENGTH


@dataclass(frozen=True)
class Forgotten:
    """The patients and frames that a workspace has forgotten, and what was made from them."""

    salt: str = field(default_factory=secrets.token_hex)
    patients: frozenset[str] = frozenset()
    """Each id as it was given, and in a form that its other spellings share."""
    frames: frozenset[str] = frozenset()
    weights: frozenset[str] = frozenset()
    """The hashes of the SimCLR encoders that learned from these frames."""
    versions: frozenset[str] = frozenset()
    """The feature set versions that were removed. A pushed store may still hold them."""
    matchers: frozenset[str] = frozenset()
    """The identities of the matchers that were removed. A copy has the same."""

    @classmethod
    def read(cls, workspace: Workspace) -> "Forgotten":
        files = [file for file in (workspace.forgetting, workspace.forgotten) if file.exists()]
        if not files:
            return cls()
        record = read_record("forgotten", files[0])
        return cls(record["salt"], *(frozenset(record[f.name]) for f in fields(cls)[1:]))

    def write(self, file: Path) -> None:
        lists = {f.name: sorted(getattr(self, f.name)) for f in fields(self)[1:]}
        write_record("forgotten", file, {"salt": self.salt, **lists})

    def adding(
        self, *, patients: Iterable[str] = (), frames: Iterable[str] = (), **made: Iterable[str]
    ) -> "Forgotten":
        """Return the register with more patients' ids, frames' hashes, or things made from them."""
        more: dict[str, Any] = {
            "patients": (self._hidden(form) for who in patients for form in _forms(who)),
            "frames": (self._hidden(frame[:MARK_LENGTH]) for frame in frames),
            **made,
        }
        return replace(self, **{name: getattr(self, name).union(more[name]) for name in more})

    def names(self, ids: Iterable[str]) -> np.ndarray:
        """Return for each id whether it is a forgotten patient's."""
        return self._among(self.patients, list(ids))

    def resembles(self, ids: Iterable[str]) -> bool:
        """Return whether any of these ids is a forgotten patient's, however it is spelled."""
        return bool(self.names(form for who in ids for form in _forms(who)).any())

    def shows(self, hashes: Iterable[str]) -> np.ndarray:
        """Return for each frame's hash, or start of one, whether it is a forgotten patient's."""
        return self._among(self.frames, [frame[:MARK_LENGTH] for frame in hashes])

    def trained(self, encoder: Mapping[str, Any]) -> bool:
        """Return whether a network of this encoder has learned from a forgotten patient."""
        return any(network["weights"] in self.weights for network in (encoder, *encoder["joined"]))

    def left_out(self, cohort: FrameTable) -> FrameTable:
        """Take the forgotten patients' rows out of a cohort, and add a warning that names no id."""
        gone = self.names(cohort.frames["patient_id"])
        if not gone.any():
            return cohort
        patients = plural(cohort.frames.loc[gone, "patient_id"].nunique(), "patient")
        if gone.all():
            raise InputError(f"{cohort.source} names only patients whom `miv forget` has removed.")
        line = min(map(line_of, cohort.frames.index[gone].tolist()))
        warning = (
            f"{cohort.source} still names {patients} whom `miv forget` has removed from this "
            f"workspace. Left out {plural(int(gone.sum()), 'row')}"
            f"{f', from line {line}' if line > 0 else ''}. If that is another person with the "
            "same id, give them a new one."
        )
        return replace(
            cohort,
            frames=cohort.frames[~gone],
            listed=cohort.listed[~self.names(cohort.listed["patient_id"])],
            warnings=(*cohort.warnings, warning),
        )

    def refuse_frames(self, cohort: FrameTable) -> None:
        """Raise if a hashed cohort holds a forgotten patient's frames under another id."""
        paths = cohort.frames.loc[self.shows(cohort.frames["frame_hash"]), "path"]
        lines = ((line_of(label), path) for label, path in paths.sort_index().items())
        places = (f"{cohort.source}, line {line}" if line > 0 else path for line, path in lines)
        why = "this is a frame of a patient whom `miv forget` has removed from this workspace."
        refuse([f"{place}: {why}" for place in places], "Take these frames out of the cohort.")

    def _among(self, hidden: frozenset[str], texts: list[str]) -> np.ndarray:
        found = {text for text in set(texts) if hidden and self._hidden(text) in hidden}
        return np.array([text in found for text in texts], dtype=bool)

    def _hidden(self, text: str) -> str:
        return hmac.digest(self.salt.encode(), text.encode(errors="replace"), "sha256")[:12].hex()


def _forms(patient: str) -> tuple[str, str]:
    return patient, f"\0{folded(patient)}"  # No id starts so, and `names` stays exact.

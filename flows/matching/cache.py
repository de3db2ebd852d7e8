"""The embeddings that a run has at hand, so that no picture is encoded twice.

They are patient data, and so lie in the result's folder and nowhere else. Each batch is saved there
as soon as it is encoded, so that a killed run loses only what it was working on.
"""

import base64
import json
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import get_args

import numpy as np

from features.settings import EncoderSpec, Precision
from storage.errors import InputError
from storage.files.access import make_file
from storage.files.identity import fingerprint
from storage.migrations.names import encoder_names
from storage.migrations.results import carried_embeddings
from storage.store.examinations import read_embeddings
from storage.workspace.outputs import part_file, parts_of

_FLOAT = "<f4"


@dataclass
class EmbeddingCache:
    """One encoder's embeddings, by the hash of their frame or crop."""

    encoder: EncoderSpec
    earlier: dict[str, np.ndarray] = field(default_factory=dict)
    used: dict[str, np.ndarray] = field(default_factory=dict)
    """Those of this run's input."""
    part: Path | None = None
    """The file that new embeddings are appended to, a line of JSON each."""
    _read_parts: list[Path] = field(default_factory=list)

    def load(self, result: Path) -> None:
        """Work in this result, and take over what stopped runs have left there."""
        self.part = self.part or part_file(result, uuid.uuid4().hex)
        self._read_parts = parts_of(result)
        self._take(_saved_so_far(self._read_parts))

    def take_over(self, cases: Iterable[Path]) -> None:
        """Take the embeddings in these cases' folders that are whole, and this encoder's."""
        self._take(map(_saved_in, cases))

    def _take(self, saved: Iterable["_Saved"]) -> None:
        """Any precision will do, so that a result keeps its counts on another machine."""
        records = (asdict(self.encoder.in_precision(own)) for own in get_args(Precision))
        names = {name for record in records for name in encoder_names(record)}
        for encoder, embeddings in saved:
            self.earlier |= embeddings if encoder in names else {}

    def clear(self) -> None:
        """Let go of all embeddings, and remove the parts. Those that are to last must be stored."""
        for part in filter(None, (self.part, *self._read_parts)):
            part.unlink(missing_ok=True)
        self.earlier, self.used, self._read_parts = {}, {}, []

    def add(self, pictures: Sequence[str], embeddings: np.ndarray) -> None:
        """Take a batch of new embeddings: (picture, width)."""
        self.used |= zip(pictures, embeddings, strict=True)
        if self.part:
            make_file(self.part)
            name = self.encoder.fingerprint
            with self.part.open("a", encoding="ascii") as file:
                for picture, embedding in zip(pictures, embeddings.astype(_FLOAT), strict=True):
                    values = base64.b64encode(embedding.tobytes()).decode()
                    print(json.dumps([name, picture, values]), file=file)

    def missing(self, pictures: Collection[str]) -> list[str]:
        """Note that these pictures are needed, and return those that must still be encoded."""
        self.used |= {name: self.earlier[name] for name in pictures if name in self.earlier}
        return [name for name in pictures if name not in self.used]


_Saved = tuple[str, dict[str, np.ndarray]]
"""An encoder's fingerprint, and embeddings by their pictures."""


def _saved_in(case: Path) -> _Saved:
    """Return a case's embeddings. If they are missing or damaged, they are encoded again."""
    with suppress(InputError):
        stored = read_embeddings(case)
        return fingerprint(stored.encoder), stored.by_picture()
    return carried_embeddings(case)


def _saved_so_far(parts: Iterable[Path]) -> Iterator[_Saved]:
    for part in parts:
        # A kill may cut the last line off, and another run may finish and remove the file.
        with suppress(ValueError, FileNotFoundError), part.open("rb") as lines:
            for encoder, picture, values in map(json.loads, lines):
                yield encoder, {picture: np.frombuffer(base64.b64decode(values), _FLOAT)}

"""The embeddings that a result keeps, so that counting the same frames again encodes nothing.

They are patient data, and so lie in the result's folder and nowhere else.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from storage.errors import InputError
from storage.files.bundles import read_bundle, write_bundle

CACHE_FILE, _KIND = "embeddings.safetensors", "embeddings"


@dataclass
class EmbeddingCache:
    """One encoder's embeddings, by the hash of their frame or crop."""

    encoder: str
    """The encoder's fingerprint."""
    earlier: dict[str, np.ndarray] = field(default_factory=dict)
    used: dict[str, np.ndarray] = field(default_factory=dict)
    """Those of this run's input. Only they are written, so a result holds no one else's data."""

    def load(self, result: Path) -> None:
        """Take over an earlier result's embeddings, if they are whole and this encoder's."""
        with suppress(InputError):
            arrays, record = read_bundle(_KIND, result / CACHE_FILE)
            if record["encoder"] == self.encoder:
                self.earlier |= zip(record["pictures"], arrays["embedding"], strict=True)

    def keep(self, pictures: Iterable[str]) -> None:
        """Carry these pictures' earlier embeddings over, whether or not this run reads them."""
        self.used |= {name: self.earlier[name] for name in pictures if name in self.earlier}

    def missing(self, pictures: Collection[str]) -> list[str]:
        """Note that these pictures are needed, and return those that must still be encoded."""
        self.keep(pictures)
        return [name for name in pictures if name not in self.used]

    def save(self, result: Path) -> None:
        if self.used:
            record = {"encoder": self.encoder, "pictures": list(self.used)}
            values = np.stack(list(self.used.values()))
            write_bundle(_KIND, result / CACHE_FILE, {"embedding": values}, record)

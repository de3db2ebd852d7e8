"""A folder of files that never change. Each is named by its hash, and checked when it is read."""

import hashlib
import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from storage.errors import DamagedError
from storage.files.atomic import write_file


@dataclass(frozen=True)
class Blobs:
    folder: Path

    def put(self, content: bytes, suffix: str) -> str:
        """Store the content, unless it is there and whole, and return its name."""
        name = f"{_hash(content)}{suffix}"
        with suppress(DamagedError):
            self.get(name)
            return name
        write_file(self.folder / name, content)
        return name

    def get(self, name: str) -> bytes:
        with suppress(FileNotFoundError):
            if _hash(content := (self.folder / name).read_bytes()) == Path(name).stem:
                return content
        raise DamagedError(f"{self.folder / name} is missing or damaged. Restore it from a backup.")

    def put_table(self, table: pd.DataFrame) -> str:
        return self.put(table.to_parquet(), ".parquet")

    def get_table(self, name: str) -> pd.DataFrame:
        # For tables this small, `pd.read_parquet` and its threads take twice as long.
        with pq.ParquetFile(io.BytesIO(self.get(name))) as file:
            return file.read(use_threads=False).to_pandas(use_threads=False)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]

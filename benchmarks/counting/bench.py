"""What the counting benchmarks share: simulators, training, counting and printing."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from torch import Tensor

from flows.matching.parts import MatcherParts
from flows.runtime.api import prefect_api
from flows.runtime.cluster import working
from flows.study import study
from miv.counting.fitting.examinations import one_thread
from miv.counting.guard import Guard
from miv.counting.rule import Rule
from miv.counting.tables import CountTables, count_tables, needed_embeddings
from miv.heads.interface import Head
from storage.cohorts.cohort import read_detections
from storage.files.layout import Workspace


class Bench:
    """A folder of simulated examinations, studies and embeddings. Nothing is made twice."""

    def __init__(self, clinicdb: Path, simulators: Path, folder: Path) -> None:
        self.clinicdb, self.simulators, self.folder = clinicdb, simulators, folder.absolute()
        sys.path.append(str(simulators))

    def simulated(self, name: str, tool: str, command: str, *options: object) -> Path:
        """Return the folder `name`, which `exams.py` or `recordings.py` writes if it is missing."""
        out, table = self.folder / name, "boxes.csv" if tool == "recordings" else "manifest.csv"
        if not out.exists():
            line = [self.simulators / f"{tool}.py", command, self.clinicdb / table, out, *options]
            subprocess.run([sys.executable, *map(str, line)], check=True)
        return out

    def trained(self, cohort: Path, name: str, preset: str = "best", **settings: Any) -> Path:
        """Return the matcher of a study. Call it within `services`."""
        # The workspace would otherwise carry a patient's split from one third's cohort to the next.
        shutil.rmtree(self.folder / "workspace" / "splits", ignore_errors=True)
        return study(cohort, preset, settings, self.folder / "workspace", name) / "matcher"

    @contextmanager
    def services(self) -> Iterator[None]:
        workspace = Workspace.at(self.folder / "workspace")
        with prefect_api(), working(workspace):
            yield

    def encoded(self, parts: MatcherParts, table: Path) -> tuple[pd.DataFrame, Tensor]:
        """Return a table's rows and their embeddings."""
        with _reading(parts, table) as frames:
            return frames, parts.embed(frames)

    def counted(self, parts: MatcherParts, table: Path, without: Sequence[str] = ()) -> CountTables:
        """Count a table less some of its columns. Only the rows that counting reads are encoded."""
        with _reading(parts, table) as whole:
            frames = whole.drop(columns=list(without))
            return count_all(
                frames, lambda rows: parts.embed(frames.iloc[rows]), parts.head, parts.rule
            )

    def scores(self, boxes: pd.DataFrame) -> dict[str, float]:
        """Score rows that have patient_id, polyp and group_id, as `recordings.py score` does."""
        return import_module("recordings").figures(boxes)


@contextmanager
def _reading(parts: MatcherParts, table: Path) -> Iterator[pd.DataFrame]:
    """Yield a table's rows. Whatever is encoded meanwhile is kept beside the table."""
    kept = table.parent / f"{table.stem}-{parts.cache.encoder}"
    parts.cache.load(kept)
    parts.cache.used, parts.cache.earlier = parts.cache.earlier, {}
    yield _opened(table)
    parts.cache.save(kept)


@cache
def _opened(table: Path) -> pd.DataFrame:
    return read_detections(table).hashed().frames.reset_index(drop=True)


def count_all(
    frames: pd.DataFrame, embed: Callable[[np.ndarray], Tensor], head: Head, rule: Rule
) -> CountTables:
    """Count every patient as `miv identify` does, at a hidden share of 2%."""

    def count(patient: str, rows: np.ndarray) -> CountTables:
        own = frames.iloc[rows]
        needed = needed_embeddings(own, rule, lambda places: embed(rows[places]))
        return count_tables(patient, own, needed, head, rule, 0.02)

    with one_thread():
        patients = frames.groupby("patient_id").indices
        return CountTables.join([count(str(patient), rows) for patient, rows in patients.items()])


def share_in_range(tables: CountTables) -> float:
    """Return the share of patients whose range holds their true count, from the column `polyp`."""
    counts = tables.counts.set_index("patient_id")
    true = tables.frames.groupby("patient_id")["polyp"].nunique().reindex(counts.index)
    return float(true.between(counts["polyps_low"], counts["polyps_high"]).mean())


@contextmanager
def no_guard() -> Iterator[None]:
    """Switch off the guard's corrections, of the links and of the learned score."""

    with patch.multiple(
        Guard,
        shared=lambda _guard, _cosines, distance, _touching: 0 * distance,
        likeness=lambda _guard, whitened, _rows: whitened.cosines,
    ):
        yield


def print_means(rows: Iterable[Mapping[str, object]], by: list[str]) -> None:
    """Print each figure's mean, with its standard deviation over the column `third`.

    Each row also goes to standard error as soon as it is measured.
    """
    kept = []
    for row in rows:
        print(*row.values(), file=sys.stderr, flush=True)
        kept.append(row)
    table = pd.DataFrame(kept).groupby([*by, "third"], sort=False).mean().groupby(by, sort=False)
    print((table.mean().map("{:.3f}".format) + table.std().map(" ± {:.3f}".format)).to_string())

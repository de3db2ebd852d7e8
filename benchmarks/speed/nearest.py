"""`nearest` over a million generated embeddings, against a plain product in memory.

Usage: python -m benchmarks.speed.nearest FOLDER [--rows N] [--width N]

The set is written into FOLDER, unless it is there. Each side runs in a process of its own, on one
thread. The plain side loads an array of unit vectors from a file, and checks nothing.
"""

import argparse
import hashlib
import multiprocessing
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from features.settings import EncoderSpec
from storage import FeatureStore
from storage.files.layout import Workspace
from storage.store.extractions import Extraction, save_extraction
from storage.store.feature_set import Encoded, snapshot_id
from storage.store.publishing import publish
from storage.tables.frame_table import FrameTable

_FRAMES, _POLYPS = 50, 4  # Of each polyp, and of each patient.
_BINS, _FILLED_BINS = 512, 40  # Of a colour histogram, which is read too, for the checksum.
_QUERIES, _K = 11, 10


class Measured(NamedTuple):
    first: float
    """CPU seconds to open the set and answer one query."""
    later: float
    """The median of the later queries."""
    peak: float
    """The process's peak memory, in bytes."""
    hits: list[list[int]]


def write_set(folder: Path, rows: int, width: int) -> None:
    """Write a set with paths and boxes, the same vectors as an array, and some queries.

    As in real embeddings, all rows share most of their direction, and a polyp's rows share more.
    """
    rng, row = np.random.default_rng(0), np.arange(rows)
    polyp = row // _FRAMES
    values = np.lib.format.open_memmap(folder / "plain.npy", "w+", np.float32, (rows, width))
    common = 2 * rng.normal(size=width)
    for start in range(0, rows, _FRAMES):
        own = values[start : start + _FRAMES]
        drawn = common + rng.normal(size=width) + rng.normal(size=own.shape) / 2
        own[:] = drawn / np.linalg.norm(drawn, axis=1, keepdims=True)
    chosen = values[rng.integers(rows, size=_QUERIES)]
    np.save(folder / "queries.npy", chosen + rng.normal(size=chosen.shape) / 4 / width**0.5)
    hashes = pd.Index([hashlib.sha256(b"%d" % number).hexdigest() for number in row])
    frames = pd.DataFrame(
        {
            "patient_id": [f"{number:06d}" for number in polyp // _POLYPS],
            "polyp_id": (polyp % _POLYPS).astype(str),
            "frame": row,
            "path": [f"/frames/{number}.jpg" for number in row],
            **dict(zip(("x_min", "y_min"), rng.integers(0, 99, (2, rows)), strict=True)),
            **dict(zip(("x_max", "y_max"), rng.integers(100, 199, (2, rows)), strict=True)),
            "frame_hash": hashes,
        }
    )

    def take(wanted: Sequence[str]) -> Encoded:
        colour = np.zeros((len(wanted), _BINS), np.float32)
        colour[:, :_FILLED_BINS] = rng.random((len(wanted), _FILLED_BINS))
        return Encoded(values[hashes.get_indexer(wanted)], colour)

    workspace, encoder = (
        Workspace(folder),
        asdict(EncoderSpec("none", "", 0, (), (), "", "float32")),
    )
    version = publish(workspace, "set", FrameTable(folder, frames), encoder=encoder, take=take)
    record = Extraction(
        str(folder), "set", {}, encoder, {}, version, snapshot_id(frames), {}, [], {}
    )
    save_extraction(workspace, record, frames)


def _plain(folder: Path) -> Callable[[np.ndarray], list[int]]:
    values = np.load(folder / "plain.npy")

    def search(query: np.ndarray) -> list[int]:
        similarity = values @ query
        best = np.argpartition(similarity, -_K)[-_K:]
        return best[np.argsort(-similarity[best])].tolist()

    return search


def _ours(folder: Path) -> Callable[[np.ndarray], list[int]]:
    features = FeatureStore.open(folder)["set"]
    return lambda query: features.nearest(vector=query, k=_K)["frame"].tolist()


def _measure(side: Callable[[Path], Callable[[np.ndarray], list[int]]], folder: Path) -> Measured:
    threadpool_limits(1)
    queries, hits = np.load(folder / "queries.npy").astype(np.float32), []
    times, search = [time.process_time()], side(folder)
    for query in queries:
        hits.append(search(query))
        times.append(time.process_time())
    # Not `ru_maxrss`, which a process inherits from the one that started it.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    seconds = np.diff(times)
    return Measured(seconds[0], np.median(seconds[1:]), 1024 * int(peak), hits)


def main(folder: Path, rows: int, width: int) -> None:
    if not folder.exists():
        folder.mkdir(parents=True)
        write_set(folder, rows, width)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        ours, plain = (pool.apply(_measure, (side, folder)) for side in (_ours, _plain))
    print(f"{FeatureStore.open(folder)['set']}; the same hits: {ours.hits == plain.hits}")
    for name, field, unit, scale in (
        ("first query", "first", "CPU s", 1),
        ("later queries", "later", "CPU s", 1),
        ("peak memory", "peak", "GB", 1e9),
    ):
        a, b = getattr(ours, field) / scale, getattr(plain, field) / scale
        print(f"{name}: {a:.2f} {unit}, against {b:.2f} in memory ({a / b:.2f} times)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda given: Path(given).absolute())
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=768)
    main(**vars(parser.parse_args()))

"""What the writers of synthetic data share: their checks, random streams and tables."""

import csv
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path

import numpy as np

from storage.errors import refuse

_MIN_SIDE = 32

Row = tuple[str | int | float, ...]


class Stream(IntEnum):
    """Separate random streams keep new patients out of every cohort, whatever the seeds."""

    COHORT = 0
    DETECTIONS = 1
    BOX_COHORT = 2
    RECORDINGS = 3
    UNLABELLED = 4


def patient_rng(seed: int, stream: Stream, number: int) -> np.random.Generator:
    """Return one patient's random numbers, which do not depend on the other patients."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), number)))


def check_request(
    polyps_per_patient: Sequence[int], *, seed: int, side: int, allow_no_polyps: bool = False
) -> None:
    """Raise InputError if such patients cannot be drawn."""
    fewest, words = (0, "zero polyps") if allow_no_polyps else (1, "one polyp")
    rules = [
        (
            min(polyps_per_patient, default=-1) >= fewest,
            f"Ask for {words} or more for each patient.",
        ),
        (seed >= 0, f"The seed is {seed}. Use 0 or more."),
        (side >= _MIN_SIDE, f"A side of {side} pixels is too small. Use {_MIN_SIDE} or more."),
    ]
    refuse([message for holds, message in rules if not holds])


def prepare_table(table: Path) -> Path:
    """Make the folder `frames` beside a table, and remove an earlier table."""
    (table.parent / "frames").mkdir(parents=True, exist_ok=True)
    # An interrupted run must not leave an earlier table pointing at a mix of old and new frames.
    table.unlink(missing_ok=True)
    return table


def write_table(path: Path, columns: Sequence[str], rows: Sequence[Row]) -> Path:
    """Write a CSV table atomically, and return its path."""
    partial = path.with_suffix(".partial")
    with partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *rows])
    return partial.replace(path)

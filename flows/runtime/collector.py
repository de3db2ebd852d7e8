"""Tuning Python's garbage collector, in the processes that this project starts."""

import atexit
import gc


def collect_rarely() -> None:
    """Spare this process about a quarter of the time of starting and ending.

    Importing torch, Prefect and pandas makes a million objects that stay. The collector would walk
    through them again and again while they are made, and once more at the exit.
    """
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)

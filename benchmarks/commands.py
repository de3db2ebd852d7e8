"""Running `miv` as a user would, and measuring it from outside."""

import resource
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MIV = str(Path(sys.executable).with_name("miv"))
MOST_GIB = 12
"""A command that takes more memory is stopped, before the machine runs out."""


@dataclass(frozen=True)
class Measured:
    output: str
    seconds: float
    cpu_seconds: float
    largest_process_gib: float
    all_processes_gib: float
    """The peak sum of resident memory, which counts shared libraries once for each process."""

    def __str__(self) -> str:
        return (
            f"{self.seconds:.1f} s, {self.cpu_seconds:.0f} CPU-seconds; peak memory "
            f"{self.largest_process_gib:.2f} GiB in one process, "
            f"{self.all_processes_gib:.2f} GiB in all"
        )


def miv(*arguments: object) -> Measured:
    return measured([MIV, *arguments])


def measured(line: Sequence[object], environment: Mapping[str, str] | None = None) -> Measured:
    start, before, largest, total = time.perf_counter(), _cpu_seconds(), 0, 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, line)), stdout=log, stderr=log, env=environment)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                sizes = [p.memory_info().rss for p in [process, *process.children(recursive=True)]]
                largest, total = max(largest, *sizes), max(total, sum(sizes))
                if largest > MOST_GIB * 2**30:
                    process.kill()
                    process.wait()
                    raise MemoryError(f"stopped at {MOST_GIB} GiB")
                process.wait(0.25)
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise SystemExit(output)
    seconds = time.perf_counter() - start, _cpu_seconds() - before
    return Measured(output, *seconds, largest / 2**30, total / 2**30)


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

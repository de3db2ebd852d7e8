"""The first release, unpacked from this repository's history, as a baseline."""

import io
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

COMMIT = "af57d9d"
_MAIN = "from flows.cli.main import main; main()"


def released_miv(folder: Path, *arguments: object) -> float:
    """Run that release's `miv` with this environment's packages, and return the seconds it took."""
    checkout = folder / COMMIT
    if not checkout.exists():
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=Path(__file__).parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as packed:
            packed.extractall(checkout, filter="data")
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, "-c", _MAIN, *map(str, arguments)]
    subprocess.run(command, check=True, cwd=checkout, env=environment, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start

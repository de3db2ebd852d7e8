"""The last release as a baseline: installed from git into a folder, beside today's libraries."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from miv.simulation.generated.recordings import write_box_cohort

COMMIT = "d07064a"
_REPOSITORY = Path(__file__).parents[2]
_DROPPED = "prefect-dask==0.3.7"  # It needs this, and today's version does not.


@dataclass(frozen=True)
class Release:
    folder: Path

    @classmethod
    def installed_in(cls, folder: Path) -> "Release":
        """Install it, and let it fit its `best` matcher to twelve generated polyps."""
        release = cls(folder)
        if not release.matcher.exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-deps"]
            source = f"git+{_REPOSITORY.as_uri()}@{COMMIT}"
            subprocess.run([*pip, "--target", folder / "code", source, _DROPPED], check=True)
            cohort = write_box_cohort(folder / "cohort", polyps_per_patient=[2] * 6)
            study = ["run", cohort, "--preset", "best", "--workspace", folder / "workspace"]
            line = [sys.executable, folder / "code/bin/miv", *study]
            subprocess.run(line, check=True, env=release.environment, stdout=subprocess.DEVNULL)
        return release

    @property
    def matcher(self) -> Path:
        return self.folder / "workspace/studies/best/matcher"

    @property
    def environment(self) -> dict[str, str]:
        """That of a process which imports the release in place of today's version."""
        own = {"PYTHONPATH": self.folder / "code", "PREFECT_HOME": self.folder / "prefect"}
        return os.environ | {name: str(path) for name, path in own.items()}

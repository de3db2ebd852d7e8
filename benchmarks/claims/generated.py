"""A synthetic cohort of the paper's size, and unlabelled recordings of other patients."""

from pathlib import Path

import numpy as np

from miv.simulation.generated.cohorts import write_cohort, write_unlabelled

# The paper gives the first four counts, and 594 polyps in the 97 patients who have five or more.
PATIENTS_BY_POLYPS = {1: 263, 2: 204, 3: 113, 4: 77, 5: 44, 6: 24, 7: 14, 8: 8, 9: 4, 10: 2, 12: 1}
_UNLABELLED = [8] * 100
_SIDE, _POOR_SHARE = 128, 0.25


def write_generated(folder: Path, *, seed: int, share: float = 1.0) -> tuple[Path, Path]:
    """Write the cohort and the recordings, or `share` of their patients, and return their paths."""
    manifest, recordings = folder / "manifest.csv", folder / "recordings"
    if not manifest.exists():  # It is written last.
        counts = np.repeat(list(PATIENTS_BY_POLYPS), list(PATIENTS_BY_POLYPS.values()))
        polyps = np.random.default_rng(seed).permutation(counts).tolist()
        for write, place, patients in (
            (write_unlabelled, recordings, _UNLABELLED),
            (write_cohort, folder, polyps),
        ):
            taken = patients[: round(share * len(patients))]
            write(place, polyps_per_patient=taken, seed=seed, side=_SIDE, poor_share=_POOR_SHARE)
    return manifest, recordings

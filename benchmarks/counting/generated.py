"""How many polyps the built-in matcher hides among generated patients that it has not seen.

Usage: python -m benchmarks.counting.generated

One generated patient's polyps share their colour and their wall, and differ in shape and surface.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from flows import Matcher
from miv.simulation.generated.recordings import write_box_cohort

PATIENTS, POLYPS, SEED = 20, 3, 77


def hidden(matcher: Matcher, side: int) -> dict[str, object]:
    """A polyp is hidden if it is the commonest one in no group."""
    with TemporaryDirectory() as scratch:
        table = write_box_cohort(
            Path(scratch), polyps_per_patient=[POLYPS] * PATIENTS, side=side, seed=SEED, alarms=0
        )
        rows = pd.read_csv(table, dtype=str).rename(columns={"polyp_id": "truth"})
        rows.drop(columns=["detection_id", "is_polyp"], errors="ignore").to_csv(table, index=False)
        found = matcher.identify(table)
    commonest = found.boxes.groupby(["patient_id", "group_id"])["truth"].agg(
        lambda own: own.mode()[0]
    )
    shown = commonest.groupby("patient_id").nunique().sum()
    return {
        "pixels": side,
        "hidden": f"{PATIENTS * POLYPS - shown} of {PATIENTS * POLYPS}",
        "unfamiliar patients": found.counts["unfamiliar"].sum(),
    }


if __name__ == "__main__":
    built_in = Matcher.load()
    print(pd.DataFrame(hidden(built_in, side) for side in (256, 96)).to_string(index=False))

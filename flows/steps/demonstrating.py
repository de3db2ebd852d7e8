"""The steps of `miv demo`: generate examinations and a cohort, and check the counts."""

import shlex
from pathlib import Path

import pandas as pd

from flows.runtime.progress import tell, warn
from flows.steps.paging import publish_with_page
from miv.clinic.cases.result import Result
from miv.simulation.generated.recordings import write_box_cohort, write_recordings

PRESET = "best"
_COHORT = (1, 2, 2, 3, 2, 2, 2, 3, 1, 2, 2, 2, 2, 2, 2, 4)  # Polyps of each patient.
_NEW_PATIENTS = (4, 1, 2, 0)
_ALARMS = 20  # Of each new patient.
_TRUTH = "truth.csv"


def draw_cohort(root: Path) -> Path:
    """Write a labelled synthetic cohort with boxes, and return its table's path."""
    tell(f"Drawing a synthetic cohort of {len(_COHORT)} patients to train on.")
    return write_box_cohort(root / "synthetic-cohort", polyps_per_patient=_COHORT)


def fill_inbox(root: Path) -> Path:
    """Write new patients' videos and YOLO labels, unless an earlier demo has. Return the inbox."""
    inbox = root / "synthetic-recordings"
    if not (inbox / _TRUTH).exists():  # It is written last.
        tell(f"Generating two cameras' videos and YOLO labels of {len(_NEW_PATIENTS)} patients.")
        write_recordings(inbox, polyps_per_patient=_NEW_PATIENTS, alarms=_ALARMS)
    return inbox


def write_page(result: Path) -> None:
    """Write the result's `review.html`, which `intake` does not."""
    for fault in publish_with_page(Result.open(result, tell=tell)):
        warn(fault)


def counts_beside_truth(result: Path, inbox: Path) -> pd.DataFrame:
    """Return each patient's boxes, groups and polyps, beside the true numbers."""
    counts = pd.read_csv(result / "counts.csv", index_col="patient_id")
    true = (
        pd.read_csv(inbox / _TRUTH).groupby("patient_id")["polyp"].agg(["size", "count", "nunique"])
    )
    true = true.reindex(counts.index, fill_value=0)
    columns = {
        "boxes": true["size"],
        "false_boxes": true["size"] - true["count"],
        "groups": counts["groups"],
        "polyps": counts["polyps"],
        "true_polyps": true["nunique"],
    }
    return pd.DataFrame(columns).reset_index()


def equivalent_commands(
    root: Path, *, cohort: Path, inbox: Path, study: Path, result: Path
) -> list[str]:
    """Return the shell commands that repeat the demo's work on its files, and open its review."""
    commands: list[tuple[str | Path, ...]] = [
        ("run", cohort, "--preset", PRESET, "--workspace", root, "--name", study.name),
        ("intake", inbox, "--out", result),
        ("review", result),
    ]

    def word(part: str | Path) -> str:
        return part if isinstance(part, str) else part.relative_to(root).as_posix()

    return [
        shlex.join(["cd", str(root)]),
        *(shlex.join(["miv", *map(word, command)]) for command in commands),
    ]

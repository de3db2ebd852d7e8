"""The `refresh` flow: re-extract where weights, preprocessing or frames have changed."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from flows.runtime.declarations import attach, cancel_if_scheduled, flow
from flows.runtime.masking import masked
from flows.runtime.progress import tell
from flows.steps.study import parameters
from flows.steps.study.refreshing import Refreshed, refreshing
from flows.study import study
from storage.files.layout import Workspace

LOCK = "refresh"
"""The workspace's lock that a refresh holds from start to end."""


@flow
def refresh(
    workspace: parameters.Workspace = parameters.DEFAULT_WORKSPACE,
    retrain: Annotated[bool, Field(description="Also rerun the stale studies.")] = False,
) -> list[str]:
    """Re-extract the feature sets whose inputs have changed. Returns the stale studies.

    If a feature set cannot be checked or a study cannot be rerun, the run does the rest and fails.
    """
    place = Workspace.at(workspace)
    if place.is_locked(LOCK):
        cancel_if_scheduled("Another refresh is going.")
    with place.in_use(), place.lock(LOCK, tell=tell), refreshing(place) as run:
        run.extract_again()
        attach("refresh", list(map(_row, run.outcomes)), "What the last refresh found")
        stale = run.find_stale()
        for name in stale if retrain else []:
            run.retrain(name, study)
    return stale


def _row(outcome: Refreshed) -> dict[str, str]:
    known, text = outcome.extraction, str(replace(outcome, unchecked=masked(outcome.unchecked)))
    return {"features": known.name, "cohort": known.cohort, "outcome": text}

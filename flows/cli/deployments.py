"""The Prefect deployments that `miv serve` registers."""

from functools import partial
from typing import Any

from prefect.schedules import Cron

from flows.aggregate import aggregate
from flows.extract import extract
from flows.identify import identify
from flows.intake import intake
from flows.pretrain import pretrain
from flows.refresh import refresh
from flows.runtime.server.frequent import Watch
from flows.runtime.server.serving import Deployment
from flows.steps.intake.request import IntakeRequest
from flows.steps.intake.surveying import has_work
from flows.study import study
from flows.train import train
from storage.errors import InputError
from storage.files.layout import Workspace
from storage.workspace.activity import note_intake_fault


def deployments(
    workspace: Workspace, *, cron: str, retrain: bool, arrivals: IntakeRequest | None
) -> list[Deployment]:
    """Describe every deployment, with this workspace as its default.

    arrivals: what `intake` is to do every minute. Without it, that has no schedule
    """
    try:
        Cron(cron)
    except ValueError:
        raise InputError(f"{cron!r} is no cron schedule. '0 2 * * *' is 02:00 UTC daily.") from None
    here = {"workspace": str(workspace.root)}
    stages = [Deployment(f, parameters=here) for f in (study, extract, pretrain, train, aggregate)]
    nightly = Deployment(refresh, "nightly", here | {"retrain": retrain}, cron)
    return [*stages, Deployment(identify), _intake(workspace, arrivals), nightly]


def _intake(workspace: Workspace, arrivals: IntakeRequest | None) -> Deployment:
    if not arrivals:
        return Deployment(intake)
    given: dict[str, Any] = {
        "inbox": str(arrivals.inbox),
        "out": str(arrivals.out),
        "settle": arrivals.settle,
    }
    watch = Watch(partial(has_work, **given), partial(note_intake_fault, workspace))
    return Deployment(intake, parameters=given, cron="* * * * *", watch=watch)

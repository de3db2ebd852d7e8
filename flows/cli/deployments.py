"""The Prefect deployments that `miv serve` registers."""

from prefect.schedules import Cron

from flows.aggregate import aggregate
from flows.extract import extract
from flows.identify import identify
from flows.intake import intake
from flows.pretrain import pretrain
from flows.refresh import refresh
from flows.runtime.server.serving import Deployment
from flows.study import study
from flows.train import train
from storage.errors import InputError
from storage.files.layout import Workspace


def deployments(workspace: Workspace, *, cron: str, retrain: bool) -> list[Deployment]:
    """Describe every deployment, with this workspace as its default."""
    try:
        Cron(cron)
    except ValueError:
        raise InputError(f"{cron!r} is no cron schedule. '0 2 * * *' is 02:00 UTC daily.") from None
    here = {"workspace": str(workspace.root)}
    stages = [Deployment(f, parameters=here) for f in (study, extract, pretrain, train, aggregate)]
    nightly = Deployment(refresh, "nightly", here | {"retrain": retrain}, cron)
    return [*stages, Deployment(identify), Deployment(intake), nightly]

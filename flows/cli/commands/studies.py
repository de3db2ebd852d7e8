"""The commands that make a study. Each calls its steps, or its flow if a server is named."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flows.cli import options, terminal
from flows.cli.job_options import takes_job
from flows.runtime.server.named import named_server

if TYPE_CHECKING:
    from flows.planning.job import Job
    from flows.steps.study.stages import Stages


@takes_job
def run(
    job: "Job",
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, and do nothing.")] = False,
) -> None:
    """Run a whole study, from frames to a report and a matcher. Finished work is reused."""
    if dry_run:
        from flows.planning.dry_run import plan_study

        terminal.show_plan(plan_study(job))
        return
    from flows.planning.sizes import refuse_too_few

    refuse_too_few(job)
    _check_inputs(job)
    if named_server():
        from flows.study import study

        folder = study(**job.parameters)
    else:
        from flows.steps.study.stages import Stages, run_study

        folder = run_study(job, Stages())
    _show_study(folder)


@takes_job
def pretrain(job: "Job") -> None:
    """Train encoders with SimCLR. A stopped run resumes from its last epoch."""
    _check_inputs(job)
    for features, file in _stages().pretrain(job).items():
        terminal.say(f"{features}: {file}")


@takes_job
def extract(job: "Job") -> None:
    """Encode the cohort's frames into the feature store."""
    from storage.store.feature_store import FeatureStore

    _check_inputs(job)
    versions = _stages().extract(job)
    listed = FeatureStore.open(job.workspace.store).list()
    made = listed[listed["version"] == listed["features"].map(versions)]
    terminal.show_table(made[["features", "version", "frames", "width", "model", "precision"]])
    terminal.show_files(Store=job.workspace.store)


@takes_job
def train(job: "Job") -> None:
    """Fit the heads on stored embeddings, and write the results. No image is needed."""
    from flows.planning.inputs import listed_cohort
    from flows.runtime.progress import warn
    from flows.steps.study.stages import train_and_aggregate

    has_frames = job.config.encoded_features and job.source.is_file()
    for warning in listed_cohort(job).warnings if has_frames else ():
        warn(warning)
    _show_study(train_and_aggregate(job, _stages()))


@takes_job
def report(
    job: "Job",
    cohort: Annotated[
        Path | None, Argument(help="If given, check that the study was trained on this cohort.")
    ] = None,
    by: options.By = None,
) -> None:
    """Write a trained study's tables, report and matcher, with the settings it was trained on."""
    from storage.errors import InputError
    from storage.tables.frame_table import locate
    from storage.workspace.studies import SUBGROUPS, read_settings, trained_plan

    trained_on = read_settings(trained_plan(job.workspace, job.name))["study"]["cohort"]
    if cohort and str(locate(cohort)) != trained_on:
        raise InputError(f"The study {job.name} is of {trained_on}, not {cohort}. Check --name.")
    _show_study(folder := _stages().aggregate(job.workspace, job.name, by))
    if by:
        terminal.say(f"By {by}: {folder / SUBGROUPS}")


def _check_inputs(job: "Job") -> None:
    """Check the cohort and the cluster, so that an error does not wait for torch to be imported."""
    from flows.planning.inputs import hashed_cohort
    from flows.runtime.cluster import check_cluster

    if job.config.encoded_features:
        hashed_cohort(job)
    check_cluster(job.config.compute)


def _stages() -> "Stages":
    if named_server():
        from flows.study import STAGE_FLOWS

        return STAGE_FLOWS
    from flows.steps.study.stages import Stages

    return Stages()


def _show_study(folder: Path) -> None:
    """Print a study's tables, its summary and the paths of its main files."""
    import pandas as pd

    from miv.verification.results.paper_layout import COLUMNS, paper_tables
    from storage.workspace.studies import SUMMARY

    results = pd.read_csv(folder / "results.csv", converters={"features": str})
    for name, rows in paper_tables(results).items():
        marked = [(f"{r.cells[0]} *", *r.cells[1:]) if r.chosen else r.cells for r in rows]
        terminal.say(f"\n{name}")
        terminal.show_table(pd.DataFrame(marked, columns=COLUMNS))
    terminal.say("* chosen on validation\n")
    terminal.say((folder / SUMMARY).read_text(encoding="utf-8"))
    terminal.show_files(Results=folder / "results.csv", Report=folder / "report.html")
    if (folder / "matcher").exists():
        terminal.show_files(Matcher=folder / "matcher")


def compare(
    first: Annotated[Path, Argument(metavar="STUDY", help="A study's folder: the baseline, a.")],
    out: options.Out,
    second: Annotated[
        Path | None,
        Argument(metavar="[STUDY]", help="Another, b. Without it, two feature sets of the first."),
    ] = None,
    by: options.By = None,
    features: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Take this feature set's best head, and not the chosen model. Once for each side.",
        ),
    ] = None,
) -> None:
    """Compare two studies, or two feature sets of one, on their test set with 95% intervals."""
    from flows.steps.comparing import compare_studies

    table = compare_studies(first, second, out, by=by, features=features or [])
    a, b = table[["a_model", "b_model"]].iloc[0]
    terminal.say(f"\na is {a}\nb is {b}\n")
    shown = table[table["patients"] > 0].drop(columns=["a_model", "b_model"])
    for subgroup, own in shown.rename(columns={"difference": "b − a"}).groupby(
        "subgroup", sort=False
    ):
        terminal.show_table(own.drop(columns="subgroup").rename(columns={"figure": subgroup}))
        terminal.say()
    terminal.say(
        "Where the interval from low to high holds zero, the difference may be chance. "
        "A figure with too few patients has no interval."
    )
    terminal.show_files(Table=out / "comparison.csv")

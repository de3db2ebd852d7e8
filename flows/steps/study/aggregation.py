"""The steps of aggregation: a trained study's tables, report and matcher, as one folder."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from features.settings import IMPORTED, EncoderSpec
from flows.config.settings import BACKBONES, Config
from flows.runtime.progress import tell
from flows.steps.study.subgroups import study_subgroups
from miv.verification.design.design import Design
from miv.verification.results.paper_layout import as_latex, as_markdown
from miv.verification.results.study import Model, Results
from miv.verification.results.subgroups import Tested, figures_table
from storage.errors import InputError
from storage.files.identity import fingerprint
from storage.files.layout import Workspace
from storage.files.s3 import S3Path, place_of
from storage.files.updates import updating_folder
from storage.migrations.studies import put_back_study
from storage.store.feature_set import FeatureSet, read_all
from storage.tables.spreadsheets import write_table
from storage.workspace.fits import load_scores
from storage.workspace.pretrainings import pretraining_of
from storage.workspace.studies import (
    FIGURES,
    PREDICTIONS,
    SUBGROUPS,
    SUMMARY,
    TALLIES,
    StudyRecord,
    is_up_to_date,
    keep_in_history,
)

NO_MATCHER = (
    "The study has no matcher. Its chosen model reads imported embeddings, so there is no encoder "
    "for new frames. To count polyps with that network, register it as a plug-in."
)


def publish_study(workspace: Workspace, name: str, record: StudyRecord, by: str | None) -> Path:
    """Write the study's folder, unless it is up to date, and return it."""
    subgroups = study_subgroups(record, by) if by else None
    grouped = "" if subgroups is None else subgroups.to_csv()
    folder, key = workspace.studies / name, fingerprint(_contents_key(record), grouped)
    put_back_study(workspace, name)
    if is_up_to_date(folder, key):
        tell(f"The study {name} is up to date.")
        return folder
    tell("Writing the tables, the report and the matcher.")
    with updating_folder("study", folder, noting={"key": key}, tell=tell) as draft:
        _write_study(workspace, name, record, draft, subgroups)
        if kept := keep_in_history(workspace, name, draft):
            tell(f"The study as it was is kept in {kept}")
    return folder


def _contents_key(record: StudyRecord) -> str:
    """Hash all inputs of a study's folder, including which images exist for the galleries."""
    places = list(map(place_of, record.frames["path"]))
    reachable = [place.is_file() for place in places if isinstance(place, Path)]
    with suppress(InputError):  # One request tells whether S3 is in reach.
        reachable += [place.is_file() for place in [p for p in places if isinstance(p, S3Path)][:1]]
    made_from = vars(record) | {"frames": record.frames.to_csv()}
    return fingerprint(version("polyp-miv"), made_from, reachable)


def _write_study(
    workspace: Workspace, name: str, record: StudyRecord, folder: Path, subgroups: pd.Series | None
) -> None:
    # These take seconds to import, which a study that is up to date need not wait for.
    from flows.matching.export import export_matcher, prepare_chosen
    from flows.matching.retouching import StudyEncoder, painted_scores
    from miv.verification.report.page import Provenance, render_report
    from miv.verification.report.summary import Summary
    from miv.verification.results.predictions import read_test_predictions, write_predictions

    config = Config.model_validate(record.settings)
    unchanged = _unchanged(record, config)
    versions = {n: made for n, made in record.versions.items() if n not in unchanged}
    sets = {n: FeatureSet(workspace.store / n / made) for n, made in versions.items()}
    results = _gather(workspace, record, config, sets)
    model = results.headline
    encoded = read_all(sets[model.features])
    spec = EncoderSpec.from_record(sets[model.features].provenance["encoder"])
    encoder = StudyEncoder(workspace, spec)
    fits = record.fits[model.features][config.heads.index(model.head)]
    chosen = prepare_chosen(
        results,
        encoded.embedding,
        record.splits,
        study=name,
        encoder=encoder,
        fits=dict(enumerate(fits, 1)),
        counting=config.counting,
        earlier=_earlier_matcher(workspace.studies / name, fits, record),
    )
    warnings = chosen.description.warnings
    if spec.model == IMPORTED:
        warnings = [NO_MATCHER, *warnings]
    else:
        export_matcher(encoder, results, chosen, folder / "matcher")
    summary = Summary(
        results,
        chosen.description.figures.measurement("validation"),
        chosen.description.figures.measurement("test"),
        config.counting.hidden_share,
        chosen.tallies,
        chosen.built_in,
        encoded,
        painted_scores(encoder, results, chosen.head),
    )

    record.write(folder)
    write_table(results.table, folder / "results.csv")
    write_table(summary.table(), folder / FIGURES)
    write_predictions(results, folder / PREDICTIONS)
    chosen.tallies.to_parquet(folder / TALLIES)
    by_subgroup = None
    if subgroups is not None:
        which = model.features, model.head.name, model.head.heads
        tested = Tested(read_test_predictions(folder / PREDICTIONS, *which), chosen.tallies)
        by_subgroup = figures_table(tested, record.test_frames, subgroups)
        write_table(by_subgroup, folder / SUBGROUPS)
    provenance = Provenance(
        name,
        "/".join(Path(record.cohort).parts[-2:]),
        {features: s.provenance | {"version": s.version} for features, s in sets.items()},
        _pretrainings(workspace, sets),
        unchanged,
        _in_paper(config),
        record.unreadable,
    )
    texts = {
        "tables.md": as_markdown(results.table),
        "tables.tex": as_latex(results.table),
        SUMMARY: summary.text(),
        "report.html": render_report(summary, provenance, by_subgroup, warnings),
    }
    for file, text in texts.items():
        (folder / file).write_text(text, encoding="utf-8")


def _earlier_matcher(study: Path, fits: list[str], record: StudyRecord) -> Path | None:
    """Return the place of a study's matcher, if the study has these fits and settings already."""
    with suppress(InputError):
        old = StudyRecord.read(study)
        is_same = old.settings.get("counting") == record.settings["counting"]
        if is_same and set(fits) <= set(old.fit_keys):
            return study / "matcher"
    return None


def _in_paper(config: Config) -> dict[str, str]:
    """Return the paper's name for each feature set that has one of its four networks."""
    names = {model: name for name, model in BACKBONES.items()}
    return {
        own.name: names[own.model] + ("_simclr" if own.simclr else "")
        for own in config.features
        if own.model in names
    }


def _unchanged(record: StudyRecord, config: Config) -> dict[str, str]:
    """Map each feature set whose pretraining kept its start to the set that is that start."""
    plain = {record.versions[own.name]: own.name for own in config.features if not own.simclr}
    trained = {own.name: record.versions[own.name] for own in config.features if own.simclr}
    return {name: plain[made] for name, made in trained.items() if made in plain}


def _gather(
    workspace: Workspace, record: StudyRecord, config: Config, sets: Iterable[str]
) -> Results:
    models = [
        Model(features, head, {f: load_scores(workspace, key) for f, key in enumerate(keys, 1)})
        for features in sets
        for head, keys in zip(config.heads, record.fits[features], strict=True)
    ]
    design = Design(record.frames, record.splits, config.exemplars, config.seed)
    return Results(design, record.frames, models)


def _pretrainings(workspace: Workspace, sets: Mapping[str, FeatureSet]) -> dict[str, Any]:
    runs = {
        n: pretraining_of(workspace, s.provenance["encoder"]["weights"]) for n, s in sets.items()
    }
    return {name: run.result() for name, run in runs.items() if run}

"""The steps of aggregation: a trained study's tables, report and matcher, as one folder."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from features.settings import IMPORTED, EncoderSpec
from flows.config.settings import Config
from flows.runtime.progress import tell
from miv.verification.design.design import Design
from miv.verification.results.paper_layout import as_latex, as_markdown
from miv.verification.results.study import Model, Results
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
from storage.workspace.splits import TEST
from storage.workspace.studies import (
    SUBGROUPS,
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
    folder, key = workspace.studies / name, fingerprint(_contents_key(record), by)
    put_back_study(workspace, name)
    if is_up_to_date(folder, key):
        tell(f"The study {name} is up to date.")
        return folder
    tell("Writing the tables, the report and the matcher.")
    with updating_folder("study", folder, noting={"key": key}, tell=tell) as draft:
        _write_study(workspace, name, record, draft, by)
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
    workspace: Workspace, name: str, record: StudyRecord, folder: Path, by: str | None
) -> None:
    # These take seconds to import, which a study that is up to date need not wait for.
    from flows.matching.export import export_matcher, prepare_chosen
    from flows.matching.retouching import StudyEncoder, painted_scores
    from miv.verification.report.page import Counting, Provenance, render_report
    from miv.verification.results.predictions import write_predictions
    from miv.verification.results.subgroups import Tested, figures_table, subgroups_of

    subgroups = subgroups_of(record.frames, by) if by else None
    config = Config.model_validate(record.settings)
    sets = {
        name: FeatureSet(workspace.store / name / made) for name, made in record.versions.items()
    }
    results = _gather(workspace, record, config)
    model = results.headline
    encoded = read_all(sets[model.features])
    spec = EncoderSpec.from_record(sets[model.features].provenance["encoder"])
    encoder = StudyEncoder(workspace, spec)
    chosen = prepare_chosen(
        results,
        encoded.embedding,
        record.splits,
        study=name,
        encoder=encoder,
        fits=dict(enumerate(record.fits[model.features][config.heads.index(model.head)], 1)),
        hidden_share=config.counting.hidden_share,
        recordings=config.counting.recordings,
    )
    warnings = chosen.description.warnings
    if spec.model == IMPORTED:
        warnings = [NO_MATCHER, *warnings]
    else:
        export_matcher(encoder, results, chosen, folder / "matcher")

    record.write(folder)
    write_table(results.table, folder / "results.csv")
    write_predictions(results, folder / "predictions.parquet")
    chosen.tallies.to_parquet(folder / TALLIES)
    (folder / "tables.md").write_text(as_markdown(results.table), encoding="utf-8")
    (folder / "tables.tex").write_text(as_latex(results.table), encoding="utf-8")
    test = record.frames[record.frames["patient_id"].map(record.splits) == TEST]
    figures = figures_table(Tested.of(results, chosen.tallies), test, subgroups)
    if by:
        write_table(figures, folder / SUBGROUPS)
    provenance = Provenance(
        name,
        "/".join(Path(record.cohort).parts[-2:]),
        {features: s.provenance | {"version": s.version} for features, s in sets.items()},
        _pretrainings(workspace, sets),
        record.unreadable,
    )
    counting = Counting(
        figures,
        chosen.description.figures.validation,
        chosen.built_in,
        config.counting.hidden_share,
        warnings,
    )
    page = render_report(
        results, encoded, provenance, counting, painted_scores(encoder, results, chosen.head)
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def _gather(workspace: Workspace, record: StudyRecord, config: Config) -> Results:
    models = [
        Model(features, head, {f: load_scores(workspace, key) for f, key in enumerate(keys, 1)})
        for features, by_head in record.fits.items()
        for head, keys in zip(config.heads, by_head, strict=True)
    ]
    design = Design(record.frames, record.splits, config.exemplars, config.seed)
    return Results(design, record.frames, models)


def _pretrainings(workspace: Workspace, sets: Mapping[str, FeatureSet]) -> dict[str, Any]:
    runs = {
        n: pretraining_of(workspace, s.provenance["encoder"]["weights"]) for n, s in sets.items()
    }
    return {name: run.result() for name, run in runs.items() if run}

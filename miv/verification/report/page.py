"""Rendering report.html from a study's results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from miv.verification.report import comparisons, plots
from miv.verification.report.galleries import Gallery, make_gallery
from miv.verification.report.summary import BUILT_IN, COUNTING, Summary
from miv.verification.results import paper_layout, wording
from miv.verification.results.intervals import FEWEST_FOR_INTERVAL, Interval
from miv.verification.results.study import Results
from miv.verification.results.subgroups import ALL
from storage.tables.frame_table import Unreadable
from storage.wording import plural


@dataclass(frozen=True)
class Provenance:
    """The origin of a study's results, as shown in the report."""

    name: str
    cohort: str
    feature_sets: Mapping[str, Mapping[str, Any]]
    """Each set's record in the store, with its `version`."""
    pretrainings: Mapping[str, Mapping[str, Any]]
    """The losses of each SimCLR set's run."""
    unchanged: Mapping[str, str]
    """The sets that have no rows, since SimCLR kept their start, and the set that each equals."""
    in_paper: Mapping[str, str]
    """The paper's name for each feature set whose network it also used."""
    unreadable: Sequence[Unreadable]


def render_report(
    summary: Summary,
    provenance: Provenance,
    subgroups: pd.DataFrame | None,
    warnings: Sequence[str],
) -> str:
    """Render one self-contained page. `subgroups` holds the rows of subgroups.csv."""
    results, histories = summary.results, provenance.pretrainings
    model, labels = results.headline, results.test.labels
    headline, encoders = comparisons.compare_model(results, model), summary.rival_encoders
    controls = [own.comparison for own in summary.controls if own.comparison]
    return _template().render(
        provenance=provenance,
        summary=summary,
        results=results,
        warnings=warnings,
        settings=results.design.settings,
        cohort=comparisons.cohort_counts(results),
        patients_with_several=int((np.bincount(results.design.polyps.patient) > 1).sum()),
        headline=headline,
        subgroups={} if subgroups is None else _by_subgroup(subgroups),
        has_images=(results.frames["path"] != "").any(),
        plots={
            "roc": plots.roc_plot(labels, headline, controls),
            "roc_encoders": encoders and plots.roc_plot(labels, headline, encoders),
            "calibration": plots.calibration_plot(labels, model.best_fit.test_logit),
            "training": model.head.is_trained and plots.training_plot(model),
            "pretraining": histories and plots.pretraining_plot(histories),
            "heads": results.table["heads"].notna().any() and plots.heads_plot(results.table),
        },
        galleries=_galleries(results, set(histories)),
        tables=paper_layout.paper_tables(results.table),
        published=paper_layout.paper_tables(published_rows(results.table, provenance.in_paper)),
    )


def published_results() -> pd.DataFrame:
    """Return the 136 rows of Sharma et al. (arXiv 2601.14771), tables 2 to 9, as in results.csv."""
    with (files("miv.verification.report") / "published_results.csv").open() as file:
        return pd.read_csv(file)


def published_rows(table: pd.DataFrame, in_paper: Mapping[str, str]) -> pd.DataFrame:
    """Return the paper's rows for the networks and heads that a study's `table` has."""
    ours = table[["pooling", "heads"]].assign(features=table["features"].map(in_paper.get))
    return published_results().astype({"heads": "Int64"}).merge(ours.drop_duplicates())


def _by_subgroup(table: pd.DataFrame) -> dict[str, dict[str, Interval]]:
    found: dict[str, dict[str, Interval]] = {}
    for row in table[table["subgroup"] != ALL].itertuples():
        interval = Interval(row.value, row.low, row.high, row.patients)
        found.setdefault(row.subgroup, {})[row.figure] = interval
    return found


def _galleries(results: Results, simclr: set[str]) -> list[Gallery]:
    kinds = {
        "The best pretrained model": [m for m in results.models if m.features not in simclr],
        "The best SimCLR model": [m for m in results.models if m.features in simclr],
    }
    if not all(kinds.values()):
        return [make_gallery("The chosen model", results, results.headline)]
    return [make_gallery(title, results, results.best(own)) for title, own in kinds.items()]


def _template() -> Any:
    environment = Environment(
        loader=PackageLoader("miv.verification.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {"count": "{:,}".format, "plural": plural}
    environment.globals |= {
        "wording": wording,
        "layout": paper_layout,
        "verdicts": comparisons,
        "BUILT_IN": BUILT_IN,
        "COUNTING": COUNTING,
        "FEWEST_FOR_INTERVAL": FEWEST_FOR_INTERVAL,
    }
    return environment.get_template("report.html.j2")

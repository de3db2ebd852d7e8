"""Counting metrics of a trained head and rule, on simulated examinations of labelled polyps."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd
from torch import Tensor

from miv.counting.fitting.examinations import Labelled, Simulator, one_thread
from miv.counting.fitting.figures import counting_figures
from miv.counting.fitting.imitation import STYLES
from miv.counting.fitting.study import fit_rule, form_detections
from miv.counting.rule import Rule
from miv.counting.site import Altered
from miv.design.exemplars import Polyps
from miv.heads.interface import Head
from miv.heads.platt import PlattScaling
from miv.results.metrics import Interval
from miv.results.study import Results
from miv.results.verification import verification_figures
from storage.workspace.splits import TEST

_SEED = 0


class StudyFigures(NamedTuple):
    """Verification and counting metrics by name. NaN marks one that is undefined on the data."""

    validation: dict[str, float]
    test: dict[str, float]
    tallies: pd.DataFrame
    """Each test patient's part in the counting figures. See `miv.results.tallies`."""


def fit_and_test_rule(
    results: Results,
    heads: Mapping[int, Head],
    embeddings: Tensor,
    *,
    views: int,
    altered: Altered | None,
    hidden_share: float,
) -> tuple[Rule, StudyFigures]:
    """Fit the chosen model's rule on the validation patients, then score it on the test set."""
    model, design, cohort = results.headline, results.design, Labelled.of(results.frames)
    polyps = design.polyps_in(TEST)
    with one_thread():
        rule, validation = fit_rule(
            design,
            cohort,
            heads,
            embeddings,
            settings=model.head,
            chosen=model.best_fold,
            views=views,
            altered=altered,
        )
        if cohort.is_guessed:
            polyps = form_detections(cohort.boxes, rule.site, embeddings, polyps)
        simulator = Simulator.of(
            cohort, embeddings, design.validation_polyps, styles=STYLES, seed=design.seed
        )
        test = simulator.simulate(
            rule.site, None if rule.is_learned else heads[model.best_fold], polyps
        )
        (val, _), (tested, tallies) = (
            counting_figures(rule, own, hidden_share) for own in (validation, test)
        )
    row = results.table[results.table["chosen"]].iloc[0]
    figures = (
        {"accuracy": row[f"{split}_accuracy"], "auc": row[f"{split}_auc"]} | counted
        for split, counted in {"val": val, "test": tested}.items()
    )
    ids = pd.Index([design.patients[number] for number in tallies.index], name="patient_id")
    return rule, StudyFigures(next(figures), next(figures), tallies.set_axis(ids))


def evaluate_matcher(
    head: Head,
    scaling: PlattScaling,
    rule: Rule,
    embeddings: Tensor,
    cohort: Labelled,
    polyps: Polyps,
    *,
    hidden_share: float,
) -> pd.DataFrame:
    """Return verification and counting metrics, as a table of `figure, value, low, high`.

    The seed is fixed, so every matcher is scored on the same exemplars and examinations.
    """
    figures = verification_figures(head, scaling, rule.site.centred(embeddings), polyps, seed=_SEED)
    with one_thread():
        simulator = Simulator.of(cohort, embeddings, polyps, styles=cohort.styles, seed=_SEED)
        simulated = simulator.simulate(rule.site, None if rule.is_learned else head, polyps)
        counted, _ = counting_figures(rule, simulated, hidden_share)
    for name, value in counted.items():
        figures[name] = Interval(value, math.nan, math.nan)
    return pd.DataFrame(figures.values(), index=pd.Index(figures, name="figure")).reset_index()

"""The chosen model beside the controls and the other models, with a verdict on each."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from miv.verification.results.controls import CONTROLS
from miv.verification.results.intervals import Interval
from miv.verification.results.metrics import auc, mean_and_sd
from miv.verification.results.study import Model, Results
from miv.verification.results.wording import Statement, in_full, number
from storage.store.feature_set import Encoded
from storage.tables.columns import corners_of, count_polyps
from storage.wording import plural
from storage.workspace.splits import TEST

NEAR = 0.05
"""A control is nearly as good if its validation or test AUC is within this of the model's."""
BETTER, WORSE = "better than the model", "worse than the model"
NEARLY, NOT_MEASURED = "as good as the model, or nearly", "not measured"
UNRESOLVED, TOO_FEW = "cannot be told from the model", "too few patients to tell"


@dataclass(frozen=True)
class Comparison:
    """The AUCs of a model or a control, beside the chosen model's."""

    label: str
    val_auc: tuple[float, float]
    test_scores: np.ndarray
    """(exemplar,), with NaN where it gave none."""
    figures: dict[str, Interval]
    difference: Interval
    """Its test AUC minus the chosen model's, on the exemplars that it scored."""
    verdict: str


@dataclass(frozen=True)
class ControlComparison:
    """A control, how it compares with the chosen model, and what that means."""

    name: str
    method: str
    comparison: Comparison | None
    statement: Statement

    @property
    def verdict(self) -> str:
        return self.comparison.verdict if self.comparison else NOT_MEASURED


def verdict_on(difference: Interval, *, lower_is_better: bool = False) -> str:
    """Judge another's figure minus the chosen model's."""
    if math.isnan(difference.low):
        return TOO_FEW
    if difference.low <= 0 <= difference.high:
        return UNRESOLVED
    return BETTER if (difference.value > 0) != lower_is_better else WORSE


def compare_model(results: Results, model: Model) -> Comparison:
    return _compare(results, model.label, results.validation_auc(model), model.best_fit.test_logit)


def compare_controls(
    results: Results, encoded: Encoded, painted: np.ndarray | None
) -> list[ControlComparison]:
    """Judge every control.

    encoded: the chosen model's feature set
    painted: its test logits with the polyps painted out, and NaN where it gave none
    """
    design, found = results.design, []
    for control in CONTROLS:
        values, texts = getattr(encoded, control.reads), (control.name, control.method)
        if not values.any():
            found.append(_unmeasured(*texts, "imported embeddings come without colours"))
            continue
        folds = map(design.exemplars, design.folds)
        val_auc = mean_and_sd([auc(fold.labels, control.scores(values, fold)) for fold in folds])
        comparison = _compare(results, control.name, val_auc, control.scores(values, results.test))
        found.append(_judged(results, comparison, control.method, control.claim))
    return [*found, _painted_out(results, painted)]


def _painted_out(results: Results, logit: np.ndarray | None) -> ControlComparison:
    name = "The polyp painted out"
    method = "the model itself, on frames whose boxes are filled with the colours around them"
    if logit is None:
        test = results.frames.iloc[results.test.query]
        has_boxes = np.isfinite(corners_of(test)).any()
        why = "it needs the images and their encoder" if has_boxes else "the test set has no boxes"
        return _unmeasured(name, method, why)
    comparison = _compare(results, name, (math.nan, math.nan), logit)
    claim = "the model recognises the polyp, and not the place around it"
    return _judged(results, comparison, method, claim)


def _unmeasured(name: str, method: str, why: str) -> ControlComparison:
    return ControlComparison(name, method, None, Statement(f"{name}: {NOT_MEASURED}, as {why}."))


def _judged(results: Results, own: Comparison, method: str, claim: str) -> ControlComparison:
    """Give a control its verdict. Only one that is clearly worse supports its claim."""
    test, validation = own.figures["auc"].value, results.validation_auc(results.headline)[0]
    model, scored = test - own.difference.value, int(np.isfinite(own.test_scores).sum())
    is_near = [round(gap, 3) >= -NEAR for gap in (test - model, own.val_auc[0] - validation)]
    if any(is_near) and own.verdict != BETTER:
        own = replace(own, verdict=NEARLY)
    part = f" on {plural(scored, 'exemplar')}" if scored < len(own.test_scores) else ""
    text = (
        f"{own.label}: {own.verdict}. Its test AUC{part} is {number(test, 'auc')} against "
        f"{number(model, 'auc')}, a difference of {in_full(own.difference, 'auc', signed=True)}."
    )
    if is_near == [False, True]:
        text += (
            f" On validation it is {number(own.val_auc[0], 'auc')} against "
            f"{number(validation, 'auc')}."
        )
    if own.verdict != WORSE:
        text += f" So this study does not show that {claim}."
    return ControlComparison(own.label, method, own, Statement(text, own.verdict != WORSE))


def rival_heads(results: Results) -> list[Comparison]:
    """Compare the other heads on the chosen model's feature set."""
    headline = results.headline
    rivals = (m for m in results.models if m.features == headline.features and m is not headline)
    return [compare_model(results, model) for model in rivals]


def rival_encoders(results: Results) -> list[Comparison]:
    """Compare the other feature sets, each with its best head on validation."""
    names = dict.fromkeys(
        m.features for m in results.models if m.features != results.headline.features
    )
    best = (results.best(m for m in results.models if m.features == name) for name in names)
    return [compare_model(results, model) for model in best]


def cohort_counts(results: Results) -> pd.DataFrame:
    """Count patients, polyps and rows: as given, as used, and as left out."""
    design, frames = results.design, results.frames

    def count(rows: pd.DataFrame) -> list[int]:
        return [
            rows["patient_id"].nunique(),
            count_polyps(rows),
            len(rows),
        ]

    given, used = count(frames), count(frames.iloc[design.polyps.rows])
    test = count(frames.iloc[design.polyps_in(TEST).rows])
    rows = {
        "In the cohort": given,
        "Left out": np.subtract(given, used),
        f"Training and validation, in {len(design.folds)} folds": np.subtract(used, test),
        "Test": test,
    }
    unit = "Boxes" if np.isfinite(corners_of(frames)).all() else "Frames"
    return pd.DataFrame.from_dict(rows, orient="index", columns=["Patients", "Polyps", unit])


def _compare(
    results: Results, label: str, val_auc: tuple[float, float], scores: np.ndarray
) -> Comparison:
    matching, scored, filled = results.matching, np.isfinite(scores), np.nan_to_num(scores)
    figures = matching.figures(filled, scored)
    chosen = matching.auc(results.headline.best_fit.test_logit, scored)
    aucs = {name: own.interval for name, own in figures.items() if name.startswith("auc")}
    difference = (figures["auc"] - chosen).interval
    return Comparison(label, val_auc, scores, aucs, difference, verdict_on(difference))

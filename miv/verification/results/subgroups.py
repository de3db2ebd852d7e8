"""A model's test figures in subgroups of the cohort, and against another model's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd
from scipy.special import logit

from miv.verification.results.intervals import Jackknife, Replicates
from miv.verification.results.metrics import Matching
from miv.verification.results.tallies import RATIOS, counting_figures, lenders_of
from storage.errors import InputError
from storage.tables.columns import KEYS, natural_order, own_columns, typed
from storage.tables.spreadsheets import named_in

ALL, MISSING = "all", "(missing)"
_MOST_VALUES, _BINS, _MOST_SUBGROUPS = 5, 3, 50


class Tested(NamedTuple):
    """What a model did on the test set."""

    exemplars: pd.DataFrame
    """Its rows of predictions.parquet, in which each positive is followed by its negative."""
    tallies: pd.DataFrame | None
    """The rows of counting.parquet, if the model is its study's matcher."""

    @property
    def patients(self) -> set[str]:
        """Everyone whom its exemplars and examinations show."""
        shown = {*self.exemplars["patient_id"], *self.exemplars["bag_patient_id"].explode()}
        if self.tallies is None:
            return shown
        return shown.union(self.tallies.index, *lenders_of(self.tallies))

    def figures(
        self, parts: Sequence[pd.DataFrame], everyone: set[str]
    ) -> Iterator[dict[str, Replicates]]:
        """Yield each part's figures: on the queries among its rows, and on its patients."""
        own, tallies = self.exemplars, self.tallies
        matching = Matching(
            own["label"].to_numpy(bool),
            (own["kind"].to_numpy()[1::2] == "within_patient").repeat(2),
            Jackknife(own["patient_id"].tolist(), own["bag_patient_id"], everyone),
        )
        # Two cameras or examinations may give their frames the same keys.
        keys = [key for key in (*KEYS, "frame_hash") if key in own and key in parts[0]]
        queries, scores = pd.MultiIndex.from_frame(own[keys]), logit(own["probability"].to_numpy())
        for rows in parts:
            found = matching.figures(scores, queries.isin(pd.MultiIndex.from_frame(rows[keys])))
            if tallies is not None:
                found |= counting_figures(tallies, tallies.index.isin(rows["patient_id"]), everyone)
            yield found


def subgroups_of(frames: pd.DataFrame, column: str) -> pd.Series:
    """Name each row's subgroup. A column with many different numbers is cut into thirds."""
    actual = column if column in frames else next(iter(named_in([column], frames.columns)), None)
    if actual is None:
        known = ", ".join(own_columns(frames)) or "none"
        raise InputError(f"The cohort has no column {column!r}. Its own columns: {known}.")
    cells = typed(frames[actual])
    if not pd.api.types.is_numeric_dtype(cells):
        cells = cells.where(cells != "")
        names = {value: value for value in sorted(cells.dropna().unique(), key=natural_order)}
    elif cells.nunique() <= _MOST_VALUES:
        names = {value: f"{value:g}" for value in sorted(cells.dropna().unique())}
    else:
        bins = cells.groupby(pd.qcut(cells, _BINS, labels=False, duplicates="drop"))
        names = {
            value: f"{own.min():g} to {own.max():g}" for _, own in bins for value in own.unique()
        }
    labels = [*dict.fromkeys([*names.values(), MISSING])]
    if len(labels) > _MOST_SUBGROUPS + 1:
        raise InputError(
            f"{actual} has {len(labels) - 1:,} values, over the limit of {_MOST_SUBGROUPS}. "
            "Add a column that gathers them into fewer groups."
        )
    groups = cells.map(names).astype(object).fillna(MISSING).astype(pd.CategoricalDtype(labels))
    return groups.rename(actual)


def figures_table(model: Tested, frames: pd.DataFrame, subgroups: pd.Series | None) -> pd.DataFrame:
    """Return subgroups.csv. `frames` are the test patients' rows."""
    rows = [
        {"subgroup": name, "figure": figure} | own.interval._asdict()
        for name, figure, (own,) in _figures([model], frames, subgroups)
    ]
    return pd.DataFrame(rows)[["subgroup", "figure", "patients", "value", "low", "high"]]


def comparison_table(
    a: Tested, b: Tested, frames: pd.DataFrame, subgroups: pd.Series | None
) -> pd.DataFrame:
    """Return each figure of both models, and b's minus a's with its paired interval."""
    rows = []
    for name, figure, (first, second) in _figures([a, b], frames, subgroups):
        *difference, patients = (second - first).interval
        rows.append((name, figure, patients, first.value, second.value, *difference))
    columns = "subgroup figure patients a b difference low high"
    return pd.DataFrame(rows, columns=columns.split())


def _figures(
    models: Sequence[Tested], frames: pd.DataFrame, subgroups: pd.Series | None
) -> Iterator[tuple[str, str, list[Replicates]]]:
    """Yield a subgroup, a figure, and each model's values, for the figures that all models have.

    An examination holds all of a patient's polyps, so counting figures need subgroups of patients.
    """
    parts, of_patients = {ALL: frames}, True
    if subgroups is not None:
        groups = subgroups[frames.index]
        of_patients = groups.groupby(frames["patient_id"]).nunique().max() == 1
        parts |= {f"{groups.name} = {n}": own for n, own in frames.groupby(groups, observed=True)}
    everyone = set[str]().union(*(model.patients for model in models))
    each = (model.figures(list(parts.values()), everyone) for model in models)
    for name, *found in zip(parts, *each, strict=True):
        for figure in found[0]:
            is_given = name == ALL or of_patients or figure not in RATIOS
            if is_given and all(figure in own for own in found):
                yield name, figure, [own[figure] for own in found]

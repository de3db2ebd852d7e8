"""A study's figures and verdicts. The page, figures.csv and the terminal all show these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from miv.verification.report import comparisons
from miv.verification.report.comparisons import (
    NOT_MEASURED,
    Comparison,
    ControlComparison,
    verdict_on,
)
from miv.verification.results.intervals import Interval
from miv.verification.results.study import Results
from miv.verification.results.tallies import counting_figures
from miv.verification.results.wording import (
    Measurement,
    Statement,
    in_full,
    judge_aim,
    number,
    title,
)
from storage.store.feature_set import Encoded
from storage.tables.columns import GUESSED
from storage.wording import plural

BUILT_IN = "The built-in matcher"
COUNTING = ("polyps_hidden", "exact_count_rate", "fragmentation_rate", "count_in_range")
"""The counting figures that lead the report."""

_LOWER_IS_BETTER = {"polyps_hidden": True, "exact_count_rate": False}
_COLUMNS = ["subject", "split", "figure", "patients", "value", "low", "high", "verdict"]


class BuiltIn(NamedTuple):
    """How the built-in matcher counted a study's test examinations."""

    tallies: pd.DataFrame
    seen_patients: int
    """How many of the test patients it was itself fitted to."""


class Rival(NamedTuple):
    """The built-in matcher's figures, and those minus the study's matcher's, with verdicts."""

    figures: Mapping[str, Interval]
    differences: Mapping[str, tuple[Interval, str]]


@dataclass(frozen=True)
class Summary:
    """All that a study measured of its chosen model."""

    results: Results
    validation: Measurement
    test: Measurement
    hidden_share: float
    tallies: pd.DataFrame
    built_in: BuiltIn | None
    encoded: Encoded
    """The chosen model's feature set."""
    painted: np.ndarray | None
    """Its test logits with the polyps painted out."""

    @property
    def is_labelled(self) -> bool:
        return GUESSED not in self.results.frames

    @property
    def aim(self) -> Statement | None:
        """Whether the threshold met its aim. Without polyp ids, nothing can tell."""
        return (
            judge_aim(self.hidden_share, self.validation, self.test) if self.is_labelled else None
        )

    @cached_property
    def rival(self) -> Rival | None:
        if self.built_in is None:
            return None
        ours, theirs = map(counting_figures, (self.tallies, self.built_in.tallies))
        differences = {}
        for name, is_lower in _LOWER_IS_BETTER.items():
            difference = (theirs[name] - ours[name]).interval
            differences[name] = difference, verdict_on(difference, lower_is_better=is_lower)
        figures = {name: own.interval for name, own in theirs.items()}
        return Rival(figures, differences)

    @property
    def on_built_in(self) -> list[Statement]:
        """Whether the built-in matcher counts the same examinations better."""
        if self.rival is None:
            needs = "the images, and its encoder's weights, which `miv identify` downloads"
            return [Statement(f"{BUILT_IN}: {NOT_MEASURED}, as it needs {needs}.")]
        said = [
            Statement(
                f"{BUILT_IN} has {number(self.rival.figures[name].value, name)} against "
                f"{number(self.test.figures[name].value, name)} for “{title(name)}”, a difference "
                f"of {in_full(difference, name, signed=True)}: {verdict}."
            )
            for name, (difference, verdict) in self.rival.differences.items()
            if difference.patients
        ]
        if self.built_in and (seen := self.built_in.seen_patients):
            fitted = f"was fitted to frames of {plural(seen, 'test patient')}"
            said.append(Statement(f"{BUILT_IN} {fitted}, so its figures here are too good.", True))
        return said

    @cached_property
    def controls(self) -> list[ControlComparison]:
        return comparisons.compare_controls(self.results, self.encoded, self.painted)

    @cached_property
    def rival_heads(self) -> list[Comparison]:
        return comparisons.rival_heads(self.results)

    @cached_property
    def rival_encoders(self) -> list[Comparison]:
        return comparisons.rival_encoders(self.results)

    def table(self) -> pd.DataFrame:
        """Return figures.csv. A difference is the subject's figure minus the chosen model's."""
        rows: list[dict[str, object]] = []

        def add(
            subject: str, split: str, figures: Mapping[str, Interval], verdict: str = ""
        ) -> None:
            about = {"subject": subject, "split": split, "verdict": verdict}
            rows.extend(about | {"figure": name} | own._asdict() for name, own in figures.items())

        add(self.results.headline.label, "validation", self.validation.figures)
        add(self.results.headline.label, "test", self.test.figures)
        if self.rival:
            add(BUILT_IN, "test", self.rival.figures)
            for name, (difference, verdict) in self.rival.differences.items():
                add(BUILT_IN, "test", {f"{name}_difference": difference}, verdict)
        controls = [own.comparison for own in self.controls if own.comparison]
        patients = self.validation.figures["auc"].patients
        for own in (*controls, *self.rival_heads, *self.rival_encoders):
            if not np.isnan(own.val_auc[0]):
                add(own.label, "validation", {"auc": Interval(own.val_auc[0], patients=patients)})
            add(own.label, "test", own.figures)
            add(own.label, "test", {"auc_difference": own.difference}, own.verdict)
        return pd.DataFrame(rows)[_COLUMNS]

    def text(self) -> str:
        """Return summary.txt, which is also Markdown. It names no patient."""

        def listed(names: Sequence[str]) -> list[str]:
            return [f"- {title(name)}: {in_full(self.test.figures[name], name)}" for name in names]

        assert self.test.basis
        lines = [
            f"The test figures of {self.results.headline.label}, with 95% intervals.",
            "",
            f"Counting, on {self.test.basis.described('test patient')}:",
            *listed(COUNTING),
            "",
            *(own.text for own in (self.aim, *self.on_built_in) if own),
            "",
            f"Matching, on {len(self.results.test.labels):,} exemplars:",
            *listed(["accuracy", "auc", "auc_within_patient", "auc_cross_patient"]),
            "",
            "Controls, which the model should clearly beat:",
            *(f"- {own.statement.text}" for own in self.controls),
        ]
        return "\n".join(lines) + "\n"

"""The schema of `matcher.json`: a matcher's components, training data and metrics."""

import math
from typing import Literal, Self

import pandas as pd
from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    field_validator,
)

from features.settings import EncoderSpec
from miv.clinic.counting.fitting.examples import Examples
from miv.clinic.counting.rule import Rule
from miv.settings import ExemplarSettings, HeadSettings
from miv.verification.design.design import Design
from miv.verification.heads.platt import PlattScaling
from miv.verification.results.intervals import Interval
from miv.verification.results.tallies import Basis
from miv.verification.results.wording import Measurement
from storage.errors import DamagedError
from storage.workspace.matchers import MatcherFiles
from storage.workspace.splits import TEST


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class TrainingData(_Stored):
    """The size of the study that the matcher came from."""

    folds: int
    validation_patients: int
    validation_polyps: int
    test_patients: int
    test_polyps: int
    patients_with_several_polyps: int
    is_labelled: bool = True
    """If not, the numbers of polyps above count runs of boxes."""
    altered_frames: int = 0
    """How many rows were encoded again softer, sharper or narrower, for the whitening."""
    credit: str = ""
    """The sources and terms of public frames, as a list in Markdown."""

    @classmethod
    def of(cls, design: Design, examples: Examples, *, altered_frames: int) -> Self:
        validation, test = design.validation_polyps, design.polyps_in(TEST)
        return cls(
            folds=len(design.folds),
            validation_patients=len(validation.per_patient),
            validation_polyps=len(validation),
            test_patients=len(test.per_patient),
            test_polyps=len(test),
            patients_with_several_polyps=(examples.polyps_per_patient() > 1).sum(),
            is_labelled=not examples.is_guessed,
            altered_frames=altered_frames,
        )


Split = Literal["validation", "test"]


class Evidence(_Stored):
    """What one split's figures rest on."""

    basis: Basis | None
    patients: dict[str, int]
    """How many patients each figure was measured on."""
    intervals: dict[str, tuple[float, float]]
    """The 95% interval of each figure that has one."""


class Figures(_Stored):
    """The study's metrics by name. None marks one that is undefined on the data."""

    validation: dict[str, float | None]
    test: dict[str, float | None]
    evidence: dict[Split, Evidence] = {}

    @classmethod
    def of(cls, validation: Measurement, test: Measurement) -> Self:
        def values(own: Measurement) -> dict[str, float | None]:
            return {name: figure.value for name, figure in own.figures.items()}

        def evidence(own: Measurement) -> Evidence:
            each = own.figures.items()
            return Evidence(
                basis=own.basis,
                patients={name: figure.patients for name, figure in each},
                intervals={name: (f.low, f.high) for name, f in each if not math.isnan(f.low)},
            )

        found: dict[Split, Evidence] = {"validation": evidence(validation), "test": evidence(test)}
        return cls(validation=values(validation), test=values(test), evidence=found)

    def measurement(self, split: Split) -> Measurement:
        """Return a split's figures, with what is on record of their evidence."""
        known = self.evidence.get(split, Evidence(basis=None, patients={}, intervals={}))
        figures = {
            name: Interval(
                math.nan if value is None else value,
                *known.intervals.get(name, (math.nan, math.nan)),
                known.patients.get(name, 0),
            )
            for name, value in getattr(self, split).items()
        }
        return Measurement(figures, known.basis)

    @field_validator("validation", "test")
    @classmethod
    def _without_nan(cls, figures: dict[str, float | None]) -> dict[str, float | None]:
        return {name: None if pd.isna(value) else value for name, value in figures.items()}


class CalibrationRecord(_Stored):
    """What `miv calibrate` was given, and what it did."""

    patients: int
    frames: int
    adjusted: list[str]
    lacking: list[str]


class Description(_Stored):
    """A matcher's metadata. Its arrays are stored separately, in safetensors files."""

    study: str
    features: str
    encoder: EncoderSpec
    revision: str | None = None
    """If the folder does not hold the encoder's weights, their revision on the Hub."""
    head: HeadSettings
    exemplars: ExemplarSettings
    verification: PlattScaling
    """Maps the head's logit for a query and a bag to a probability."""
    hidden_share: float
    warnings: list[str]
    data: TrainingData
    figures: Figures
    calibration: CalibrationRecord | None = None
    rule: Rule

    @classmethod
    def read(cls, files: MatcherFiles) -> Self:
        try:
            return cls.model_validate(files.record)
        except ValidationError as error:
            raise DamagedError(
                f"{files.folder} is no matcher that this release can read: {error}"
            ) from None

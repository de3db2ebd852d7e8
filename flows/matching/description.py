"""The schema of `matcher.json`: a matcher's components, training data and metrics."""

from typing import Any, Self

import pandas as pd
from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from features.settings import EncoderSpec
from miv.counting.fitting.examinations import Labelled
from miv.counting.guard import Guard
from miv.counting.rule import APPEARANCE, Rule
from miv.counting.site import Altered, Site
from miv.counting.thresholds import Scoring
from miv.design.design import Design
from miv.heads.platt import PlattScaling
from miv.settings import ExemplarSettings, HeadSettings
from storage.errors import DamagedError
from storage.files.identity import as_record
from storage.workspace.matchers import MatcherFiles
from storage.workspace.splits import TEST


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class TrainingData(_Record):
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

    @classmethod
    def of(cls, design: Design, cohort: Labelled, altered: Altered | None) -> Self:
        validation, test = design.validation_polyps, design.polyps_in(TEST)
        return cls(
            folds=len(design.folds),
            validation_patients=len(validation.per_patient),
            validation_polyps=len(validation),
            test_patients=len(test.per_patient),
            test_polyps=len(test),
            patients_with_several_polyps=cohort.several(validation),
            is_labelled=not cohort.is_guessed,
            altered_frames=len(altered.rows) if altered else 0,
        )


class Figures(_Record):
    """The study's metrics by name. None marks one that is undefined on the data."""

    validation: dict[str, float | None]
    test: dict[str, float | None]

    @field_validator("validation", "test")
    @classmethod
    def _without_nan(cls, figures: dict[str, float | None]) -> dict[str, float | None]:
        return {name: None if pd.isna(value) else value for name, value in figures.items()}


class CalibrationRecord(_Record):
    """What `miv calibrate` was given, and what it did."""

    patients: int
    frames: int
    adjusted: list[str]
    lacking: list[str]


class Description(_Record):
    """A matcher's metadata. Its arrays are stored separately, in safetensors files."""

    study: str
    features: str
    encoder: EncoderSpec
    head: HeadSettings
    exemplars: ExemplarSettings
    verification: PlattScaling
    """Maps the head's logit for a query and a bag to a probability."""
    hidden_share: float
    warnings: list[str]
    data: TrainingData
    figures: Figures
    calibration: CalibrationRecord | None = None
    guard: Guard
    scorings: dict[str, Scoring]

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, record: Any) -> Any:
        """Format 1 has one set of thresholds, for grouping by pairs."""
        if not isinstance(record, dict) or "operating_points" not in record:
            return record
        rest = dict(record)
        scoring = {"points": rest.pop("operating_points"), "pairs": rest.pop("pairs", None)}
        return rest | {"scorings": {APPEARANCE: scoring}}

    @classmethod
    def read(cls, files: MatcherFiles) -> Self:
        try:
            return cls.model_validate(files.record)
        except ValidationError as error:
            raise DamagedError(
                f"{files.folder} is no matcher that this release can read: {error}"
            ) from None

    def rule(self, site: Site) -> Rule:
        return Rule(site, self.guard, self.scorings)

    @field_serializer("encoder", "head", "exemplars")
    def _as_stored(self, settings: object) -> dict[str, Any]:
        return as_record(settings)

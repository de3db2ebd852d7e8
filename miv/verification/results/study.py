"""A study's results: a row for each feature set and head, and the choice among them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from miv.settings import HeadSettings
from miv.verification.design.design import Design
from miv.verification.results.metrics import Matching, accuracy, auc, mean_and_sd
from storage.workspace.fits import FitScores
from storage.workspace.splits import TEST


@dataclass(frozen=True, eq=False)
class Model:
    """One head on one feature set, with a fit for each fold."""

    features: str
    head: HeadSettings
    fits: dict[int, FitScores]

    @property
    def label(self) -> str:
        return f"{self.features} · {self.head.label}"

    @property
    def best_fold(self) -> int:
        """The fold with the lowest validation loss, whose fit is tested and exported."""
        return min(self.fits, key=lambda fold: self.fits[fold].val_loss.min())

    @property
    def best_fit(self) -> FitScores:
        return self.fits[self.best_fold]

    @property
    def val_loss(self) -> float:
        """The mean over folds of the best epoch's validation loss."""
        return float(np.mean([fit.val_loss.min() for fit in self.fits.values()]))


class Results:
    """A study's models, their validation and test metrics, and the selection of the best."""

    def __init__(self, design: Design, frames: pd.DataFrame, models: Sequence[Model]) -> None:
        self.design, self.frames, self.models = design, frames, models
        self.test = design.exemplars(TEST)
        self.matching = Matching.of(self.test, frames["patient_id"].to_numpy())

    @cached_property
    def headline(self) -> Model:
        """The best model on validation, which leads the report and becomes the matcher."""
        return self.best(self.models)

    def best(self, models: Iterable[Model]) -> Model:
        """Return the best model by mean validation AUC, then loss. The test set is not used."""
        return max(models, key=lambda model: (self.validation_auc(model)[0], -model.val_loss))

    def validation_auc(self, model: Model) -> tuple[float, float]:
        """Return the mean and SD of the validation AUC over folds."""
        return mean_and_sd([auc(*scored) for scored in self._validation(model)])

    def validation_accuracy(self, model: Model) -> tuple[float, float]:
        """Return the mean and SD of the validation accuracy over folds."""
        return mean_and_sd([accuracy(*scored) for scored in self._validation(model)])

    @cached_property
    def table(self) -> pd.DataFrame:
        """The contents of results.csv, with one row per model."""
        return pd.DataFrame(map(self._row, self.models)).astype({"heads": "Int64"})

    def _validation(self, model: Model) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(self.design.exemplars(f).labels, fit.val_logit) for f, fit in model.fits.items()]

    def _row(self, model: Model) -> dict[str, object]:
        labels, logit = self.test.labels, model.best_fit.test_logit
        within = self.matching.within_patient
        val_accuracy = self.validation_accuracy(model)
        val_auc, test_auc = self.validation_auc(model), self.matching.auc(logit).interval
        return {
            "features": model.features,
            "pooling": model.head.name,
            "heads": model.head.heads,
            "val_accuracy": val_accuracy[0],
            "val_accuracy_sd": val_accuracy[1],
            "test_accuracy": accuracy(labels, logit),
            "val_auc": val_auc[0],
            "val_auc_sd": val_auc[1],
            "test_auc": test_auc.value,
            "test_auc_low": test_auc.low,
            "test_auc_high": test_auc.high,
            "test_auc_within_patient": auc(labels[within], logit[within]),
            "test_auc_cross_patient": auc(labels[~within], logit[~within]),
            "val_loss": model.val_loss,
            "best_fold": model.best_fold,
            "chosen": model is self.headline,
        }

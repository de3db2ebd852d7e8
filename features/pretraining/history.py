"""What a pretraining run has measured, and which of its epochs is kept."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

LEAST_PASSAGES = 3
"""With fewer held-out passages, a gain in matching cannot be told from chance."""


@dataclass
class History:
    """The losses of each epoch and, in a run that is checked, how well it matches."""

    train_loss: list[float] = field(default_factory=list)
    held_out_loss: list[float] = field(default_factory=list)
    initial_loss: float = math.nan
    """The held-out loss before the first step."""
    matching: list[list[float]] = field(default_factory=list)
    """The AUC of each held-out passage, with the starting weights and then after each epoch."""

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "History":
        return cls(**{own.name: record[own.name] for own in fields(cls) if own.name in record})

    @property
    def epochs(self) -> int:
        return len(self.train_loss)

    @property
    def auc(self) -> np.ndarray:
        """The mean AUC with the starting weights, and then after each epoch."""
        return np.mean(self.matching, axis=1)

    @property
    def best_epoch(self) -> int:
        """The best epoch so far, counted from 1, even if the starting weights are better."""
        merit = self.auc[1:] if self.matching else np.negative(self.held_out_loss)
        return int(np.argmax(merit)) + 1 if self.epochs else 0

    @property
    def kept_epoch(self) -> int:
        """The epoch whose weights are kept, or 0 for the starting weights.

        An epoch must beat those by more than a standard error, since the best of many is lucky.
        """
        if not self.matching:
            return self.best_epoch
        gains = np.subtract(self.matching, self.matching[0])
        gain, error = gains.mean(1), gains.std(1, ddof=1) / math.sqrt(gains.shape[1])
        return int(np.argmax(np.where(gain > error, gain, 0)))

    @property
    def latest(self) -> str:
        """Describe the last epoch."""
        matching = f", matching AUC {self.auc[-1]:.3f}" if self.matching else ""
        return f"epoch {self.epochs}, held-out loss {self.held_out_loss[-1]:.3f}{matching}"

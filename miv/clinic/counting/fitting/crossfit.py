"""Fitting a grouper by cross-validation, so that every number is measured on patients it never saw.

Each fold's patients are simulated, and read with a site that was fitted to the other patients.
The weights are fitted to those recordings. Each fold is then counted with weights that were fitted
without it, and that sets the thresholds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from miv.clinic.counting.fitting.examples import UNFLAGGED, Examples, Trial
from miv.clinic.counting.fitting.figures import Scores, score
from miv.clinic.counting.fitting.sites import fit_probe
from miv.clinic.counting.fitting.thresholds import fit_thresholds, losses
from miv.clinic.counting.fitting.weights import (
    Cases,
    fit_weights,
    link_cases,
    merge_cases,
    polyp_cases,
)
from miv.clinic.counting.grouper import Grouper
from miv.clinic.counting.rule import LEAST_LIMIT, Rule, Threshold, Weights
from miv.clinic.counting.site import Site
from miv.verification.heads.interface import Head
from storage.tables.boxes import rows_by_label

_FOLDS, _REPEATS, _ENOUGH_POLYPS = 3, 3, 100
_NEVER, _ALWAYS = Weights({"constant": -20.0}), Weights({"constant": 20.0})
UNFITTED = Rule(_NEVER, _NEVER, _ALWAYS, (Threshold(0, -10, -10),), (), LEAST_LIMIT)
"""A rule that has learned nothing. It merges nothing, and doubts no group."""


class HeldOut(NamedTuple):
    """Some patients, their recordings, and a grouper that was fitted without them."""

    patients: np.ndarray
    trials: list[Trial]
    grouper: Grouper


@dataclass(frozen=True)
class CrossFit:
    """A grouper that is being fitted to all examples, and its counterpart in each fold."""

    examples: Examples
    grouper: Grouper
    folds: Sequence[HeldOut]

    @classmethod
    def of(
        cls,
        examples: Examples,
        start: Grouper,
        rng: np.random.Generator,
        heads: Sequence[tuple[np.ndarray, Head | None]] = (),
    ) -> "CrossFit":
        """Deal and simulate the folds, each with the grouper `start`.

        `heads` gives the folds instead: their patients, and a head that was trained without them.
        """
        # A small cohort's folds hold few pairs of polyps, so it is dealt again.
        repeats = (
            _REPEATS if examples.polyps_per_patient().sum() < _ENOUGH_POLYPS and not heads else 1
        )
        count = min(_FOLDS, max(len(examples.polyps_per_patient()) // 2, 2))
        dealt = heads or [
            (own, start.head) for _ in range(repeats) for own in examples.dealt(count, rng)
        ]
        rounds = examples.rounds(repeats)
        folds = [
            HeldOut(
                own,
                [*examples.as_recorded(own), *examples.simulated(own, rounds, rng)],
                replace(start, head=head),
            )
            for own, head in dealt
        ]
        return cls(examples, start, folds)

    def scores(self, share: float) -> Scores:
        """Count each fold's recordings with the grouper that did not see them."""
        return score(((fold.grouper, fold.trials) for fold in self.folds), share)

    def with_site(self, fit: Callable[[Site, Examples], Site]) -> "CrossFit":
        """Fit the site anew from the present one, and measure which distances from it are usual."""
        fitted = self._changed(
            lambda old, seen: replace(old, site=fit(old.site, self.examples.where(seen)))
        )
        distances = fitted._distances()
        usual = np.median(distances, axis=0)
        limit = max(float(np.quantile(distances[:, 0], 0.99) / usual[0]), LEAST_LIMIT)
        if not self.examples.boxes.has_box.any() and self.grouper.rule.usual:
            usual[1:] = self.grouper.rule.usual[1:]  # Without boxes, the data shows no crops.
        return fitted._with_rule(lambda _: {"usual": tuple(usual.tolist()), "limit": limit})

    def _distances(self) -> np.ndarray:
        """Return each held-out patient's distance from the training frames: (patient, view)."""
        examples = self.examples
        rows = np.flatnonzero((examples.site != UNFLAGGED) & ~examples.boxes.blank)
        each = [rows[own] for own in rows_by_label(examples.patient[rows])]
        return np.array(
            [
                fold.grouper.site.distances(examples.embeddings[own])
                for fold in self.folds
                for own in each
                if examples.patient[own[0]] in fold.patients
            ]
        )

    def with_likeness(self) -> "CrossFit":
        """Fit the weights of links, and then those of merges."""
        return self._with_weights("links", link_cases)._with_weights("merges", merge_cases)

    def with_belief(self, *, has_crops: bool) -> "CrossFit":
        """Fit the probe, if there are crops to learn from, and then the weights of `p_polyp`."""

        def probed(old: Grouper, seen: np.ndarray) -> Grouper:
            views = len(old.site.whitenings)
            probe = fit_probe(self.examples.where(seen), views) if has_crops else old.site.probe
            return replace(
                old, site=replace(old.site, probe=probe), rule=replace(old.rule, polyps=_NEVER)
            )

        # The first weights are fitted to single detections. They then decide which groups form.
        first = self._changed(probed)._with_weights("polyps", polyp_cases)
        return first._with_weights("polyps", polyp_cases)

    def with_thresholds(self) -> "CrossFit":
        """Fit the thresholds. They fall only if enough patients have several polyps.

        Otherwise recordings mix different patients' polyps, which are easier to tell apart.
        """
        found = [
            (trial, losses(trial, fold.grouper)) for fold in self.folds for trial in fold.trials
        ]

        def fitted(seen: np.ndarray) -> dict[str, object]:
            own = [lost for trial, lost in found if lost and seen[trial.recording.rows].all()]
            least = UNFITTED if self.examples.has_several() else self.grouper.rule
            return {"thresholds": fit_thresholds(own, self._polyps, least)} if own else {}

        return self._with_rule(fitted)

    def with_limit(self) -> "CrossFit":
        """Let patients like these count as familiar, and change nothing else."""
        rule = self.grouper.rule
        limit = max(
            rule.limit, LEAST_LIMIT * float(np.median(self._distances()[:, 0])) / rule.usual[0]
        )
        return self._with_rule(lambda _: {"limit": limit})

    @property
    def _polyps(self) -> int:
        return int(self.examples.polyps_per_patient().sum())

    def _with_weights(self, name: str, cases_of: Callable[[Trial, Grouper], Cases]) -> "CrossFit":
        found = [
            (trial, cases_of(trial, fold.grouper)) for fold in self.folds for trial in fold.trials
        ]

        def fitted(seen: np.ndarray) -> dict[str, object]:
            cases = Cases.joined([own for trial, own in found if seen[trial.recording.rows].all()])
            return {name: fit_weights(cases, self._polyps)} if cases.has_both else {}

        return self._with_rule(fitted)

    def _with_rule(self, fitted: Callable[[np.ndarray], dict[str, Any]]) -> "CrossFit":
        return self._changed(lambda old, seen: replace(old, rule=replace(old.rule, **fitted(seen))))

    def _changed(self, change: Callable[[Grouper, np.ndarray], Grouper]) -> "CrossFit":
        """Change every grouper. `change` is given the mask of the rows that it may learn from."""
        patient = self.examples.patient
        folds = [
            fold._replace(grouper=change(fold.grouper, ~np.isin(patient, fold.patients)))
            for fold in self.folds
        ]
        return replace(self, grouper=change(self.grouper, np.ones(len(patient), bool)), folds=folds)

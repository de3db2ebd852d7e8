"""The labelled rows that a grouper is fitted to, and the recordings simulated from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from miv.clinic.counting.evidence import Groups
from miv.clinic.counting.grouper import Grouper
from miv.settings import ENOUGH_PATIENTS
from miv.simulation.recordings import FALSE, Passage, Recording, Scene, Simulator
from storage.tables.boxes import Boxes, rows_by_label

UNFLAGGED = -1
"""The site of a row that only teaches how things look, and is in no recording."""

_MOST_ROUNDS = 8
_MOST_SCENES, _MOST_ALARMS = 6, 100
_BRIEF = 0.25
_MARKED = 1 / 3
_LACKING = {"detection": 0.85, "corners": 0.15, "seconds": 0.3, "segment": 0.8, "confidence": 0.2}
"""What a table may lack, and the share of the simulated recordings that lack it."""


class Trial(NamedTuple):
    """A recording to fit or to score on."""

    recording: Recording
    patient: int
    """Whose it is. It may also hold other patients' polyps and false alarms."""
    source: Tensor  # (row, width): the embeddings of all rows that a recording may name.
    is_real: bool = False
    """Whether it is an examination as it was recorded, and not a simulated one."""

    @property
    def embeddings(self) -> Tensor:
        return self.source[self.recording.rows]


@dataclass(frozen=True)
class Examples:
    """Rows with their embeddings and their truth."""

    boxes: Boxes
    embeddings: Tensor  # (row, width)
    patient: np.ndarray  # (row,)
    polyp: np.ndarray  # (row,): a number that is unique across patients, or `FALSE`.
    site: np.ndarray  # (row,): a recording mixes only the rows of one site.
    is_guessed: bool = False
    """Whether the polyps are only detections, so that two of one patient may be the same."""
    alarms: float = 0.0
    """The false alarms of a typical patient."""
    recordings: int = 600
    """About how many recordings are simulated. A patient is in eight at most, for each dealing."""
    person: np.ndarray | None = None  # (patient,)
    """If each `patient` is one examination: whose it is. No person lies in two folds."""

    @property
    def _persons(self) -> np.ndarray:
        return self.patient if self.person is None else self.person[self.patient]

    @property
    def persons_with_polyps(self) -> int:
        return len(np.unique(self._persons[self.polyp != FALSE]))

    def where(self, chosen: np.ndarray) -> "Examples":
        arrays = {n: getattr(self, n)[chosen] for n in ("embeddings", "patient", "polyp", "site")}
        return replace(self, boxes=self.boxes.take(chosen), **arrays)

    def guessed(self, grouper: Grouper) -> "Examples":
        """Let the detections that a grouper believes in stand in for polyps. Leave others out."""
        polyp = np.full(len(self.polyp), FALSE)
        unknown = np.flatnonzero((self.polyp != FALSE) & (self.site != UNFLAGGED))
        for rows in (unknown[own] for own in rows_by_label(self.patient[unknown])):
            boxes = self.boxes.take(rows)
            looks = grouper.looks(boxes, self.embeddings[rows])
            members = rows_by_label(grouper.detections(boxes, looks))
            beliefs = Groups(boxes, looks, members).p_polyp(
                np.arange(len(members)), grouper.rule.polyps
            )
            # Each patient keeps at least one, since the split counts on it.
            for number in np.flatnonzero(beliefs >= min(0.5, beliefs.max())):
                polyp[rows[members[number]]] = rows[members[number][0]]
        return replace(self, polyp=polyp).where((polyp != FALSE) | (self.polyp == FALSE))

    def polyps_per_patient(self, site: int | None = None) -> np.ndarray:
        """Return how many polyps each patient is known to have, of those who have any."""
        rows = (self.polyp != FALSE) & (site is None or self.site == site)
        firsts = np.unique(self.polyp[rows], return_index=True)[1]
        counts = np.unique(self.patient[rows][firsts], return_counts=True)[1]
        return counts.clip(max=1) if self.is_guessed else counts

    def has_several(self, site: int | None = None) -> bool:
        """Return whether enough patients have several polyps to show how alike those can look."""
        return bool((self.polyps_per_patient(site) > 1).sum() >= ENOUGH_PATIENTS)

    def rounds(self, repeats: int = 1) -> int:
        """Return how many recordings of each patient, in each of `repeats`, make enough."""
        shown = np.c_[self.patient, self.site][(self.polyp != FALSE) & (self.site != UNFLAGGED)]
        enough = self.recordings / max(len(np.unique(shown, axis=0)), 1) / repeats
        return min(math.ceil(enough), _MOST_ROUNDS)

    def dealt(self, folds: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Deal the patients into folds, with equal shares of each site and of those with polyps."""
        each = rows_by_label(persons := self._persons)
        kinds = [
            (rng.random(), (self.polyp[own] != FALSE).any(), self.site[own].max()) for own in each
        ]
        order = np.unique(persons)[np.lexsort(np.transpose(kinds))]
        patients = [np.unique(self.patient[persons == person]) for person in order]
        return [np.concatenate(patients[fold::folds]) for fold in range(min(folds, len(order)))]

    def trials(self, rng: np.random.Generator) -> list[Trial]:
        """Return recordings to score a grouper on: the real ones if known, or else simulated."""
        patients = np.unique(self.patient)
        return [*self.as_recorded(patients)] or [*self.simulated(patients, self.rounds(), rng)]

    def as_recorded(self, patients: np.ndarray) -> Iterator[Trial]:
        """Yield these patients' real examinations, if the rows record their detections."""
        simulator = Simulator(self.boxes, self.polyp, np.random.default_rng(0))
        for patient in [] if self.is_guessed else patients:
            rows = np.flatnonzero((self.patient == patient) & (self.site != UNFLAGGED))
            if len(rows) and (self.boxes.detection[rows] >= 0).all():
                yield Trial(simulator.as_recorded(rows), int(patient), self.embeddings, True)

    def simulated(
        self, patients: np.ndarray, rounds: int, rng: np.random.Generator
    ) -> Iterator[Trial]:
        """Yield `rounds` recordings of each patient at each site, in the kinds that tables come in.

        Where few at a site have several polyps, those of others among `patients` are added.
        """
        simulator, chosen = Simulator(self.boxes, self.polyp, rng), np.isin(self.patient, patients)
        for site in np.unique(self.site[self.site != UNFLAGGED]):
            rows = np.flatnonzero(chosen & (self.site == site))
            borrow = not self.has_several(site)
            scenes: dict[int, list[Scene]] = {}
            false: list[Passage] = []
            for own in (rows[places] for places in rows_by_label(self.patient[rows])):
                found, runs = simulator.scenes(own)
                scenes |= {int(self.patient[own[0]]): found} if found else {}
                false += runs
            for patient in [*scenes] * rounds:
                own_scenes = self._scenes(scenes, patient, rng, borrow=borrow)
                if rng.random() < _MARKED:
                    recording = simulator.marked(own_scenes)
                else:
                    lacking = [name for name, share in _LACKING.items() if rng.random() < share]
                    # Confidences and false alarms go together: a person's boxes have neither.
                    lacking += [] if self.alarms else ["confidence"]
                    count = rng.poisson(
                        0 if "confidence" in lacking else min(self.alarms, _MOST_ALARMS)
                    )
                    alarms = [false[run] for run in rng.permutation(len(false))[:count]]
                    recording = simulator.recording(own_scenes, alarms, brief=_BRIEF).without(
                        *lacking
                    )
                yield Trial(recording, patient, self.embeddings)

    def _scenes(
        self,
        scenes: dict[int, list[Scene]],
        patient: int,
        rng: np.random.Generator,
        *,
        borrow: bool,
    ) -> list[Scene]:
        """Return a patient's scenes in random order, and perhaps one each of some others."""
        others = [other for other in rng.permutation(list(scenes)) if other != patient and borrow]
        chosen: list[Scene] = []
        for own in (scenes[owner] for owner in [patient, *others[: rng.integers(_MOST_SCENES)]]):
            some = 1 if self.is_guessed or chosen else _MOST_SCENES
            chosen += [own[place] for place in rng.permutation(len(own))[:some]]
        return [chosen[place] for place in rng.permutation(len(chosen))]

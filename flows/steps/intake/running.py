"""One run of `intake`: survey the inbox, do what is due, and survey again until nothing is."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from flows.runtime.progress import tell, terminal, warn
from flows.steps.intake.request import IntakeRequest
from flows.steps.intake.surveying import Due, Survey, survey
from miv.clinic.cases.arrivals import (
    Arrival,
    Routine,
    changing_examinations,
    read_routine,
    write_arrival,
    write_routine,
)
from storage.errors import InputError
from storage.frames.kept import keeping_frames
from storage.frames.video import looks_like_video
from storage.importers.boxes.sources import ARCHIVES
from storage.tables.columns import EXAM_ID, optional
from storage.tables.spreadsheets import read_table
from storage.wording import plural, some

if TYPE_CHECKING:
    from flows.steps.intake.counting import Counting
    from miv.clinic.cases.case import Case
    from miv.clinic.cases.result import Result


@dataclass
class IntakeReport:
    """What a run did, and how it left the inbox."""

    counted: dict[str, "Case"] = field(default_factory=dict)
    """By their keys."""
    new_faults: dict[Path, str] = field(default_factory=dict)
    totals: dict[str, int] = field(default_factory=dict)

    def counts(self, result: Path) -> pd.DataFrame:
        """Return the rows of `counts.csv` that this run added or changed."""
        table = read_table(result / "counts.csv", required=["patient_id"])
        ours = {(one.heading.patient_id, one.heading.exam_id) for one in self.counted.values()}
        ids = zip(table["patient_id"], optional(table, EXAM_ID), strict=True)
        return table[[one in ours for one in ids]]

    def refuse_faults(self) -> None:
        """Raise if a folder failed in this run, unless it only failed as it had before."""
        if faults := self.new_faults:
            heading = f"{plural(len(faults), 'folder')} could not be counted."
            raise InputError("\n".join([heading, *(_failure(*one) for one in faults.items())]))


def take_in(request: IntakeRequest) -> IntakeReport:
    """Count every folder that is ready or soon will be, and list the others."""
    run, deadline, has_worked = _Run(request), time.time() + 2 * request.settle, False
    while True:
        found = survey(run.request)
        untried = [due for due in found.due if _attempt(due) not in run.tried]
        soonest = min(map(run.ready_at, untried), default=float("inf"))
        if found.needs_counting or (found.updates and not has_worked) or soonest <= time.time():
            run.work()
            has_worked = True
        elif soonest <= deadline:
            tell("Waiting a moment, in case a copy is still under way.")
            time.sleep(max(0, soonest - time.time()))
        else:
            return _reported(run.report, found, untried)


@dataclass
class _Run:
    request: IntakeRequest
    report: IntakeReport = field(default_factory=IntakeReport)
    tried: set[object] = field(default_factory=set)
    _seen: dict[tuple[Path, str, float], float] = field(default_factory=dict)
    _counting: "Counting | None" = None

    def ready_at(self, due: Due) -> float:
        """Return the time at which a folder has settled. The inbox's clock may be ahead of ours."""
        contents = due.contents
        seen = self._seen.setdefault(
            (contents.folder, contents.stamp, contents.changed), time.time()
        )
        return min(contents.changed, seen) + self.request.settle

    def work(self) -> None:
        """Do all that is ready, as the only intake of this result."""
        from flows.steps.intake.receiving import Reception
        from miv.clinic.cases.result import Result

        result = Result.open(self.request.out, create=True, tell=warn)
        with changing_examinations(result.folder, tell):
            found = survey(self.request)
            routine = self._adopt(result, found.routine) if found.is_new_routine else found.routine
            self.request = self.request.as_before()  # Or two runs could undo each other's forever.
            for key, arrival in found.updates.items():
                write_arrival(result.folder, key, arrival)
            for due in [one for one in found.due if self.ready_at(one) <= time.time()]:
                if _attempt(due) not in self.tried:
                    self.tried.add(_attempt(due))
                    reception = Reception.of(due, result, found.defaults)
                    with keeping_frames(result.folder):
                        self._note(due, reception.receive(lambda: self._loaded(result, routine)))
            if routine.outdated:
                rest = self._loaded(result, routine).count_again(routine.outdated)
                write_routine(result.folder, routine.model_copy(update={"outdated": rest}))

    def _adopt(self, result: "Result", routine: Routine) -> Routine:
        """Store the routine. If it gives other groups than the last, mark all cases as outdated."""
        last = read_routine(result.folder) or self.request.as_before().routine(None)
        if routine != last:
            self._loaded(result, routine)  # What cannot be loaded must not be remembered.
        if not routine.counts_as(last):
            keys = (case.key for case in reversed(result.cases()) if case.record.is_listed)
            routine = routine.model_copy(update={"outdated": tuple(keys)})
        write_routine(result.folder, routine)
        return routine

    def _loaded(self, result: "Result", routine: Routine) -> "Counting":
        from flows.steps.intake.counting import Counting

        if not (self._counting and self._counting.routine.counts_as(routine)):
            self._counting = Counting(result, routine, self.request.device)
        return self._counting

    def _note(self, due: Due, outcome: "Case | Arrival | None") -> None:
        folder = due.contents.folder
        self.report.new_faults.pop(folder, None)
        if isinstance(outcome, Arrival):
            before = due.before
            if not before or (before.stamp, before.fault) != (outcome.stamp, outcome.fault):
                self.report.new_faults[folder] = outcome.fault
        elif outcome:
            self.report.counted[outcome.key] = outcome


def _attempt(due: Due) -> object:
    """Return a key for this try of a folder, so that one run does not make it twice."""
    rivals = tuple(due.before.rivals.items()) if due.before else ()
    return due.contents.folder, due.contents.stamp, due.contents.changed, rivals


def _failure(folder: Path, fault: str) -> str:
    return f"{folder.name}: " + fault.replace("\n", "\n  ")


def _reported(report: IntakeReport, found: Survey, changing: list[Due]) -> IntakeReport:
    waiting = found.waiting | {due.contents.folder: "It is still changing." for due in changing}
    again = [due for due in found.due if due.before and due.contents.folder not in waiting]
    failed = found.failed | {
        due.contents.folder: due.before.fault for due in again if due.before and due.before.fault
    }
    report.new_faults = {path: own for path, own in report.new_faults.items() if path in failed}
    for folder, why in waiting.items():
        terminal.print(f"Waiting for {folder}. {why}")
    for folder, fault in failed.items():
        if folder not in report.new_faults:
            warn(f"Still failed: {_failure(folder, fault)}")
    for folder in found.forgotten:
        warn(f"{folder} is passed over, since its patient was forgotten. Remove the folder.")
    if loose := [p for p in found.loose if looks_like_video(p) or p.suffix.lower() in ARCHIVES]:
        warn(
            f"Not read: {some([path.name for path in loose])}. Put each examination's files, "
            "unpacked, in a folder that is named for the patient, and give the folder above it."
        )
    report.totals = {
        "counted now": len(report.counted),
        "counted earlier": max(0, len(found.counted) - len(report.counted)),
        "waiting": len(waiting),
        "failed": len(failed),
    }
    tell("Folders: " + ", ".join(f"{n:,} {name}" for name, n in report.totals.items()) + ".")
    return report

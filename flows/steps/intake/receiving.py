"""Take one folder of the inbox into the result, or record why that failed."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flows.runtime.progress import terminal, warn
from flows.steps.intake.claims import Claim, RivalError, claim
from flows.steps.intake.importing import Delivery, for_inbox, import_folder, relocated
from flows.steps.intake.surveying import Due, unreadable
from miv.clinic.cases.arrivals import (
    RECEIPT,
    Arrival,
    Receipt,
    arrival_key,
    write_arrival,
    write_receipt,
)
from miv.clinic.cases.case import Case
from miv.clinic.cases.result import Result
from storage.errors import DamagedError, InputError
from storage.files.atomic import write_file
from storage.files.identity import fingerprint
from storage.importers.inbox.contents import Contents, read_all_files
from storage.importers.inbox.exam_file import ExamFile, read_exam_file
from storage.importers.inbox.layout import Layout, read_layout
from storage.importers.inbox.samples import samples_of
from storage.tables.examinations import Heading
from storage.workspace.outputs import scratch_folder

if TYPE_CHECKING:
    from flows.steps.intake.counting import Counting

SHEETS = "sheets"
_TWIN = "Another examination has the same recordings. Check that these are this patient's."


@dataclass
class Reception:
    """One folder on its way into the result."""

    due: Due
    result: Result
    defaults: dict[str, Any]
    heading: Heading
    """Whose it is, as far as that is known yet."""

    @classmethod
    def of(cls, due: Due, result: Result, defaults: dict[str, Any]) -> "Reception":
        known = due.before.patient_id if due.before else ""
        return cls(due, result, defaults, Heading(known or due.contents.folder.name.strip()))

    @property
    def folder(self) -> Path:
        return self.due.contents.folder

    def receive(self, counting: Callable[[], "Counting"]) -> Case | Arrival | None:
        """Return its case, or the record of its failure, or None if it changed meanwhile.

        An error that is not the folder's, such as a full disk, is raised and leaves no record.
        """
        if self.due.error:
            return self._record(fault=unreadable(self.due.error))
        cases = self.result.cases()
        try:
            taken, layout, stated, receipt = self._identify(cases)
        except Exception as error:  # noqa: BLE001  As below.
            return self._fail(error)
        counting().fetch_weights()
        with scratch_folder(self.result.folder) as scratch:
            try:
                delivery = self._import(taken, layout, stated, scratch)
            except Exception as error:  # noqa: BLE001  No folder may hold up all later ones.
                return self._fail(error)
        if self._has_changed():
            return None
        try:
            return self._store(taken, delivery, receipt, counting())
        except InputError:
            if self._has_changed():
                return None
            raise

    def _identify(self, cases: list[Case]) -> tuple[Claim, Layout, ExamFile, Receipt]:
        contents, own = self.due.contents, read_exam_file(self.folder)
        self.heading = Heading(own.patient_id or self.heading.patient_id, own.exam_id)
        if contents.temporary:
            raise InputError(
                f"{contents.temporary[0]} is named like an unfinished copy, and has not changed "
                "for an hour. Copy it again, or remove it."
            )
        layout = read_layout(self.folder, own.over(self.defaults))
        taken = claim(self.folder, layout, own.over(self.defaults), cases)
        self.heading = taken.heading
        earlier = taken.same.receipt if taken.same else None
        defaults = earlier.defaults if earlier else self.defaults
        samples = tuple(sample for pair in layout.pairs for sample in samples_of(pair.recording))
        receipt = Receipt(
            folder=str(self.folder), stamp=contents.stamp, samples=samples, defaults=defaults
        )
        return taken, layout, own.over(defaults), receipt

    def _import(self, taken: Claim, layout: Layout, stated: ExamFile, scratch: Path) -> Delivery:
        terminal.print(f"Taking in {self.folder}")
        same = taken.same
        if same and same.receipt and same.receipt.stamp == self.due.contents.stamp:
            return relocated(same.case.flags(), same.receipt.folder, self.folder)
        delivery = import_folder(self.folder, taken.heading, layout, stated, scratch)
        taken.check_boxes(flags := delivery.flags, stated)
        twin = [_TWIN] if taken.has_twin else []
        return replace(delivery, flags=replace(flags, cautions=(*flags.cautions, *twin)))

    def _store(
        self, taken: Claim, delivery: Delivery, receipt: Receipt, counting: "Counting"
    ) -> Case:
        """Count and store it. The arrival's record comes last, so a killed run is repeated."""
        same, flags = taken.same, delivery.flags
        for note in delivery.notes:
            terminal.print(f"  {note}")
        [case] = counting.count([flags], earlier=[same.case] if same else [])
        former = same.case if same and same.case.key != case.key else None
        if former:
            self.result.take_out(former.key, successor=case.heading)
        if delivery.sheets is not None:
            _write_sheets(case.folder / SHEETS, delivery.sheets)
            for caution in flags.cautions:
                warn(f"Patient {case.heading}: {caution}")
        for warning in taken.warnings:
            warn(warning)
        write_receipt(case.folder, receipt)
        if former:
            (former.folder / RECEIPT).unlink(missing_ok=True)
        self.result.publish()
        if same and same.home and not same.home.exists():
            write_arrival(self.result.folder, arrival_key(same.home), None)
        self._record(large=self.due.contents.large)
        return case

    def _fail(self, error: Exception) -> Arrival | None:
        """Record the folder's failure, or raise if the error is the machine's or the result's.

        An importer reports a file that the disk cannot give as damaged, so all are read again here.
        """
        if self._has_changed():
            return None
        fault = for_inbox(str(error)).replace(f"{self.folder.parent}/", "")
        if isinstance(error, RivalError):
            return self._record(fault=fault, rivals=error.rivals)
        try:
            read_all_files(self.due.contents)
        except OSError as cause:
            is_passing = not isinstance(cause, PermissionError)
            return self._record(fault=unreadable(cause), is_passing=is_passing)
        if isinstance(error, OSError | DamagedError | MemoryError):
            raise error
        if not isinstance(error, InputError):
            return self._record(fault=f"An unexpected error, which is worth reporting: {error!r}")
        return self._record(fault=fault)

    def _has_changed(self) -> bool:
        with suppress(OSError):
            return Contents.of(self.folder).stamp != self.due.contents.stamp
        return True

    def _record(self, **outcome: Any) -> Arrival:
        contents = self.due.contents
        arrival = Arrival(
            folder=str(self.folder),
            state="" if self.due.error else contents.state,
            stamp=contents.stamp,
            changed=contents.changed,
            patient_id=self.heading.patient_id,
            exam_id=self.heading.exam_id,
            options=fingerprint(self.defaults),
            **outcome,
        )
        if arrival != self.due.before:
            write_arrival(self.result.folder, arrival_key(self.folder), arrival)
        return arrival


def _write_sheets(folder: Path, sheets: dict[str, bytes]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for name, picture in sheets.items():
        write_file(folder / name, picture)
    if sheets:
        terminal.print(f"  Check on the contact sheets that the boxes lie right: {folder}")

"""What `intake` remembers, so that it does only what is new."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, ValidationError

from miv.clinic.findings.readings import Record
from miv.clinic.findings.referral import ReferralRule
from storage.errors import DamagedError
from storage.files.formats import content_of, read_record, write_record
from storage.files.identity import fingerprint
from storage.files.locks import locked
from storage.importers.inbox.contents import Directory
from storage.importers.inbox.samples import Sample

R = TypeVar("R", bound=Record)

INTAKE_LOCK = ".miv-intake.lock"
RECEIPT = "receipt.json"
ARRIVALS, _ROUTINE = "cases/arrivals", "cases/routine.json"


class Arrival(Record):
    """The outcome of the last try to take one folder in."""

    folder: str
    """Its absolute path. Empty once its patient is forgotten."""
    state: str
    """Its `Contents.state` at that time. `stamp`, `changed` and `large` are from there too."""
    stamp: str = ""
    changed: float = 0
    large: dict[str, Directory] = Field(default_factory=dict)
    patient_id: str = ""
    exam_id: str = ""
    fault: str = ""
    """Why it could not be counted. Empty if it was."""
    options: str = ""
    """A hash of the options with which it failed."""
    rivals: dict[str, int] = Field(default_factory=dict)
    """The ctime of each file that stood in its way. It is tried again once any differs."""
    is_passing: bool = False
    """The fault lay with the disk or the network, so every run tries again."""

    @property
    def is_forgotten(self) -> bool:
        return not self.folder

    def forgotten(self) -> "Arrival":
        """Return it with no ids or path. The hash that stays lets `intake` pass the folder over."""
        return Arrival(folder="", state=self.state)


class Receipt(Record):
    """Where a case came from. It lies in the case's folder."""

    folder: str
    stamp: str
    samples: tuple[Sample, ...]
    defaults: dict[str, Any]
    """The inbox's options at its first import. Later ones must not change its boxes."""


class Routine(Record):
    """The matcher and settings that `intake` remembers for its later runs."""

    matcher: str = ""
    """Its folder, or nothing for the built-in one."""
    checksum: str = ""
    hidden_share: float | None = None
    rule: ReferralRule = ReferralRule()
    outdated: tuple[str, ...] = ()
    """The keys of the cases that have yet to be counted with this."""

    def counts_as(self, other: "Routine") -> bool:
        """Tell whether both give the same groups. A matcher's folder may have moved."""
        ours, theirs = ((one.checksum, one.hidden_share, one.rule) for one in (self, other))
        return ours == theirs


def changing_examinations(
    result: Path, tell: Callable[[str], None]
) -> AbstractContextManager[None]:
    """Keep any other `intake`, `identify` and `forget` out of a result. Readers can go on.

    Take this before any other of the result's locks.
    """
    waiting = "Waiting for another intake, identify or forget in this result."
    return locked(result / INTAKE_LOCK, on_wait=lambda: tell(waiting))


def read_arrivals(result: Path) -> dict[str, Arrival]:
    """Return every folder's record, by its `arrival_key`."""
    files = sorted((result / ARRIVALS).glob("[!.]*.json"))
    return {file.stem: one for file in files if (one := _read(Arrival, file))}


def write_arrival(result: Path, key: str, arrival: Arrival | None) -> None:
    """Store a folder's record, or with None remove it."""
    path = result / ARRIVALS / f"{key}.json"
    if arrival:
        write_record("arrival", path, arrival.model_dump())
    else:
        path.unlink(missing_ok=True)


def arrival_key(folder: Path) -> str:
    return fingerprint(str(folder))


def read_receipt(case: Path) -> Receipt | None:
    """Return the receipt in a case's folder. One that `identify` made has none."""
    return _read(Receipt, case / RECEIPT)


def write_receipt(case: Path, receipt: Receipt) -> None:
    write_record("arrival", case / RECEIPT, receipt.model_dump())


def read_routine(result: Path) -> Routine | None:
    return _read(Routine, result / _ROUTINE)


def write_routine(result: Path, routine: Routine) -> None:
    write_record("arrival", result / _ROUTINE, routine.model_dump())


def _read(model: type[R], path: Path) -> R | None:
    """Return None if there is no such file. A run may remove one while another reads."""
    try:
        return model(**content_of(read_record("arrival", path)))
    except (DamagedError, ValidationError):
        if not path.exists():
            return None
        raise DamagedError(f"{path} is damaged. Restore it from a backup, or delete it.") from None

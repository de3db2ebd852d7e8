"""What is running in a workspace, and how its unattended runs ended. No patient is named."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from storage.files.atomic import write_file
from storage.files.formats import read_record, write_record
from storage.files.layout import Workspace
from storage.files.locks import is_locked, locked

SERVICE, REFRESH = "the service", "the refresh"


@dataclass(frozen=True)
class Activity:
    """Work that a process has begun, and has not ended."""

    what: str
    since: datetime
    was_killed: bool
    note: Path
    """A file that says `what`. Its writer holds the lock beside it for as long as it lives."""


@contextmanager
def doing(workspace: Workspace, what: str) -> Iterator[None]:
    """List this work among the activities. It replaces the same work, if that was killed."""
    for earlier in activities(workspace):
        if earlier.was_killed and earlier.what == what:
            earlier.note.unlink(missing_ok=True)
            earlier.note.with_suffix(".lock").unlink(missing_ok=True)
    note = workspace.root / "locks" / f"doing-{uuid.uuid4().hex}.txt"
    with locked(note.with_suffix(".lock"), remove=True):
        write_file(note, what.encode())
        try:
            yield
        finally:
            note.unlink(missing_ok=True)


def activities(workspace: Workspace) -> list[Activity]:
    """List the activities, oldest first."""
    found = []
    for note in workspace.root.glob("locks/doing-*.txt"):
        is_alive = is_locked(note.with_suffix(".lock"))
        with suppress(FileNotFoundError):  # It has just ended.
            since = datetime.fromtimestamp(note.stat().st_mtime, UTC)
            found.append(Activity(note.read_text("utf-8"), since, not is_alive, note))
    return sorted(found, key=lambda activity: activity.since)


@dataclass(frozen=True)
class LastRefresh:
    """How the latest refresh ended."""

    ended: str
    """The time, in ISO 8601."""
    failure: str
    """Why it failed, with patients masked. Empty if it completed."""
    needs_pretraining: Mapping[str, str]
    """By extraction key, the version whose SimCLR run started from weights that have changed."""

    def save(self, workspace: Workspace) -> None:
        write_record("refresh", _refresh_file(workspace), asdict(self))

    @classmethod
    def read(cls, workspace: Workspace) -> "LastRefresh | None":
        if not (file := _refresh_file(workspace)).exists():
            return None
        record = read_record("refresh", file)
        return cls(record["ended"], record["failure"], record["needs_pretraining"])


def intake_fault(workspace: Workspace) -> str:
    """Return why the service's runs of `intake` keep failing, or an empty text if they do not."""
    with suppress(FileNotFoundError):
        return _fault_file(workspace).read_text("utf-8")
    return ""


def note_intake_fault(workspace: Workspace, fault: str) -> None:
    """Keep a masked message for `intake_fault`."""
    if fault != intake_fault(workspace):
        write_file(_fault_file(workspace), fault.encode())


def _fault_file(workspace: Workspace) -> Path:
    return workspace.runs / "intake-fault.txt"


def _refresh_file(workspace: Workspace) -> Path:
    return workspace.runs / "refresh.json"

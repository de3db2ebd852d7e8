"""What an inbox holds that its result has not seen. This writes nothing, and reads no frame."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from flows.steps.intake.request import IntakeRequest
from miv.clinic.cases.arrivals import Arrival, Routine, arrival_key, read_arrivals, read_routine
from storage.errors import InputError
from storage.files.identity import fingerprint
from storage.importers.boxes.formats.parsing import entries
from storage.importers.inbox.contents import Contents, Directory, ctime_of
from storage.importers.inbox.layout import is_examination
from storage.wording import some
from storage.workspace.outputs import RECORD

STALLED = 3600
"""Seconds after which a file with a temporary name is taken for a copy that has stopped."""
_LATEST = 20  # Only the newest folders have every label file checked. All would take minutes.


class Due(NamedTuple):
    """A folder that is new, has changed, or may succeed this time."""

    contents: Contents
    before: Arrival | None
    error: OSError | None = None
    """Why its contents are not known."""


@dataclass
class Survey:
    """An inbox's folders, by what is to be done with them."""

    routine: Routine
    is_new_routine: bool
    defaults: dict[str, Any]
    due: list[Due] = field(default_factory=list)
    """From the earliest on."""
    waiting: dict[Path, str] = field(default_factory=dict)
    """The folders that are not ready, and why."""
    failed: dict[Path, str] = field(default_factory=dict)
    """The folders whose last try failed, and why."""
    forgotten: list[Path] = field(default_factory=list)
    counted: list[Path] = field(default_factory=list)
    loose: list[Path] = field(default_factory=list)
    """Files that lie in no examination's folder."""
    updates: dict[str, Arrival | None] = field(default_factory=dict)
    """Records to write or remove, though nothing is to be imported."""

    @property
    def needs_counting(self) -> bool:
        """Whether the result is new, or its examinations are to be counted again."""
        return self.is_new_routine or bool(self.routine.outdated)


def has_work(inbox: str | Path, out: str | Path, **options: Any) -> bool:
    """Tell whether `intake` would do anything at once, if it were given these parameters."""
    found = survey(request := IntakeRequest.of(inbox, out, **options))
    # A time in the future comes from another machine's clock. The run then watches for itself.
    ages = (abs(time.time() - due.contents.changed) for due in found.due)
    return found.needs_counting or bool(found.updates) or any(age >= request.settle for age in ages)


def survey(request: IntakeRequest) -> Survey:
    """Sort the inbox's folders. A due one may still be changing."""
    has_result = (request.out / RECORD).is_file()
    last = read_routine(request.out) if has_result else None
    routine, arrivals = request.routine(last), read_arrivals(request.out) if has_result else {}
    found = Survey(routine, routine != last, request.defaults())
    present = {arrival_key(path): path for path in entries(request.inbox)}
    there = [one for key, one in arrivals.items() if key in present]
    if not there and is_examination(list(present.values())):
        raise InputError(
            f"{request.inbox} holds one examination's files. Give the folder above it, in which "
            "each examination has a folder that is named for the patient."
        )
    latest = {one.folder for one in sorted(there, key=lambda one: one.changed)[-_LATEST:]}
    erased = {one.state for one in arrivals.values() if one.is_forgotten}
    for key, path in present.items():
        before = arrivals.get(key)
        try:
            if path.is_file():
                found.loose.append(path)
                continue
            contents = _contents(path, before, is_latest=str(path) in latest)
            _sort(found, contents, before, erased)
        except (FileNotFoundError, NotADirectoryError):
            found.waiting[path] = "It is being moved, or is a link to something that is not there."
        except OSError as error:
            _sort_unreadable(found, path, before, error)
    for key, one in arrivals.items():
        if one.fault and not os.path.isdir(one.folder):  # noqa: PTH112  It never raises.
            found.updates[key] = None
    found.due.sort(key=lambda due: due.contents.changed)
    return found


def unreadable(error: OSError) -> str:
    return f"Cannot read {error.filename or 'its files'}: {error.strerror or error}."


def _contents(folder: Path, before: Arrival | None, *, is_latest: bool) -> Contents:
    """Look at a folder. Large directories of a counted one are passed over, unless they changed."""
    large = before.large if before else {}
    known = {name: own for name, own in large.items() if own.only_images or not is_latest}
    contents = Contents.of(folder, known)
    return Contents.of(folder) if before and known and contents.stamp != before.stamp else contents


def _sort(found: Survey, contents: Contents, before: Arrival | None, erased: set[str]) -> None:
    folder, is_same = contents.folder, before and before.stamp == contents.stamp
    if before and is_same and not before.fault:
        found.counted.append(folder)
        if _ctimes(before.large) != _ctimes(contents.large):  # As after chmod.
            found.updates[arrival_key(folder)] = before.model_copy(update={"large": contents.large})
    elif erased and contents.state in erased:
        found.forgotten.append(folder)
    elif contents.is_empty or (contents.temporary and time.time() - contents.changed < STALLED):
        names = some([path.name for path in contents.temporary], 3)
        copying = f"It is still being copied, or else remove {names}."
        found.waiting[folder] = copying if names else "It is empty."
        if before and before.fault:
            found.updates[arrival_key(folder)] = None
    elif before and is_same and not _may_succeed(before, contents, found.defaults):
        found.failed[folder] = before.fault
    else:
        found.due.append(Due(contents, before))


def _sort_unreadable(found: Survey, folder: Path, before: Arrival | None, error: OSError) -> None:
    """List a folder that cannot be looked at. Each survey tries that again in any case."""
    if before and before.fault == unreadable(error):
        found.failed[folder] = before.fault
    elif before and not before.fault:  # Its record is still needed when it comes back.
        found.waiting[folder] = unreadable(error)
    else:
        found.due.append(Due(Contents(folder, {}), before, error))


def _ctimes(directories: dict[str, Directory]) -> dict[str, int]:
    return {name: own.ctime for name, own in directories.items()}


def _may_succeed(failed: Arrival, contents: Contents, defaults: dict[str, Any]) -> bool:
    """Tell whether anything but its files' content differs from when a folder failed."""
    return (
        failed.is_passing
        or failed.changed != contents.changed  # Such as a file's permissions.
        or failed.options != fingerprint(defaults)
        or any(ctime_of(path) != ctime for path, ctime in failed.rivals.items())
    )

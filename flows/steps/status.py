"""`miv status`: how a workspace and a result stand, from their own records. No frame is opened."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import get_args

from flows.planning.staleness import stale_studies
from miv.clinic.cases.arrivals import INTAKE_LOCK, read_arrivals
from miv.clinic.cases.case import State
from miv.clinic.cases.result import Result
from storage.errors import DamagedError, InputError, by_cause
from storage.files.formats import read_record
from storage.files.layout import Workspace
from storage.files.locks import is_locked
from storage.files.updates import is_half_updated
from storage.migrations.results import is_earlier_result
from storage.store.extractions import frames_file, list_extractions
from storage.store.feature_store import FeatureStore
from storage.wording import plural
from storage.workspace.activity import REFRESH, SERVICE, LastRefresh, activities, intake_fault
from storage.workspace.outputs import RECORD
from storage.workspace.studies import study_folders

# Nobody watches these two, so a kill would go unnoticed.
_RESTARTS = {SERVICE: "miv serve", REFRESH: "miv refresh"}


@dataclass
class Status:
    """What `miv status` prints."""

    sections: dict[str, list[str]] = field(default_factory=dict)
    """Lines, under their heading."""
    troubles: list[str] = field(default_factory=list)
    """What someone should act on, each with its remedy."""

    def add_workspace(self, workspace: Workspace) -> None:
        check_workspace(workspace)
        last = None
        with self._noting_damage():
            last = LastRefresh.read(workspace)
        with self._noting_damage():
            self.sections["Feature sets"] = list(_feature_sets(workspace))
        with self._noting_damage():
            self._add_studies(workspace, last)
        self._add_activities(workspace)
        self._add_refresh(workspace, last)
        if fault := intake_fault(workspace):
            self.troubles.append(f"The service's intake fails: {fault}")
        if workspace.forgetting.exists():
            self.troubles.append("`miv forget` has not finished. Run `miv forget --yes`.")

    def add_result(self, folder: Path) -> None:
        if not (folder / RECORD).exists() and not is_half_updated(folder):
            raise InputError(f"{folder} is no result. Correct --result.")
        with self._noting_damage():
            self._add_examinations(folder)
        with suppress(PermissionError):  # Only a writer can try the lock.
            if is_locked(folder / INTAKE_LOCK):
                self.sections.setdefault("Running", []).append(
                    f"an intake or identify into {folder}"
                )

    def _add_examinations(self, folder: Path) -> None:
        # `Result.open` would take the lock, and write.
        states = Counter(case.state for case in Result(folder).cases() if case.record.is_listed)
        failed = [arrival for arrival in read_arrivals(folder).values() if arrival.fault]
        lines = [f"{state}: {states[state]:,}" for state in get_args(State)]
        self.sections["Examinations"] = [*lines, f"failed: {len(failed):,}"]
        self.troubles += by_cause(f"{own.folder} failed: {own.fault}" for own in failed)
        if not states and not is_half_updated(folder) and _is_earlier(folder):
            self.sections["Examinations"] = ["not listed until `miv review` has opened the result"]

    def _add_studies(self, workspace: Workspace, last: LastRefresh | None) -> None:
        stale = stale_studies(workspace, last.needs_pretraining if last else {})
        self.sections["Studies"] = [
            f"{folder.name}: {'stale' if folder.name in stale else 'up to date'}"
            for folder in study_folders(workspace.studies)
        ]
        self.troubles += [
            f"The study {name} is stale: {why}. Run it again, or run `miv refresh --retrain`."
            for name, why in stale.items()
        ]

    def _add_activities(self, workspace: Workspace) -> None:
        running = self.sections["Running"] = []
        for activity in activities(workspace):
            what, since = activity.what, _local(activity.since)
            if not activity.was_killed:
                running.append(f"{what}, since {since}")
            elif what in _RESTARTS:
                self.troubles.append(
                    f"{what.capitalize()} that began {since} was killed. Run `{_RESTARTS[what]}`."
                )

    def _add_refresh(self, workspace: Workspace, last: LastRefresh | None) -> None:
        lines = self.sections["Last refresh"] = []
        if last:
            ended = _local(datetime.fromisoformat(last.ended))
            lines.append(f"{'failed' if last.failure else 'completed'}, {ended}")
        if last and last.failure:
            self.troubles.append(
                f"The last refresh failed: {last.failure}\n`miv refresh` tries again, and prints "
                "the whole cause."
            )
        with suppress(DamagedError):  # The studies' section has reported it.
            if edited := sorted(set(_edited_inputs(workspace))):
                self.sections["Edited since, which `miv refresh` will check"] = edited

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            self.troubles.append(str(error))


def check_workspace(workspace: Workspace) -> None:
    """Raise unless a command has worked in this folder."""
    if not any(folder.is_dir() for folder in (workspace.root / "locks", workspace.store)):
        raise InputError(f"{workspace.root} is no workspace. Correct --workspace.")


def _is_earlier(result: Path) -> bool:
    return is_earlier_result(read_record("result", result / RECORD))


def _feature_sets(workspace: Workspace) -> Iterator[str]:
    if not (workspace.store / "zarr.json").exists():
        return
    listed = FeatureStore.open(workspace.store).list()
    for own in listed[listed["current"].astype(bool)].itertuples():
        size = f"{plural(own.frames, 'frame')} of {plural(own.patients, 'patient')}"
        yield f"{own.features}: {size}, version {own.version}, from {own.cohort}"


def _edited_inputs(workspace: Workspace) -> Iterator[str]:
    """Yield the cohorts and weights files that were saved after they were last compared."""
    for extraction in list_extractions(workspace):
        features = extraction.request["features"]
        weights = (network["weights"] for network in (features, *features["join"]))
        for file in filter(None, (extraction.cohort, *weights)):
            with suppress(OSError):  # It is on S3, or the next refresh reports it.
                if Path(file).stat().st_mtime > frames_file(workspace, extraction).stat().st_mtime:
                    yield file


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M %Z}"

"""A refresh: repeat extractions whose inputs have changed, and find stale studies."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from features.settings import EncoderSpec
from flows.config.files import load_config
from flows.config.settings import Features
from flows.planning.encoders import adopt, published_checkpoint
from flows.planning.inputs import hash_cohort, with_stand_in_polyps
from flows.planning.staleness import NEW_START, changes, stale_studies
from flows.runtime.cluster import Workers, working
from flows.runtime.masking import masked_error
from flows.runtime.progress import tell, warn
from flows.runtime.workers.settings import Compute
from flows.steps.study.extraction import extract_set
from storage.errors import InputError, refuse
from storage.files.layout import Workspace
from storage.migrations.studies import put_back_studies
from storage.store.extractions import Extraction, extracted_frames, list_extractions, save_frames
from storage.store.publishing import is_published
from storage.tables.frame_table import FrameTable, read_cohort
from storage.wording import plural
from storage.workspace.activity import REFRESH, LastRefresh, doing
from storage.workspace.forgetting.register import Forgotten
from storage.workspace.pretrainings import pretraining_of
from storage.workspace.revisions import pin_revisions
from storage.workspace.studies import read_settings


@dataclass
class Refreshed:
    """What a refresh found for one extraction."""

    extraction: Extraction
    version: str
    """The feature set's version after the refresh."""
    changes: list[str] = field(default_factory=list)
    unchecked: str = ""
    """What could not be checked, and why. Empty if everything was checked."""
    needs_pretraining: bool = False

    def __str__(self) -> str:
        notes = [f"could not check {self.unchecked}"] if self.unchecked else []
        if self.needs_pretraining:
            notes.append(f"{NEW_START}, so run the study again")
        return "; ".join(notes + self.changes) or "no change"


class Refresh:
    """One refresh of a workspace. It carries on past a feature set or a study that fails."""

    def __init__(self, workspace: Workspace, cluster: ExitStack) -> None:
        self._workspace, self._cluster = workspace, cluster
        self._workers: Workers | None = None
        self.outcomes: list[Refreshed] = []
        self.failures: list[str] = []

    def extract_again(self) -> None:
        """Repeat each extraction whose inputs have changed, or whose stored version is damaged."""
        for extraction in list_extractions(self._workspace):
            self.outcomes.append(outcome := Refreshed(extraction, extraction.version))
            try:
                self._extract(outcome)
            except InputError as error:
                outcome.unchecked = f"the frames: {error}"
            said = f"{extraction.name} of {extraction.cohort}: {outcome}"
            if outcome.unchecked:
                self.failures.append(said)
            else:
                tell(said)

    def find_stale(self) -> list[str]:
        """Say which studies are stale and why, and return their names."""
        put_back_studies(self._workspace)
        stale = stale_studies(self._workspace, self.needs_pretraining)
        listed = ", ".join(f"{name} ({why})" for name, why in stale.items())
        tell(f"Stale studies: {listed or 'none'}.")
        return list(stale)

    def retrain(self, name: str, study: Callable[..., object]) -> None:
        """Run a study again with its own settings, through the flow `study`."""
        try:
            settings = read_settings(self._workspace.studies / name)
            cohort = settings.pop("study")["cohort"]
            self._workers_for(load_config("quick", settings).compute)
            study(cohort, config=settings, workspace=str(self._workspace.root), name=name)
        except InputError as error:
            self.failures.append(f"The study {name} could not be run again: {error}")

    @property
    def needs_pretraining(self) -> dict[str, str]:
        return {o.extraction.key: o.version for o in self.outcomes if o.needs_pretraining}

    def _extract(self, outcome: Refreshed) -> None:
        workspace, extraction = self._workspace, outcome.extraction
        listed = _listed(workspace, extraction)
        cohort = hash_cohort(listed, workspace, extraction.reading["skip_unreadable"])
        for warning in cohort.warnings:
            warn(warning)
        spec, revisions = _encoder_now(workspace, outcome)
        if not (found := _changes(workspace, extraction, cohort, spec)):
            save_frames(workspace, extraction, cohort.frames)
            return
        outcome.version = extract_set(
            workspace,
            cohort,
            extraction.request,
            spec,
            self._workers_for(Compute.model_validate(extraction.compute)),
            revisions=revisions,
            reading=extraction.reading,
        )
        outcome.changes = found

    def _workers_for(self, compute: Compute) -> Workers:
        """Keep the workers for the next piece of work, unless that asks for other ones."""
        if not (self._workers and self._workers.compute == compute):
            self._workers = None
            self._cluster.close()
            self._workers = self._cluster.enter_context(working(self._workspace, compute))
        return self._workers


@contextmanager
def refreshing(workspace: Workspace) -> Iterator[Refresh]:
    """Yield a refresh. At the end, raise its failures, and note for `miv status` how it ended."""
    with doing(workspace, REFRESH), ExitStack() as cluster:
        run = Refresh(workspace, cluster)
        try:
            yield run
            refuse(run.failures)
        except BaseException as error:
            with suppress(OSError):  # A full disk must not hide the error itself.
                _note_end(workspace, run, _cause(error, run))
            raise
        _note_end(workspace, run, "")


def _note_end(workspace: Workspace, run: Refresh, failure: str) -> None:
    LastRefresh(datetime.now(UTC).isoformat(), failure, run.needs_pretraining).save(workspace)


def _cause(error: BaseException, run: Refresh) -> str:
    if not isinstance(error, Exception):
        return "It was stopped."
    known = {text for o in run.outcomes for text in (o.extraction.name, o.extraction.cohort)}
    return masked_error(error, harmless=known).partition("\n")[0]


def _listed(workspace: Workspace, extraction: Extraction) -> FrameTable:
    cohort = read_cohort(
        extraction.cohort,
        needs_boxes=extraction.has_crops,
        needs_ids=False,
        exact_ids=extraction.reading["exact_ids"],
    )
    return with_stand_in_polyps(Forgotten.read(workspace).left_out(cohort))


def _encoder_now(workspace: Workspace, outcome: Refreshed) -> tuple[EncoderSpec, Mapping[str, str]]:
    """Return the encoder at the Hub's latest commits, and those commits, which are now pinned.

    If it cannot be had, note why, and return the last one.
    """
    extraction = outcome.extraction
    features = Features.model_validate(extraction.request["features"])
    last = EncoderSpec.from_record(extraction.encoder)
    try:
        # `auto` keeps its previous precision, so that a GPU outage does not cause re-encoding.
        latest = published_checkpoint(features, last.precision, "latest")
        now = adopt(workspace, latest)
    except InputError as error:
        outcome.unchecked = f"the weights: {error}"
        return last, extraction.revisions
    pin_revisions(workspace, latest.revisions, move=True)
    if not features.simclr:
        return now, latest.revisions
    # SimCLR takes hours, so a refresh does not start it: new frames use the trained encoder.
    run = pretraining_of(workspace, last.weights)
    outcome.needs_pretraining = ((run and run.result()) or {}).get(
        "start", last.weights
    ) != now.weights
    return replace(now, weights=last.weights, projection=last.projection), extraction.revisions


def _changes(
    workspace: Workspace, extraction: Extraction, cohort: FrameTable, spec: EncoderSpec
) -> list[str]:
    last = EncoderSpec.from_record(extraction.encoder)
    found = changes((last, spec), (extracted_frames(workspace, extraction), cohort.frames))
    if found and cohort.unreadable:
        found.append(f"{plural(len(cohort.unreadable), 'unreadable frame')} skipped")
    if not found and not is_published(workspace, extraction.name, extraction.version):
        found.append("the stored version was damaged")
    return found

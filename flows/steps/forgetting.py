"""The steps of `miv forget`: find and remove a patient's traces, and list what is out of reach."""

import difflib
import json
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

import yaml

from flows.runtime.progress import tell, warn
from flows.runtime.server.named import named_server, using_server
from flows.steps.paging import publish_with_page
from miv.clinic.cases.arrivals import changing_examinations
from miv.clinic.cases.forgetting import Erasure
from miv.clinic.cases.result import Result
from storage.errors import InputError, refuse
from storage.files.layout import Workspace
from storage.wording import plural, some
from storage.workspace.copies import copied_versions
from storage.workspace.forgetting.erasing import erase, studies_to_rerun
from storage.workspace.forgetting.register import Forgotten
from storage.workspace.forgetting.remains import mention_pattern, own_files_naming
from storage.workspace.forgetting.traces import Traces, find_traces
from storage.workspace.outputs import scratch_folder


@dataclass(frozen=True)
class Forgetting:
    """What `forget` did or would do, as lines for the user."""

    removed: list[str]
    reruns: list[str]
    """A command for each study that must be run again."""
    out_of_reach: list[str]


def forget(workspace: Workspace, patients: Sequence[str], *, remove: bool) -> Forgetting:
    """Find these patients' traces and, with `remove`, remove them."""
    if not (workspace.root / "locks").is_dir() and not workspace.store.is_dir():
        raise InputError(f"{workspace.root} is no workspace. Correct --workspace.")
    if not all(patients) or not (patients or workspace.forgetting.exists()):
        raise InputError("Name one patient or more, by their ids in the cohort.")
    with ExitStack() as stack:
        if remove:
            stack.enter_context(workspace.alone())
            if workspace.is_used_by("service"):
                raise InputError(
                    f"`miv serve` keeps run records of {workspace.root} open. Stop it, forget, "
                    "and start it again."
                )
        traces = find_traces(workspace, patients)
        if url := named_server():
            stack.enter_context(using_server(url))
        _refuse_unknown(workspace, patients, traces)
        runs = _runs_on_server(workspace, patients)
        own_files = own_files_naming(workspace, patients)
        done = Forgetting(
            list(_removed(workspace, traces, runs)),
            list(_reruns(workspace, traces)),
            list(_out_of_reach(workspace, traces, patients, own_files)),
        )
        if remove:
            if runs:
                from flows.runtime.server.records import delete_runs

                delete_runs(runs)
            if traces.weights:  # A matcher's graphs hold its weights. They are made again.
                _remove_graphs()
            erase(workspace, traces)
    return done


def forget_in_result(folder: Path, patients: Sequence[str], *, remove: bool) -> Forgetting:
    """Find these patients in a result and, with `remove`, erase them there."""
    if not patients:
        raise InputError("Name one patient or more, by their ids in the result.")
    result = Result.open(folder, tell=tell)
    with changing_examinations(result.folder, tell):
        # Taking the scratch folder also removes what a killed `forget` has left in it.
        with scratch_folder(result.folder) as scratch:
            found = Erasure.of(result, patients)
            done, had_page = _described(found), bool(found.pages)
            if remove:
                found.erase(scratch)
        for fault in publish_with_page(result) if remove and had_page else ():
            warn(fault)
    return done


def _described(found: Erasure) -> Forgetting:
    removed = [
        f"{case.heading}, with {plural(len(case.record.signatures), 'signature')} and "
        f"{plural(len(case.record.versions), 'version')} of its finding"
        for case in found.cases
    ]
    removed += [
        f"the failed import of {one.folder}" for one in found.arrivals.values() if one.fault
    ]
    out_of_reach = [
        *(f"{file}, which is yours and seems to name them" for file in found.own_files()),
        *(
            f"{one.folder}, which intake passes over while it is unchanged"
            for one in found.arrivals.values()
        ),
        "their recordings and tables; offline review pages, and readers' decisions",
        "outputs of apply-review, findings that were passed on, and backups",
        "matchers that were calibrated on them, and workspaces that hold them (see --workspace)",
    ]
    return Forgetting(removed, [], out_of_reach)


def _remove_graphs() -> None:
    from flows.matching.published import graph_cache

    with suppress(FileNotFoundError):
        shutil.rmtree(graph_cache())


def _runs_on_server(workspace: Workspace, patients: Sequence[str]) -> list[UUID]:
    if not named_server():
        return []
    from flows.runtime.server.records import runs_naming

    return runs_naming(mention_pattern(patients), workspace.root)


def _refuse_unknown(workspace: Workspace, patients: Sequence[str], traces: Traces) -> None:
    """Raise for an id that is probably mistyped, so that nobody takes the patient for forgotten."""
    before, problems = Forgotten.read(workspace), []
    for patient in patients:
        if patient in traces.known or before.names([patient]).any():
            continue
        close = difflib.get_close_matches(patient, traces.known, 1)
        problem = f"{workspace.root} has no patient {patient!r}."
        problem += f" Did you mean {close[0]!r}?" if close else ""
        if _may_hold(workspace, patient, traces):
            warn(
                f"{problem} Run records, your own files or unpublished embeddings may still hold "
                "this patient's data."
            )
        else:
            problems.append(problem)
    refuse(problems, "Nothing was removed.")


def _may_hold(workspace: Workspace, patient: str, traces: Traces) -> bool:
    """Tell whether a patient of no cohort, such as one of `identify`, may have left a trace."""
    spellings = (patient.encode(errors="replace"), json.dumps(patient)[1:-1].encode())
    return bool(
        any(workspace.scratch.glob("encoded-*/*"))  # These carry no ids.
        or any(text in history.read_bytes() for history in traces.runs for text in spellings)
        or own_files_naming(workspace, [patient])
        or _runs_on_server(workspace, [patient])
    )


def _removed(workspace: Workspace, traces: Traces, runs: Sequence[UUID]) -> Iterator[str]:
    def inside(path: Path) -> Path:
        return path.relative_to(workspace.root)

    for features in traces.cut_versions:
        rows = plural(int(traces.forgotten.names(features.keys["patient_id"]).sum()), "embedding")
        yield f"{rows} of {features.name}/{features.version}; the others stay, in a new version"
    yield from (f"all of {inside(folder)}" for folder in traces.versions)
    yield from (f"their split in {inside(path)}" for path in traces.splits)
    for folder, record in traces.studies.items():
        yield f"{inside(folder)}{'' if record else ', which is damaged and cannot be checked'}"
    yield from (f"the matcher {inside(folder)}" for folder in traces.matchers)
    yield from (f"the SimCLR run {inside(folder)}" for folder in traces.pretrainings)
    yield from (f"the weights {inside(file)}" for file in traces.weights)
    if traces.runs:
        yield f"the history of `miv serve`, in {inside(workspace.runs)}"
    snapshots = [path for path in traces.extractions if path.suffix == ".parquet"]
    counted = [
        (snapshots, "their rows in {} of a cohort", "snapshot"),
        (traces.fits, "{} that no remaining study uses", "fit"),
        (traces.unfinished, "{} of unfinished work", "piece"),
        (runs, "{} on the Prefect server, whose parameters name them", "run"),
    ]
    yield from (text.format(plural(len(found), noun)) for found, text, noun in counted if found)


def _reruns(workspace: Workspace, traces: Traces) -> Iterator[str]:
    earlier = {
        file.stem: file
        for file in workspace.rerun.glob("[!.]*.yaml")
        if (study := workspace.studies / file.stem) in traces.studies
        or not (study / "config.yaml").exists()
    }
    going = {name: f / "config.yaml" for name, f in studies_to_rerun(workspace, traces).items()}
    for name, file in sorted((earlier | going).items()):
        cohort = yaml.safe_load(file.read_bytes())["study"]["cohort"]
        options = ("--config", workspace.rerun / f"{name}.yaml", "--workspace", workspace.root)
        yield shlex.join(map(str, ["miv", "run", cohort, *options, "--name", name]))


def _out_of_reach(
    workspace: Workspace, traces: Traces, patients: Sequence[str], own_files: Sequence[Path]
) -> Iterator[str]:
    forgotten = traces.forgotten
    yield from (f"{cohort}, and the frames that it names" for cohort in traces.cohorts)
    going = [*traces.matchers, *traces.studies]
    for path in own_files:
        if path not in going:
            yield f"{path}, which is yours and seems to name them"
    if traces.sharing:
        yield f"frames that are also filed under {some(traces.sharing)}, and so stay"
    for store, versions in copied_versions(workspace).items():
        if there := sorted(forgotten.versions.intersection(versions)):
            yield f"the pushed store {store}: push again, then delete {', '.join(there)} there"
    copies = "copies of these matchers, and matchers calibrated from them or on these patients"
    if checksums := " or ".join(sorted(forgotten.matchers)):
        copies += f" (a copy's matcher.json has the checksum {checksums})"
    yield copies
    yield (
        "results (use --result), outputs of apply-review and evaluate, offline review pages, and "
        "readers' decisions"
    )
    if not named_server():
        yield "runs on a Prefect server of your own: set PREFECT_API_URL, and forget again"
    yield "backups and snapshots, of the workspace and of any Prefect server"

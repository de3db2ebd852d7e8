"""What a folder has published, as names with values, to compare a broken run with a whole one."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path

from miv.clinic.cases.arrivals import read_arrivals
from miv.clinic.cases.case import Case
from miv.clinic.cases.result import Result
from storage import FeatureStore
from storage.files.layout import Workspace
from storage.files.locks import is_locked
from storage.files.updates import finish_update
from storage.store.examinations import read_embeddings
from storage.store.extractions import list_extractions
from storage.workspace.maintenance import verify_store
from storage.workspace.outputs import reading_output

NOTES = "notes.txt"
"""A file of the user's own."""

State = dict[str, str]
_TOGETHER, _AT_THE_END = "output: ", "whole table: "


def published(live: Path) -> State:
    """Read and check the folders `workspace`, `result` and `out`, as far as they exist."""
    assert not any(map(is_locked, live.rglob("*.lock")))
    parts = {"workspace": _workspace_state, "result": _result_state, "out": _output_state}
    found = (state(live / name) for name, state in parts.items() if (live / name).exists())
    return {key: value for state in found for key, value in state.items()}


def check_between(live: Path, before: State, after: State) -> None:
    """Each published thing must be as before or as after, and an `--out` folder as a whole."""

    def together(state: State) -> State:
        return {key: value for key, value in state.items() if key.startswith(_TOGETHER)}

    found = published(live)
    assert together(found) in (together(before), together(after))
    odd = [key for key, value in found.items() if value not in (before.get(key), after.get(key))]
    assert all(key.startswith(_AT_THE_END) for key in odd), odd
    is_aside = any(live.glob("workspace/*/**/.*.previous"))
    lost = [key for key in before.keys() & after.keys() if key not in found]
    assert all(is_aside and key.startswith("plans/") for key in lost), lost


def check_equal(live: Path, after: State) -> None:
    found = published(live)
    assert found == after, set(found.items()) ^ set(after.items())


def _workspace_state(folder: Path) -> State:
    workspace, state = Workspace(folder), {}
    for study in workspace.studies.glob("*/"):
        finish_update(study)  # As the next reader would.
    if (workspace.store / "zarr.json").exists():
        assert not any(verify_store(workspace).values())
        store = FeatureStore.open(workspace.store)
        for name, version in store.list()[["features", "version"]].to_numpy().tolist():
            state[f"version {name}/{version}"] = store[f"{name}/{version}"].provenance["checksum"]
        state |= {f"current {name}": store[name].version for name in store}
    state |= {f"extraction {e.key}": e.version for e in list_extractions(workspace)}
    patterns = ["splits/[!.]*", "fits/[!.]*", "encoders/[!.]*", "rerun/[!.]*", f"studies/*/{NOTES}"]
    patterns += [
        "studies/*/results.csv",
        "studies/*/matcher/*.safetensors",
        "plans/[!.]*/fits.json",
    ]
    return state | _hashes(workspace.root, *patterns)


def _result_state(folder: Path) -> State:
    """A result is committed one examination at a time, so its tables count row by row."""
    # Opening it mends it. That is done to a copy, so that the next command must do it too.
    with tempfile.TemporaryDirectory() as place:
        copy = shutil.copytree(folder, Path(place, "result"))
        state = {f"case {case.key}": _case_state(case) for case in Result.open(copy).cases()}
        state |= {f"arrival {key}": own.fault for key, own in read_arrivals(copy).items()}
        for table in (*copy.glob("*.csv"), *copy.glob("findings/*.csv")):
            name, rows = table.relative_to(copy), table.read_text("utf-8").splitlines()
            state |= {f"{name}: {row}": "" for row in rows}
            state[f"{_AT_THE_END}{name}"] = "\n".join(rows)
        forms = (file for file in copy.glob("findings/**/*.*") if file.suffix != ".csv")
        state |= {f"has {file.relative_to(copy)}": "" for file in forms}
        return state | _hashes(copy, NOTES)


def _case_state(case: Case) -> str:
    record, examination = case.record, case.examination()
    assert len(read_embeddings(case.folder).rows) or not len(examination.rows)
    for version in record.versions:
        assert all(map(case.blobs.get, version.files.values()))
    signatures = [work.model_dump_json() for work in case.signatures()]
    return repr((record.latest, case.state == "disputed", record.standing, signatures))


def _output_state(folder: Path) -> State:
    with reading_output(folder):
        paths = (path for path in folder.rglob("*") if path.suffix != ".part")
        state = {f"has {path.relative_to(folder)}": "" for path in paths}
        state["kind"] = json.loads((folder / "result.json").read_bytes())["kind"]
        state |= _hashes(folder, "*.csv", "matcher.json", "*.safetensors", NOTES)
    return {f"{_TOGETHER}{key}": value for key, value in state.items()}


def _hashes(folder: Path, *patterns: str) -> State:
    files = (file for pattern in patterns for file in folder.glob(pattern))
    return {str(f.relative_to(folder)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}

"""SIGKILL six commands at moments spread over all their writes, and check that nothing is lost.

Each command first runs unbroken. Then it is killed, with its Dask worker, at one of its writes,
renames and deletions. What is published must be whole, as before or as after. Run again, the
command must reuse what was finished, and leave just what the unbroken one left.
"""

import hashlib
import json
import os
import pkgutil
import random
import re
import shutil
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.faults.victims import Ended, preload, run_victim, write_tiny_encoder
from miv.clinic.cases.result import Result
from miv.simulation.generated.cohorts import write_cohort, write_detections
from storage import FeatureStore
from storage.files.formats import write_record
from storage.files.layout import Workspace
from storage.files.locks import is_locked
from storage.files.updates import finish_update
from storage.store.extractions import list_extractions
from storage.workspace.maintenance import verify_store
from storage.workspace.outputs import reading_output

SHARES = {
    "run": 15,
    "identify": 15,
    "calibrate": 15,
    "apply-review": 20,
    "forget": 30,
    "refresh": 5,
}
SETTINGS = {
    "grid": {"poolings": ["mean"]},
    "transform": {"channels": 16},
    "splits": {"folds": 2},
    "counting": {"recordings": 12},
    "training": {"epochs": 2},
    "simclr": {"keep": "loss", "epochs": 1, "warmup_epochs": 1, "batch_size": 16},
}
PATIENT, NOTES = "withdrawn-patient", "notes.txt"
_LIBRARIES = ["distributed", "torch._dynamo", "timm"]
_LIBRARIES += ["matplotlib.backends.backend_svg", "pyarrow.parquet", "pyarrow.dataset"]

State = dict[str, str]


@dataclass(frozen=True)
class KilledCommand:
    """A command, and how to tell what it has published in the folder that it works in."""

    name: str
    work: Callable[[], object]
    state: Callable[[Path], State]


def command(*arguments: object) -> None:
    """Run `miv`, or the flow `refresh`, with a Dask worker in this process, to die with it."""
    import distributed
    import huggingface_hub.constants

    from flows.cli.main import app
    from flows.refresh import refresh

    if arguments[0] in ("run", "refresh"):
        places = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
        cluster = distributed.LocalCluster(1, 1, processes=False, memory_limit=0, **places)
        os.environ["MIV_DASK_SCHEDULER"] = cluster.scheduler_address
    if arguments[0] == "refresh":
        refresh(str(arguments[1]), retrain=True)
    else:
        if arguments[0] == "forget":  # It removes the graphs, which the other trials are using.
            huggingface_hub.constants.HF_ASSETS_CACHE += "-forgotten"
        app(list(map(str, arguments)), standalone_mode=False)


def workspace_state(live: Path) -> State:
    workspace, state = Workspace(live / "workspace"), {}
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


def output_state(live: Path) -> State:
    with reading_output(folder := live / "out"):
        paths = (path for path in folder.rglob("*") if path.suffix != ".part")
        names = {f"has {path.relative_to(folder)}": "" for path in paths}
        names["result"] = json.loads((folder / "result.json").read_bytes()).get("result_id", "")
        return names | _hashes(folder, "*.csv", "matcher.json", "*.safetensors", NOTES)


def _hashes(folder: Path, *patterns: str) -> State:
    files = (file for pattern in patterns for file in folder.glob(pattern))
    return {str(f.relative_to(folder)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}


def prepare(name: str, folder: Path, studied: Path) -> KilledCommand:
    """Put a trial's starting state into FOLDER/live. `studied` holds the inputs and a workspace."""
    live, cohort = folder / "live", studied / "cohort/manifest.csv"
    workspace, out = live / "workspace", live / "out"
    matcher = ("--matcher", studied / "workspace/studies/quick/matcher")
    identify = ("identify", studied / "new/detections.csv", *matcher)
    live.mkdir(parents=True)

    def done(*arguments: object) -> None:
        _finish(partial(command, *arguments), live)

    def study(table: Path, settings: str) -> tuple[object, ...]:
        return ("run", table, "--config", studied / f"{settings}.yaml", "--workspace", workspace)

    def replacing(first: tuple[object, ...], then: tuple[object, ...]) -> KilledCommand:
        done(*first, "--out", out)
        (out / NOTES).write_text("The user's own file.")
        return KilledCommand(name, partial(command, *then, "--out", out), output_state)

    match name:
        case "identify":
            return replacing((*identify, "--hidden-share", 0.3), identify)
        case "calibrate":
            return replacing(("calibrate", *identify[1:]), ("calibrate", cohort, *matcher))
        case "apply-review":
            done(*identify, "--out", result := folder / "result")
            return replacing(
                *((name, sign_patients(result, n, folder), "--result", result) for n in (1, 2))
            )
        case "run":
            return KilledCommand(name, partial(command, *study(cohort, "plain")), workspace_state)
        case "forget":
            shutil.copytree(studied / "workspace", workspace)
            done(*study(cohort, "simclr"), "--name", "simclr")
            shutil.copytree(workspace / "studies/quick", workspace / "studies/.history/quick/1")
            arguments = (name, PATIENT, "--yes", "--workspace", workspace)
        case _:
            own = shutil.copytree(cohort.parent, folder / "cohort")
            done(*study(own / cohort.name, "plain"))
            for image in sorted(own.glob("frames/*"))[:70]:
                image.write_bytes(image.read_bytes() + b"\0")
            arguments = (name, workspace)
    (workspace / "studies/quick" / NOTES).write_text("The user's own file.")
    return KilledCommand(name, partial(command, *arguments), workspace_state)


def _finish(work: Callable[[], object], live: Path) -> Ended:
    ended = run_victim(work, live)
    assert ended.status == 0, ended.output
    return ended


def _study(folder: Path) -> None:
    """Write a cohort, new patients' detections and settings, and run a study."""
    cohort = write_cohort(folder / "cohort", polyps_per_patient=[2] * 8, side=48)
    table, encoder = pd.read_csv(cohort), write_tiny_encoder(folder)
    table.replace({"patient_id": {table["patient_id"][0]: PATIENT}}).to_csv(cohort, index=False)
    for name, features in {"plain": encoder, "simclr": encoder | {"name": "tiny_simclr"}}.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(SETTINGS | {"features": [features]}))
    write_detections(folder / "new", polyps_per_patient=[2, 1], side=48)
    command("run", cohort, "--config", folder / "plain.yaml", "--workspace", folder / "workspace")


def sign_patients(folder: Path, patients: int, into: Path) -> Path:
    """Write a reader's decisions that sign the first patients, with a polyp for each detection."""
    readings = [
        own.reading_of(
            (own.polyp_of([own.whole(name)]) for name in own.detections), ()
        ).model_dump()
        | {"signed": True, "signed_at": "2026-01-01T12:00:00+00:00"}
        for own in (case.examination() for case in Result.open(folder).cases()[:patients])
    ]
    review = {"result_id": "", "reader": "Reader 1", "patients": readings}
    write_record("decisions", path := into / f"{patients}.json", review)
    return path


def _restore(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)


def kill(name: str, folder: Path, studied: Path, times: int) -> int:
    """Kill a command so many times, and check it after each. Return the number of kills."""
    live, start = folder / "live", folder / "start"
    trial, rng = prepare(name, folder, studied), random.Random(name)
    _restore(live, start)
    before, unbroken = trial.state(live), _finish(trial.work, live)
    after = trial.state(live)
    assert before != after
    for number in range(times):
        at = 1 + int((number + rng.random()) * unbroken.writes / times)
        delay = rng.uniform(0, 0.005) * (number % 2)  # Half land in the middle of something.
        _restore(start, live)
        while not (ended := run_victim(trial.work, live, kill_at=at, delay=delay)).was_killed:
            assert ended.status == 0, ended.output
            at, delay = min(at, ended.writes), 0
            _restore(start, live)
        _check_killed(trial, live, before, after)
        _check_resumed(trial, live, after)
        print(f"{name}: killed at write {at} of {unbroken.writes}", flush=True)
    return times


def _check_killed(trial: KilledCommand, live: Path, before: State, after: State) -> None:
    assert not any(map(is_locked, live.rglob("*.lock")))
    found = trial.state(live)
    if trial.state is output_state:
        assert found in (before, after)
        return
    assert all(value in (before.get(key), after.get(key)) for key, value in found.items())
    is_aside = any(live.glob("workspace/*/**/.*.previous"))
    lost = [key for key in before.keys() & after.keys() if key not in found]
    assert all(is_aside and key.startswith("plans/") for key in lost), lost


def _check_resumed(trial: KilledCommand, live: Path, after: State) -> None:
    def finished() -> dict[Path, int]:
        return {fit: fit.stat().st_mtime_ns for fit in live.glob("workspace/fits/[!.]*")}

    fits, had_parts = finished(), any(live.glob("workspace/scratch/encoded-*/[!.]*"))
    resumed = _finish(trial.work, live)
    found = trial.state(live)
    assert found == after, set(found.items()) ^ set(after.items())
    if trial.name == "forget":
        files = (file for file in live.rglob("*") if file.is_file())
        assert not [file for file in files if PATIENT.encode() in file.read_bytes()]
    else:
        assert fits.items() <= finished().items()
        assert not (had_parts and re.search(r"encoded (\d+) of \1\b", resumed.output))


def kill_all(folder: Path, kills: int) -> str:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ["HF_ASSETS_CACHE"] = str(folder / "assets")
    packages = ["storage", "features", "miv", "flows"]
    root = Path(__file__).parents[2]
    own = (m.name for p in packages for m in pkgutil.walk_packages([str(root / p)], f"{p}."))
    preload(["flows", *_LIBRARIES, *own])
    (studied := folder / "studied").mkdir(parents=True)
    with ThreadPoolExecutor(len(SHARES)) as threads:
        _finish(partial(_study, studied), studied)
        trials = {
            name: threads.submit(kill, name, folder / name, studied, _part(kills, share))
            for name, share in SHARES.items()
        }
        for trial in as_completed(trials.values()):
            if error := trial.exception():  # Shown now, since the others may take minutes.
                traceback.print_exception(error)
    counts = {name: trial.result() for name, trial in trials.items()}
    return f"{sum(counts.values())} SIGKILLs, nothing lost: {counts}"


def _part(kills: int, percent: int) -> int:
    return max(1, round(kills * percent / 100))

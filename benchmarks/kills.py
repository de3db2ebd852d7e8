"""SIGKILL six commands at moments spread over all their writes, and check that nothing is lost.

Usage: python -m benchmarks.kills FOLDER [KILLS]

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
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import yaml

import flows  # noqa: F401  Switches Prefect's telemetry off before Prefect is imported.
from benchmarks.victims import preload, run_victim, write_tiny_encoder
from flows.runtime.server.private import private_server
from miv.review.readings import Reading, Review
from miv.review.result import Result
from storage import FeatureStore
from storage.cohorts.synthetic.cohorts import write_cohort, write_detections
from storage.files.formats import read_record, write_record
from storage.files.layout import Workspace
from storage.files.locks import is_locked
from storage.store.extractions import list_extractions
from storage.workspace.maintenance import verify_store

SHARES = {
    "run": 25,
    "identify": 15,
    "calibrate": 10,
    "apply-review": 15,
    "forget": 25,
    "refresh": 10,
}
SETTINGS = {
    "grid": {"poolings": ["mean"]},
    "transform": {"channels": 16},
    "splits": {"folds": 2},
    "training": {"epochs": 2},
    "simclr": {"epochs": 1, "warmup_epochs": 1, "batch_size": 16},
}
PATIENT, NOTES = "withdrawn-patient", "notes.txt"
_LIBRARIES = ["distributed", "prefect.flow_engine", "prefect.task_engine", "torch._dynamo", "timm"]
_LIBRARIES += ["matplotlib.backends.backend_svg", "pyarrow.parquet", "pyarrow.dataset"]

State = dict[str, str]


@dataclass(frozen=True)
class Trial:
    """A command, and how to tell what it has published in the folder that it works in."""

    name: str
    work: Callable[[], object]
    state: Callable[[Path], State]


def command(*arguments: object) -> None:
    """Run `miv`, or the flow `refresh`, with a Dask worker in this process, to die with it."""
    import distributed

    from flows.cli.main import app
    from flows.refresh import refresh

    if arguments[0] in ("run", "refresh"):
        places = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
        cluster = distributed.LocalCluster(1, 1, processes=False, memory_limit=0, **places)
        os.environ["MIV_DASK_SCHEDULER"] = cluster.scheduler_address
    if arguments[0] == "refresh":
        refresh(str(arguments[1]), retrain=True)
    else:
        if arguments[0] == "forget":
            del os.environ["PREFECT_API_URL"]  # Its records would differ from trial to trial.
        app(list(map(str, arguments)), standalone_mode=False)


def workspace_state(live: Path) -> State:
    workspace, state = Workspace(live / "workspace"), {}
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
    # No portable call swaps two folders. Between the renames, the old one lies beside its place.
    folder = live / "out" if (live / "out").exists() else live / ".out.previous"
    names = {f"has {path.relative_to(folder)}": "" for path in folder.rglob("*")}
    return names | _hashes(folder, "*.csv", "matcher.json", "*.safetensors", NOTES)


def _hashes(folder: Path, *patterns: str) -> State:
    files = (file for pattern in patterns for file in folder.glob(pattern))
    return {str(f.relative_to(folder)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}


def trials(folder: Path) -> Iterator[Trial]:
    """Yield each trial, once its starting state lies in FOLDER/live."""
    live, kept = folder / "live", folder / "studied"
    workspace, out = live / "workspace", live / "out"
    cohort, settings, detections = _write_inputs(folder)

    def done(*arguments: object) -> None:
        ended = run_victim(partial(command, *arguments), live)
        assert ended.status == 0, ended.output

    def replacing(first: tuple[object, ...], then: tuple[object, ...]) -> Trial:
        _restore(kept, live)
        done(*first, "--out", out)
        (out / NOTES).write_text("The user's own file.")
        return Trial(str(then[0]), partial(command, *then, "--out", out), output_state)

    live.mkdir()
    run = ("run", cohort, "--config", settings["plain"], "--workspace", workspace)
    yield Trial("run", partial(command, *run), workspace_state)
    _restore(folder / "run-after", live)
    (workspace / "studies/quick" / NOTES).write_text("The user's own file.")
    _restore(live, kept)

    matcher = ("--matcher", kept / "workspace/studies/quick/matcher")
    identify = ("identify", detections, *matcher)
    yield replacing((*identify, "--hidden-share", 0.3), identify)
    yield replacing(("calibrate", detections, *matcher), ("calibrate", cohort, *matcher))
    result = folder / "identify-after" / "out"
    reviews = (("apply-review", _sign(result, n, folder), "--result", result) for n in (1, 2))
    yield replacing(*reviews)

    _restore(kept, live)
    done(
        "run", cohort, "--config", settings["simclr"], "--workspace", workspace, "--name", "simclr"
    )
    shutil.copytree(workspace / "studies/quick", workspace / "studies/.history/quick/1")
    forget = ("forget", PATIENT, "--yes", "--workspace", workspace)
    yield Trial("forget", partial(command, *forget), workspace_state)

    _restore(kept, live)
    for image in sorted(cohort.parent.glob("frames/*"))[:70]:
        image.write_bytes(image.read_bytes() + b"\0")
    yield Trial("refresh", partial(command, "refresh", workspace), workspace_state)


def _write_inputs(folder: Path) -> tuple[Path, dict[str, Path], Path]:
    cohort = write_cohort(folder / "cohort", polyps_per_patient=[2] * 10, side=48)
    table, encoder = pd.read_csv(cohort), write_tiny_encoder(folder)
    table.replace({"patient_id": {table["patient_id"][0]: PATIENT}}).to_csv(cohort, index=False)
    sets = {"plain": encoder, "simclr": encoder | {"name": "tiny_simclr"}}
    for name, features in sets.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(SETTINGS | {"features": [features]}))
    detections = write_detections(folder / "new", polyps_per_patient=[3, 2], side=48)
    return cohort, {name: folder / f"{name}.yaml" for name in sets}, detections


def _sign(folder: Path, patients: int, into: Path) -> Path:
    """Write a reader's decisions that sign the first patients, with a polyp for each detection."""
    result = Result.of(
        read_record("result", folder / "result.json"), pd.read_parquet(folder / "frames.parquet")
    )
    readings = [
        Reading(
            patient_id=own.patient_id,
            polyps=tuple(own.polyp_of([own.whole(name)]) for name in own.detections),
            signed=True,
            signed_at="2026-01-01T12:00:00+00:00",
        )
        for own in list(result.examinations.values())[:patients]
    ]
    review = json.loads(Review(reader="Reader 1", patients=tuple(readings)).model_dump_json())
    write_record("decisions", path := into / f"{patients}.json", review | {"result_id": result.id})
    return path


def _restore(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)


def kill(trial: Trial, folder: Path, times: int, rng: random.Random) -> Iterator[str]:
    """Kill the trial's command so many times, and check it after each."""
    live, start = folder / "live", folder / "start"
    _restore(live, start)
    before, unbroken = trial.state(live), run_victim(trial.work, live)
    assert unbroken.status == 0, unbroken.output
    after = trial.state(live)
    assert before != after
    _restore(live, folder / f"{trial.name}-after")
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
        yield f"{trial.name}: killed at write {at} of {unbroken.writes}"


def _check_killed(trial: Trial, live: Path, before: State, after: State) -> None:
    assert not any(map(is_locked, live.rglob("*.lock")))
    found = trial.state(live)
    if trial.state is output_state:
        assert found in (before, after)
        return
    assert all(value in (before.get(key), after.get(key)) for key, value in found.items())
    is_aside = any(live.glob("workspace/*/**/.*.previous"))
    lost = [key for key in before.keys() & after.keys() if key not in found]
    assert all(is_aside and key.startswith(("studies/", "plans/")) for key in lost), lost


def _check_resumed(trial: Trial, live: Path, after: State) -> None:
    def finished() -> dict[Path, int]:
        return {fit: fit.stat().st_mtime_ns for fit in live.glob("workspace/fits/[!.]*")}

    fits, had_parts = finished(), any(live.glob("workspace/scratch/encoded-*/[!.]*"))
    resumed = run_victim(trial.work, live)
    assert resumed.status == 0, resumed.output
    found = trial.state(live)
    assert found == after, set(found.items()) ^ set(after.items())
    if trial.name == "forget":
        files = (file for file in live.rglob("*") if file.is_file())
        assert not [file for file in files if PATIENT.encode() in file.read_bytes()]
    else:
        assert fits.items() <= finished().items()
        assert not (had_parts and re.search(r"encoded (\d+) of \1\b", resumed.output))


def main(folder: Path, kills: int) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    packages = ["storage", "features", "miv", "flows"]
    root = Path(__file__).parents[1]
    own = (m.name for p in packages for m in pkgutil.walk_packages([str(root / p)], f"{p}."))
    preload(["flows", *_LIBRARIES, *own, "benchmarks.kills"])
    folder.mkdir(parents=True, exist_ok=True)
    counts, rng = Counter[str](), random.Random(0)
    with private_server() as server:
        os.environ.update(PREFECT_API_URL=server.url, PREFECT_API_AUTH_STRING=server.login or "")
        try:
            for trial in trials(folder):
                for line in kill(trial, folder, round(SHARES[trial.name] * kills / 100), rng):
                    counts[trial.name] += 1
                    print(line, flush=True)
        finally:
            del os.environ["PREFECT_API_URL"], os.environ["PREFECT_API_AUTH_STRING"]
    print(f"{counts.total()} SIGKILLs, nothing lost: {dict(counts)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if len(sys.argv) > 2 else 100)

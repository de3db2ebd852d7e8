"""SIGKILL commands at moments spread over all their writes, and check that nothing is lost.

Each command first runs unbroken. Then it is killed, with its Dask worker, at one of its writes,
renames and deletions. What is published must be whole, as before or as after. Run again, the
command must reuse what was finished, and leave just what the unbroken one left.
"""

import os
import pkgutil
import random
import re
import shutil
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.faults import reviews
from benchmarks.faults.disks import SmallDisk, small_disk
from benchmarks.faults.states import NOTES, State, check_between, check_equal, published
from benchmarks.faults.victims import (
    Ended,
    command,
    moments,
    preload,
    restore,
    run_victim,
    write_tiny_encoder,
)
from miv.clinic.cases.result import Result
from miv.simulation.generated.cohorts import write_cohort, write_detections
from miv.simulation.generated.recordings import write_recordings
from storage.files.formats import write_record

SHARES = {
    "run": 10,
    "identify": 10,
    "intake": 15,
    "review": 15,
    "calibrate": 10,
    "apply-review": 15,
    "forget": 20,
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
PATIENT = "withdrawn-patient"
_LIBRARIES = ["distributed", "torch._dynamo", "timm"]
_LIBRARIES += ["matplotlib.backends.backend_svg", "pyarrow.parquet", "pyarrow.dataset"]


class Kills:
    """The trials that share one small study, and one process that has done the imports."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def studied(self) -> Path:
        """The folder with the inputs, and a workspace with a matcher."""
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ["HF_ASSETS_CACHE"] = str(self._folder / "assets")
        packages = ["storage", "features", "miv", "flows"]
        root = Path(__file__).parents[2]
        own = (m.name for p in packages for m in pkgutil.walk_packages([str(root / p)], f"{p}."))
        preload(["flows", *_LIBRARIES, *own, __name__])
        (studied := self._folder / "studied").mkdir(parents=True)
        _finish(partial(_study, studied), studied)
        return studied

    def kill(self, names: Sequence[str], kills: int) -> str:
        """Give each of these commands its share of the kills, and at least one."""
        _ = self.studied
        counts = {name: max(1, round(kills * SHARES[name] / 100)) for name in names}
        with ThreadPoolExecutor(len(names)) as threads:
            trials = [threads.submit(self._kill, *each) for each in counts.items()]
            for trial in as_completed(trials):
                if error := trial.exception():  # Shown now, since the others may take minutes.
                    traceback.print_exception(error)
        for trial in trials:
            trial.result()
        return f"{sum(counts.values())} SIGKILLs, nothing lost: {counts}"

    def fill_disk(self, name: str) -> str:
        """Run `intake` or `review` on a disk that is full, and kill it there too."""
        live = self._folder / f"full-{name}" / "live"
        with small_disk(live) as disk:
            work = _prepare(name, live, self.studied)
            if name == "review":
                return reviews.on_full_disk(work, disk)
            return _Trial.of(name, work, live).on_full_disk(disk)

    def _kill(self, name: str, times: int) -> None:
        work = _prepare(name, live := self._folder / name / "live", self.studied)
        if name == "review":
            reviews.kill(work, live, times)
        else:
            _Trial.of(name, work, live).kill(times)


@dataclass(frozen=True)
class _Trial:
    """A command that works in the folder `live`, and what it does there if nothing breaks."""

    name: str
    work: Callable[[], object]
    live: Path
    before: State
    after: State
    unbroken: Ended

    @classmethod
    def of(cls, name: str, work: Callable[[], object], live: Path) -> "_Trial":
        restore(live, live.with_name("start"))
        before, unbroken = published(live), run_victim(work, live)
        assert _has_finished(unbroken), unbroken.output
        after = published(live)
        assert before != after
        return cls(name, work, live, before, after, unbroken)

    def kill(self, times: int) -> None:
        for at, delay in moments(self.unbroken.writes, times, self.name):
            while not (ended := self._from_start(at, delay)).was_killed:
                assert _has_finished(ended), ended.output
                at, delay = min(at, ended.writes), 0
            check_between(self.live, self.before, self.after)
            self._resume()
            print(f"{self.name}: killed at write {at} of {self.unbroken.writes}", flush=True)

    def on_full_disk(self, disk: SmallDisk) -> str:
        """Try again with ever more room. Every second try is killed, if it gets so far."""
        restore(self.live.with_name("start"), self.live)
        rng, ended, kills, failures = random.Random(self.name), self.unbroken, 0, 0
        for number, room in enumerate(disk.ever_more_room()):
            kill_at = rng.randint(1, max(1, ended.writes)) if number % 2 else 0
            if _has_finished(ended := run_victim(self.work, self.live, kill_at=kill_at)):
                break
            if not ended.was_killed:
                assert (ended.status, "Traceback" in ended.output) == (2, False), ended.output
                assert "No space left" in ended.output, f"With {room} bytes:\n{ended.output}"
            kills, failures = kills + ended.was_killed, failures + (not ended.was_killed)
            check_between(self.live, self.before, self.after)
        assert failures
        check_equal(self.live, self.after)
        return f"{failures} tries said so, {kills} were killed, and the last ended as if unbroken"

    def _from_start(self, at: int, delay: float) -> Ended:
        restore(self.live.with_name("start"), self.live)
        return run_victim(self.work, self.live, kill_at=at, delay=delay)

    def _resume(self) -> None:
        def finished() -> dict[Path, int]:
            return {fit: fit.stat().st_mtime_ns for fit in live.glob("workspace/fits/[!.]*")}

        live = self.live
        fits, had_parts = finished(), any(live.glob("workspace/scratch/encoded-*/[!.]*"))
        resumed = run_victim(self.work, live)
        assert _has_finished(resumed), resumed.output
        check_equal(live, self.after)
        if self.name == "forget":
            files = (file for file in live.rglob("*") if file.is_file())
            assert not [file for file in files if PATIENT.encode() in file.read_bytes()]
        else:
            assert fits.items() <= finished().items()
            assert not (had_parts and re.search(r"encoded (\d+) of \1\b", resumed.output))


def _prepare(name: str, live: Path, studied: Path) -> Callable[[], object]:
    """Put a command's starting state into `live`, and return the command."""
    folder, cohort = live.parent, studied / "cohort/manifest.csv"
    workspace, result, out = live / "workspace", live / "result", live / "out"
    matcher = ("--matcher", studied / "workspace/studies/quick/matcher")
    identify = ("identify", studied / "new/detections.csv", *matcher, "--out", result)
    live.mkdir(parents=True, exist_ok=True)

    def done(*arguments: object) -> None:
        _finish(partial(command, *arguments), live)

    def study(table: Path, settings: str) -> tuple[object, ...]:
        return ("run", table, "--config", studied / f"{settings}.yaml", "--workspace", workspace)

    def signing(patients: int) -> tuple[object, ...]:
        return ("apply-review", sign_patients(result, patients, folder), "--result", result)

    match name:
        case "run":
            arguments = study(cohort, "plain")
        case "identify":  # One examination gets more boxes, and another is new.
            done(name, studied / "new/earlier.csv", *identify[2:])
            arguments = identify
        case "intake":  # One examination is signed. Then two more arrive, and a damaged one.
            first, *later = sorted((studied / "recordings").glob("*/"))
            shutil.copytree(first, (inbox := folder / "inbox") / first.name)
            done(*(arguments := (name, inbox, *matcher, "--out", result, "--settle", 0)))
            done(*signing(1))
            for source, target in zip(later * 2, ["second", "third", "damaged"], strict=False):
                shutil.copytree(source, inbox / target)
            for video in inbox.glob("damaged/*.mp4"):
                video.write_bytes(video.read_bytes()[:1000])
        case "review":
            done(*identify)
            arguments = (name, result, "--no-browser", "--port", 0)
        case "calibrate":
            done(name, *identify[1:4], "--out", out)
            arguments = (name, cohort, *matcher, "--out", out)
        case "apply-review":
            done(*identify)
            done(*signing(1), "--out", out)
            arguments = (*signing(2), "--out", out)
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
            arguments = (name, "--retrain", "--workspace", workspace)
    for place in filter(Path.exists, (workspace / "studies/quick", result, out)):
        (place / NOTES).write_text("The user's own file.")
    return partial(command, *arguments)


def _has_finished(ended: Ended) -> bool:
    """The intake that first meets the damaged examination does its work, and then says so."""
    return ended.status == 0 or (ended.status == 2 and "could not be counted" in ended.output)


def _finish(work: Callable[[], object], live: Path) -> None:
    ended = run_victim(work, live)
    assert ended.status == 0, ended.output


def _study(folder: Path) -> None:
    """Write a cohort, new patients' detections and settings, and run a study."""
    cohort = write_cohort(folder / "cohort", polyps_per_patient=[2] * 8, side=48)
    table, encoder = pd.read_csv(cohort), write_tiny_encoder(folder)
    table.replace({"patient_id": {table["patient_id"][0]: PATIENT}}).to_csv(cohort, index=False)
    for name, features in {"plain": encoder, "simclr": encoder | {"name": "tiny_simclr"}}.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(SETTINGS | {"features": [features]}))
    new = write_detections(folder / "new", polyps_per_patient=[2, 1], side=48)
    pd.read_csv(new).head(4).to_csv(new.with_name("earlier.csv"), index=False)
    write_recordings(folder / "recordings", polyps_per_patient=[1, 1, 2], side=64, min_frames=20)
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

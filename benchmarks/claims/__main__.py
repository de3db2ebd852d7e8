"""Make the tables of docs/results.md in FOLDER. Run the same command again to resume."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.claims.generated import write_generated
from benchmarks.claims.real import SOURCES, recordings_of, write_real
from benchmarks.claims.studies import Benchmark, run_benchmark
from benchmarks.claims.tables import ClaimTables
from flows.runtime.progress import on_terminal

# Few, long sequences: many exemplars of each, and negative bags that show one other polyp.
_REAL_EXEMPLARS = {"per_polyp": 30, "frames_per_polyp": None, "negative_bags": "single"}
_REAL_FOLDS = 3


def generated(folder: Path, epochs: int | None, share: float) -> Iterator[tuple[str, Benchmark]]:
    cohort, recordings = write_generated(folder / f"generated-{share:g}", seed=0, share=share)
    workspace = cohort.with_name("workspace")
    yield "generated", Benchmark(cohort, recordings, workspace, {}, epochs or 4, 0.1)


def real(frames: Path, folder: Path, epochs: int | None) -> Iterator[tuple[str, Benchmark]]:
    cohort = write_real(frames, folder := folder / "real")
    patients = pd.read_csv(cohort).drop_duplicates("patient_id")
    for source, other in zip(SOURCES, reversed(SOURCES), strict=True):
        fold = patients.groupby("source").cumcount() % _REAL_FOLDS + 1
        splits, recordings = folder / f"{source}.csv", recordings_of(folder, source)
        split = fold.astype(str).where(patients["source"] == source, "test")
        patients[["patient_id"]].assign(split=split).to_csv(splits, index=False)
        settings = {"splits": {"file": str(splits)}, "exemplars": _REAL_EXEMPLARS}
        unlabelled, workspace = recordings if recordings.exists() else None, folder / source
        benchmark = Benchmark(
            cohort, unlabelled, workspace, settings, epochs or 40, 0.3, turns=True
        )
        yield f"{source}-to-{other}", benchmark


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.claims", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--frames", type=Path, help="the public frames; without, generated ones")
    parser.add_argument("--folds", type=int, help="fit heads in only the first so many folds")
    parser.add_argument("--epochs", type=int, help="of the paper's SimCLR; the paper has 200")
    parser.add_argument("--share", type=float, default=1, help="of the generated patients")
    given = parser.parse_args()
    folder = given.folder.absolute()
    benchmarks = (
        real(given.frames, folder, given.epochs)
        if given.frames
        else generated(folder, given.epochs, given.share)
    )
    for name, benchmark in benchmarks:
        with on_terminal():
            text = f"# {name}\n\n{ClaimTables(run_benchmark(benchmark, given.folds))}"
        (folder / f"{name}.md").write_text(text, encoding="utf-8")
        print(text)


if __name__ == "__main__":
    main()

"""Count recordings of one source of frames, with a matcher that was fitted to the other.

Usage: python -m benchmarks.counting.table FRAMES FOLDER [SIMULATORS]

FRAMES holds the public frames, as docs/results.md describes them. FOLDER keeps what is made, so a
second run is quick. With SIMULATORS, its scripts make the recordings instead of the package.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.counting.baselines import baselines
from benchmarks.counting.recordings import as_given, other_recordings, own_recordings
from benchmarks.counting.sources import SOURCES, Bench
from flows.matching.parts import MatcherParts
from miv.clinic.counting.fitting.figures import Scores, score
from miv.clinic.counting.threads import one_thread
from storage.files.identity import hash_file

_SHARE = 0.02
# Real sequences with a known count. Each half is counted by a matcher that has seen all but it.
_REAL = (["131368cc17e44240", "pg03", "pg05", "pg08", "seq27"], ["pg06", "pg12", "pg14", "pg21"])


def _cells(scores: Scores, *, has_range: bool) -> dict[str, str]:
    """Return the figures. As in the targets, `hidden` is a share of all polyps."""
    each = scores.tallies
    cells = {
        "hidden": f"{each['hidden'].sum() / each['polyps'].sum():.1%}",
        "exact": f"{each['exact'].mean():.0%}",
        "off by": f"{each['error'].mean():.2f}",
        "doubted": f"{each['doubted'].sum() / each['polyps'].sum():.1%}",
    }
    if has_range:
        cells |= {
            "in range": f"{each['in_range'].mean():.0%}",
            "2 wide": f"{(each['width'] <= 2).mean():.0%}",
        }
    return cells


def simulated(bench: Bench, simulators: Path | None) -> Iterator[dict[str, str]]:
    for fitted, scored in (SOURCES, reversed(SOURCES)):
        grouper = bench.fitted_to(fitted).grouper
        made = (
            other_recordings(bench, scored, simulators)
            if simulators
            else own_recordings(bench, scored, grouper)
        )
        for name, trials in made:
            with one_thread():
                methods = {"polyp-miv": score([(grouper, trials)], _SHARE)} | baselines(
                    grouper, trials, 0.03
                )
            for method, scores in methods.items():
                row = {"scored on": scored, "recordings": name, "method": method}
                yield row | _cells(scores, has_range=method == "polyp-miv")


def real(bench: Bench) -> Iterator[dict[str, object]]:
    """Count real sequences as they are: boxes with frame numbers, and no times or confidences."""
    for half, names in enumerate(_REAL):
        for name in names:
            rows = bench.everything[bench.everything["patient_id"] == name]
            (trial,) = as_given(
                bench, rows.assign(frame_hash=[hash_file(Path(p)) for p in rows["path"]])
            )
            matchers: dict[str, MatcherParts] = {
                "fitted to the other source": bench.fitted_to(
                    "PolypGen" if name == "seq27" else "ClinicDB"
                ),
                "fitted to other sequences": bench.matcher(f"without-{half}", without=names),
                "built-in": bench.built_in,
            }
            boxes, polyps = trial.recording.boxes, len(np.unique(trial.recording.polyp))
            counts = {
                n: own.grouper.count(boxes, trial.embeddings, _SHARE).polyps
                for n, own in matchers.items()
            }
            yield {"sequence": name, "polyps": polyps} | counts


def main(frames: Path, folder: Path, simulators: Path | None = None) -> None:
    bench = Bench(frames, folder)
    for rows in (simulated(bench, simulators), real(bench)):
        print(pd.DataFrame(rows).fillna("").to_string(index=False), end="\n\n", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

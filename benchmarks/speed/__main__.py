"""`make bench`: print the table of docs/performance.md. FOLDER keeps the inputs, for a next run."""

import argparse
from pathlib import Path

from benchmarks.speed import clinic, cpu

PARTS = {
    "heads": cpu.heads,
    "extraction": cpu.extraction,
    "start": clinic.start,
    "keys": clinic.keys,
    "identify": clinic.identify,
    "intake": clinic.intake,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"only: {', '.join(PARTS)}")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    (folder := given.folder.absolute()).mkdir(parents=True, exist_ok=True)
    print(f"{cpu.CORES} cores; all data is synthetic\n")
    rows = [row for part in given.parts or PARTS for row in PARTS[part](folder)]
    print("\n| work | against | measured | matrix products |\n|---|---|--:|--:|")
    for *cells, products in rows:
        print(f"| {' | '.join(cells)} | {'' if products is None else f'{products:.0%}'} |")


if __name__ == "__main__":
    main()

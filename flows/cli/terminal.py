"""What the commands print when they end. Users' text is never read as markup."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from storage.wording import plural

if TYPE_CHECKING:
    import pandas as pd

    from flows.planning.dry_run import Plan

_PIPE_WIDTH = 200


def say(text: str = "") -> None:
    """Print plain text to standard output."""
    _console().print(text, soft_wrap=True)


def show_table(table: "pd.DataFrame") -> None:
    rows = table.astype(object).where(table.notna(), "").itertuples(index=False)
    _console().print(_table(list(table), rows))


def show_counts(folder: Path) -> None:
    from storage.tables.spreadsheets import read_table

    show_table(read_table(folder / "counts.csv", required=["patient_id", "polyps"]))


def show_list(heading: str, items: Sequence[str]) -> None:
    say(f"{heading}:\n" + indent("\n".join(items), "  ") if items else f"{heading}: none")


def show_files(**files: Path) -> None:
    for label, path in files.items():
        say(f"{label + ':':<9}{path}")


def show_plan(plan: "Plan") -> None:
    """Print the work that a dry run found to do."""
    fits = plan.heads * plan.folds
    say(
        f"{plural(plan.patients, 'patient')} and {plural(plan.polyps, 'polyp')} take part; "
        f"{plural(plan.polyps_left_out, 'polyp')} left out for too few frames."
    )
    rows = (
        (
            s.name,
            "at hand" if s.is_downloaded else "to download",
            s.pretraining,
            f"{s.frames_to_encode:,} of {s.frames:,}",
            f"{fits - s.fits_done:,} of {fits:,}",
        )
        for s in plan.sets
    )
    _console().print(
        _table(["Feature set", "Weights", "SimCLR", "Frames to encode", "Fits to run"], rows)
    )
    runs = [s.pretraining for s in plan.sets if s.pretraining]
    say(f"{plural(len(runs), 'pretraining run')}, {runs.count('done')} done.")
    say(f"{plural(sum(s.frames_to_encode for s in plan.sets), 'frame')} to encode.")
    say(
        f"{plural(fits * len(plan.sets), 'fit')} ({plural(len(plan.sets), 'feature set')} × "
        f"{plural(plan.heads, 'head')} × {plan.folds} folds), "
        f"{sum(s.fits_done for s in plan.sets):,} done."
    )


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, column in enumerate(columns):
        table.add_column(column, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row))
    return table

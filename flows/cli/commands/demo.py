"""`miv demo`: from generated videos and YOLO labels to the count, with real weights."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

from flows.cli import options, terminal

if TYPE_CHECKING:
    from flows.config.settings import Preset


def demo(workspace: options.Workspace = Path("demo")) -> None:
    """Count the polyps in generated capsule videos, and run a small study on synthetic frames."""
    from flows.intake import intake
    from flows.steps import demonstrating
    from flows.study import study
    from storage.files.layout import Workspace

    root = Workspace.at(workspace).root
    inbox = demonstrating.fill_inbox(root)
    result = intake(str(inbox), out=str(root / "result"), settle=0)
    demonstrating.write_page(result)
    cohort = demonstrating.draw_cohort(root)
    preset = cast("Preset", demonstrating.PRESET)
    folder = study(str(cohort), preset=preset, workspace=str(root), name="demo")

    terminal.say("\nThe same steps, as commands:")
    for command in demonstrating.equivalent_commands(
        root, cohort=cohort, inbox=inbox, study=folder, result=result
    ):
        terminal.say(f"  {command}")
    terminal.say("\nNew synthetic patients")
    terminal.show_table(demonstrating.counts_beside_truth(result, inbox))
    terminal.say(
        "\nThese counts and both pages come from synthetic frames, and say nothing of real ones."
    )
    terminal.show_files(Report=folder / "report.html", Review=result / "review.html")

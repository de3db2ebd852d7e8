"""The command that applies readers' decisions."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from flows.cli import terminal


def apply_review(
    result: Annotated[Path, Option(help="The folder that `miv intake` or `miv identify` wrote.")],
    decisions: Annotated[
        list[Path] | None,
        Argument(help="Downloads from the offline page. With none, use all that the result holds."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="Also write their findings, corrected counts and a labelled cohort here."),
    ] = None,
) -> None:
    """Record readers' downloaded decisions in the result, and write the signed findings."""
    from flows.runtime.progress import warn
    from flows.steps.reviewed import COHORT, DISAGREEMENTS
    from flows.steps.reviewing import apply_review
    from miv.clinic.findings.forms import PLACES

    reviewed, folder = apply_review(decisions or [], result, out), out or result
    counts, findings = reviewed.tables.counts, reviewed.tables.findings
    ids = [name for name in ("patient_id", "exam_id") if name in counts]
    terminal.show_table(counts.merge(findings[[*ids, "referral"]], how="left", on=ids))
    if reviewed.agreement:
        terminal.say("\nThe readers' agreement, on the examinations that two have signed")
        terminal.show_table(reviewed.agreement.figures)
    terminal.say()
    if len(findings):
        places = {"Print": folder / PLACES[".pdf"], "FHIR": folder / PLACES[".json"]}
        terminal.show_files(Signed=folder / "findings.csv", **places)
    named = {"Counts": "counts.csv", "Settle": DISAGREEMENTS, "Cohort": COHORT} if out else {}
    terminal.show_files(
        **{k: folder / name for k, name in named.items() if (folder / name).exists()}
    )
    for warning in reviewed.warnings:
        warn(warning)

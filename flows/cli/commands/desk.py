"""The command that serves the review page, or writes it as a file."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from flows.cli import terminal
from storage.errors import InputError
from storage.wording import plural

_OFFLINE = "For a reader elsewhere"


def review(
    result: Annotated[Path, Argument(help="The folder that `miv intake` or `miv identify` wrote.")],
    port: Annotated[
        int, Option(min=0, max=65535, help="The port on 127.0.0.1. With 0, any free one.")
    ] = 8750,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    offline: Annotated[
        Path | None,
        Option(help="Write the page to this .html file, and stop.", rich_help_panel=_OFFLINE),
    ] = None,
    patient: Annotated[
        list[str] | None,
        Option(help="Only this patient. May be repeated.", rich_help_panel=_OFFLINE),
    ] = None,
    exam: Annotated[
        list[str] | None,
        Option(help="Only this exam_id. May be repeated.", rich_help_panel=_OFFLINE),
    ] = None,
    unsigned: Annotated[
        bool, Option("--unsigned", help="Only what nobody has signed.", rich_help_panel=_OFFLINE)
    ] = False,
    disputed: Annotated[
        bool,
        Option(
            "--disputed", help="The disagreements, for a third reader.", rich_help_panel=_OFFLINE
        ),
    ] = False,
) -> None:
    """Review and sign a result's examinations in a browser."""
    from flows.runtime.progress import tell, warn
    from miv.clinic.cases.result import Result

    if not offline and (patient or exam or unsigned or disputed):
        raise InputError("--patient, --exam, --unsigned and --disputed need --offline FILE.")
    opened = Result.open(result, tell=tell)
    if offline:
        from flows.desk.offline import choose_cases, write_offline

        cases = choose_cases(
            opened, patients=patient or (), exams=exam or (), unsigned=unsigned, disputed=disputed
        )
        if faults := write_offline(opened, cases, offline, disputed=disputed):
            warn(f"The page lacks {plural(len(faults), 'picture')}. The first: {faults[0]}")
        terminal.say(
            f"Wrote {offline}, with the frames and ids of {plural(len(cases), 'examination')}."
        )
        terminal.say(f"To record a reader's download: miv apply-review FILE --result {result}")
        return
    from flows.desk.serving import ReviewServer, browser_at

    server = ReviewServer.listen(opened, port)
    terminal.say(f"Review at {server.address}")
    terminal.say("Whoever has this address can see the cases and sign. Stop with Ctrl+C.")
    with nullcontext() if no_browser else browser_at(server.address):
        server.run()

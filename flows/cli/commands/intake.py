"""`miv intake`: from a folder of examinations to the review."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from flows.cli import options, terminal
from flows.runtime.progress import on_terminal
from flows.runtime.server.named import named_server


def intake(
    inbox: Annotated[
        Path,
        Argument(
            help="Has a folder for each examination, named for the patient, with each camera's "
            "recording and boxes: 007/front.mp4 and 007/front_labels/."
        ),
    ],
    *,
    out: options.Out,
    matcher: Annotated[
        Path | None, Option(help="A matcher's folder, or built-in, which is the default.")
    ] = None,
    hidden_share: Annotated[
        float | None,
        Option(help="The share of polyps that wrong merges may hide, such as 0.02."),
    ] = None,
    referral_size: Annotated[
        float | None, Option(help="Refer for a polyp of this many mm or more. Default: 6.")
    ] = None,
    referral_polyps: Annotated[
        int | None, Option(help="Refer for this many polyps or more. Default: 3.")
    ] = None,
    min_confidence: Annotated[
        float | None, Option(help="Leave out new examinations' boxes below this confidence.")
    ] = None,
    skip_unreadable: options.SkipUnreadable = False,
    exact_ids: options.ExactIds = False,
    device: options.Device = "auto",
    settle: Annotated[
        float,
        Option(metavar="SECONDS", help="Take a folder once it has been unchanged for this long."),
    ] = 5,
) -> None:
    """Import and count what is new in a folder of examinations, for `miv review`.

    The result remembers the matcher, the hidden share and the referral rule for later runs.
    """
    from flows.steps.intake.request import BUILT_IN_NAME, IntakeRequest
    from flows.steps.intake.running import take_in

    is_named = matcher is None or str(matcher) == BUILT_IN_NAME
    given: dict[str, Any] = {
        "matcher": matcher and str(matcher if is_named else matcher.expanduser().absolute()),
        "hidden_share": hidden_share,
        "referral_size": referral_size,
        "referral_polyps": referral_polyps,
        "min_confidence": min_confidence,
        "skip_unreadable": skip_unreadable,
        "exact_ids": exact_ids,
        "device": device,
        "settle": settle,
    }
    request, report = IntakeRequest.of(inbox, out, **given), None
    if named_server():
        from flows.intake import intake

        intake(str(request.inbox), str(request.out), **given)
    else:
        with on_terminal():
            report = take_in(request)
    if report and report.counted:
        terminal.show_table(report.counts(request.out))
    terminal.show_files(Counts=request.out / "counts.csv")
    terminal.say(f"Review:  {shlex.join(['miv', 'review', str(request.out)])}")
    if report:
        report.refuse_faults()

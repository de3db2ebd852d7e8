"""The commands that use a matcher."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from flows.cli import options, terminal
from flows.runtime.server.named import named_server
from miv.clinic.findings.referral import ReferralRule
from storage.wording import plural


def identify(
    detections: Annotated[
        Path, Argument(help="A table of a detector's boxes or of detections, or a folder.")
    ],
    out: options.Out,
    matcher: options.Matcher = None,
    hidden_share: options.HiddenShare = None,
    device: options.Device = "auto",
    skip_unreadable: options.SkipUnreadable = False,
    exact_ids: options.ExactIds = False,
    min_confidence: Annotated[
        float | None, Option(help="Set aside the rows whose confidence is below this.")
    ] = None,
    referral_size: Annotated[
        float, Option(help="Refer a patient who has a polyp of this many mm or more.")
    ] = ReferralRule.size_mm,
    referral_polyps: Annotated[
        int, Option(help="Refer a patient who has this many polyps or more.")
    ] = ReferralRule.polyps,
) -> None:
    """Count each patient's unique polyps, and write a page to review the groups."""
    from storage.tables.frame_table import locate, read_detections
    from storage.workspace.outputs import check_output

    referral, folder = ReferralRule(referral_size, referral_polyps), check_output("result", out)
    reading: dict[str, Any] = {"exact_ids": exact_ids, "min_confidence": min_confidence}
    counting: dict[str, Any] = {
        "matcher": matcher and str(matcher.absolute()),
        "hidden_share": hidden_share,
        "device": device,
        "skip_unreadable": skip_unreadable,
    }
    if named_server():
        from flows.identify import identify

        counting |= {"referral_size": referral_size, "referral_polyps": referral_polyps}
        identify(str(locate(detections)), out=str(folder), **reading, **counting)
    else:
        table = read_detections(detections, **reading)  # An error need not wait for torch.
        from flows.steps.identifying import identify_into

        identify_into(folder, table, **counting, referral=referral)
    terminal.show_counts(folder)
    terminal.show_files(
        Counts=folder / "counts.csv", Polyps=folder / "polyps.csv", Review=folder / "review.html"
    )
    terminal.say(f"Or review with each answer saved here: miv review {shlex.quote(str(folder))}")


def verify(
    query: Annotated[Path, Argument(help="The frame to compare with the bag.")],
    bag_frames: Annotated[list[Path], Argument(help="Frames of one polyp.")],
    matcher: options.Matcher = None,
    device: options.Device = "auto",
) -> None:
    """Print the probability that a frame shows a bag's polyp, and each bag frame's attention."""
    from flows import Matcher

    verdict = Matcher.load(matcher, device=device).verify(query, bag_frames)
    terminal.say(
        f"Probability of the same polyp: {verdict.probability:.3f}\n\nattention  bag frame"
    )
    for path, attention in zip(bag_frames, verdict.attention, strict=True):
        terminal.say(f"{attention:9.3f}  {path}")


def evaluate(
    cohort: options.Cohort,
    out: options.Out,
    matcher: options.Matcher = None,
    hidden_share: options.HiddenShare = None,
    device: options.Device = "auto",
    skip_unreadable: options.SkipUnreadable = False,
    exact_ids: options.ExactIds = False,
) -> None:
    """Evaluate a matcher on a labelled cohort."""
    from flows.matching.evaluate import evaluate

    figures = evaluate(
        cohort,
        matcher,
        out,
        hidden_share=hidden_share,
        device=device,
        skip_unreadable=skip_unreadable,
        exact_ids=exact_ids,
    )
    terminal.show_table(figures)
    terminal.show_files(Figures=out / "figures.csv")


def calibrate(
    sources: Annotated[
        list[Path],
        Argument(help="Results with signed examinations, labelled cohorts, or unlabelled boxes."),
    ],
    out: Annotated[Path, Option(help="The folder for the new matcher.")],
    matcher: options.Matcher = None,
    detections: options.Detections = False,
    device: options.Device = "auto",
    skip_unreadable: options.SkipUnreadable = False,
    exact_ids: options.ExactIds = False,
) -> None:
    """Calibrate a matcher to a new site's data, and save the result as a new matcher."""
    from flows.matching.calibrate import calibrate
    from flows.runtime.progress import warn

    record, figures = calibrate(
        sources,
        matcher,
        out,
        detections=detections,
        device=device,
        skip_unreadable=skip_unreadable,
        exact_ids=exact_ids,
    )
    if len(figures):
        terminal.say(
            f"On recordings made from the boxes of {plural(record.patients, 'patient')}, each "
            "counted by parts that were fitted without them"
        )
        terminal.show_table(figures)
    terminal.say("\n".join(record.adjusted))
    for lack in record.lacking:
        warn(lack)
    terminal.show_files(Matcher=out)
    terminal.say("To count with it, pass it as --matcher to `miv intake` or `miv identify`.")

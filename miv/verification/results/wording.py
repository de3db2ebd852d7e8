"""The names and formats of figures, and the sentences that the report and the model card share."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from miv.verification.results.intervals import Interval
from miv.verification.results.tallies import Basis
from storage.wording import plural

FIGURES = {
    "polyps_hidden": ("Polyps hidden by a wrong merge", ".1%"),
    "exact_count_rate": ("Examinations counted exactly", ".1%"),
    "fragmentation_rate": ("Groups per true polyp", ".2f"),
    "count_in_range": ("Ranges that hold the count", ".1%"),
    "count_error": ("Mean error of the count", ".2f"),
    "duplicates_found": ("Duplicates merged", ".1%"),
    "polyps_doubted": ("Polyps doubted", ".1%"),
    "pair_auc": ("AUC of pairs of detections", ".3f"),
    "accuracy": ("Accuracy", ".1%"),
    "auc": ("AUC", ".3f"),
    "accuracy_within_patient": ("Accuracy within a patient", ".1%"),
    "auc_within_patient": ("AUC within a patient", ".3f"),
    "accuracy_cross_patient": ("Accuracy across patients", ".1%"),
    "auc_cross_patient": ("AUC across patients", ".3f"),
}
"""Each figure's title and format, by its name in the tables."""


class Measurement(NamedTuple):
    """A matcher's figures on one split."""

    figures: Mapping[str, Interval]
    basis: Basis | None
    """What its counting figures were measured on, if that is on record."""


class Statement(NamedTuple):
    """What figures show, in words."""

    text: str
    is_warning: bool = False


def title(figure: str) -> str:
    return FIGURES[figure][0]


def number(value: float, figure: str, *, signed: bool = False) -> str:
    """Format a value of this figure. A difference is `signed`."""
    form = ("+z" if signed else "") + FIGURES[figure][1]
    return "n/a" if math.isnan(value) else format(value, form).replace("-", "−")


def extent(interval: Interval, figure: str, *, signed: bool = False) -> str:
    """Format an interval's ends, or say that it has none."""
    if math.isnan(interval.low):
        return "no interval"
    return " to ".join(number(end, figure, signed=signed) for end in (interval.low, interval.high))


def in_full(interval: Interval, figure: str, *, signed: bool = False) -> str:
    """Format a figure with all that it rests on: `3.4% (0.1% to 19.0%; 6 patients)`."""
    value = number(interval.value, figure, signed=signed)
    if math.isnan(interval.value) or not interval.patients:
        return value
    ends = "" if math.isnan(interval.low) else f"{extent(interval, figure, signed=signed)}; "
    return f"{value} ({ends}{plural(interval.patients, 'patient')})"


def judge_aim(share: float, validation: Measurement, test: Measurement) -> Statement:
    """Say how many polyps the threshold was to hide, how many it hid, and whether that was more."""
    splits = {"in cross-validation": validation, "on the test set": test}
    hidden = {
        place: own.figures["polyps_hidden"]
        for place, own in splits.items()
        if not math.isnan(own.figures.get("polyps_hidden", Interval(math.nan)).value)
    }
    aim = (
        f"The threshold aims to hide at most {100 * share:g}% of the polyps of patients who have "
        "several."
    )
    if not hidden:
        return Statement(f"{aim} No examination had several, so that is unchecked.", True)
    found = " and ".join(f"{in_full(own, 'polyps_hidden')} {p}" for p, own in hidden.items())
    # Also as it is printed, so that "2.0%" never misses an aim of 2%.
    if missed := [p for p, own in hidden.items() if min(own.value, round(own.value, 3)) > share]:
        return Statement(
            f"{aim} It hid {found}, so it missed that aim {' and '.join(missed)}. "
            "To merge less, count with a lower --hidden-share.",
            True,
        )
    met = f"{aim} It hid {found}, so it met that aim."
    if "on the test set" in hidden and not hidden["on the test set"].high <= share:
        return Statement(f"{met} The test set is too small to rule out more in new patients.")
    return Statement(met)

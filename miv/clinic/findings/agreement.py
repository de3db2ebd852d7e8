"""How far two readers agree."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from miv.clinic.findings.outcomes import Outcome
from miv.clinic.findings.tables import with_ids

ASPECTS = ("grouping", "count", "referral")


@dataclass(frozen=True)
class Agreement:
    """The agreement of each examination's first two readers."""

    patients: pd.DataFrame
    """A row per examination: each reader's count and referral, and `same_` + each of `ASPECTS`."""
    figures: pd.DataFrame
    """A row per aspect: `patients`, `agreed`, `share` and Cohen's `kappa`."""


def measure_agreement(outcomes: Sequence[Outcome]) -> Agreement | None:
    """Compare the readers of the examinations that two have signed, if there are any."""
    # Kappa needs each reader on the same side throughout.
    readers = list(dict.fromkeys(work.who for one in outcomes for work in one.first_readers))
    twice, rows = [one for one in outcomes if len(one.first_readers) > 1], []
    for outcome in twice:
        own = outcome.examination
        a, b = sorted(outcome.first_readers[:2], key=lambda work: readers.index(work.who))
        counts = [len(one.reading.polyps) for one in (a, b)]
        referrals = [own.rule.outcome(one.reading.sizes) for one in (a, b)]
        same = [
            own.same_grouping(a.reading, b.reading),
            len({*counts}) == 1,
            len({*referrals}) == 1,
        ]
        rows.append([a.reader, b.reader, *counts, *referrals, *same])
    if not rows:
        return None
    sides = [f"{name}_{side}" for name in ("reader", "polyps", "referral") for side in "ab"]
    table = pd.DataFrame(rows, columns=[*sides, *(f"same_{aspect}" for aspect in ASPECTS)])
    kappas = [
        _kappa(table[f"{name}_a"].tolist(), table[f"{name}_b"].tolist())
        for name in ("polyps", "referral")
    ]
    figures = {
        "aspect": ASPECTS,
        "patients": len(table),
        "agreed": table.filter(like="same_").sum().to_numpy(),
        "share": table.filter(like="same_").mean().to_numpy(),
        "kappa": [float("nan"), *kappas],
    }
    patients = with_ids(table, [one.examination.heading for one in twice])
    return Agreement(patients, pd.DataFrame(figures))


def _kappa(first: Sequence[object], second: Sequence[object]) -> float:
    """Cohen's kappa. NaN if chance alone would give full agreement."""
    size, counts = len(first), Counter(second)
    by_chance = sum(counts[value] for value in first)
    agreed = size * sum(a == b for a, b in zip(first, second, strict=True))
    return (agreed - by_chance) / (size**2 - by_chance) if by_chance < size**2 else float("nan")

"""The matcher: an encoder, a head and thresholds, usable offline and without a workspace."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from flows.matching.parts import MatcherParts
from miv.clinic.cases.flags import Flags, flags_in
from miv.clinic.cases.proposals import Proposal
from miv.clinic.cases.tables import CountTables
from miv.clinic.findings.referral import ReferralRule
from miv.verification.heads.scoring import score_bag
from storage.errors import InputError
from storage.tables.frame_table import read_detections
from storage.wording import plural, some


@dataclass(frozen=True)
class Verification:
    """The result of comparing a query frame with a bag of frames."""

    probability: float
    """The probability that the query shows the bag's polyp, assuming a 50% prior of a match."""
    attention: tuple[float, ...]
    """The attention weight of each bag frame, in the bag's order."""


@dataclass(frozen=True)
class Identification:
    """The tables that `miv identify` writes."""

    pairs: pd.DataFrame
    groups: pd.DataFrame
    counts: pd.DataFrame
    warnings: tuple[str, ...]
    boxes: pd.DataFrame = field(default_factory=pd.DataFrame)
    polyps: pd.DataFrame = field(default_factory=pd.DataFrame)


class Matcher:
    """A trained model that compares frames and counts unique polyps.

    For example, `Matcher.load().identify("boxes.csv").counts` has each patient's count.
    """

    def __init__(self, parts: MatcherParts) -> None:
        self._parts, self._counting = parts, threading.Lock()

    @classmethod
    def load(cls, folder: str | Path | None = None, *, device: str = "auto") -> "Matcher":
        """Load the built-in matcher, or one that a study or `miv calibrate` wrote."""
        parts = MatcherParts(folder, device)
        _ = parts.encoder  # Now, since a study that is run again replaces its matcher's files.
        return cls(parts)

    def verify(self, query: str | Path, bag: Iterable[str | Path]) -> Verification:
        """Estimate the probability that the image `query` shows the polyp in the `bag` images."""
        members = [bag] if isinstance(bag, str | Path) else list(bag)
        if not members:
            raise InputError("The bag is empty. Give at least one frame.")
        embeddings = self._parts.embed_images([query, *members])
        logit, attention = score_bag(self._parts.head, embeddings - self._parts.grouper.site.shift)
        return Verification(
            float(self._parts.description.verification(logit)[0]), tuple(attention[0].tolist())
        )

    def identify(
        self,
        detections: str | Path,
        *,
        hidden_share: float | None = None,
        skip_unreadable: bool = False,
        min_confidence: float | None = None,
        exact_ids: bool = False,
    ) -> Identification:
        """Find each patient's unique polyps in a table of boxes, or in ready-made detections."""
        share = self._parts.hidden_share(hidden_share)
        listed = read_detections(detections, exact_ids=exact_ids, min_confidence=min_confidence)
        checked = listed.hashed(skip_unreadable=skip_unreadable)
        each, rule = list(flags_in(checked)), ReferralRule()
        with self._counting:
            try:
                counted = [(flags, self._parts.count(flags, share, rule)) for flags in each]
            finally:  # A matcher may live long, and must not hold on to patients.
                self._parts.cache.clear()
        tables = CountTables.join([CountTables.of(*one) for one in counted], checked.listed.index)
        warnings = (*count_warnings(self._parts, counted), *checked.notices)
        return Identification(**tables._asdict(), warnings=warnings)


def count_warnings(parts: MatcherParts, counted: Sequence[tuple[Flags, Proposal]]) -> list[str]:
    """Return what the user should know about these counts, and about their matcher."""
    warnings = []
    if far := [str(flags.heading) for flags, proposal in counted if proposal.doubts.unfamiliar]:
        warnings.append(
            f"The frames of {len(far):,} of {plural(len(counted), 'patient')} ({some(far, 5)}) "
            "look unlike those that the matcher was made from, so the count is less sure. For a "
            "new site or capsule, run `miv calibrate`."
        )
    return [*warnings, *parts.description.warnings]

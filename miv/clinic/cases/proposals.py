"""What a matcher proposes for one examination's boxes: detections, groups and likely polyps."""

from dataclasses import dataclass

import pandas as pd

from miv.clinic.cases.flags import Flags
from miv.clinic.findings.examination import LIKELY, Examination
from miv.clinic.findings.readings import Record
from miv.clinic.findings.referral import ReferralRule
from storage.files.identity import fingerprint


class Terms(Record):
    """The matcher and the referral rule that an examination was counted with."""

    matcher: str
    """Its checksum."""
    matcher_name: str = ""
    rule: ReferralRule = ReferralRule()

    @property
    def matcher_title(self) -> str:
        return f"{self.matcher_name} ({self.matcher})" if self.matcher_name else self.matcher


class Doubts(Record):
    """How sure a count is. These are columns of `counts.csv`."""

    polyps_low: int | None = None
    polyps_high: int | None = None
    novelty: float | None = None
    unfamiliar: bool = False


@dataclass(frozen=True, eq=False)
class Proposal:
    """One matcher's count of one examination."""

    boxes: pd.DataFrame
    """detection_id, group_id, p_polyp and `QUALITY`, by detection and frame. Its index holds the
    boxes' `Flags.numbers`."""
    pairs: pd.DataFrame
    """detection_a, detection_b, the `probability` that both show one polyp, and their `likeness`:
    the same, given that both show polyps. That is NaN for a pair that was not compared."""
    terms: Terms
    doubts: Doubts

    @property
    def p_polyp(self) -> pd.Series:
        """Of each group."""
        return self.boxes.groupby("group_id")["p_polyp"].first()

    def shape(self, flags: Flags) -> str:
        """Return a hash of the groups, which of them are likely polyps, and the referral rule."""
        groups = self.boxes[["detection_id", "group_id"]].to_csv()
        rule = (float(self.terms.rule.size_mm), self.terms.rule.polyps)
        return fingerprint(flags.id, groups, (self.p_polyp >= LIKELY).tolist(), rule)

    def id(self, flags: Flags) -> str:
        """Return the `groups_id` of readings that start from this. Rounding does not change it."""
        order = self.p_polyp.sort_values(ascending=False, kind="stable").index.tolist()
        return fingerprint(self.shape(flags), order, self.terms.matcher)

    def rows(self, flags: Flags) -> pd.DataFrame:
        """Return the checked rows in the order of `boxes`, and with its columns but `p_polyp`."""
        rows = flags.rows.iloc[pd.Index(flags.numbers).get_indexer(self.boxes.index)]
        return rows.assign(**self.boxes.drop(columns="p_polyp").set_axis(rows.index))

    def examination(self, flags: Flags, groups_id: str) -> Examination:
        """Return what a reader reviews."""
        return Examination(
            flags.heading,
            self.rows(flags).set_axis(self.boxes.index),
            self.p_polyp.tolist(),
            groups_id=groups_id,
            matcher=self.terms.matcher_title,
            rule=self.terms.rule,
            formed_detections=flags.formed_detections,
            unfamiliar=self.doubts.unfamiliar,
            set_aside=flags.set_aside,
            cautions=flags.cautions,
        )

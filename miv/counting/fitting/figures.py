"""Comparing the groups of simulated examinations with their true polyps."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from miv.counting.fitting.examinations import Simulated
from miv.counting.merging import Merges
from miv.counting.rule import Rule
from miv.results.metrics import auc
from miv.results.tallies import ratios


class Tally(NamedTuple):
    """The counts that compare one examination's groups with its true polyps."""

    polyps: int
    groups: int
    hidden: int
    """Polyps lost by wrong merges: those left over by a maximum matching of polyps to groups.

    A polyp can be matched to any group that holds one of its detections.
    """
    duplicates: int
    """Pairs of detections that show one polyp."""
    found: int
    """Duplicate pairs whose two detections are in the same group."""


def tally(polyp: np.ndarray, group: np.ndarray) -> Tally:
    """Compare groups with true polyps. polyp and group: (detection,); polyps count from 0."""
    group = np.unique(group, return_inverse=True)[1]
    table = np.zeros((polyp.max() + 1, group.max() + 1), dtype=int)
    np.add.at(table, (polyp, group), 1)
    polyps, groups = table.shape
    shown = (table > 0)[linear_sum_assignment(table > 0, maximize=True)].sum()

    def pairs(counts: np.ndarray) -> int:
        return int((counts * (counts - 1) // 2).sum())

    return Tally(polyps, groups, int(polyps - shown), pairs(table.sum(1)), pairs(table))


class Scored(NamedTuple):
    """A simulated examination, with the pair scores and the merges that a rule gives it."""

    examination: Simulated
    score: np.ndarray  # (detection, detection)
    merges: Merges

    @property
    def polyps(self) -> int:
        return int(self.examination.polyp.max()) + 1

    def tally(self, threshold: float) -> Tally:
        return tally(self.examination.polyp, self.merges.groups(threshold))

    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the polyps that each merge hides, and the duplicate pairs that it finds."""
        table, shown = np.eye(self.polyps, dtype=int)[self.examination.polyp], self.polyps
        hides, finds, is_mixed = [], [], False
        for kept, gone in self.merges.pairs:
            finds.append(table[kept] @ table[gone])
            table[kept], table[gone] = table[kept] + table[gone], 0
            is_mixed = is_mixed or bool(np.count_nonzero(table[kept]) > 1)
            left = (
                (table > 0)[linear_sum_assignment(table > 0, maximize=True)].sum()
                if is_mixed
                else shown
            )
            hides.append(shown - left)
            shown = left
        return np.array(hides, dtype=int), np.array(finds, dtype=int)


def pooled_pairs(scored: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the same-polyp label and the score of every pair that may merge.

    Each examination is given as its detections' polyps, and their scores.
    """
    same, scores = [], []
    for polyp, score in scored:
        upper = np.triu(np.isfinite(score), 1)
        same.append((polyp[:, None] == polyp)[upper])
        scores.append(score[upper])
    return np.concatenate(same), np.concatenate(scores)


def counting_figures(
    rule: Rule, simulated: Sequence[Simulated], share: float
) -> tuple[dict[str, float], pd.DataFrame]:
    """Return the counting metrics at the threshold for `share`, and each patient's part in them.

    `polyps_hidden` is the share among patients with several polyps, since no other can lose one.
    """
    scored = [Scored(one, *rule.merged(one.compared)) for one in simulated if one.style != "once"]
    rows = []
    for one in scored:
        bold, chosen, cautious = rule.scoring(one.examination.compared.evidence).thresholds(share)
        low, high = (one.merges.size - one.merges.made(threshold) for threshold in (bold, cautious))
        rows.append((*one.tally(chosen), low <= one.polyps <= high, one.examination.patient))
    each = pd.DataFrame(rows, columns=[*Tally._fields, "in_range", "patient"])
    polyps, groups = each.pop("polyps"), each.pop("groups")
    each = each.assign(
        hideable=polyps * (polyps > 1),
        exact=groups == polyps,
        groups_per_polyp=groups / polyps,
        examinations=1,
    )
    tallies = each.groupby("patient").sum()
    # A patient counts once in the figures of the count, however often they were simulated.
    once = ["in_range", "exact", "groups_per_polyp", "examinations"]
    tallies[once] = tallies[once].div(tallies["examinations"], axis=0)
    figures = {
        name: float(own[0]) for name, own in ratios(tallies, np.ones((1, len(tallies)))).items()
    }
    pair_auc = auc(*pooled_pairs((one.examination.polyp, one.score) for one in scored))
    return {"pair_auc": pair_auc} | figures, tallies

"""Counting one patient's polyps: from boxes to detections to groups."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from miv.counting.boxes import Boxes, rows_by_label
from miv.counting.cosines import closest_frames
from miv.counting.evidence import gather_evidence
from miv.counting.rule import Compared, Rule
from miv.counting.site import Whitened
from miv.counting.thresholds import Thresholds
from miv.heads.interface import Head
from storage.cohorts.cohort import MAX_DETECTIONS

_PARTNERS = 20


class Counted(NamedTuple):
    """One patient's groups. Detections and rows are given by their numbers."""

    groups: tuple[np.ndarray, ...]
    """Each detection's group at the bold, the chosen and the cautious threshold."""
    pairs: pd.DataFrame
    """Pairs of detections: a, b, probability, and their most similar rows, row_a and row_b."""
    merges: pd.DataFrame
    """The same for the closest pair of each merge that was made, in order."""
    group_pairs: pd.DataFrame
    """The same for each group's likeliest partners, with `apart` if they are known to differ."""
    thresholds: Thresholds
    """As probabilities."""
    novelty: float


def count_patient(
    boxes: Boxes,
    detections: Sequence[np.ndarray],
    whitened: Whitened,
    head: Head,
    rule: Rule,
    share: float,
    *,
    in_order: bool,
) -> Counted:
    """Group detections, each given by its rows and with a frame that is not blank.

    More than `MAX_DETECTIONS` are grouped in blocks, in the order given. The blocks' surest merges
    are made, and their groups are then taken as detections. `pairs` lists only likely partners.
    """

    def count(own: Sequence[np.ndarray], partners: int | None) -> Counted:
        compared = Compared.of(
            whitened,
            gather_evidence(boxes, own, most=rule.most_frames, in_order=in_order),
            None if rule.is_learned else head,
        )
        return _count_block(compared, whitened, rule, share, partners)

    if len(detections) <= MAX_DETECTIONS:
        return count(detections, None)
    blocks = np.array_split(np.arange(len(detections)), math.ceil(len(detections) / MAX_DETECTIONS))
    first = _side_by_side(
        [count([detections[d] for d in block], _PARTNERS) for block in blocks], blocks
    )
    members = rows_by_label(first.groups[2])
    if len(members) > 0.9 * len(detections):
        return first
    joined = [np.concatenate([detections[d] for d in own]) for own in members]
    # A group's first and last time say nothing of when it was near another group.
    untimed = replace(boxes, seconds=np.full(len(boxes), np.nan))
    second = count_patient(untimed, joined, whitened, head, rule, share, in_order=False)
    owner, part = (
        np.empty(len(boxes), dtype=int),
        np.unique(first.groups[2], return_inverse=True)[1],
    )
    for number, rows in enumerate(detections):
        owner[rows] = number

    def by_detection(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(a=owner[table["row_a"]], b=owner[table["row_b"]])

    early = first.merges[part[first.merges["a"]] == part[first.merges["b"]]]
    later = by_detection(_likeliest(second.pairs))
    return second._replace(
        groups=tuple(groups[part] for groups in second.groups),
        pairs=pd.concat([first.pairs, later], ignore_index=True),
        merges=pd.concat([early, by_detection(second.merges)], ignore_index=True),
        group_pairs=by_detection(second.group_pairs),
    )


def _count_block(
    compared: Compared, whitened: Whitened, rule: Rule, share: float, partners: int | None
) -> Counted:
    evidence = compared.evidence
    scoring, (score, merges) = rule.scoring(evidence), rule.merged(compared)
    thresholds, rows = scoring.thresholds(share), np.concatenate(evidence.samples)
    sizes = np.array([len(own) for own in evidence.samples])
    closest = rows[closest_frames(whitened.unit[0, rows], sizes)]
    groups = tuple(merges.groups(threshold) for threshold in thresholds)

    def table(a: np.ndarray, b: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
        columns = {"a": a, "b": b, "row_a": closest[a, b], "row_b": closest[b, a]}
        return pd.DataFrame(columns | {"probability": scoring.pairs(scores)})

    def best_pairs(sides: Iterable[tuple[list[int], list[int]]]) -> tuple[np.ndarray, np.ndarray]:
        found = [(a, b, divmod(int(score[np.ix_(a, b)].argmax()), len(b))) for a, b in sides]
        pairs = np.array([(a[i], b[j]) for a, b, (i, j) in found], dtype=int).reshape(-1, 2)
        return pairs[:, 0], pairs[:, 1]

    # The merges are made again without the bar on shared frames, to score what it keeps apart too.
    free = compared._replace(evidence=evidence._replace(apart=np.zeros_like(evidence.apart)))
    linkage, made = free.groups(rule.guard, scoring.weights), merges.made(thresholds.chosen)
    members, sides = {number: [number] for number in range(merges.size)}, []
    for kept, gone in merges.pairs[:made].tolist():
        sides.append((members[kept], members[gone]))
        members[kept] = members[kept] + members.pop(gone)
        linkage.join(kept, gone)
    left = np.array(list(members))
    between = linkage.scores(left)[:, left]
    x, y = _partners(between, _PARTNERS)
    near = [(members[a], members[b]) for a, b in zip(left[x], left[y], strict=True)]
    apart = np.array([evidence.apart[np.ix_(a, b)].any() for a, b in near], dtype=bool)
    a, b = _partners(score, partners)
    return Counted(
        groups,
        table(a, b, score[a, b]),
        table(*best_pairs(sides), merges.score[:made]),
        table(*best_pairs(near), between[x, y]).assign(apart=apart),
        Thresholds(*scoring.pairs(np.array(thresholds)).tolist()),
        rule.guard.novelty(float(compared.distance[0])),
    )


def _partners(score: np.ndarray, most: int | None) -> tuple[np.ndarray, ...]:
    """Return the pairs a < b: all, or those in which one is among the other's `most` likeliest."""
    if most is None or len(score) <= most + 1:
        return np.triu_indices(len(score), 1)
    chosen = np.zeros(score.shape, dtype=bool)
    np.put_along_axis(chosen, np.argpartition(-score, most, axis=1)[:, : most + 1], True, axis=1)
    return np.nonzero(np.triu(chosen | chosen.T, 1))


def _likeliest(pairs: pd.DataFrame) -> pd.DataFrame:
    ranks = (
        pairs.groupby(side)["probability"].rank(method="first", ascending=False) for side in "ab"
    )
    return pairs[np.minimum(*ranks) <= _PARTNERS]


def _side_by_side(counted: Sequence[Counted], blocks: Sequence[np.ndarray]) -> Counted:
    """Join the results of blocks of detections, with no merge across them."""
    parts = list(zip(counted, blocks, strict=True))

    def joined(name: str) -> pd.DataFrame:
        tables = ((getattr(own, name), block) for own, block in parts)
        return pd.concat(
            [t.assign(a=block[t["a"]], b=block[t["b"]]) for t, block in tables], ignore_index=True
        )

    return Counted(
        tuple(
            np.concatenate([block[own.groups[level]] for own, block in parts]) for level in range(3)
        ),
        joined("pairs"),
        joined("merges"),
        joined("group_pairs"),
        counted[0].thresholds,
        float(np.median([own.novelty for own in counted])),
    )

"""Splits by patient: a test set, and cross-validation folds of the rest."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from miv.settings import SplitSettings
from storage.errors import InputError, refuse
from storage.wording import plural
from storage.workspace.splits import TEST

_LEAST_POLYPS = 2  # A negative needs a second polyp in the same split.


def assign_splits(
    polyps: Mapping[str, int], settings: SplitSettings, kept: Mapping[str, int | None]
) -> dict[str, int]:
    """Assign each patient to a split, balanced by the number of `polyps` that each has.

    A patient in `kept` stays in that split. None there marks a non-test patient who needs a fold.
    """
    rng = np.random.default_rng(settings.seed)
    shuffled = [list(polyps)[place] for place in rng.permutation(len(polyps))]
    order = sorted(shuffled, key=lambda patient: -polyps[patient])
    is_frozen = settings.frozen and any(kept.get(patient) == TEST for patient in polyps)
    test = _choose_test(
        order, polyps, 0 if is_frozen else settings.test_share, kept, offset=rng.random()
    )
    rest = {patient: polyps[patient] for patient in order if patient not in test}

    enough_test = sum(polyps[patient] for patient in test) >= _LEAST_POLYPS
    # Where a cohort has shrunk, the folds may be assigned again. The test set never is.
    folds = _fill_folds(rest, settings.folds, kept) or _fill_folds(rest, settings.folds, {})
    if folds is None or not enough_test:
        fitting = (
            n for n in range(settings.folds - 1, 1, -1) if enough_test and _fill_folds(rest, n, {})
        )
        raise _too_few(polyps, settings, next(fitting, None), kept)
    return {patient: folds.get(patient, TEST) for patient in polyps}


def check_splits(polyps: Mapping[str, int], given: Mapping[str, int], file: str) -> dict[str, int]:
    """Validate a user's own splits against the cohort, and return its patients' splits."""
    refuse([f"{file} gives no split for patient {p}. Add a row." for p in polyps if p not in given])
    sizes = Counter[int]()
    for patient, count in polyps.items():
        sizes[given[patient]] += count
    folds = max(given.values())
    if folds < 2:
        raise InputError(f"{file} needs two validation folds or more, and has {folds}.")
    refuse(
        [
            f"{file}: {f'fold {split}' if split else 'the test set'} has {sizes[split]} usable "
            f"polyps, and needs {_LEAST_POLYPS}. Move patients into it."
            for split in range(folds + 1)
            if sizes[split] < _LEAST_POLYPS
        ]
    )
    return {patient: given[patient] for patient in polyps}


def _choose_test(
    order: list[str],
    polyps: Mapping[str, int],
    share: float,
    kept: Mapping[str, int | None],
    offset: float,
) -> set[str]:
    test = {patient for patient in order if kept.get(patient) == TEST}
    new = [patient for patient in order if patient not in kept]
    wanted = min(round(share * len(order)) - len(test), len(new))
    # Systematic sampling of the patients, sorted by polyp count, stratifies the test set.
    test.update(new[int((step + offset) * len(new) / wanted)] for step in range(wanted))
    for patient in reversed(new):
        if sum(polyps[chosen] for chosen in test) >= _LEAST_POLYPS:
            break
        test.add(patient)
    return test


def _fill_folds(
    polyps: Mapping[str, int], folds: int, kept: Mapping[str, int | None]
) -> dict[str, int] | None:
    """Assign each patient, largest first, to the fold with the fewest polyps.

    Returns None if a fold ends up with too few polyps.
    """
    sizes, assigned = dict.fromkeys(range(1, folds + 1), 0), {}
    for patient in sorted(polyps, key=lambda patient: not kept.get(patient)):
        assigned[patient] = kept.get(patient) or min(sizes, key=sizes.__getitem__)
        sizes[assigned[patient]] += polyps[patient]
    return assigned if min(sizes.values()) >= _LEAST_POLYPS else None


def _too_few(
    polyps: Mapping[str, int],
    settings: SplitSettings,
    fitting: int | None,
    kept: Mapping[str, int | None],
) -> InputError:
    if fitting:
        remedy = (
            f"{fitting} folds would fit: put `splits: {{folds: {fitting}}}` in a --config file."
        )
    elif _fill_folds(polyps, 3, {}):
        remedy = "Not even 2 folds would fit: add patients, or lower splits.test_share."
    else:
        remedy = (
            "Not even 2 folds would fit, so add patients. Counting polyps needs no study: "
            "`miv identify` and `miv intake` use the built-in matcher."
        )
    tested = sum(kept.get(patient) == TEST for patient in polyps)
    if tested > math.ceil(settings.test_share * len(polyps)):
        remedy = (
            f"{tested} of the patients must be in the test set, since this workspace has tested on "
            "their frames. For a new split, change splits.seed."
        )
    return InputError(
        f"Too few patients for {settings.folds} folds. The cohort has "
        f"{plural(len(polyps), 'patient')} with {plural(sum(polyps.values()), 'polyp')} that can "
        f"be used, and the test set and each fold need {_LEAST_POLYPS} polyps or more. {remedy}"
    )

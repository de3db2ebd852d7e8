"""`miv compare`: the difference between two models, on the test patients that they share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from flows.config.files import load_config
from flows.runtime.progress import tell, warn
from flows.steps.study.subgroups import study_subgroups
from miv.settings import POOLING_NAMES
from miv.verification.results.predictions import read_test_predictions
from miv.verification.results.subgroups import Tested, comparison_table
from miv.verification.results.tallies import IS_REAL, basis_of
from storage.errors import DamagedError, InputError
from storage.tables.columns import KEYS
from storage.tables.spreadsheets import read_table, write_table
from storage.wording import plural, some
from storage.workspace.outputs import check_output, replacing_output
from storage.workspace.splits import TEST
from storage.workspace.studies import PREDICTIONS, TALLIES, StudyRecord


class Side(NamedTuple):
    """One of the two models that are compared."""

    study: Path
    record: StudyRecord
    label: str
    tested: Tested
    is_chosen: bool


def compare_studies(
    first: Path, second: Path | None, out: Path, *, by: str | None, features: Sequence[str] = ()
) -> pd.DataFrame:
    """Write and return comparison.csv. A difference is the second model minus the first.

    A model is its study's chosen one or, with `features`, the best head on that feature set.
    `features` has a name for each side, or one for both. Without `second`, both are of `first`.
    """
    if len(features) > 2:
        raise InputError("Give --features once for each side, or once for both.")
    if second is None:
        second, features = first, _two_feature_sets(first, features)
    folder, wanted = check_output("comparison", out), [*features, *features, None, None]
    a, b = _read(first, wanted[0]), _read(second, wanted[1])
    common = _common_patients(a.record, b.record, f"{first} and {second} cannot be compared")
    names = _names(a, b)
    _warn_of_settings(a, b)
    _tell_of_counting(a, b, names, common)
    try:
        record, subgroups = b.record, study_subgroups(b.record, by) if by else None
    except InputError:  # The column may be in the other study's cohort.
        record, subgroups = a.record, study_subgroups(a.record, by) if by else None
    rows = record.frames[record.frames["patient_id"].isin(common)]
    rows = rows if _have_images(a.record, b.record) else rows.drop(columns="frame_hash")
    table = comparison_table(a.tested, b.tested, rows, subgroups)
    table = table.assign(a_model=names[0], b_model=names[1])
    noted = {"a": str(first.absolute()), "b": str(second.absolute()), "by": by}
    with replacing_output("comparison", folder, noted, tell=tell) as draft:
        write_table(table, draft / "comparison.csv")
    return table


def _two_feature_sets(study: Path, given: Sequence[str]) -> list[str]:
    """Complete the `given` names to two feature sets of a study, if there is only one way."""
    known = _results(study)["features"].unique().tolist()
    names = list(given if len(given) == 2 else dict.fromkeys([*given, *known]))
    if len(names) == 1:
        raise InputError(
            f"{study} has only one feature set. Give a second study to compare it with."
        )
    if len(names) > 2:
        raise InputError(
            f"{study} has the feature sets {some(known)}. "
            f"Name two of them, as in --features {known[0]} --features {known[1]}."
        )
    return names


def _results(study: Path) -> pd.DataFrame:
    if not (study / "results.csv").is_file():
        raise InputError(f"{study} is no study. Give a folder such as WORKSPACE/studies/NAME.")
    required = ["features", "pooling", "heads", "val_auc", "val_loss", "chosen"]
    return read_table(study / "results.csv", required=required)


def _read(study: Path, features: str | None) -> Side:
    results, record = _results(study), StudyRecord.read(study)
    results["chosen"] = results["chosen"].str.casefold() == "true"
    known = results["features"].unique().tolist()
    if features is not None and features not in known:
        raise InputError(f"{study} has no feature set {features!r}. It has: {some(known)}.")
    try:
        rows = results if features is None else results[results["features"] == features]
        rows = rows.astype({"val_auc": float, "val_loss": float})
        rows = rows.sort_values(["chosen", "val_auc", "val_loss"], ascending=[False, False, True])
        best = rows.iloc[0]
        features, pooling, heads, is_chosen = best[["features", "pooling", "heads", "chosen"]]
        heads = int(float(heads)) if heads else None
        exemplars = read_test_predictions(study / PREDICTIONS, features, pooling, heads)
        has_tallies = is_chosen and (study / TALLIES).exists()
        tallies = pd.read_parquet(study / TALLIES) if has_tallies else None
    except (FileNotFoundError, IndexError, ValueError) as error:
        raise DamagedError(f"{study} is damaged ({error}). Run `miv report` again.") from None
    head = POOLING_NAMES.get(pooling, pooling) + (f", h = {heads}" if heads else "")
    return Side(study, record, f"{features} · {head}", Tested(exemplars, tallies), is_chosen)


def _names(a: Side, b: Side) -> list[str]:
    """Name each side by its study and its model. Paths tell two studies of one name apart."""
    first, second = a.study.resolve(), b.study.resolve()
    is_clear = first.name != second.name or first == second
    studies = (first.name, second.name) if is_clear else (a.study, b.study)
    return [f"{name}: {own.label}" for name, own in zip(studies, (a, b), strict=True)]


def _warn_of_settings(a: Side, b: Side) -> None:
    configs = [load_config("quick", own.study / "config.yaml") for own in (a, b)]
    if len({replace(own.exemplars, per_polyp=None, stable=False) for own in configs}) > 1:
        warn("The studies differ in `exemplars`, so one may have had an easier test.")
    if len({own.counting.hidden_share for own in configs}) > 1:
        warn("The studies differ in counting.hidden_share, so even equal models count otherwise.")


def _tell_of_counting(a: Side, b: Side, names: Sequence[str], common: set[str]) -> None:
    """Say what the counting figures were measured on, or why there are none."""
    if not (a.is_chosen and b.is_chosen):
        tell("There are no counting figures, since only a study's chosen model becomes a matcher.")
        return
    for side, name in zip((a, b), names, strict=True):
        if (tallies := side.tested.tallies) is None:
            warn(f"{side.study} has no counting figures by patient. `miv report` adds them.")
        elif IS_REAL not in tallies:
            warn(
                f"{side.study} does not say whose polyps its examinations borrowed, so the "
                "intervals of counting figures may be too narrow. `miv report` adds that."
            )
        else:
            basis = basis_of(tallies[tallies.index.isin(common)])
            tell(f"{name} counted {basis.described('test patient')}.")


def _have_images(a: StudyRecord, b: StudyRecord) -> bool:
    """Tell whether the hashes of frames can be compared. Imported embeddings have other ones."""
    return all((own.test_frames["path"] != "").all() for own in (a, b))


def _common_patients(a: StudyRecord, b: StudyRecord, refusal: str) -> set[str]:
    """Return the patients whom both studies were tested on, with the same polyps and frames."""
    both = a.splits.keys() & b.splits.keys()
    if odd := [who for who in both if (a.splits[who] == TEST) != (b.splits[who] == TEST)]:
        raise InputError(
            f"{refusal}, since their test patients differ: one was trained on "
            f"{some(sorted(odd), 3)}, whom the other tests. Run both with one split."
        )
    tests = [own.test_frames for own in (a, b)]
    columns = [*KEYS, "frame_hash"] if _have_images(a, b) else KEYS
    first, second = (set(own[columns].itertuples(index=False, name=None)) for own in tests)
    changed = {row[0] for row in first ^ second}
    common = {row[0] for row in first} - changed
    if not common:
        raise InputError(
            f"{refusal}, since no test patient has the same polyps and images in both. "
            "Run both on one cohort."
        )
    if changed:
        tell(
            f"Compared on the {plural(len(common), 'test patient')} whom both studies have with "
            f"the same frames, and not on the other {len(changed):,}."
        )
    return common

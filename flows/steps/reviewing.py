"""`miv apply-review`: record readers' decisions in their result, and say what they amount to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from flows.runtime.progress import tell
from flows.steps.reviewed import DISAGREEMENTS, KIND, Judged, lacking, write_reviewed
from miv.clinic.cases.case import Case
from miv.clinic.cases.decisions import Decisions
from miv.clinic.cases.result import Result
from miv.clinic.findings.agreement import Agreement, measure_agreement
from miv.clinic.findings.tables import Tables, tabulate
from storage.errors import InputError
from storage.wording import examinations, some
from storage.workspace.outputs import RECORD, check_output


@dataclass(frozen=True)
class Reviewed:
    """What the reviews amount to, and what the user should be told."""

    tables: Tables
    agreement: Agreement | None
    warnings: list[str]


def apply_review(files: Sequence[Path], folder: Path, out: Path | None = None) -> Reviewed:
    """Record decisions files in their result, which issues the findings.

    `out` gets the findings and tables of these files and of those that it was given before.
    With no files, it gets those of all that the result holds.
    """
    target = check_output(KIND, out) if out else None
    result = Result.open(folder, tell=tell)
    decisions = Decisions(result.cases())
    if target and (target / RECORD).exists():
        decisions.read_reviewed(target / RECORD)
    held = decisions.in_order()
    for file in files:
        decisions.read_file(file)
    renamings = list(_correct_names(result, decisions))
    every, given = _record(result, decisions), decisions.in_order()
    cases = [case for case in every if case.record.is_listed or case.sittings]
    if files and not target:
        cases = [case for case in cases if case.key in given] or cases
    if not cases:
        raise InputError(f"{result.folder} has no examination yet.")
    judged = [
        Judged(case, given.get(case.key, []) if files and target else case.works())
        for case in cases
    ]
    outcomes = [one.outcome for one in judged]
    tables, agreement = tabulate(outcomes), measure_agreement(outcomes)
    page = DISAGREEMENTS if target else "`miv review`"
    warnings = [*renamings, *_notices(judged, page), *_unused(every, decisions)]
    if target:
        before = [Judged(case, held.get(case.key, [])) for case in cases]
        amended, lacks = write_reviewed(target, judged, before, tables, agreement)
        return Reviewed(tables, agreement, [*amended, *warnings, *lacks])
    lacks = lacking((case, case.finding.lacks) for case in cases if case.finding)
    return Reviewed(tables, agreement, [*warnings, *lacks])


def _correct_names(result: Result, decisions: Decisions) -> Iterator[str]:
    """Give earlier downloads' work the names that the readers have corrected, and say so."""
    done: dict[tuple[str, str], list[object]] = {}
    for (key, mistyped), later in decisions.renamed.items():
        case = result.case(key)
        held = [case.saved(one) for one in case.record.sittings if one.who == mistyped]
        # Work with answers was done in `miv review`, by whoever really has that name.
        names = {
            None if one.answers is not None else decisions.name_of(case, one.work) for one in held
        }
        if names == {later.reader} and all(s.who != later.who for s in case.record.sittings):
            result.rename(key, mistyped, later.reader)
            done.setdefault((held[0].work.reader, later.reader), []).append(case.heading)
    for (old, new), headings in done.items():
        yield f"{new} has corrected their name from {old}, in {examinations(headings)}."


def _record(result: Result, decisions: Decisions) -> list[Case]:
    """Store the work. Return all cases as they are then."""
    given = decisions.in_order()
    for case in decisions.cases:
        if given.get(case.key) or (case.finding and case.finding.may_improve):
            result.take(case.key, given.get(case.key, ()))
    result.publish()
    return result.cases()


def _notices(judged: Sequence[Judged], page: str) -> Iterator[str]:
    def notice(text: str, applies: Callable[[Judged], object]) -> Iterator[str]:
        if named := [one.case.heading for one in judged if applies(one)]:
            yield text.format(examinations(named))

    readers = {work.who for one in judged for work in one.outcome.first_readers}
    yield from notice(
        "Unfinished: {}. To get their findings, sign them in the review page.",
        lambda one: not one.outcome.signatures,
    )
    yield from notice(
        f"The readers differ on {{}}, so there is no finding yet. Have it settled in {page}.",
        lambda one: one.outcome.status == "disputed",
    )
    yield from notice(
        "Only one of the two readers has signed {}, as the findings show.",
        lambda one: len(one.outcome.signatures) == 1 and len(readers) == 2,
    )
    yield from notice(
        "A reader has gone on working on {} after signing. The signed finding holds until they "
        "sign again.",
        lambda one: one.outcome.has_finding and one.case.amenders,
    )
    yield from notice(
        "The result also holds other signatures on {}, so its own findings differ from these.",
        lambda one: one.outcome.signatures and one.outcome.key != one.case.outcome().key,
    )


def _unused(cases: Sequence[Case], decisions: Decisions) -> Iterator[str]:
    """Warn of work in the files that is on other boxes, or on no examination of the result."""

    def is_outdated(case: Case) -> bool:
        groups = (work.reading.groups_id for work in decisions.works.get(case.key, ()))
        return not case.signers and not all(map(case.is_present, groups))

    if outdated := [case.heading for case in cases if is_outdated(case)]:
        yield (
            f"The boxes have changed since these decisions on {examinations(outdated)} were made. "
            "They are kept, but give no finding. Review the new boxes."
        )
    if decisions.unknown:
        yield (
            f"The work on {some(sorted(decisions.unknown))} was left out, since the result does "
            "not have the examination that it was done on."
        )

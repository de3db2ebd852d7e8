"""`miv apply-review`: record readers' decisions in their result, and write tables of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flows.runtime.progress import tell
from miv.clinic.cases.case import Case
from miv.clinic.cases.changes import kept_pictures
from miv.clinic.cases.decisions import Decisions
from miv.clinic.cases.publishing import result_id
from miv.clinic.cases.result import Result
from miv.clinic.findings.agreement import Agreement, measure_agreement
from miv.clinic.findings.finding import describe_finding
from miv.clinic.findings.forms import FINDINGS, NO_PICTURE, PLACES, Forms, finding_forms
from miv.clinic.findings.outcomes import Outcome, counting_signatures
from miv.clinic.findings.printed.page import with_pictures_of
from miv.clinic.findings.readings import Work, identity
from miv.clinic.findings.tables import Tables, tabulate
from miv.clinic.review.disputes import dispute_brief
from miv.clinic.review.page import write_review
from storage.errors import InputError
from storage.files.atomic import write_file
from storage.files.identity import hash_file
from storage.files.updates import listed_files
from storage.tables.spreadsheets import write_table
from storage.wording import examinations, plural, some
from storage.workspace.outputs import RECORD, check_output, pictures_in, replacing_output

COHORT = "cohort.csv"
DISAGREEMENTS = "disagreements.html"
_KIND = "reviewed result"

Works = Mapping[str, Sequence[Work]]
"""By `Case.key`, from the oldest on."""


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
    target = check_output(_KIND, out) if out else None
    result = Result.open(folder, tell=tell)
    decisions = Decisions(result.cases())
    if target and (target / RECORD).exists():
        decisions.read_reviewed(target / RECORD)
    held = {key: list(own) for key, own in decisions.works.items()}
    for file in files:
        decisions.read_file(file)
    cases = _record(result, decisions)
    if not cases:
        raise InputError(f"{result.folder} has no examination yet.")
    given = _given(decisions) if target and files else {case.key: case.works() for case in cases}
    outcomes = [case.outcome(given.get(case.key, ())) for case in cases]
    tables, agreement = tabulate(outcomes), measure_agreement(outcomes)
    warnings = list(_notices(cases, outcomes, decisions, is_exported=bool(target)))
    if not target:
        issued = [case.finding.lacks if case.finding else () for case in cases]
        return Reviewed(tables, agreement, [*warnings, *_lacking(cases, issued)])
    works = [work.model_dump(mode="json") for own in given.values() for work in own]
    record = {"result_id": result_id(cases), "works": works}
    with replacing_output(_KIND, target, record, lasting=[FINDINGS], tell=tell) as draft:
        before = [case.outcome(_in_order(held.get(case.key, ()))) for case in cases]
        _write_tables(draft, tables, agreement)
        lacks = list(map(_Export(draft, target).write_finding, cases, outcomes, before))
        warnings += _lacking(cases, lacks)
        warnings += _write_disagreements(draft, target, cases, given, outcomes, before)
        warnings = [*_amended(target, cases, held, given), *warnings]
    return Reviewed(tables, agreement, warnings)


def _record(result: Result, decisions: Decisions) -> list[Case]:
    """Store the work. Return the cases that are listed, or that have a review."""
    for (key, mistyped), name in decisions.renamed.items():
        if not result.case(key).sitting(name):
            result.rename(key, mistyped, name)
    given = _given(decisions)
    for case in decisions.cases:
        if case.key in given or (case.finding and case.finding.lacks):
            result.take(case.key, given.get(case.key, ()))
    result.publish()
    return [case for case in result.cases() if case.record.is_listed or case.sittings]


def _given(decisions: Decisions) -> dict[str, list[Work]]:
    names = {(key, identity(old)): name for (key, old), name in decisions.renamed.items()}
    return {
        key: _in_order([work.by(names.get((key, work.who), work.reader)) for work in own])
        for key, own in decisions.works.items()
    }


def _in_order(works: Sequence[Work]) -> list[Work]:
    """Sort each reader's work by time, without repeats. Readers stay in the order of the files."""
    readers = list(dict.fromkeys(work.who for work in works))
    return sorted(dict.fromkeys(works), key=lambda work: (readers.index(work.who), work.moment))


def _write_tables(folder: Path, tables: Tables, agreement: Agreement | None) -> None:
    for name, table in tables._asdict().items():
        if len(table) or f"{name}.csv" != COHORT:
            write_table(table, folder / f"{name}.csv")
    if agreement:
        write_table(agreement.patients, folder / "agreement.csv")


@dataclass(frozen=True)
class _Export:
    draft: Path
    folder: Path

    def write_finding(self, case: Case, outcome: Outcome, before: Outcome) -> Sequence[str]:
        """Write an examination's finding, if it has one, and return what that lacks."""
        (self.draft / FINDINGS).mkdir(exist_ok=True)
        if not outcome.has_finding:
            return ()
        forms = _forms(case, outcome)
        page = self._earlier_page(case) if NO_PICTURE in forms.lacks else ""
        if page and before.key == outcome.key:  # It may have been made before the frames went.
            finding = describe_finding(outcome, case.record.report_id, 0, kept_pictures(case))
            forms = finding_forms(with_pictures_of(page, finding))
        for suffix, content in forms.files.items():
            (self.draft / PLACES[suffix]).mkdir(exist_ok=True)
            (self.draft / PLACES[suffix] / f"{case.name}{suffix}").write_bytes(content)
        return forms.lacks

    def _earlier_page(self, case: Case) -> str:
        """Return the listed finding with this one's number. The rest of its name may differ."""
        named = re.compile(rf"{FINDINGS}/{case.record.number:03d}(-.*)?\.html")
        pages = (self.folder / name for name in listed_files(_KIND, self.folder) or ())
        found = (p for p in pages if named.fullmatch(p.relative_to(self.folder).as_posix()))
        return next((page.read_text("utf-8", "replace") for page in found if page.is_file()), "")


def _forms(case: Case, outcome: Outcome) -> Forms:
    """Return the version that the result has issued on these signatures, or else make one."""
    for version in reversed(case.record.versions):
        if version.key == outcome.key:
            files = {suffix: case.blobs.get(name) for suffix, name in version.files.items()}
            return Forms(files, list(version.lacks))
    return finding_forms(describe_finding(outcome, case.record.report_id, 0, kept_pictures(case)))


def _lacking(cases: Sequence[Case], lacks: Sequence[Sequence[str]]) -> list[str]:
    def having(remark: str) -> str:
        return examinations(
            [c.heading for c, own in zip(cases, lacks, strict=True) if remark in own]
        )

    remarks = dict.fromkeys(remark for own in lacks for remark in own)
    return [remark.format(having(remark)) for remark in remarks]


def _write_disagreements(
    draft: Path,
    folder: Path,
    cases: Sequence[Case],
    given: Works,
    outcomes: Sequence[Outcome],
    before: Sequence[Outcome],
) -> list[str]:
    """Write the page on which disputes are settled, and warn if it lacks pictures.

    If frames are gone, the pages in `folder` stay, provided that they are on the same signatures.
    """
    if not (disputed := [outcome for outcome in outcomes if outcome.status == "disputed"]):
        return []
    signed = [work for case in cases for work in case.counting(given.get(case.key, ()))]
    page, briefs = draft / DISAGREEMENTS, map(dispute_brief, disputed)
    if not (faults := write_review(page, result_id(cases), briefs, settles=signed)):
        return []
    is_same = [one.key for one in before] == [one.key for one in outcomes]
    if is_same and pictures_in(*_dispute_pages(folder)) > pictures_in(*_dispute_pages(draft)):
        for page in _dispute_pages(folder):
            write_file(draft / page.relative_to(folder), page.read_bytes())
        return []
    return [f"{DISAGREEMENTS} lacks {plural(len(faults), 'picture')}. The first: {faults[0]}"]


def _dispute_pages(folder: Path) -> list[Path]:
    numbered = (folder / DISAGREEMENTS).with_suffix("").glob("*.html")
    return [folder / DISAGREEMENTS, *(page for page in numbered if page.stem.isdigit())]


def _amended(folder: Path, cases: Sequence[Case], held: Works, given: Works) -> Iterator[str]:
    """Say whose signatures are replaced, and keep a copy of the record that has them."""
    replaced: dict[str, list[object]] = {}
    for case in cases:
        now = {work.who: work.stance for work in counting_signatures(given.get(case.key, ()))}
        for work in counting_signatures(_in_order(held.get(case.key, ()))):
            if now.get(work.who, work.stance) != work.stance:
                replaced.setdefault(work.reader or "a reader with no name", []).append(case.heading)
    for reader, headings in replaced.items():
        copy = folder / f"replaced-{hash_file(folder / RECORD)[:16]}.json"
        write_file(
            copy, (folder / RECORD).read_bytes()
        )  # It is on no list, so it is never removed.
        yield (
            f"These decisions replace what {reader} had signed: {examinations(headings)}. The "
            f"earlier record is kept as {copy}."
        )


def _notices(
    cases: Sequence[Case], outcomes: Sequence[Outcome], decisions: Decisions, *, is_exported: bool
) -> Iterator[str]:
    both = list(zip(cases, outcomes, strict=True))
    page = DISAGREEMENTS if is_exported else "`miv review`"
    readers = {work.who for outcome in outcomes for work in outcome.first_readers}
    notices = {
        "Unfinished: {}. To get their findings, sign them in the review page, download again, and "
        "apply that file.": [case for case, one in both if not one.signatures],
        f"The readers differ on {{}}, so there is no finding yet. Have it settled in {page}.": [
            case for case, one in both if one.status == "disputed"
        ],
        "Only one of the two readers has signed {}, as the findings show.": [
            case for case, one in both if len(one.signatures) == 1 and len(readers) == 2
        ],
        "A reader has gone on working on {} after signing. The signed finding holds until they "
        "sign again.": [case for case, one in both if one.has_finding and case.amenders],
        "The boxes have changed since these decisions on {} were made. They are kept, but give no "
        "finding. Review the new boxes.": [
            case
            for case, _ in both
            if not all(
                case.is_present(w.reading.groups_id) for w in decisions.works.get(case.key, ())
            )
            and not case.signers
        ],
        "The result also holds other signatures on {}, so its own findings differ from these.": [
            case for case, one in both if one.signatures and one.key != case.outcome().key
        ],
    }
    for notice, named in notices.items():
        if named:
            yield notice.format(examinations([case.heading for case in named]))
    if decisions.unknown:
        yield (
            f"The work on {some(sorted(decisions.unknown))} was left out, since the result does "
            "not have the examination that it was done on."
        )

"""`miv review --offline`: the page as a file, for a reader elsewhere."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from flows.steps.paging import publish_with_page
from miv.clinic.cases.case import Case
from miv.clinic.cases.publishing import PAGE, result_id
from miv.clinic.cases.result import Result
from miv.clinic.review.briefs import offline_brief
from miv.clinic.review.disputes import dispute_brief
from miv.clinic.review.page import is_review_page, write_review
from storage.errors import InputError
from storage.files.access import make_folder, make_private
from storage.files.atomic import UNFINISHED, flush
from storage.files.locks import locked
from storage.wording import some
from storage.workspace.outputs import check_writable


def choose_cases(
    result: Result, *, patients: Sequence[str], exams: Sequence[str], unsigned: bool, disputed: bool
) -> list[Case]:
    """Return the examinations that meet all the conditions which are given."""
    if unsigned and disputed:
        raise InputError("A disputed examination has been signed. Give --unsigned or --disputed.")
    cases = [case for case in result.cases() if case.record.is_listed]
    for name, wanted in (("patient_id", patients), ("exam_id", exams)):
        if unknown := sorted(set(wanted) - {getattr(case.heading, name) for case in cases}):
            raise InputError(f"No examination to choose has the {name} {some(unknown)}.")
        cases = [case for case in cases if not wanted or getattr(case.heading, name) in wanted]
    cases = [case for case in cases if not unsigned or not case.signers]
    cases = [case for case in cases if not disputed or case.record.dispute]
    if not cases:
        kind = "disputed " if disputed else "unsigned " if unsigned else ""
        raise InputError(f"There is no {kind}examination to write.")
    return cases


def write_offline(
    result: Result, cases: Sequence[Case], path: Path, *, disputed: bool
) -> list[str]:
    """Write the page of these examinations, or of their disputes. Return why any frame is missing.

    Each file appears whole, and none before all are drawn. Only earlier pages are replaced.
    """
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} must end in .html, or browsers will not open it.")
    check_writable(path := path.expanduser().resolve())
    _check_replaceable(path)
    listed = [case for case in result.cases() if case.record.is_listed]
    if path == result.folder / PAGE and not disputed and len(cases) == len(listed):
        return publish_with_page(result)
    draft = path.with_name(f".{path.name}{UNFINISHED}")
    with locked(path.with_name(f".{path.name}.lock"), remove=True):
        shutil.rmtree(draft, ignore_errors=True)  # A killed run's.
        try:
            make_folder(draft)
            faults = _write(draft / path.name, result_id(listed), cases, disputed=disputed)
            _move(draft, path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return faults


def _write(path: Path, result: str, cases: Sequence[Case], *, disputed: bool) -> list[str]:
    if not disputed:
        return write_review(path, result, map(offline_brief, cases))
    signed = [work for case in cases for work in case.counting(case.signatures())]
    briefs = (dispute_brief(case, case.outcome()) for case in cases)
    return write_review(path, result, briefs, settles=signed)


def _move(draft: Path, path: Path) -> None:
    """Put the numbered pages in place, then `path`, and remove those that are left over."""
    pages = [*(draft / path.stem).glob("*.html"), draft / path.name]
    moves = {path.parent / page.relative_to(draft): page for page in pages}
    for target in moves:
        _check_replaceable(target)
    for target, page in moves.items():
        flush(page)
        make_private(page)
        make_folder(target.parent)
        page.replace(target)
    for page in set(path.with_suffix("").glob("*.html")) - set(moves):
        if page.stem.isdigit() and is_review_page(page):
            page.unlink()


def _check_replaceable(path: Path) -> None:
    if path.exists() and not is_review_page(path):
        raise InputError(f"{path} exists, and is no review page. Give --offline another name.")

"""The `--out` folder of `miv apply-review`: findings, corrected counts and a cohort."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from flows.runtime.progress import tell
from miv.clinic.cases.case import Case
from miv.clinic.cases.changes import kept_pictures
from miv.clinic.cases.publishing import result_id
from miv.clinic.findings.agreement import Agreement
from miv.clinic.findings.finding import describe_finding
from miv.clinic.findings.forms import FINDINGS, LACK_WARNINGS, PLACES, Forms, Lack, finding_forms
from miv.clinic.findings.outcomes import Outcome
from miv.clinic.findings.printed.page import with_pictures_of
from miv.clinic.findings.readings import Work
from miv.clinic.findings.tables import Tables
from miv.clinic.review.disputes import dispute_brief
from miv.clinic.review.page import write_review
from storage.files.atomic import write_file
from storage.files.identity import hash_file
from storage.files.updates import listed_files
from storage.tables.spreadsheets import write_table
from storage.wording import examinations, plural
from storage.workspace.outputs import RECORD, pictures_in, replacing_output

KIND = "reviewed result"
COHORT = "cohort.csv"
DISAGREEMENTS = "disagreements.html"


@dataclass(frozen=True)
class Judged:
    """An examination, and the work on it that is to count, from the oldest on."""

    case: Case
    works: Sequence[Work]

    @cached_property
    def outcome(self) -> Outcome:
        return self.case.outcome(self.works)

    @property
    def signatures(self) -> list[Work]:
        return self.case.counting(self.works)


def write_reviewed(
    folder: Path,
    judged: Sequence[Judged],
    before: Sequence[Judged],
    tables: Tables,
    agreement: Agreement | None,
) -> tuple[list[str], list[str]]:
    """Write the folder. Return warnings of replaced signatures, and of what its pages lack.

    before: the same examinations, with the work that the folder held
    """
    works = [work.model_dump(mode="json") for one in judged for work in one.works]
    record = {"result_id": result_id([one.case for one in judged]), "works": works}
    named = tables._asdict() | ({"agreement": agreement.patients} if agreement else {})
    is_same = [now.outcome.key == old.outcome.key for now, old in zip(judged, before, strict=True)]
    with replacing_output(KIND, folder, record, lasting=[FINDINGS], tell=tell) as draft:
        for name, table in named.items():
            if len(table) or f"{name}.csv" != COHORT:
                write_table(table, draft / f"{name}.csv")
        (draft / FINDINGS).mkdir()
        lacks = lacking(
            (one.case, _write_finding(draft, one, folder if same else None))
            for one, same in zip(judged, is_same, strict=True)
            if one.outcome.has_finding
        )
        lacks += _write_disagreements(draft, judged, folder if all(is_same) else None)
        return list(_amended(folder, judged, before)), lacks


def lacking(lacks: Iterable[tuple[Case, Sequence[Lack]]]) -> list[str]:
    """Word the `Forms.lacks` of several findings, each warning once."""
    having: dict[Lack, list[object]] = {}
    for case, own in lacks:
        for lack in own:
            having.setdefault(lack, []).append(case.heading)
    return [LACK_WARNINGS[lack].format(examinations(named)) for lack, named in having.items()]


def _write_finding(draft: Path, judged: Judged, earlier: Path | None) -> list[Lack]:
    """Write a finding, and return what it lacks.

    It is the version that the result has issued on these signatures, if there is one. If frames
    are gone, it takes their pictures from the same finding in the folder `earlier`.
    """
    case, outcome = judged.case, judged.outcome
    issued = [version for version in case.record.versions if version.key == outcome.key]
    if issued and not (earlier and "pictures" in issued[-1].lacks):
        files = {suffix: case.blobs.get(name) for suffix, name in issued[-1].files.items()}
        forms = Forms(files, list(issued[-1].lacks))
    else:
        finding = describe_finding(outcome, case.record.report_id, 1, kept_pictures(case))
        forms = finding_forms(with_pictures_of(_page_in(earlier, case) if earlier else "", finding))
    for suffix, content in forms.files.items():
        (draft / PLACES[suffix]).mkdir(exist_ok=True)
        (draft / PLACES[suffix] / f"{case.name}{suffix}").write_bytes(content)
    return forms.lacks


def _page_in(folder: Path, case: Case) -> str:
    """Return the listed finding with this one's number. The rest of its name may differ."""
    named = re.compile(rf"{FINDINGS}/{case.record.number:03d}(-.*)?\.html")
    pages = (folder / name for name in listed_files(KIND, folder) or () if named.fullmatch(name))
    return next((page.read_text("utf-8", "replace") for page in pages if page.is_file()), "")


def _write_disagreements(draft: Path, judged: Sequence[Judged], earlier: Path | None) -> list[str]:
    """Write the page on which disputes are settled, and warn if it lacks pictures.

    If frames are gone, the same page in the folder `earlier` stays.
    """
    if not (disputed := [one for one in judged if one.outcome.status == "disputed"]):
        return []
    signatures = [work for one in judged for work in one.signatures]
    name = result_id([one.case for one in judged])
    briefs = (dispute_brief(one.case, one.outcome) for one in disputed)
    if not (faults := write_review(draft / DISAGREEMENTS, name, briefs, settles=signatures)):
        return []
    if earlier and pictures_in(*_dispute_pages(earlier)) > pictures_in(*_dispute_pages(draft)):
        for page in _dispute_pages(earlier):
            write_file(draft / page.relative_to(earlier), page.read_bytes())
        return []
    return [f"{DISAGREEMENTS} lacks {plural(len(faults), 'picture')}. The first: {faults[0]}"]


def _dispute_pages(folder: Path) -> list[Path]:
    numbered = (folder / DISAGREEMENTS).with_suffix("").glob("*.html")
    return [folder / DISAGREEMENTS, *(page for page in numbered if page.stem.isdigit())]


def _amended(folder: Path, judged: Sequence[Judged], before: Sequence[Judged]) -> Iterator[str]:
    """Say whose signatures are replaced, and keep a copy of the record that has them."""
    replaced: dict[str, list[object]] = {}
    for now, old in zip(judged, before, strict=True):
        stances = {work.who: work.stance for work in now.signatures}
        for work in old.signatures:
            if stances.get(work.who, work.stance) != work.stance:
                reader = work.reader or "a reader with no name"
                replaced.setdefault(reader, []).append(now.case.heading)
    for reader, headings in replaced.items():
        # The copy is on no list of files, so no later run removes it.
        copy = folder / f"replaced-{hash_file(folder / RECORD)[:16]}.json"
        write_file(copy, (folder / RECORD).read_bytes())
        yield (
            f"These decisions replace what {reader} had signed: {examinations(headings)}. The "
            f"earlier record is kept as {copy}."
        )

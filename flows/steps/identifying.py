"""The steps of `identify` and `intake`: count examinations into a result, and write its page."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from flows.matching.matcher import count_warnings
from flows.matching.parts import MatcherParts
from flows.matching.published import BUILT_IN
from flows.runtime.progress import progress_bar, tell, warn
from flows.steps.paging import publish_with_page
from miv.clinic.cases.arrivals import (
    arrival_key,
    changing_examinations,
    read_receipt,
    write_arrival,
)
from miv.clinic.cases.case import Case, key_of, moved_warning
from miv.clinic.cases.flags import Flags, flags_in
from miv.clinic.cases.proposals import Proposal
from miv.clinic.cases.result import Result
from miv.clinic.cases.tables import CountTables
from miv.clinic.findings.referral import ReferralRule
from storage.errors import refuse
from storage.files.access import make_folder
from storage.frames.kept import keeping_frames
from storage.store.examinations import EMBEDDINGS_FILE, write_embeddings
from storage.tables.columns import SKETCH
from storage.tables.frame_table import FrameTable
from storage.wording import examinations
from storage.workspace.outputs import scratch_folder


def identify_into(
    folder: Path,
    table: FrameTable,
    matcher: str | Path | None,
    *,
    hidden_share: float | None,
    device: str,
    skip_unreadable: bool,
    referral: ReferralRule,
) -> pd.DataFrame:
    """Make the result in `folder` match the table, give the warnings, and return its counts."""
    parts = MatcherParts(matcher, device)
    share = parts.hidden_share(hidden_share)
    with ExitStack() as stack:
        stack.enter_context(keeping_frames(folder))
        checked = table.hashed(skip_unreadable=skip_unreadable)
        result, each = Result.open(folder, create=True, tell=warn), list(flags_in(checked))
        stack.enter_context(changing_examinations(result.folder, tell))
        refuse(list(_follow_ups(result, each)), "Nothing was changed.")
        keys = {key_of(flags.heading) for flags in each}
        others = [case for case in result.cases() if case.record.is_listed and case.key not in keys]
        parts.cache.take_over(case.folder for case in others)  # A corrected id costs no encoding.
        cases, warnings = count_into(result, each, parts, share, referral)
        warnings += _take_out_others(result, others, each)
        counted = map(CountTables.of, each, (case.proposal() for case in cases))
        tables = CountTables.join(list(counted), checked.listed.index)
        faults = publish_with_page(result, boxes=tables.boxes)
    for warning in (*warnings, *checked.notices, *faults):
        warn(warning)
    return tables.counts


def _follow_ups(result: Result, each: Sequence[Flags]) -> Iterator[str]:
    """Report rows that seem to be a later examination, under the ids of one that is reviewed."""
    for flags in each:
        case = result.find(flags.heading)
        is_other_day = case and case.sittings and case.heading.contradicts(flags.heading)
        if case and is_other_day and case.boxes_id(case.groups_id) != flags.id:
            yield (
                f"The result has a reviewed examination of patient {case.heading}, with other "
                "boxes and another exam_date or accession. If the table has a further one, give it "
                "an exam_id of its own. If it is the same, count it with the earlier date and "
                "accession first, and then correct those."
            )


def _take_out_others(result: Result, others: Sequence[Case], each: Sequence[Flags]) -> list[str]:
    """Take out the earlier examinations that the table lacks, and return what to warn of."""
    successors = {flags.content: flags.heading for flags in each if len(flags.rows)}
    lacking, warnings = [], []
    for case in others:
        if successor := successors.get(case.flags().content):
            warnings.append(moved_warning(case, successor))
        else:
            lacking.append(case.heading)
            if receipt := read_receipt(case.folder):  # The next intake lists it again.
                write_arrival(result.folder, arrival_key(Path(receipt.folder)), None)
        result.take_out(case.key, successor=successor)
    if lacking:
        warnings.append(
            f"The table lacks {examinations(lacking)} that the result had. They have left its "
            "tables and its page. Any review of them is kept, until `miv forget --result` erases "
            "it."
        )
    return warnings


def count_into(
    result: Result, each: Sequence[Flags], parts: MatcherParts, share: float, rule: ReferralRule
) -> tuple[list[Case], list[str]]:
    """Count examinations, and store them with their embeddings. Return also what to warn of.

    No picture is encoded that their cases hold already. `Result.publish` then lists them.
    """
    before = [result.find(flags.heading) for flags in each]
    parts.cache.load(result.folder)
    parts.cache.take_over(case.folder for case in before if case)
    with progress_bar("Encoding and matching", sum(len(flags.rows) for flags in each)) as bar:
        counted = [(flags, parts.count(flags, share, rule, bar.advance)) for flags in each]
    for flags, proposal in counted:
        _store_embeddings(result, flags, proposal, parts)
    cases = result.add(counted)
    parts.cache.clear()
    return cases, [*count_warnings(parts, counted), *_review_warnings(before, cases)]


def _store_embeddings(
    result: Result, flags: Flags, proposal: Proposal, parts: MatcherParts
) -> None:
    """Store the embeddings that counting used. `box_number` joins them to the case's labels."""
    groups = proposal.boxes.loc[flags.numbers, ["detection_id", "group_id"]]
    rows = flags.rows.assign(
        boxes_id=flags.id, box_number=flags.numbers, **groups.set_axis(flags.rows.index)
    )
    rows = rows.loc[parts.holds(rows)].drop(columns=SKETCH, errors="ignore")
    values = parts.embed(rows).cpu().numpy()
    matcher = None if parts.files.folder == BUILT_IN else parts.files.folder
    with scratch_folder(result.folder) as draft:
        write_embeddings(draft, rows, values, asdict(parts.cache.encoder), matcher=matcher)
        make_folder(folder := result.folder_of(flags.heading))
        (draft / EMBEDDINGS_FILE).replace(folder / EMBEDDINGS_FILE)


def _review_warnings(before: Sequence[Case | None], cases: Sequence[Case]) -> Iterator[str]:
    known = [(old, new) for old, new in zip(before, cases, strict=True) if old]
    changed = [(old, new) for old, new in known if not new.is_present(old.groups_id)]
    if reviewed := [new.heading for old, new in changed if old.sittings]:
        yield (
            f"The boxes have changed in {examinations(reviewed)} under review. The earlier review "
            "and any finding are kept, but no longer count. Review the new boxes. If they are a "
            "follow-up's, give that an exam_id of its own, and count both."
        )
    if unread := [new.heading for old, new in changed if not old.sittings]:
        yield (
            f"The boxes have changed in {examinations(unread)}. Answers in an earlier review.html "
            "can still be applied and kept, but give no finding."
        )
    recounted = [new for old, new in known if old.record.latest != new.record.latest]
    if kept := [case.heading for case in recounted if case.newer_groups(case.groups_id)]:
        yield (
            f"The groups stay as they were in {examinations(kept)} under review. The review page "
            "offers the new ones."
        )

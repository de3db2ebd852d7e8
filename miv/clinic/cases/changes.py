"""The changes to a case. Each stores its files, and returns a record for `Result` to commit."""

import json
from typing import Any

import numpy as np
import pandas as pd

from miv.clinic.cases.case import Case
from miv.clinic.cases.flags import Flags
from miv.clinic.cases.proposals import Proposal
from miv.clinic.cases.record import Sitting, StoredFlags, StoredProposal, StoredSignature, Version
from miv.clinic.cases.tables import CountTables
from miv.clinic.findings.examination import DISMISSED
from miv.clinic.findings.finding import describe_finding
from miv.clinic.findings.forms import finding_forms
from miv.clinic.findings.outcomes import Outcome
from miv.clinic.findings.readings import Work
from miv.clinic.findings.tables import finding_row, polyp_rows
from miv.clinic.pages.pictures import Picture
from storage.files.formats import write_record
from storage.files.identity import fingerprint
from storage.tables.columns import IS_POLYP
from storage.tables.spreadsheets import table_text

_FIRST_ADDED = 2**32  # An added box's number lies above those of all flagged ones.


def with_count(case: Case, flags: Flags, proposal: Proposal) -> Case:
    """Make this the examination's latest count. Earlier boxes and groups stay."""
    record, put, groups_id = case.record, case.blobs.put_table, proposal.id(flags)
    # Rows are numbered anew, so that other examinations in the table change nothing here.
    places = flags.listed.index.get_indexer(flags.rows.index)
    stored = StoredFlags(
        rows=put(flags.rows.set_axis(places)),
        listed=put(flags.listed.reset_index(drop=True)),
        formed_detections=flags.formed_detections,
        set_aside=flags.set_aside,
        cautions=tuple(flags.cautions),
        recordings=tuple(flags.recordings),
    )
    count = StoredProposal(
        boxes_id=flags.id,
        shape=proposal.shape(flags),
        boxes=put(proposal.boxes),
        pairs=put(proposal.pairs),
        terms=proposal.terms,
        doubts=proposal.doubts,
    )
    return case.changed(
        heading=flags.heading,
        is_listed=True,
        moved_to="",
        flags=record.flags | {flags.id: stored},
        proposals=record.proposals | {groups_id: count},
        latest=groups_id,
    )


def with_box(case: Case, cells: dict[str, Any]) -> tuple[Case, str]:
    """Store a box that the detector missed. Return also the detection id by which to name it."""
    mark = fingerprint(cells)[:8]
    row = pd.DataFrame([cells | {"detection_id": (name := f"added-{mark}")}])
    blob = case.blobs.put_table(row.set_axis([_FIRST_ADDED + int(mark, 16)]))
    return case.changed(added=case.record.added | {name: blob}), name


def with_work(case: Case, work: Work, answers: Any, revision: int) -> Case:
    """Save a reader's work, as the one that they go on from. Their work on other groups stays."""
    reading = work.reading
    sitting = Sitting(
        who=work.who,
        reader=work.reader,
        groups_id=reading.groups_id,
        settles=work.settles,
        is_changed=case.examination(reading).is_begun(reading),
        is_signed=reading.signed,
    )
    saved = {"work": work.model_dump(mode="json"), "answers": answers, "revision": revision}
    write_record("work", case.work_file(sitting), saved)
    if sitting in case.record.sittings:
        return case
    others = (one for one in case.record.sittings if one != case.sitting_of(work))
    return case.changed(sittings=(*others, sitting))


def with_signature(case: Case, work: Work) -> Case:
    file = case.blobs.put(work.model_dump_json().encode(), ".json")
    stored = StoredSignature(
        who=work.who, groups_id=work.reading.groups_id, settles=work.settles, file=file
    )
    return case.changed(signatures=(*case.record.signatures, stored))


def with_name(case: Case, who: str, corrected: str) -> Case:
    """Put a reader's work under another name. A settlement of what they signed goes on holding."""
    stances: dict[str, str] = {}

    def renamed(work: Work) -> Work:
        settles = tuple(sorted(stances.get(one, one) for one in work.settles))
        reader = corrected if work.who == who else work.reader
        new = work.model_copy(update={"reader": reader, "settles": settles})
        stances[work.stance] = new.stance
        return new

    signatures, saved = case.signatures(), list(map(case.saved, case.record.sittings))
    case = case.changed(signatures=(), sittings=())
    for work in signatures:
        case = with_signature(case, renamed(work))
    for work, answers, revision in saved:
        case = with_work(case, renamed(work), answers, revision)
    return case


def concluded(case: Case) -> Case:
    """Bring all that follows from the boxes and the signatures up to date."""
    outcome = case.outcome()
    if outcome.has_finding:
        case = _with_finding(case, outcome)
    flags, proposal = case.flags(), case.proposal()
    tables = CountTables.of(flags, proposal)._asdict()
    return case.changed(
        standing=len(case.record.versions) if outcome.has_finding else 0,
        dispute=outcome.stances if outcome.status == "disputed" else (),
        tables={name: case.blobs.put(table_text(own), ".csv") for name, own in tables.items()},
        labels=case.blobs.put_table(_labels(proposal, outcome)),
    )


def kept_pictures(case: Case) -> dict[str, Picture]:
    """Return the pictures of all versions of the finding, by the frames that they show."""
    stored = (json.loads(case.blobs.get(one.pictures)) for one in case.record.versions)
    return {frame: Picture(*picture) for own in stored for frame, picture in own.items()}


def _with_finding(case: Case, outcome: Outcome) -> Case:
    """Issue a new version if the signatures have changed, or if it lacks less than the last."""
    versions, put = case.record.versions, case.blobs.put
    same = versions[-1] if versions and versions[-1].key == outcome.key else None
    if same and not same.may_improve:
        return case
    number = len(versions) + 1
    finding = describe_finding(outcome, case.record.report_id, number, kept_pictures(case))
    forms = finding_forms(finding)
    if same and not set(forms.lacks) < set(same.lacks):
        return case
    pictures = {still.shows: still.picture for still in finding.stills if still.picture.uri}
    version = Version(
        number=number,
        key=outcome.key,
        heading=case.heading,
        matcher=outcome.examination.matcher,
        row=finding_row(outcome),
        polyps=list(polyp_rows(outcome)),
        files={suffix: put(content, suffix) for suffix, content in forms.files.items()},
        pictures=put(json.dumps(pictures).encode(), ".json"),
        lacks=tuple(forms.lacks),
    )
    return case.changed(versions=(*versions, version))


def _labels(proposal: Proposal, outcome: Outcome) -> pd.DataFrame:
    labels = proposal.boxes[["detection_id", "group_id", "p_polyp"]]
    if not outcome.has_finding:
        return labels.assign(signed_polyp="", **{IS_POLYP: ""})
    own = outcome.examination
    polyps = pd.Series(own.labels(outcome.reading), own.rows.index).loc[labels.index]
    return labels.assign(
        signed_polyp=polyps.astype(str).mask(polyps == DISMISSED, ""),
        **{IS_POLYP: np.where(polyps == DISMISSED, "no", "yes")},
    )

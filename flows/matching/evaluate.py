"""`miv evaluate`: score a trained matcher on another labelled cohort."""

from pathlib import Path

import numpy as np
import pandas as pd

from flows.matching.examples import examples_of
from flows.matching.parts import MatcherParts
from flows.runtime.progress import tell, warn
from miv.clinic.counting.fitting.figures import examine
from miv.clinic.counting.threads import one_thread
from miv.settings import ExemplarSettings
from miv.verification.design.design import usable_polyps
from miv.verification.design.exemplars import Polyps
from miv.verification.results.verification import verification_figures
from storage.errors import InputError
from storage.tables.frame_table import FrameTable, read_cohort
from storage.tables.spreadsheets import write_table
from storage.wording import plural
from storage.workspace.outputs import check_output, replacing_output


def evaluate(
    cohort: Path,
    matcher: Path | None,
    out: Path,
    *,
    hidden_share: float | None,
    device: str,
    skip_unreadable: bool,
    exact_ids: bool,
) -> pd.DataFrame:
    """Write and return the metrics. Every matcher gets the same exemplars and examinations."""
    folder = check_output("evaluation", out)
    parts = MatcherParts(matcher, device)
    listed = read_cohort(cohort, needs_boxes=parts.spec.view != "frame", exact_ids=exact_ids)
    given = listed.hashed(skip_unreadable=skip_unreadable)
    frames, (polyps, _) = given.frames, usable_polyps(given.frames, ExemplarSettings())
    if len(polyps) < 2:
        raise InputError(f"{cohort} needs two polyps or more, each with two frames or more.")
    share = parts.hidden_share(hidden_share)
    warnings = [*_cautions(parts, given, polyps), *parts.description.warnings]
    for warning in warnings:
        warn(warning)

    embeddings, grouper = parts.embed_all(frames), parts.grouper
    scaling, centred = parts.description.verification, embeddings - grouper.site.shift
    figures = verification_figures(parts.head, scaling, centred, polyps, seed=0)
    with one_thread():
        examples = examples_of(frames, embeddings)
        runs = [(grouper, examples.trials(np.random.default_rng(0)))]
        counted = examine(runs, share, examples, frames["patient_id"])
    measured = f"The counting figures are measured on {counted.basis.described('patient')}."
    if counted.basis.borrowing:
        warnings.append(f"{measured} So they are too good.")
        warn(warnings[-1])
    else:
        tell(measured)
    figures |= counted.figures
    table = pd.DataFrame(figures.values(), index=pd.Index(figures, name="figure")).reset_index()
    record = {"matcher": parts.files.identity, "cohort": str(given.source), "warnings": warnings}
    with replacing_output("evaluation", folder, record, tell=tell) as draft:
        write_table(table, draft / "figures.csv")
    return table


def _cautions(parts: MatcherParts, cohort: FrameTable, polyps: Polyps) -> list[str]:
    frames, cautions = cohort.frames, list(cohort.notices)
    if seen := int(parts.files.has_seen(frames["frame_hash"]).sum()):
        cautions.append(
            f"The matcher's training data held {seen:,} of this cohort's "
            f"{plural(len(frames), 'frame')}, so these figures are too good."
        )
    if short := int((frames["polyp_id"] != "").sum()) - len(polyps.rows):
        cautions.append(f"Accuracy and AUC leave out {plural(short, 'polyp')} with only one frame.")
    return cautions

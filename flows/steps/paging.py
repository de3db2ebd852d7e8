"""Writing a result's `review.html`."""

import pandas as pd

from miv.clinic.cases.publishing import PAGE, result_id
from miv.clinic.cases.result import Result
from miv.clinic.review.briefs import offline_brief
from miv.clinic.review.page import write_review
from storage.workspace.outputs import scratch_folder


def publish_with_page(result: Result, *, boxes: pd.DataFrame | None = None) -> list[str]:
    """Publish a result with a new page, and return why any frame could not be read.

    The page is drawn first, so that readers can go on saving meanwhile.
    """
    cases = [case for case in result.cases() if case.record.is_listed]
    with scratch_folder(result.folder) as pages:
        faults = write_review(pages / PAGE, result_id(cases), map(offline_brief, cases))
        result.publish(pages=pages, boxes=boxes)
    return faults

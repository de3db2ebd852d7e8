"""The `intake` flow: import, check and count what is new in a folder of examinations."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from flows.runtime.declarations import attach, flow
from flows.steps.intake.request import SETTLE, IntakeRequest
from flows.steps.intake.running import take_in

_AS_BEFORE = "Default: as in the last intake of this result"


@flow
def intake(
    inbox: Annotated[
        str | Path, Field(description="A folder that has a folder for each examination.")
    ],
    out: Annotated[
        str | Path, Field(description="The result's folder. Your own files in it stay.")
    ] = "result",
    matcher: Annotated[
        str | Path | None,
        Field(description=f"A matcher's folder, or built-in. {_AS_BEFORE}, or else built-in."),
    ] = None,
    hidden_share: Annotated[
        float | None,
        Field(description=f"The share of polyps that wrong merges may hide. {_AS_BEFORE}."),
    ] = None,
    referral_size: Annotated[
        float | None, Field(description=f"Refer for a polyp of this many mm or more. {_AS_BEFORE}.")
    ] = None,
    referral_polyps: Annotated[
        int | None, Field(description=f"Refer for this many polyps or more. {_AS_BEFORE}.")
    ] = None,
    min_confidence: Annotated[
        float | None, Field(description="Leave out new examinations' boxes below this confidence.")
    ] = None,
    skip_unreadable: Annotated[
        bool, Field(description="Leave out missing or damaged frames, and list them.")
    ] = False,
    exact_ids: Annotated[
        bool, Field(description="Take every id as it is written, though some look alike.")
    ] = False,
    device: Annotated[str, Field(description="auto, cpu, mps, cuda or cuda:N.")] = "auto",
    settle: Annotated[
        float, Field(description="The seconds for which a folder must have stayed unchanged.")
    ] = SETTLE,
) -> Path:
    """Take new examinations from an inbox to the review. Returns the result's folder."""
    request = IntakeRequest.of(
        inbox,
        out,
        matcher=matcher,
        hidden_share=hidden_share,
        referral_size=referral_size,
        referral_polyps=referral_polyps,
        min_confidence=min_confidence,
        skip_unreadable=skip_unreadable,
        exact_ids=exact_ids,
        device=device,
        settle=settle,
    )
    report = take_in(request)
    attach("intake", [report.totals], "The inbox's folders. The parameter `out` names the result.")
    report.refuse_faults()
    return request.out

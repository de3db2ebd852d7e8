"""The `identify` flow: group each patient's boxes into polyps, and write a review page."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from flows.runtime.declarations import attach, flow
from miv.clinic.findings.referral import ReferralRule
from storage.tables.frame_table import read_detections
from storage.workspace.outputs import check_output


@flow
def identify(
    detections: Annotated[
        str | Path,
        Field(description="A table of a detector's boxes or of detections, or a folder."),
    ],
    matcher: Annotated[
        str | Path | None, Field(description="A matcher's folder. Default: the built-in matcher.")
    ] = None,
    out: Annotated[
        str | Path, Field(description="The result's folder. Your own files in it stay.")
    ] = "result",
    hidden_share: Annotated[
        float | None,
        Field(
            description="The share of polyps that wrong merges may hide. Default: the matcher's."
        ),
    ] = None,
    device: Annotated[str, Field(description="auto, cpu, mps, cuda or cuda:N.")] = "auto",
    skip_unreadable: Annotated[
        bool, Field(description="Leave out missing or damaged frames, and list them.")
    ] = False,
    min_confidence: Annotated[
        float | None, Field(description="Set aside the rows whose confidence is below this.")
    ] = None,
    referral_size: Annotated[
        float, Field(description="Refer a patient who has a polyp of this many mm or more.")
    ] = ReferralRule.size_mm,
    referral_polyps: Annotated[
        int, Field(description="Refer a patient who has this many polyps or more.")
    ] = ReferralRule.polyps,
    exact_ids: Annotated[
        bool, Field(description="Take every id as it is written, though some look alike.")
    ] = False,
) -> Path:
    """Count each patient's unique polyps. Returns the result's folder."""
    folder = check_output("result", out)
    table = read_detections(detections, exact_ids=exact_ids, min_confidence=min_confidence)
    # Imported here, so that neither an error nor `miv serve` waits for torch.
    from flows.steps.identifying import identify_into

    counts = identify_into(
        folder,
        table,
        matcher,
        hidden_share=hidden_share,
        device=device,
        skip_unreadable=skip_unreadable,
        referral=ReferralRule(referral_size, referral_polyps),
    )
    totals = {"patients": counts["patient_id"].nunique(), "polyps": int(counts["polyps"].sum())}
    attach("counts", [totals], "What the run counted. Its parameter `out` names the result.")
    return folder

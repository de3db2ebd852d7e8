"""Exporting a study's chosen model as a matcher, calibrated on out-of-fold predictions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from flows.encoders import holds_weights
from miv.counting.calibration import Calibration, operating_points, point_for
from miv.counting.examinations import (
    patients_with_several,
    rounds_for,
    score_examinations,
)
from miv.counting.grouping import ScoredExamination, counting_figures, pooled_pairs
from miv.counting.model_card import render_model_card
from miv.design import Design
from miv.head import Head
from miv.results import Results
from miv.settings import ENOUGH_PATIENTS
from storage.errors import DamagedError
from storage.fits import load_weights
from storage.matchers import write_matcher
from storage.splits import TEST
from storage.workspace import Workspace

_EXAMINATIONS = 3  # Keeps this random stream apart from the design's.


def export_matcher(
    workspace: Workspace,
    results: Results,
    embeddings: np.ndarray,
    folder: Path,
    *,
    study: str,
    encoder: Mapping[str, Any],
    fits: Mapping[int, str],
    hidden_share: float,
) -> None:
    """Write the matcher. `fits` are the chosen model's keys, by fold."""
    if not holds_weights(workspace, encoder["weights"]):
        weights = workspace.weights(encoder["weights"])
        raise DamagedError(f"{weights} is missing or damaged. Run `miv run` to restore it.")
    model, design = results.headline, results.design
    heads = {
        f: Head.from_arrays(model.head, load_weights(workspace, key)) for f, key in fits.items()
    }
    several = sum(patients_with_several(design.polyps_in(fold)) for fold in design.folds)
    borrow = several < ENOUGH_PATIENTS

    def examine(head: Head, split: int) -> list[ScoredExamination]:
        with _one_thread():
            return score_examinations(
                head,
                torch.from_numpy(embeddings),
                design.polyps_in(split),
                rounds=rounds_for(len(design.polyps)),
                borrow=borrow,
                rng=np.random.default_rng((design.seed, _EXAMINATIONS, split)),
            )

    # Each fold's head examines the patients that it did not train on.
    validation = [
        examination for fold, head in heads.items() for examination in examine(head, fold)
    ]
    points = operating_points(validation)
    threshold = point_for(points, hidden_share).threshold
    labels = np.concatenate([design.exemplars(fold).labels for fold in model.fits])
    logit = np.concatenate([fit.val_logit for fit in model.fits.values()])
    row = results.table[results.table["chosen"]].iloc[0]
    description = {
        "study": study,
        "features": model.features,
        "encoder": encoder,
        "head": asdict(model.head),
        "exemplars": asdict(design.settings),
        "verification": asdict(Calibration.fit(labels, logit)),
        "pairs": asdict(Calibration.fit(*pooled_pairs(validation))),
        "hidden_share": hidden_share,
        "warnings": [_borrowing_warning(several)] if borrow else [],
        "data": _data(design) | {"patients_with_several_polyps": several},
        "figures": {
            "validation": _defined(
                {"accuracy": row["val_accuracy"], "auc": row["val_auc"]}
                | counting_figures(validation, threshold)
            ),
            "test": _defined(
                {"accuracy": row["test_accuracy"], "auc": row["test_auc"]}
                | counting_figures(examine(heads[model.best_fold], TEST), threshold)
            ),
        },
        "operating_points": points,
    }
    test_patients = results.frames["patient_id"].iloc[design.polyps_in(TEST).rows]
    write_matcher(
        folder,
        description,
        encoder=workspace.weights(encoder["weights"]),
        head=heads[model.best_fold].to_arrays(),
        seen=results.frames.loc[~results.frames["patient_id"].isin(test_patients), "frame_hash"],
        card=render_model_card(description),
    )


@contextmanager
def _one_thread() -> Iterator[None]:
    """Examinations are small: more threads only wait for each other, for minutes on a busy host."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)


def _borrowing_warning(several: int) -> str:
    return (
        f"The matcher's threshold may be too bold. Too few of its validation patients have several "
        f"polyps ({several}, where {ENOUGH_PATIENTS} are needed), so it was set on examinations "
        "that borrow other patients' polyps, which are easier to tell apart. Review every merge."
    )


def _data(design: Design) -> dict[str, int]:
    counts = {"folds": len(design.folds)}
    for name, splits in {"validation": design.folds, "test": [TEST]}.items():
        parts = [design.polyps_in(split) for split in splits]
        counts[f"{name}_patients"] = sum(len(np.unique(part.patient)) for part in parts)
        counts[f"{name}_polyps"] = sum(map(len, parts))
    return counts


def _defined(figures: Mapping[str, float]) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(value) for name, value in figures.items()}

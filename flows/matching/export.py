"""Exporting a study's chosen model as a matcher, calibrated on out-of-fold predictions."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from features.encoder import is_traced
from flows.matching.description import Description, Figures, TrainingData
from flows.matching.model_card import render_model_card
from flows.matching.retouching import StudyEncoder, altered_rows
from miv.counting.fitting.evaluation import fit_and_test_rule
from miv.counting.fitting.examinations import Labelled
from miv.counting.fitting.study import LEARNED_POOLINGS
from miv.counting.rule import Rule
from miv.heads.interface import Head
from miv.heads.loading import load_head
from miv.results.study import Results
from miv.results.verification import out_of_fold_scaling
from miv.settings import ENOUGH_PATIENTS
from storage.files.identity import as_record
from storage.files.layout import Workspace
from storage.workspace.fits import load_weights
from storage.workspace.matchers import short_hashes, write_matcher
from storage.workspace.pretrainings import learned_frames
from storage.workspace.splits import TEST


class Chosen(NamedTuple):
    """A study's chosen model, ready to count, and what is known of it."""

    head: Head
    rule: Rule
    description: Description
    tallies: pd.DataFrame
    """Each test patient's part in the counting figures."""


def prepare_chosen(
    workspace: Workspace,
    results: Results,
    embeddings: np.ndarray,
    *,
    study: str,
    encoder: StudyEncoder,
    fits: Mapping[int, str],
    hidden_share: float,
) -> Chosen:
    """Fit and test the chosen model's rule. `fits` holds the key of its fit for each fold."""
    model, design, values = results.headline, results.design, torch.from_numpy(embeddings)
    heads = {
        fold: load_head(model.head, load_weights(workspace, key), values.device)
        for fold, key in fits.items()
    }
    altered = altered_rows(encoder, results) if model.head.pooling in LEARNED_POOLINGS else None
    rule, figures = fit_and_test_rule(
        results, heads, values, views=encoder.spec.views, altered=altered, hidden_share=hidden_share
    )
    data = TrainingData.of(design, Labelled.of(results.frames), altered)
    description = Description(
        study=study,
        features=model.features,
        encoder=encoder.spec,
        head=model.head,
        exemplars=design.settings,
        verification=out_of_fold_scaling(design, model),
        hidden_share=hidden_share,
        warnings=_warnings(data),
        data=data,
        figures=Figures(validation={**figures.validation}, test={**figures.test}),
        guard=rule.guard,
        scorings=dict(rule.scorings),
    )
    return Chosen(heads[model.best_fold], rule, description, figures.tallies)


def export_matcher(encoder: StudyEncoder, results: Results, chosen: Chosen, folder: Path) -> None:
    """Write the chosen model as a matcher."""
    workspace, record, frames = encoder.workspace, as_record(encoder.spec), results.frames
    encoder.check_weights()
    test_patients = frames["patient_id"].iloc[results.design.polyps_in(TEST).rows]
    seen = frames.loc[~frames["patient_id"].isin(test_patients), "frame_hash"]
    write_matcher(
        folder,
        chosen.description.model_dump(mode="json"),
        encoders=workspace.encoder_files(record),
        graphs=encoder.loaded.graphs if is_traced(encoder.spec.in_precision("float32")) else {},
        head=chosen.head.to_arrays(),
        site=chosen.rule.site.to_arrays(),
        seen=short_hashes([*seen, *learned_frames(workspace, record)]),
        card=render_model_card(chosen.description),
    )


def _warnings(data: TrainingData) -> list[str]:
    if not data.is_labelled:
        return [
            "The matcher was trained without polyp ids. Its threshold rests on different patients' "
            "polyps, which are easier to tell apart than one patient's, and on duplicates that "
            "were cut from one detection. So nothing has checked how many polyps it hides, or how "
            "many true revisits it finds. Review every merge."
        ]
    several = data.patients_with_several_polyps
    return [
        f"The matcher's threshold may be too low. Too few of its validation patients have several "
        f"polyps ({several}, where {ENOUGH_PATIENTS} are needed), so it was set on examinations "
        "that borrow other patients' polyps, which are easier to tell apart. Review every merge."
    ] * (several < ENOUGH_PATIENTS)

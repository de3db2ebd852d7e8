"""Exporting a study's chosen model as a matcher, with a grouper that is fitted out of fold."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from features.settings import IMPORTED, EncoderSpec
from flows.matching.description import Description, Figures, TrainingData
from flows.matching.examples import examples_of, with_mucosa, with_unflagged
from flows.matching.model_card import render_model_card
from flows.matching.parts import MatcherParts
from flows.matching.retouching import StudyEncoder, altered_rows, embed_rows
from flows.runtime.progress import tell
from miv.clinic.counting.fitting.choice import fit_grouper
from miv.clinic.counting.fitting.examples import Examples, Trial
from miv.clinic.counting.fitting.figures import examine
from miv.clinic.counting.fitting.sites import fit_site
from miv.clinic.counting.grouper import Grouper
from miv.clinic.counting.rule import Weights
from miv.clinic.counting.site import Site
from miv.clinic.counting.threads import one_thread
from miv.settings import ENOUGH_PATIENTS, CountingSettings
from miv.verification.heads.alignment import aligned
from miv.verification.heads.interface import Head
from miv.verification.heads.loading import load_head
from miv.verification.report.summary import BuiltIn
from miv.verification.results.intervals import Interval
from miv.verification.results.study import Model, Results
from miv.verification.results.tallies import Examined
from miv.verification.results.verification import out_of_fold_scaling
from miv.verification.results.wording import Measurement
from storage.errors import InputError
from storage.workspace.fits import load_weights
from storage.workspace.matchers import short_hashes, write_matcher
from storage.workspace.pretrainings import learned_frames
from storage.workspace.splits import TEST

_STREAM = 3  # Keeps these random draws apart from the design's.
_WITHOUT_IMAGES = (
    "The matcher was fitted while the cohort's images were out of reach, so it learned less than "
    "it could. Put them back and run `miv report`."
)


class Chosen(NamedTuple):
    """A study's chosen model, ready to count, and what is known of it."""

    head: Head
    grouper: Grouper
    description: Description
    tallies: pd.DataFrame
    """How it counted each examination of the test patients."""
    built_in: BuiltIn | None
    """How the built-in matcher counted the same, given its weights and the images."""


class _Fitted(NamedTuple):
    grouper: Grouper
    data: TrainingData
    validation: Measurement
    warnings: list[str]


def prepare_chosen(
    results: Results,
    embeddings: np.ndarray,
    splits: Mapping[str, int],
    *,
    study: str,
    encoder: StudyEncoder,
    fits: Mapping[int, str],
    counting: CountingSettings,
    earlier: Path | None,
) -> Chosen:
    """Fit and test the chosen model's grouper.

    fits: the key of the model's fit for each fold
    earlier: the matcher of a study with the same fits and settings. It is kept if the images are
        out of reach, since a fit without them is worse
    """
    model, design, values = results.headline, results.design, torch.from_numpy(embeddings)
    heads = {
        fold: load_head(model.head, load_weights(encoder.workspace, key), values.device)
        for fold, key in fits.items()
    }
    split, share = _splits_of(results.frames, splits), counting.hidden_share
    learned, tested = (results.frames[own] for own in (split > TEST, split == TEST))
    examples, test = (
        replace(
            examples_of(results.frames[own], values[torch.from_numpy(own)]),
            recordings=counting.recordings,
        )
        for own in (split > TEST, split == TEST)
    )
    built_in = MatcherParts(None, "cpu", hub="cached")
    start, folds = _start(examples, encoder.spec, built_in), []
    if not model.head.is_cosine:  # A cosine head's score adds nothing to the grouper's own cosines.
        start = replace(start, head=heads[model.best_fold])
        for fold, head in aligned(heads, design, values, to=model.best_fold).items():
            folds.append((np.unique(examples.patient[split[split > TEST] == fold]), head))

    def fit(examples: Examples, altered_frames: int, warnings: list[str]) -> _Fitted:
        rng, has_crops = np.random.default_rng((design.seed, _STREAM)), encoder.spec.view != "frame"
        with one_thread():
            examples = examples.guessed(start) if examples.is_guessed else examples
            done = fit_grouper(
                examples, start, has_crops=has_crops, share=share, rng=rng, heads=folds
            )
            runs = [(own.grouper, own.trials) for own in done.folds]
            counted = examine(runs, share, examples, learned["patient_id"])
        data = TrainingData.of(design, examples, altered_frames=altered_frames)
        validation = _validation(results, counted, data.validation_patients)
        return _Fitted(done.grouper, data, validation, [*_warnings(data), *warnings])

    if more := _with_retouched(examples, learned, encoder, alters=model.head.is_cosine):
        fitted = fit(*more, [])
    else:
        fitted = _kept(earlier, model, share) or fit(examples, 0, [_WITHOUT_IMAGES])

    # These draws are the test set's own, so that every model is given the same examinations.
    trials = test.trials(np.random.default_rng((design.seed, _STREAM, _STREAM)))
    with one_thread():
        counted = examine([(fitted.grouper, trials)], share, test, tested["patient_id"])
    matched = results.matching.figures(model.best_fit.test_logit)
    figures = {name: own.interval for name, own in matched.items()} | counted.figures
    description = Description(
        study=study,
        features=model.features,
        encoder=encoder.spec,
        head=model.head,
        exemplars=design.settings,
        verification=out_of_fold_scaling(design, model),
        hidden_share=share,
        warnings=fitted.warnings,
        data=fitted.data,
        figures=Figures.of(fitted.validation, Measurement(figures, counted.basis)),
        rule=fitted.grouper.rule,
    )
    rival = _test_built_in(built_in, encoder.spec, tested, test, trials, share)
    return Chosen(heads[model.best_fold], fitted.grouper, description, counted.tallies, rival)


def _with_retouched(
    examples: Examples, frames: pd.DataFrame, encoder: StudyEncoder, *, alters: bool
) -> tuple[Examples, int] | None:
    """Add what only the images can teach, and count the altered rows. None without the images."""
    if encoder.spec.model == IMPORTED:
        return examples, 0
    count = 0
    # A trained head has not seen altered frames, and guessed polyps are formed anew without them.
    if alters and not examples.is_guessed:
        rows, altered = altered_rows(encoder, frames)
        if altered is None:
            return None
        examples, count = with_unflagged(examples, rows, altered, is_false=False), len(rows)
    if encoder.spec.view == "frame" or not examples.alarms:
        return examples, count
    embed = partial(embed_rows, encoder.loaded)
    try:
        return with_mucosa(examples, frames, embed), count
    except InputError:
        return None


def _kept(matcher: Path | None, model: Model, share: float) -> _Fitted | None:
    """Return what was fitted for an earlier matcher, if that is whole and of this model."""
    if matcher is None:
        return None
    try:
        parts = MatcherParts(matcher, "cpu")
    except InputError:
        return None
    old = parts.description
    if (old.features, old.head, old.hidden_share) != (model.features, model.head, share):
        return None
    tell("The cohort's images are out of reach, so the study keeps the matcher that it has.")
    return _Fitted(parts.grouper, old.data, old.figures.measurement("validation"), old.warnings)


def _validation(results: Results, counted: Examined, patients: int) -> Measurement:
    """Return cross-validation's figures. Its folds share training data, so none has an interval."""
    matched = {
        "accuracy": Interval(results.validation_accuracy(results.headline)[0], patients=patients),
        "auc": Interval(results.validation_auc(results.headline)[0], patients=patients),
    }
    figures = {n: Interval(own.value, patients=own.patients) for n, own in counted.figures.items()}
    return Measurement(matched | figures, counted.basis)


def _splits_of(frames: pd.DataFrame, splits: Mapping[str, int]) -> np.ndarray:
    """Return each row's split, or NaN if it is neither learned from nor tested on.

    A patient with no polyp at all lends false alarms to the first fold. One whose polyps were too
    short for the study may be a test patient of another, and is left out.
    """
    patients = frames["patient_id"]
    has_polyps = (frames["polyp_id"] != "").groupby(patients).transform("any")
    return patients.map(splits).where(has_polyps | patients.isin(splits), 1).to_numpy(float)


def _start(examples: Examples, spec: EncoderSpec, built_in: MatcherParts) -> Grouper:
    """Return the built-in grouper for a study's embeddings. Its probe needs its own encoder."""
    site = Site(({},) * spec.views, torch.zeros_like(examples.embeddings[0]))
    rule = replace(built_in.grouper.rule, usual=())
    if examples.is_guessed:  # It must form detections before `fit_grouper` fits the whitenings.
        site = fit_site(examples, spec.views)
        rule = replace(rule, usual=tuple(site.distances(examples.embeddings).tolist()))
    if built_in.shares_encoder(spec):
        return Grouper(replace(site, probe=built_in.grouper.site.probe), rule)
    return Grouper(site, replace(rule, polyps=Weights(rule.polyps.plain)))


def _test_built_in(
    built_in: MatcherParts,
    spec: EncoderSpec,
    frames: pd.DataFrame,
    examples: Examples,
    trials: list[Trial],
    share: float,
) -> BuiltIn | None:
    if not built_in.shares_encoder(spec):
        rows = np.unique(np.concatenate([trial.recording.rows for trial in trials]))
        source = built_in.grouper.site.zeros(len(frames))
        try:
            source[rows] = built_in.embed(frames.iloc[rows])
        except InputError:
            return None
        trials = [trial._replace(source=source) for trial in trials]
    with one_thread():
        counted = examine([(built_in.grouper, trials)], share, examples, frames["patient_id"])
    seen = frames.loc[built_in.files.has_seen(frames["frame_hash"]), "patient_id"]
    return BuiltIn(counted.tallies, seen.nunique())


def export_matcher(encoder: StudyEncoder, results: Results, chosen: Chosen, folder: Path) -> None:
    """Write the chosen model as a matcher."""
    workspace, record, frames = encoder.workspace, asdict(encoder.spec), results.frames
    encoder.check_weights()
    test_patients = frames["patient_id"].iloc[results.design.polyps_in(TEST).rows]
    seen = frames.loc[~frames["patient_id"].isin(test_patients), "frame_hash"]
    write_matcher(
        folder,
        chosen.description.model_dump(mode="json"),
        encoders=workspace.encoder_files(record),
        head=chosen.head.to_arrays(),
        site=chosen.grouper.site.to_arrays(),
        seen=short_hashes([*seen, *learned_frames(workspace, record)]),
        card=render_model_card(chosen.description),
    )


def _warnings(data: TrainingData) -> list[str]:
    if not data.is_labelled:
        return [
            "The matcher was trained without polyp ids, so nothing has checked how many polyps it "
            "hides. Measure that with `miv evaluate` on reviewed patients, or use the built-in one."
        ]
    if (several := data.patients_with_several_polyps) >= ENOUGH_PATIENTS:
        return []
    found = {0: "None of its training patients has", 1: "Only 1 of its training patients has"}
    have = found.get(several, f"Only {several} of its training patients have")
    return [
        "The matcher's threshold may be too low, though it is no lower than the built-in one's. "
        f"{have} several polyps, and it takes {ENOUGH_PATIENTS} to learn how alike one colon's "
        "polyps can look. Add such patients."
    ]

"""Pretraining is kept only if it helps, and on generated frames it does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from features.encoder import Encoder
from features.pretraining.adapting import _sample, train_adapter
from features.pretraining.history import History
from features.pretraining.material import NO_CLIP, PretrainingFrames, partners
from features.pretraining.run import Pretraining
from features.settings import AdapterSettings, SimclrSettings
from features.weights import hash_tensors
from flows.steps.study.material import check_of, material_of
from miv.simulation.generated.cohorts import write_cohort
from storage.errors import InputError
from storage.files.identity import hash_file

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Six patients, of whom two are held out. The others' frames are one clip each."""
    manifest = write_cohort(tmp_path_factory.mktemp("gains"), polyps_per_patient=[8] * 6, side=64)
    table = pd.read_csv(manifest)
    paths, patient = manifest.parent / table["path"], pd.factorize(table["patient_id"])[0]
    return table.assign(
        path=paths.map(str), frame_hash=paths.map(hash_file), held_out=patient < 2, clip=patient
    )


def with_layers(start, layers):
    return replace(start, spec=replace(start.spec, layers=layers))


def test_an_adapter_improves_matching_and_encodes_as_it_was_checked(checkpoint, table, tmp_path):
    start, check = with_layers(checkpoint(), (2,)), check_of(table, "frame")
    settings = AdapterSettings(pictures=320, steps=60, rate=1e-2)
    history, kept = train_adapter(
        start, material_of(table, "frame"), check, settings=settings, seed=0, device=CPU
    )
    assert history.auc[history.kept_epoch] > history.auc[0] + 0.08
    save_file(kept, file := tmp_path / "adapted.safetensors")
    spec = replace(start.spec, weights=hash_tensors(kept))
    encoded = [own for own, _ in Encoder(spec, [file], CPU).encode(check.pictures)]
    found = np.mean(check.score(torch.from_numpy(np.concatenate(encoded))))
    assert found == pytest.approx(history.auc[history.kept_epoch], abs=0.01)
    with pytest.raises(InputError, match=r"adapter for other layers. Set `layers: \[2\]`"):
        Encoder(replace(spec, layers=(3,)), [file], CPU)


def test_a_harmful_rate_leaves_the_starting_weights_in_place(checkpoint, table, tmp_path):
    few = table[table["polyp_id"] < "p5"].query("clip < 3")
    settings = SimclrSettings(epochs=1, warmup_epochs=0, batch_size=10, adamw_rate=0.05)
    run = Pretraining(
        with_layers(checkpoint(), (2,)), optimiser="adamw", settings=settings, seed=0, device=CPU
    )
    frames = material_of(few, "frame")
    frames = replace(
        frames, training=frames.training[:10], held_out=frames.held_out[:4], clips=None
    )
    run.run(frames, check_of(few, "frame"), checkpoint=tmp_path / "checkpoint")
    assert run.history.auc[1] < run.history.auc[0]
    assert (run.history.kept_epoch, run.best) == (0, {})
    assert [file.name for file in tmp_path.iterdir()] == ["checkpoint"]
    (tmp_path / "checkpoint").unlink()


@pytest.mark.parametrize(
    ("epochs", "best", "kept"),
    [
        ([[0.6, 0.6, 0.6], [0.8, 0.9, 0.8], [0.8, 0.8, 0.8]], 2, 2),
        ([[0.6, 0.6, 0.6], [0.5, 0.5, 0.5]], 1, 0),
        ([[1.0, 0.7, 0.6]], 1, 0),  # Better on average, but by luck.
        ([[0.72, 0.72, 0.73], [1.0, 0.7, 0.6]], 2, 1),
    ],
)
def test_an_epoch_is_kept_only_if_it_clearly_beats_the_start(epochs, best, kept):
    history = History([0] * len(epochs), [0] * len(epochs), 0, [[0.7] * 3, *epochs])
    assert (history.best_epoch, history.kept_epoch) == (best, kept)


def test_a_positive_is_a_neighbour_in_the_same_clip_or_the_frame_itself():
    clips, places = np.array([NO_CLIP, NO_CLIP, 0, 0, 0, 1, 1]), np.arange(7).repeat(30)
    pairs = zip(places, partners(places, clips, np.random.default_rng(0)), strict=True)
    assert {(a, b) for a, b in pairs if a != b} == {(2, 3), (3, 2), (3, 4), (4, 3), (5, 6), (6, 5)}


def test_sampling_a_long_clip_pairs_no_frames_across_a_gap():
    frames = PretrainingFrames(range(400), [], np.repeat([NO_CLIP, 0, 1, 2], 100))
    rng = np.random.default_rng(0)
    taken, clips, _ = _sample(frames, 100, rng)
    own, other = np.array(taken), np.take(taken, partners(np.arange(100), clips, rng))
    assert set(other - own) == {-1, 0, 1}
    assert (own // 100 == other // 100).all()
    assert (own == other)[own < 100].all()

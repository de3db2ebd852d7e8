import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from benchmarks.faults.victims import write_tiny_encoder
from features.encoder import Encoder
from features.pretraining.material import Check, PretrainingFrames
from features.pretraining.run import Pretraining
from features.pretraining.simclr import Schedule, make_optimiser, nt_xent
from features.pretraining.views import draw_views
from features.settings import SimclrSettings, ViewSettings
from features.weights import hash_tensors
from flows.config.settings import Features
from storage.errors import InputError
from storage.files.bundles import read_bundle

CPU = torch.device("cpu")
SHORT = SimclrSettings(epochs=3, warmup_epochs=1, batch_size=4)
STILL = ViewSettings(least_area=1, rotation=0, jitter=0, grey_chance=0, blur_chance=0)


def test_nt_xent_matches_the_formula_term_by_term():
    z = np.random.default_rng(0).normal(size=(10, 4))
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    terms = [
        -math.log(
            math.exp(z[i] @ z[(i + 5) % 10] / 0.5)
            / sum(math.exp(z[i] @ z[k] / 0.5) for k in range(10) if k != i)
        )
        for i in range(10)
    ]
    with torch.autocast("cpu", torch.bfloat16):
        assert nt_xent(torch.tensor(z), 0.5).item() == pytest.approx(np.mean(terms), abs=1e-6)


def test_views_of_one_owner_are_no_negatives():
    z = torch.eye(3).repeat(2, 1)
    losses = [nt_xent(z, 1, torch.tensor(owners)).item() for owners in ([0, 1, 2], [0, 0, 0])]
    assert losses == pytest.approx([math.log(1 + 4 / math.e), 0])


@pytest.mark.parametrize(("kind", "peak"), [("lars", 0.3 * 64 / 256), ("adamw", 3e-4)])
def test_the_schedule_has_the_methods_corners(kind, peak):
    optimiser = make_optimiser(nn.Linear(2, 2), kind, SimclrSettings())
    schedule = Schedule(optimiser, SimclrSettings(), steps_per_epoch=7)
    quarter = 1e-5 + (peak - 1e-5) * (1 + math.cos(math.pi / 5)) / 2
    for epoch, rate in {
        0: 0,
        5: peak / 2,
        10: peak,
        48: quarter,
        105: (peak + 1e-5) / 2,
        200: 1e-5,
    }.items():
        schedule.move_to(7 * epoch)
        assert [group["lr"] for group in optimiser.param_groups] == pytest.approx([rate, rate])


def test_lars_gives_biases_no_decay_and_no_trust_ratio():
    layer = nn.Linear(2, 2)
    before = [parameter.detach().clone() for parameter in layer.parameters()]
    for parameter in layer.parameters():
        parameter.grad = torch.ones_like(parameter)
    make_optimiser(layer, "lars", SimclrSettings()).step()
    np.testing.assert_allclose(before[1] - layer.bias.detach(), 0.075, rtol=1e-5)
    trusted = 0.075 * 0.001 * before[0].norm() / 2
    np.testing.assert_allclose(before[0] - layer.weight.detach(), trusted, rtol=1e-2)


def views_of_copies(settings):
    image = torch.randint(60, 200, (1, 3, 32, 32), generator=torch.Generator().manual_seed(0))
    copies = image.to(torch.uint8).repeat(64, 1, 1, 1)
    return image[0] / 255, draw_views(
        copies, size=32, settings=settings, rng=np.random.default_rng(0)
    )


def test_with_all_else_off_the_views_are_the_four_flips():
    image, views = views_of_copies(STILL)
    flips = [image, image.flip(1), image.flip(2), image.flip(1, 2)]
    which = [
        [torch.allclose(view, flip, atol=1e-4) for flip in flips].index(True) for view in views
    ]
    assert set(which) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    "change",
    [
        {"least_area": 0.4},
        {"rotation": 180},
        {"jitter": 0.4, "jitter_chance": 1},
        {"blur_chance": 1},
    ],
)
def test_each_image_of_a_batch_gets_its_own_draw(change):
    _, views = views_of_copies(replace(STILL, **change))
    assert len(views.flatten(1).std(1).round(decimals=6).unique()) > 16
    assert 0 <= views.min() < views.max() <= 1


def test_some_views_are_grey():
    _, views = views_of_copies(replace(STILL, grey_chance=0.2))
    assert 4 < (views.std(1).amax((1, 2)) < 1e-3).sum() < 24


@pytest.fixture(scope="module")
def tiny(checkpoint, tmp_path_factory):
    """A very small network, for tests of the training loop."""
    settings = write_tiny_encoder(tmp_path_factory.mktemp("tiny"))
    return checkpoint(settings["model"], Path(settings["weights"]), image_size=32)


def pretraining(start, optimiser="lars", settings=SHORT):
    return Pretraining(start, optimiser=optimiser, settings=settings, seed=0, device=CPU)


@pytest.mark.parametrize("optimiser", ["lars", "adamw"])
def test_a_stopped_run_ends_where_an_unbroken_one_does(tiny, frames, tmp_path, optimiser):
    def stop(history):
        raise KeyboardInterrupt

    def score(embeddings):
        return embeddings[:, 0].tolist()

    start, clips = tiny, np.array([-1, -1, -1, 0, 0, 0, 1, 1])
    data = PretrainingFrames(frames[:8], frames[16:], clips), Check(frames[16:], score)
    unbroken, resumed = pretraining(start, optimiser), pretraining(start, optimiser)
    unbroken.run(*data, checkpoint=tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        pretraining(start, optimiser).run(*data, checkpoint=tmp_path / "stopped", on_epoch=stop)
    epochs = []
    resumed.run(
        *data, checkpoint=tmp_path / "stopped", on_epoch=lambda h: epochs.append(len(h.train_loss))
    )
    assert epochs == [2, 3]
    assert resumed.history == unbroken.history
    assert hash_tensors(resumed.best) == hash_tensors(unbroken.best)


def scripted(start, losses, settings):
    run, script = pretraining(start, settings=settings), iter(losses)
    run.held_out_loss = lambda frames: next(script)
    return run


def test_patience_ends_a_run_and_the_best_epoch_is_kept(tiny, frames, tmp_path):
    run, weights = (
        scripted(tiny, [9, 5, 4, 6, 6, 1], replace(SHORT, epochs=9, patience=2)),
        [],
    )
    run.run(
        PretrainingFrames(frames[:4], []),
        checkpoint=tmp_path / "c",
        on_epoch=lambda _: weights.append(hash_tensors(run.weights())),
    )
    assert run.history.held_out_loss == [5, 4, 6, 6]
    assert weights.index(hash_tensors(run.best)) == 1


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(tiny, frames, tmp_path):
    run = scripted(tiny, [9, 5, math.nan], SHORT)
    with pytest.raises(InputError, match=r"no longer finite in epoch 2.*epoch 1 is kept.*Lower"):
        run.run(PretrainingFrames(frames[:4], []), checkpoint=tmp_path / "c")
    assert read_bundle("pretraining", tmp_path / "c")[1]["history"]["held_out_loss"] == [5]


@pytest.mark.parametrize(
    ("family", "optimiser", "width"),
    [("vit", "adamw", 768), ("efficientnet", "lars", 2048), ("convnext", "lars", 1024)],
)
def test_the_papers_families_have_its_optimisers_and_widths(family, optimiser, width):
    features = Features.model_validate(f"{family}_simclr")
    with torch.device("meta"):
        network = timm.create_model(features.model)
    assert (features.optimiser, network.num_features) == (optimiser, width)


@pytest.mark.parametrize(
    ("family", "optimiser", "width"),
    [
        ("resnet50", "lars", 2048),
        ("vit_tiny_patch16_224", "adamw", 192),
        ("efficientnet_b0", "lars", 1280),
        ("convnext_atto", "lars", 320),
        ("transformers:facebook/dinov2-small", "adamw", 384),
    ],
)
def test_each_architecture_is_pretrained_and_then_encodes(
    checkpoint, frames, tmp_path, family, optimiser, width
):
    features, weights = Features.model_validate(f"{family}_simclr"), None
    assert features.optimiser == optimiser
    if "_" in family:  # A small member of its family, with random weights in a local file.
        weights = tmp_path / "random.safetensors"
        save_file(timm.create_model(features.model).state_dict(), weights)
    start = checkpoint(features.model, weights, image_size=32)
    run = pretraining(start, optimiser, replace(SHORT, epochs=1, warmup_epochs=0))
    run.save = lambda checkpoint: None  # It is large. Other tests resume from checkpoints.
    run.run(PretrainingFrames(frames[:4], frames[16:]), checkpoint=tmp_path / "checkpoint")
    save_file(run.best, tmp_path / "trained.safetensors")
    spec = replace(start.spec, weights=hash_tensors(run.best))
    del run

    def encode(spec, file=tmp_path / "trained.safetensors"):
        return next(Encoder(spec, [file], CPU).encode(frames[:2]))[0]

    before, after = encode(start.spec, start.file), encode(spec)
    assert before.shape == after.shape == (2, width)
    assert not np.array_equal(before, after)
    if family == "resnet50":
        projected = encode(replace(spec, projection=True))
        assert projected.shape == (2, 512)
        np.testing.assert_allclose(np.linalg.norm(projected, axis=1), 1, rtol=1e-5)
    for file in tmp_path.iterdir():  # pytest would keep them.
        file.unlink()


@pytest.mark.parametrize("model", ["resnet18.a1_in1k", "transformers:facebook/dinov2-small"])
def test_short_memory_brings_checkpointing_with_the_same_weights_or_a_refusal(checkpoint, model):
    start, settings = checkpoint(model, image_size=56), replace(SHORT, batch_size=8192)
    options = {"optimiser": "lars", "settings": settings, "seed": 0, "device": CPU}
    with pytest.raises(InputError, match=r"needs about .* Lower simclr.batch_size") as refusal:
        Pretraining(start, **options, memory=2**30)
    needed = float(re.search(r"about (\S+) GiB", str(refusal.value))[1]) + 0.1
    runs = [Pretraining(start, **options, memory=int(gib * 2**30)) for gib in (needed, 9999)]
    assert [run.is_checkpointed for run in runs] == [True, False]
    for run in runs:
        run.step(torch.rand(4, 3, 56, 56, generator=torch.Generator().manual_seed(0)))
    assert len({hash_tensors(run.weights()) for run in runs}) == 1


def test_a_run_resumes_in_another_precision(tiny, frames, tmp_path, monkeypatch):
    for epochs, precision in enumerate(["float32", "float16"], 1):
        monkeypatch.setattr("features.pretraining.run.native_precision", lambda _, p=precision: p)
        run = pretraining(tiny, settings=replace(SHORT, epochs=epochs))
        run.run(PretrainingFrames(frames[:4], frames[16:]), checkpoint=tmp_path / "c")
    assert len(run.history.train_loss) == 2

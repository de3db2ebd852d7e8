"""Encoding and SimCLR on a GPU, against the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from features.devices import choose_device
from features.encoder import Encoder
from features.pretraining.material import PretrainingFrames
from features.pretraining.run import Pretraining
from features.settings import SimclrSettings
from storage.errors import InputError

CPU = torch.device("cpu")
SHORT = SimclrSettings(epochs=2, warmup_epochs=1, batch_size=4)
LIKE_BEST = {
    "framing": "disc",
    "levelled": True,
    "upright": True,
    "turns": 5,
    "layers": (2, 3),
    "spread": True,
    "centre": True,
}


def encode(found, frames, device, **changes):
    batches = Encoder(replace(found.spec, **changes), found.files, device).encode(frames)
    return [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]


def test_auto_takes_the_card(cuda):
    assert choose_device() == cuda


@pytest.mark.parametrize(
    ("changes", "most"),
    [
        ({}, 1e-5),  # TF32 would give about 5e-4.
        (LIKE_BEST, 1e-4),  # Levelled pixels are rounded to bytes.
        ({"precision": "bfloat16"}, 2e-2),
        ({"precision": "float16"}, 3e-3),
    ],
    ids=["float32", "like best", "bfloat16", "float16"],
)
def test_embeddings_are_the_cpus(cuda, checkpoint, random_resnet, frames, changes, most):
    found, many = checkpoint(weights=random_resnet), frames * 20
    ours, colours = encode(found, many, cuda, **changes)
    expected = encode(found, frames, CPU, **changes | {"precision": "float32"})
    embeddings, expected_colours = (np.tile(array, (20, 1)) for array in expected)
    assert (np.linalg.norm(ours - embeddings, axis=1) < most * np.linalg.norm(ours, axis=1)).all()
    np.testing.assert_allclose(colours, expected_colours, atol=1e-6)


def test_pretraining_follows_the_cpu_and_resumes_there(
    cuda, checkpoint, random_resnet, frames, tmp_path
):
    start = checkpoint(weights=random_resnet)

    def history(device, name, epochs):
        settings = replace(SHORT, epochs=epochs)
        run = Pretraining(start, optimiser="lars", settings=settings, seed=0, device=device)
        run.run(PretrainingFrames(frames[:12], frames[12:]), checkpoint=tmp_path / name)
        return run.history

    ours, expected = history(cuda, "gpu", 2), history(CPU, "cpu", 2)
    np.testing.assert_allclose(ours.train_loss, expected.train_loss, atol=0.05)
    np.testing.assert_allclose(ours.held_out_loss, expected.held_out_loss, atol=0.05)
    resumed = history(CPU, "gpu", 3).train_loss
    assert (len(resumed), resumed[:2]) == (3, ours.train_loss)


def test_a_batch_that_no_card_holds_is_refused(cuda, checkpoint, random_resnet):
    start = checkpoint(weights=random_resnet, image_size=1024)
    settings = replace(SHORT, batch_size=8192)
    with pytest.raises(InputError, match=r"GiB are free. Lower simclr.batch_size"):
        Pretraining(start, optimiser="lars", settings=settings, seed=0, device=cuda)

"""`make bench-gpu`: heads, extraction and SimCLR on a host that has only torch and timm.

Weights are random and frames are generated, which changes no timing. `--smoke` runs every path at
a tiny size, on any device, and its figures mean nothing.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from benchmarks.speed.baselines import plain_fit
from benchmarks.speed.workloads import HEADS, PAPER_EXEMPLARS, interleaved, paper_folds
from features.checkpoints import Checkpoint, find_checkpoint
from features.devices import choose_device, native_precision
from features.encoder import Encoder
from features.pretraining.material import PretrainingFrames
from features.pretraining.run import Pretraining
from features.pretraining.simclr import Schedule
from features.settings import SimclrSettings
from miv.settings import TrainingSettings
from miv.verification.training.trainer import fit_heads
from storage.frames.sources import Frame


def bench_heads(device: torch.device, smoke: bool) -> None:
    embeddings, folds = paper_folds(str(device))
    heads, epochs = (HEADS[-1:], 1) if smoke else (HEADS, 10)
    training = TrainingSettings(epochs=epochs, patience=epochs)
    if smoke:
        embeddings, folds = embeddings[:, :16], folds[:2]
    settings = {"exemplars": PAPER_EXEMPLARS, "training": training}
    bfloat16 = native_precision(device) == "bfloat16"
    print(f"heads: {epochs} epochs; plain fits one fold of each head, and a stack all {len(folds)}")
    seconds = interleaved(
        1 if smoke else 3,
        plain=lambda: [plain_fit(embeddings, folds[0], head, **settings) for head in heads],
        stacked=lambda: [
            list(fit_heads(embeddings, folds, head=head, **settings, bfloat16=bfloat16))
            for head in heads
        ],
    )
    print(f"heads speedup: {len(folds) * seconds['plain'] / seconds['stacked']:.1f}")
    print(
        f"8 feature sets at {epochs} epochs a fit, on one worker: {8 * seconds['stacked']:.0f} s\n"
    )


def bench_extraction(start: Checkpoint, frames: list[Frame], device: torch.device) -> None:
    encoder, size = Encoder(start.spec, start.files, device), start.spec.image_size
    batch = len(next(encoder.encode(frames))[0])
    pixels = torch.zeros(batch, size, size, 3, dtype=torch.uint8, device=device).permute(0, 3, 1, 2)
    seconds = interleaved(
        3,
        bare=lambda: [encoder.embed(pixels) for _ in range(len(frames) // batch)],
        files=lambda: list(encoder.encode(frames)),
    )
    print(f"extraction share of the bare model's rate: {seconds['bare'] / seconds['files']:.0%}\n")


def bench_simclr(start: Checkpoint, frames: list[Frame], device: torch.device) -> None:
    settings, size = SimclrSettings(batch_size=min(64, len(frames))), start.spec.image_size
    run = Pretraining(start, optimiser="lars", settings=settings, seed=0, device=device)
    steps = len(frames) // settings.batch_size
    views = torch.rand(2 * settings.batch_size, 3, size, size, device=device)
    schedule = Schedule(run._optimiser, settings, steps)
    seconds = interleaved(
        3,
        files=lambda: run._train_epoch(PretrainingFrames(frames, []), 0, schedule),
        bare=lambda: [run.step(views) for _ in range(steps)],
    )
    print(f"SimCLR share of the bare model's rate: {seconds['bare'] / seconds['files']:.0%}")


def _write_frames(folder: Path, count: int) -> list[Frame]:
    rng = np.random.default_rng(0)
    for number in range(count):
        blobs = Image.fromarray(rng.integers(256, size=(24, 24, 3), dtype=np.uint8))
        blobs.resize((256, 256)).save(folder / f"{number}.jpg", quality=90)
    return [Frame(str(folder / f"{number}.jpg")) for number in range(count)]


def main(smoke: bool) -> None:
    device = choose_device()
    if device.type != "cuda" and not smoke:
        raise SystemExit("There is no CUDA device here. --smoke checks the code without one.")
    print(
        torch.cuda.get_device_name() if device.type == "cuda" else device, native_precision(device)
    )
    bench_heads(device, smoke)
    model, size, count = ("resnet18", 32, 8) if smoke else ("resnet50", 224, 4096)
    with tempfile.TemporaryDirectory() as name:
        weights, precision = Path(name, "random.safetensors"), native_precision(device)
        save_file(timm.create_model(model).state_dict(), weights)
        start = find_checkpoint(
            model, weights=weights, image_size=size, precision=precision, hub="cached"
        )
        frames = _write_frames(Path(name), count)
        bench_extraction(start, frames, device)
        bench_simclr(start, frames, device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true")
    main(parser.parse_args().smoke)

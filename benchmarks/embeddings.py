"""Embeddings for benchmarks that score the same frames many times, kept in their folder."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from features.encoder import Encoder
from features.pixels import Frame
from flows.config import Features
from flows.encoders import published_checkpoint
from storage.identity import fingerprint


def embedded(features: Features, paths: Sequence[str], folder: Path) -> tuple[torch.Tensor, float]:
    """Give (frame, width) in float32, as a matcher encodes, and the seconds that a frame took."""
    checkpoint = published_checkpoint(features, "float32")
    file = folder / f"{fingerprint(checkpoint.spec, list(paths))}.npz"
    if not file.exists():
        encoder = Encoder(checkpoint.spec, checkpoint.files, torch.device("cpu"))
        start = time.perf_counter()
        values = np.concatenate([batch for batch, _ in encoder.encode(list(map(Frame, paths)))])
        np.savez(file, values=values, seconds=(time.perf_counter() - start) / len(paths))
    with np.load(file) as kept:
        return torch.from_numpy(kept["values"]), float(kept["seconds"])

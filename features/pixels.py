"""Frames as batches of pixels, decoded on threads a little ahead of their use."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from storage.images import open_frame

_LEVELS = 8
_DARK = 25


class Frame(NamedTuple):
    path: str
    frame_hash: str | None = None


def decode_batches(
    batches: Iterable[Iterable[Frame]], *, size: int, interpolation: str, threads: int
) -> Iterator[Tensor]:
    """Yield (image, 3, size, size) in uint8, channels last. At most three batches are in memory.

    The whole frame is resized, with no crop, since a partial view lies at its edge.
    """
    resampling = Image.Resampling[interpolation.upper()]

    def decode(frame: Frame) -> np.ndarray:
        image = open_frame(Path(frame.path), frame_hash=frame.frame_hash)
        return np.asarray(image.resize((size, size), resampling))

    def collect(images: list[Future[np.ndarray]]) -> Tensor:
        return torch.from_numpy(np.stack([image.result() for image in images])).permute(0, 3, 1, 2)

    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[list[Future[np.ndarray]]] = deque()
        for batch in batches:
            ahead.append([pool.submit(decode, frame) for frame in batch])
            if len(ahead) > 2:
                yield collect(ahead.popleft())
        yield from map(collect, ahead)


def colour_histograms(pixels: Tensor) -> Tensor:
    """Give the shares of lit pixels in 8 × 8 × 8 RGB bins. pixels: (image, 3, y, x), in uint8."""
    sample = pixels[:, :, ::2, ::2].flatten(2)
    red, green, blue = (sample // (256 // _LEVELS)).long().unbind(1)
    counts = torch.zeros(len(pixels), _LEVELS**3, device=pixels.device)
    lit = (sample.amax(1) > _DARK).float()
    counts.scatter_add_(1, (red * _LEVELS + green) * _LEVELS + blue, lit)
    return counts / counts.sum(1, keepdim=True).clamp(min=1)

"""Decoding frames into batches with threaded prefetching, and preprocessing their pixels."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, normalize

from features.settings import EncoderSpec
from storage.frames.boxes import crop_around, fitted_box
from storage.frames.field_of_view import cropped, masked
from storage.frames.sources import Frame, FrameReader

R = TypeVar("R")
Retouch = Callable[[Frame, Image.Image], Image.Image]
"""Changes a frame's picture before anything else is done to it."""

_LEVELS = 8
_DARK = 25
_FRAMINGS = {"whole": lambda image: image, "masked": masked, "disc": cropped}
_DISC_RADIUS = 0.97
_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
# The mean and SD of Y, Cb and Cr in a typical frame of mucosa, for pixels in [0, 1].
_LEVELLED_MEAN, _LEVELLED_SD = (0.45, -0.09, 0.13), (0.17, 0.03, 0.035)


def decode_batches(
    batches: Iterable[Iterable[Frame]],
    spec: EncoderSpec,
    *,
    size: int,
    threads: int,
    retouch: Retouch | None = None,
) -> Iterator[Tensor]:
    """Yield (image, 3, size, size) in uint8, channels last. At most three batches are in memory.

    The whole field of view is resized, since a partial view lies at its edge. For a frame with a
    box, the crop around the box is resized instead.
    """
    resampling = Image.Resampling[spec.interpolation.upper()]

    def decode(load: Callable[[], Image.Image], frame: Frame) -> np.ndarray:
        image = retouch(frame, load()) if retouch else load()
        if frame.box is None:
            picture = _FRAMINGS[spec.framing](image)
        else:
            image = image if spec.framing == "whole" else masked(image)
            picture = crop_around(image, fitted_box(frame.box, image.size), context=spec.context)
        return np.asarray(picture.resize((size, size), resampling))

    def collect(images: list[Future[np.ndarray]]) -> Tensor:
        return torch.from_numpy(np.stack([image.result() for image in images])).permute(0, 3, 1, 2)

    with ThreadPoolExecutor(threads) as pool, FrameReader() as reader:
        ahead: deque[list[Future[np.ndarray]]] = deque()
        for batch in batches:
            ahead.append([pool.submit(decode, reader.loader(f), f) for f in batch])
            if len(ahead) > 2:
                yield collect(ahead.popleft())
        yield from map(collect, ahead)


def map_ahead(
    work: Callable[[Tensor], R], batches: Iterable[Tensor], *, threads: int
) -> Generator[R, None, None]:
    """Like `map`, but each batch is worked on by one of several threads, which uses one core."""
    if threads == 1:
        yield from map(work, batches)
        return
    before = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            ahead: deque[Future[R]] = deque()
            for batch in batches:
                ahead.append(pool.submit(work, batch))
                if len(ahead) > 2 * threads:
                    yield ahead.popleft().result()
            yield from (done.result() for done in ahead)
    finally:
        torch.set_num_threads(before)  # Threads that start later would inherit the pool's setting.


def as_shown(pixels: Tensor, spec: EncoderSpec) -> Tensor:
    """Return the pixels as the network sees them: disc-masked and colour-normalised, if set."""
    if spec.framing != "disc":
        return levelled(pixels, pixels.amax(1, keepdim=True) > 0) if spec.levelled else pixels
    return levelled(pixels, disc_of(pixels)) if spec.levelled else pixels * disc_of(pixels)


def disc_of(pixels: Tensor) -> Tensor:
    """Return the mask (image, 1, y, x) of the disc that fits into each picture."""
    offsets = torch.linspace(-1, 1, pixels.shape[-1], device=pixels.device)
    return (offsets.hypot(offsets[:, None]) < _DISC_RADIUS).expand(len(pixels), 1, -1, -1)


def upright(pixels: Tensor) -> Tensor:
    """Turn each disc so that its centre of brightness lies to the right of its centre.

    A picture then looks the same however the capsule has rolled. pixels: (image, 3, y, x)
    """
    offsets, grey = torch.linspace(-1, 1, pixels.shape[-1], device=pixels.device), pixels.mean(1)
    # With `@` or trigonometry, the rounding would depend on a picture's place in the batch.
    centre = (torch.stack([grey.sum(1), grey.sum(2)], dim=1) * offsets).sum(2)
    centre += 1e-6  # A flat picture needs some direction too.
    (cos, sin), zero = normalize(centre).T, pixels.new_zeros(len(pixels))
    matrices = torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(-1, 2, 3)
    grid = affine_grid(matrices, list(pixels.shape), align_corners=False)
    return grid_sample(pixels, grid, align_corners=False)


def turned(pixels: Tensor, turns: int) -> Tensor:
    """Return the batch at evenly spaced rotations, one after another: (turn × image, 3, y, x)."""
    if 4 % turns == 0:
        return torch.cat([pixels.rot90(4 // turns * turn, (2, 3)) for turn in range(turns)])
    # All turns are sampled as one tall picture.
    grid = _turning_grid(turns, pixels.shape[-1], pixels.device).expand(len(pixels), -1, -1, -1)
    tall = grid_sample(pixels, grid, align_corners=False)
    return tall.unflatten(2, (turns, -1)).movedim(2, 0).flatten(0, 1)


@cache
def _turning_grid(turns: int, size: int, device: torch.device) -> Tensor:
    angles = (2 * math.pi * turn / turns for turn in range(turns))
    matrices = [[[math.cos(a), -math.sin(a), 0], [math.sin(a), math.cos(a), 0]] for a in angles]
    grids = affine_grid(torch.tensor(matrices), [turns, 1, size, size], False)
    return grids.flatten(0, 1).to(device)


def levelled(pixels: Tensor, inside: Tensor) -> Tensor:
    """Normalise each frame to a fixed mean and SD in Y, Cb and Cr, to remove camera and lighting.

    inside: (image, 1, y, x), a mask. Pixels outside it are left out of the statistics, and set to
    black.
    """
    to_ycbcr, mean, sd = (
        torch.tensor(values, device=pixels.device)
        for values in (_YCBCR, _LEVELLED_MEAN, _LEVELLED_SD)
    )
    colours, inside = to_ycbcr / 255 @ pixels.flatten(2).float(), inside.flatten(2).float()
    share = (inside / inside.sum(2, keepdim=True).clamp(min=1)).mT
    colours -= colours @ share
    spread = (colours.square() @ share).sqrt().clamp(min=1 / 255)
    to_rgb = 255 * to_ycbcr.inverse()
    rgb = torch.baddbmm((to_rgb @ mean)[:, None], to_rgb * (sd / spread.mT), colours)
    return rgb.clamp_(0, 255).mul_(inside).round_().byte().view(pixels.shape)


def colour_histograms(pixels: Tensor) -> Tensor:
    """Return normalised 8 × 8 × 8 RGB histograms of lit pixels. pixels: (image, 3, y, x), uint8."""
    sample = pixels[:, :, ::2, ::2].flatten(2)
    red, green, blue = (sample // (256 // _LEVELS)).long().unbind(1)
    counts = torch.zeros(len(pixels), _LEVELS**3, device=pixels.device)
    lit = (sample.amax(1) > _DARK).float()
    counts.scatter_add_(1, (red * _LEVELS + green) * _LEVELS + blue, lit)
    return counts / counts.sum(1, keepdim=True).clamp(min=1)

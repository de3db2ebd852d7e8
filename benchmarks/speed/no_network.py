"""`miv` without its network, to time all the rest. It runs today's version, or the release.

Usage: python no_network.py [--answers RESULT] ARGUMENTS

A few pixel contrasts stand in for the network. They are alike for neighbouring frames and differ
between runs. With `--answers`, the embeddings of an earlier result then replace them, so that all
that follows is just as it was with the network.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from features import encoder
from flows.cli.main import main

_encode = encoder.Encoder.encode


@cache
def _projection(inputs: int, width: int) -> Tensor:
    return torch.randn(inputs, width, generator=torch.Generator().manual_seed(0))


def _contrasts(graphs: list, pixels: Tensor) -> Tensor:
    cells = avg_pool2d(pixels[:, 1:2, 21:-21, 21:-21], 5)
    signs = (cells.diff(2, dim=2)[..., 1:-1] + cells.diff(2, dim=3)[:, :, 1:-1]).sign().flatten(1)
    return signs @ _projection(signs.shape[1], graphs[-1]._model.output().shape[1])


def _in_one_array(own: encoder.Encoder, frames: Sequence, *rest: object) -> Iterator[tuple]:
    """Encode into one array. The release keeps each small batch, which fragments its heap."""
    kept, done = None, 0
    for batch, colours in _encode(own, frames, *rest):
        kept = np.empty((len(frames), batch.shape[1]), batch.dtype) if kept is None else kept
        kept[rows := slice(done, done := done + len(batch))] = batch
        yield kept[rows], colours


def _answer_from(result: Path) -> None:
    from flows.matching.cache import EmbeddingCache
    from storage.store.examinations import read_embeddings

    (case,) = (file.parent for file in result.glob("cases/*/case.json"))
    known, add = read_embeddings(case).by_picture(), EmbeddingCache.add

    def answered(cache: EmbeddingCache, pictures: list[str], _contrasts: np.ndarray) -> None:
        add(cache, pictures, np.stack([known[picture] for picture in pictures]))

    EmbeddingCache.add = answered


if __name__ == "__main__":
    if sys.argv[1] == "--answers":
        _answer_from(Path(sys.argv[2]))
        del sys.argv[1:3]
    encoder._through, encoder.Encoder.encode = _contrasts, _in_one_array
    main()

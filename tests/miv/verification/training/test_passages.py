"""The check that chooses pretraining's epoch."""

import numpy as np
import torch

from miv.verification.design.exemplars import Polyps
from miv.verification.training.passages import match_passages


def test_telling_held_out_frames_from_training_frames_earns_nothing():
    """Every patient has one passage, and the held-out ones all look the same."""
    passages, held_out = Polyps(np.arange(400), np.full(20, 20), np.arange(20)), np.arange(20) < 4
    embeddings = torch.randn(20, 20, 16, generator=torch.Generator().manual_seed(0))
    embeddings[held_out] += 3
    assert abs(np.mean(match_passages(embeddings.flatten(0, 1), passages, held_out)) - 0.5) < 0.1
    embeddings += 3 * torch.randn(20, 1, 16, generator=torch.Generator().manual_seed(1))
    assert np.mean(match_passages(embeddings.flatten(0, 1), passages, held_out)) > 0.95

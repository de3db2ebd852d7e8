"""Building a head from its settings and its saved weights."""

from collections.abc import Mapping

import numpy as np
import torch

from miv.settings import HeadSettings
from miv.verification.heads.attentive import AttentiveHead
from miv.verification.heads.cosine import CosineHead
from miv.verification.heads.interface import Head
from miv.verification.heads.paper import PaperHead
from miv.verification.heads.plugin import PluginHead
from miv.verification.heads.stack import HeadStack
from storage.plugins import PLUGIN


def load_head(
    settings: HeadSettings, arrays: Mapping[str, np.ndarray], device: torch.device
) -> Head:
    """Rebuild the head whose `to_arrays` gave these arrays."""
    if settings.pooling.startswith(PLUGIN):
        return PluginHead.from_arrays(settings.pooling, arrays, device)
    if settings.pooling == "attentive":
        return AttentiveHead.from_arrays(arrays, device)
    if settings.is_cosine:
        return CosineHead.from_arrays(arrays, device)
    return PaperHead(HeadStack.join([HeadStack.from_arrays(settings, arrays)], device))

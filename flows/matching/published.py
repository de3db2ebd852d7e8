"""The built-in matcher's folder, and its encoder, whose weights come from the Hugging Face Hub."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import torch

from features.encoder import Encoder
from features.settings import TRANSFORMERS, EncoderSpec
from features.weights import Hub, pinned_weights
from storage.errors import InputError
from storage.files.bundles import read_bundle, write_bundle
from storage.files.identity import fingerprint

BUILT_IN = Path(__file__).with_name("built_in")


def published_weights(spec: EncoderSpec, revision: str, hub: Hub = "if missing") -> Path:
    """Return the weights of a model on the Hub, at this revision."""
    return pinned_weights(spec.model.removeprefix(TRANSFORMERS), revision, hub)


def published_encoder(spec: EncoderSpec, weights: Path, device: torch.device) -> Encoder:
    """Load an encoder. Its graphs for a CPU take seconds to trace, so they are kept in a cache."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    name = fingerprint(spec.in_precision("float32"), version("polyp-miv"), version("openvino"))
    cache, graphs = Path(HF_ASSETS_CACHE, "polyp-miv", f"{name}.safetensors"), {}
    with suppress(InputError, OSError):
        graphs = read_bundle("graphs", cache)[0]
    encoder = Encoder(spec, [weights], device, graphs=graphs)
    if encoder.graphs and not graphs:
        with suppress(OSError):  # With no cache, it only starts more slowly.
            write_bundle("graphs", cache, encoder.graphs, {})
    return encoder

"""Finding a model's weights and its preprocessing: in a local file, or on the Hugging Face Hub."""

from dataclasses import dataclass
from pathlib import Path

from features.libraries.choice import library_of
from features.libraries.timm_models import configuration
from features.settings import TIMM_HUB, TRANSFORMERS, EncoderSpec, Precision
from features.weights import Hub, hash_weights
from storage.plugins import PLUGIN, find_plugin


@dataclass(frozen=True)
class Checkpoint:
    """An encoder's specification and its weights files."""

    spec: EncoderSpec
    file: Path
    joined: tuple[Path, ...] = ()
    """The weights files of the networks in `spec.joined`."""

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.file, *self.joined)


def check_model(model: str) -> None:
    """Raise if the model is unknown. It works offline, and so skips models on the Hub."""
    if model.startswith(PLUGIN):
        find_plugin("encoder", model)
    elif not model.startswith((TRANSFORMERS, TIMM_HUB)):
        configuration(model)


def find_checkpoint(
    model: str, *, weights: Path | None, image_size: int, precision: Precision, hub: Hub
) -> Checkpoint:
    """Locate a model's weights and build its specification. Never falls back to other weights."""
    library = library_of(model)
    described, file = library.describe(model, hub), weights or library.weights_file(model, hub)
    spec = EncoderSpec(model, hash_weights(file), image_size, precision=precision, **described)
    return Checkpoint(spec, file)

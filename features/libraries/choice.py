"""Choosing the library that a model's name belongs to."""

from types import ModuleType

from features.libraries import plugin_models, timm_models, transformers_models
from features.settings import TRANSFORMERS
from storage.plugins import PLUGIN


def library_of(model: str) -> ModuleType:
    if model.startswith(PLUGIN):
        return plugin_models
    return transformers_models if model.startswith(TRANSFORMERS) else timm_models

"""Fitting a SimCLR batch into memory. NT-Xent needs the whole batch, so it cannot be split.

With activation checkpointing, each block's activations are computed again in the backward pass,
instead of being kept. That takes about a third longer, and gives the same weights.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from features.libraries.transformers_models import HubBackbone
from storage.errors import InputError

_COPIES_OF_WEIGHTS = 4  # Gradients, the optimiser's two averages, and the best epoch's weights.
_WORKING_SHARE = 0.2  # Of all activations: what the backward pass holds for one block.


def fit_in_memory(
    network: nn.Module, forward: Callable[[int], Tensor], views: int, free: int
) -> bool:
    """Switch checkpointing on if a step needs it, and return whether it does.

    `forward` gives the loss for that many blank views. Raises if `free` bytes are too few even so.
    """
    weights = _COPIES_OF_WEIGHTS * sum(p.nbytes for p in network.parameters())
    plain = views * _kept_per_view(network, forward)
    if weights + (1 + _WORKING_SHARE) * plain <= free:
        return False
    _switch_on(network)
    needed = weights + views * _kept_per_view(network, forward) + _WORKING_SHARE * plain
    if needed > free:
        raise too_large(
            f"needs about {needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB are free"
        )
    return True


def too_large(why: str) -> InputError:
    return InputError(
        f"A batch of SimCLR {why}. Lower simclr.batch_size or the feature set's image_size."
    )


@contextmanager
def keeping_statistics(network: nn.Module) -> Iterator[None]:
    """Undo what the block does to batch norm's running statistics."""
    before = [buffer.clone() for buffer in network.buffers()]
    yield
    for buffer, value in zip(network.buffers(), before, strict=True):
        buffer.copy_(value)


def _switch_on(network: nn.Module) -> None:
    module: Any
    for module in network.children():
        if hasattr(module, "set_grad_checkpointing"):
            with suppress(AssertionError):  # timm's way of saying that this model cannot.
                module.set_grad_checkpointing(True)
        elif isinstance(module, HubBackbone) and module.model.supports_gradient_checkpointing:
            # transformers has renamed this method.
            names = ("activation_checkpointing_enable", "gradient_checkpointing_enable")
            next(getattr(module.model, name) for name in names if hasattr(module.model, name))()


def _kept_per_view(network: nn.Module, forward: Callable[[int], Tensor]) -> float:
    """Measure the bytes that a forward pass keeps for the backward pass, apart from weights."""

    def kept(views: int) -> int:
        storages = {}

        def note(tensor: Tensor) -> None:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        with keeping_statistics(network), torch.autograd.graph.saved_tensors_hooks(note, Tensor):
            forward(views)
        return sum(storage.nbytes() for storage in storages.values())

    return (kept(4) - kept(2)) / 2

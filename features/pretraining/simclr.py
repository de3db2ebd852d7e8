"""SimCLR's loss, optimiser and learning rate schedule (Chen et al., 2020)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from features.settings import Optimiser, SimclrSettings


def nt_xent(views: Tensor, temperature: float, owners: Tensor | None = None) -> Tensor:
    """Return the NT-Xent contrastive loss, computed in float32.

    It is the mean over i of -log(exp(z_i · z_j / τ) / Σ_{k ≠ i} exp(z_i · z_k / τ)), where j is the
    other view of i's image.

    views: (2 × image, channel), of unit length: every image's first view, then every second view.
    owners: (image,). If given, views with the same owner do not serve as each other's negatives.
    """
    with torch.autocast(views.device.type, enabled=False):
        similarity = views.float() @ views.float().T / temperature
        place = torch.arange(len(views), device=views.device)
        positive, own = place.roll(len(views) // 2), place if owners is None else owners.repeat(2)
        left_out = (own == own[:, None]) & (place != positive[:, None])
        return cross_entropy(similarity.masked_fill(left_out, -math.inf), positive)


def make_optimiser(
    network: nn.Module, kind: Optimiser, settings: SimclrSettings
) -> torch.optim.Optimizer:
    """Build LARS or AdamW.

    Biases and norms get no weight decay, and timm's LARS then also skips their trust ratio.
    """
    from timm.optim import Lars, param_groups_weight_decay

    if kind == "adamw":
        groups = param_groups_weight_decay(network, settings.adamw_decay)
        return torch.optim.AdamW(groups, lr=settings.adamw_rate)
    groups = param_groups_weight_decay(network, settings.lars_decay)
    rate = settings.lars_rate * settings.batch_size / 256
    return Lars(groups, lr=rate, momentum=settings.lars_momentum)


class Schedule:
    """A per-step learning rate schedule: linear warm-up from zero, then cosine decay."""

    def __init__(
        self, optimiser: torch.optim.Optimizer, settings: SimclrSettings, steps_per_epoch: int
    ) -> None:
        from timm.scheduler import CosineLRScheduler

        self._cosine = CosineLRScheduler(
            optimiser,
            t_initial=max(settings.epochs - settings.warmup_epochs, 1) * steps_per_epoch,
            lr_min=settings.final_rate,
            warmup_t=settings.warmup_epochs * steps_per_epoch,
            warmup_lr_init=0,
            warmup_prefix=True,
            t_in_epochs=False,
        )

    def move_to(self, step: int) -> None:
        """Set the learning rate for this step, counted from the start of the run."""
        self._cosine.step_update(step)

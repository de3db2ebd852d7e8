"""Which device to compute on, and in which precision."""

import errno
import itertools
import os
import socket
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

from features.settings import Precision
from storage.errors import InputError


def choose_device(
    wanted: str = "auto", warn: Callable[[str], None] = lambda _: None
) -> torch.device:
    """Return the requested device; `auto` is CUDA, else MPS, else the CPU.

    If a card is there but cannot be used, `auto` says why through `warn`, and takes the CPU.
    """
    present = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    present = ["cuda", *present] if present else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if wanted != "auto" and wanted not in present:
        raise InputError(f"There is no device {wanted!r} here. Choose auto, {', '.join(present)}.")
    device = torch.device(present[0] if wanted == "auto" else wanted)
    if device.type != "cuda" or not (cause := _why_unusable(device)):
        return device
    fault = f"The GPU cannot be used by torch {torch.__version__} ({cause})."
    if wanted != "auto":
        raise InputError(f"{fault} Install a torch that suits it, or choose the device cpu.")
    warn(f"{fault} The CPU is used instead.")
    return torch.device("cpu")


def worker_device(wanted: str, warn: Callable[[str], None] = lambda _: None) -> torch.device:
    """Like `choose_device`, but of several CUDA cards take the one with the fewest workers."""
    if wanted not in ("auto", "cuda") or torch.cuda.device_count() < 2:
        return choose_device(wanted, warn)
    card, _ = _claim_card()
    device = choose_device(f"cuda:{card}")
    torch.cuda.set_device(device)
    return device


@cache
def _claim_card() -> tuple[int, socket.socket]:
    """Take the first free place on any card, for as long as this process lives.

    A place is an abstract socket's name, which Linux gives to one process of a machine at a time.
    """
    count, claim = torch.cuda.device_count(), socket.socket(socket.AF_UNIX)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, range(count)))
    for turn in itertools.count():
        place, card = divmod(turn, count)
        try:
            claim.bind(f"\0polyp-miv-gpu-{names[card].strip()}-{place}")
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    return card, claim


def _why_unusable(device: torch.device) -> str | None:
    """Run one kernel. A card is counted even if its driver is too old, or torch lacks its code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except (AssertionError, RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def native_precision(device: torch.device) -> Precision:
    """Return the fastest precision that the device supports natively. Emulation is far slower."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16"
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bfloat16"
    return "float32"


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Return an autocast context for this precision, which is disabled for float32."""
    reduced = precision != "float32"
    return torch.autocast(device.type, getattr(torch, precision) if reduced else None, reduced)


@contextmanager
def exact_float32(device: torch.device, precision: Precision) -> Iterator[None]:
    """Keep float32 exact. CUDA's convolutions would round to TF32.

    torch's older switch, `allow_tf32`, raises once any code in the process has used this one.
    """
    if device.type != "cuda" or precision != "float32":
        yield
        return
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def supported(precision: Precision, device: torch.device) -> Precision:
    """Return this precision if it is the device's native one, and otherwise float32."""
    return precision if precision == native_precision(device) else "float32"

"""Seamless random texture tiles, and functions to sample and resize them."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import fft

Field = NDArray[np.floating]  # Single precision throughout, for speed.

_SIDE = 256  # A power of two, so that a bit mask wraps an index.
_ACROSS = fft.rfftfreq(_SIDE, 1 / _SIDE)[None, :]
_DOWN = fft.fftfreq(_SIDE, 1 / _SIDE)[:, None]


def clouds(rng: np.random.Generator, *, cycles: float, roughness: float = 0.0) -> Field:
    """Return standardised cloud noise, with about `cycles` per tile. `roughness` is in [0, 1]."""
    frequency = np.hypot(_ACROSS, _DOWN) / cycles
    return _noise(rng, (1 + frequency**2) ** (1.2 * roughness - 2))


def ripples(rng: np.random.Generator, *, cycles: float, stretch: float = 1.0) -> Field:
    """Return standardised band-pass noise: a maze pattern that `stretch` elongates into stripes."""
    frequency = np.hypot(_ACROSS, _DOWN * stretch) / cycles
    return _noise(rng, np.exp(-(((frequency - 1) / 0.25) ** 2)))


def vessels(rng: np.random.Generator, *, cycles: float) -> Field:
    """Return winding lines in [0, 1], thick and thin, that taper and break off."""
    tile = np.zeros((_SIDE, _SIDE), np.float32)
    for scale, width, strength in ((1.0, 1.1, 1.0), (2.2, 0.7, 0.6)):
        course = clouds(rng, cycles=cycles * scale)
        slope = np.hypot(*np.gradient(course))
        line = np.exp(-((course / (width * slope + 1e-4)) ** 2))
        tile = np.maximum(tile, strength * line * ramp(clouds(rng, cycles=cycles * 2), -0.6, 1.2))
    return tile


def sample(tile: Field, x: Field, y: Field) -> Field:
    """Interpolate a tile bilinearly at coordinates measured in tile widths."""
    x, y = x * _SIDE, y * _SIDE
    left, top = np.floor(x), np.floor(y)
    across, down = x - left, y - top
    row, column = top.astype(np.int32) & (_SIDE - 1), left.astype(np.int32) & (_SIDE - 1)
    index = (row * (_SIDE + 1) + column).astype(np.intp)
    flat = np.pad(tile, (0, 1), mode="wrap").ravel()
    upper, lower = flat.take(index), flat[_SIDE + 1 :].take(index)
    upper += across * (flat[1:].take(index) - upper)
    lower += across * (flat[_SIDE + 2 :].take(index) - lower)
    return upper + down * (lower - upper)


def shuffle(tile: Field, rng: np.random.Generator, *, side: int) -> Field:
    """Return a tile, shifted and turned at random, as a square of `side` pixels."""
    shifted = np.roll(np.rot90(tile, int(rng.integers(4))), rng.integers(_SIDE, size=2), (0, 1))
    return resize(shifted, side=side)


def resize(field: Field, *, side: int) -> Field:
    """Return a square field at another resolution."""
    return np.array(Image.fromarray(field).resize((side, side), Image.Resampling.BILINEAR))


def ramp(field: Field, low: float, high: float) -> Field:
    """Apply a smoothstep that rises from 0 at `low` to 1 at `high`."""
    rise = np.clip((field - low) / (high - low), 0, 1)
    return rise * rise * (3 - 2 * rise)


def _noise(rng: np.random.Generator, spectrum: NDArray[np.float64]) -> Field:
    real, imaginary = rng.standard_normal((2, *spectrum.shape), dtype=np.float32)
    tile = fft.irfft2((real + 1j * imaginary) * spectrum.astype(np.float32))
    return (tile - tile.mean()) / tile.std()

"""Rendering one synthetic frame: the colon wall, the polyp, the light, debris and the lens.

Tissue is drawn without colour, as `shade` (reflected light) and `blood` (redness). The patient's
colours are applied last, so they are the same for every polyp.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageFilter

from miv.simulation.generated.anatomy import Patient, PolypShape
from miv.simulation.generated.passages import View
from miv.simulation.generated.textures import Field, ramp, resize, sample, shuffle

_LEVELS = 1024
_ABSORPTION = (0.16, 0.5, 0.48)  # Per RGB channel. Blood absorbs little red.
_FALLOFF = (0.8, 1.2, 1.5)  # Light that reaches a shadow has crossed tissue, and is redder.


@dataclass(frozen=True)
class _Tissue:
    shade: Field
    blood: Field


def draw_frame(
    patient: Patient, polyp: PolypShape, view: View, *, rng: np.random.Generator, side: int
) -> Image.Image:
    """Draw a polyp in one view. `rng` decides the folds, the light and the debris."""
    x, y, _ = _lens(side)
    # The polyp grows on the wall, so the lumen lies to one side of it.
    bearing = math.atan2(-view.y, -view.x) + rng.uniform(-0.7, 0.7)
    reach = rng.uniform(0.75, 1.0)
    lumen = view.x + reach * math.cos(bearing), view.y + reach * math.sin(bearing)
    tissue = _draw_wall(patient, lumen, rng, side=side)
    _add_polyp(tissue, patient, polyp, view, x, y, bearing=bearing)
    return _photograph(tissue, patient, rng)


def draw_mucosa(patient: Patient, *, rng: np.random.Generator, side: int) -> Image.Image:
    """Draw a frame with no polyp."""
    across, down = rng.uniform(-0.5, 0.5, 2).tolist()
    return _photograph(_draw_wall(patient, (across, down), rng, side=side), patient, rng)


def obscured(image: Image.Image, patient: Patient, rng: np.random.Generator) -> Image.Image:
    """Make a poor view of a frame: out of focus, and behind a cloud of the patient's fluid."""
    side = image.width
    blurred = image.filter(ImageFilter.GaussianBlur(side * rng.uniform(0.004, 0.016)))
    colour = np.asarray(blurred, np.float32).transpose(2, 0, 1) / 255
    cloud = rng.uniform(0.3, 0.8) * ramp(shuffle(patient.blotches, rng, side=side), -1.5, 1.0)
    return _develop(colour + cloud * (patient.fluid[:, None, None] - colour), _lens(side)[2], rng)


def polyp_corners(polyp: PolypShape, view: View, *, side: int) -> tuple[int, int, int, int]:
    """Return x_min, y_min, x_max and y_max of the part of a polyp that is in view, in pixels."""
    x, y, aperture = _lens(side)
    size = polyp.radius * view.zoom
    u, v = _polyp_axes(polyp, view, (x - view.x) / size, (y - view.y) / size)
    rows, columns = np.nonzero((_dome(polyp, u, v) > 0) & (aperture > 0))
    return int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1


def _photograph(tissue: _Tissue, patient: Patient, rng: np.random.Generator) -> Image.Image:
    x, y, aperture = _lens(len(tissue.shade))
    shade = _expose(tissue.shade * _lamp(x, y, rng), aperture, rng)
    colour = _colour(patient, shade, tissue.blood)
    _add_debris(colour, patient, shade, rng)
    for _ in range(rng.poisson(1.0)):
        _add_bubble(colour, x, y, rng)
    return _develop(colour, aperture, rng)


@cache
def _lens(side: int) -> tuple[Field, Field, Field]:
    """Return x: (1, side) and y: (side, 1) in [-1, 1], and the aperture: (side, side)."""
    axis = (np.arange(side, dtype=np.float32) + 0.5) * (2 / side) - 1
    x, y = axis[None, :], axis[:, None]
    return x, y, ramp(_length(x, y), 0.99, 0.99 - 3 / side)


def _draw_wall(
    patient: Patient, lumen: tuple[float, float], rng: np.random.Generator, *, side: int
) -> _Tissue:
    """Draw a new random wall for each frame, so that the background cannot identify a polyp."""
    # Folds are smooth, so a quarter of the pixels is enough.
    x, y, _ = _lens(side // 2)
    shade = resize(_folds(patient, x - lumen[0], y - lumen[1], rng), side=side)
    return _Tissue(shade=shade, blood=0.7 * shuffle(patient.vessels, rng, side=side))


def _folds(patient: Patient, x: Field, y: Field, rng: np.random.Generator) -> Field:
    """Return the shade of a folded tube that recedes to the origin."""
    shift, twist, phase = rng.uniform(0, 10, 3).tolist()
    around = np.arctan2(y, x)
    blotches = shuffle(patient.blotches, rng, side=x.size)
    # Three bands of muscle pull the colon's folds into rounded triangles.
    radius = _length(x, y) * (1 + 0.07 * np.sin(3 * around + twist) + 0.035 * blotches)
    folds = rng.uniform(1.7, 2.6) * np.log(radius + 0.12) + phase + 0.16 * np.sin(around + shift)
    fold = np.floor(folds)
    crest = ramp(folds - fold, 0.0, 0.14) * ramp(folds - fold, 1.0, 0.1)
    relief = 0.28 + 0.2 * np.sin(2 * around + 2.4 * fold + shift)
    return (0.03 + ramp(radius, -0.05, 1.25)) * (0.6 + relief * crest)


def _add_polyp(
    tissue: _Tissue,
    patient: Patient,
    polyp: PolypShape,
    view: View,
    x: Field,
    y: Field,
    *,
    bearing: float,
) -> None:
    """Draw the polyp onto `tissue`. `bearing` is the direction from the polyp to the lumen."""
    size = polyp.radius * view.zoom
    box = _box(x, y, view.x, view.y, 1.55 * size)
    x, y = (x[:, box[1]] - view.x) / size, (y[box[0]] - view.y) / size
    u, v = _polyp_axes(polyp, view, x, y)
    dome = _dome(polyp, u, v)
    height = np.sqrt(np.maximum(dome, 0))
    bulge = 0.34 / (1 + 0.45 * height)
    pits = sample(polyp.pits, u * bulge + 0.1 * view.tilt + 0.5 * view.opposite, v * bulge)
    # The head overhangs the lumen with a sharp edge, while the base runs into the wall.
    head = ramp(x * math.cos(bearing) + y * math.sin(bearing), -1.1, 0.2)
    cover = ramp((dome + 0.02 * pits * (1 - head)) / (0.5 - 0.42 * head), -0.1, 1.0)
    shade, blood = tissue.shade[box], tissue.blood[box]
    shade *= 1 - (0.12 + 0.36 * head) * ramp(dome, -1.1, 0.3) * ramp(_length(x, y), 1.55, 1.0)
    shade += cover * (
        (0.46 - 0.2 * head + (0.66 + 0.2 * head) * height) * (1 - 0.02 * pits) - shade
    )
    blood += cover * (0.06 + 0.125 * pits * (0.5 + 0.6 * height) - blood)


def _polyp_axes(polyp: PolypShape, view: View, x: Field, y: Field) -> tuple[Field, Field]:
    """Turn offsets from the polyp's centre, in its radii, into the coordinates of its lobes."""
    u, v = _turn(x, y, view.roll)
    # From behind, the outline is mirrored and another part of the surface shows.
    u = u * ((-1 if view.opposite else 1) / polyp.elongation / math.cos(view.tilt))
    return u, v * polyp.elongation**0.5


def _dome(polyp: PolypShape, u: Field, v: Field) -> Field:
    """Return the squared height of the lobes, negative outside, with soft creases between."""
    sharpness = 12
    total = np.full_like(u, 1e-20)
    for lobe in polyp.lobes:
        dome = lobe.radius - ((u - lobe.x) ** 2 + (v - lobe.y) ** 2) / lobe.radius
        total += np.exp(sharpness * np.maximum(dome, -4))
    return np.log(total) / sharpness


def _lamp(x: Field, y: Field, rng: np.random.Generator) -> Field:
    across, down = rng.uniform(-0.3, 0.3, 2).tolist()
    return 1 / (1 + 0.4 * ((x - across) ** 2 + (y - down) ** 2))


def _expose(shade: Field, aperture: Field, rng: np.random.Generator) -> Field:
    """Histogram-match to a random tone curve, so that polyp size does not affect brightness."""
    level = np.clip(shade * (_LEVELS / 1.4), 0, _LEVELS - 1).astype(np.intp)
    counts = np.bincount(level[aperture > 0], minlength=_LEVELS)
    rank = (np.cumsum(counts) - counts / 2) / counts.sum()
    lumen, middle = rng.uniform(0.06, 0.2), rng.uniform(0.6, 0.74)
    curve = np.interp(rank, [0, lumen, 0.5, 1], [0.11, 0.36, middle, 1]) * rng.uniform(0.92, 1.08)
    return curve.astype(np.float32).take(level)


def _colour(patient: Patient, shade: Field, blood: Field) -> Field:
    """Return the lit tissue: (channel, side, side)."""
    light = np.log(shade)
    colour = np.empty((3, *shade.shape), np.float32)
    for channel, falloff, absorption in zip(colour, _FALLOFF, _ABSORPTION, strict=True):
        np.exp(falloff * light - absorption * blood, out=channel)
    colour *= patient.mucosa[:, None, None]
    return colour


def _add_debris(colour: Field, patient: Patient, shade: Field, rng: np.random.Generator) -> None:
    """Pool fluid in the dark parts, and float flecks over everything."""
    debris = shuffle(patient.debris, rng, side=len(shade))
    threshold = rng.uniform(0.3, 1.6)
    flecks = ramp(debris - 2.2 * (shade - 0.35), threshold, threshold + 1.3)
    cover = np.maximum(0.8 * flecks, rng.uniform(0.3, 0.8) * ramp(shade, 0.5, 0.1))
    light = cover * (shade * (0.9 + 0.05 * debris) + 0.2 * flecks)
    colour *= 1 - cover
    for channel, tint in zip(colour, patient.fluid, strict=True):
        channel += tint * light


def _add_bubble(colour: Field, x: Field, y: Field, rng: np.random.Generator) -> None:
    across, down = rng.uniform(-0.8, 0.8, 2).tolist()
    size = rng.uniform(0.02, 0.07)
    rows, columns = _box(x, y, across, down, 1.4 * size)
    u, v = (x[:, columns] - across) / size, (y[rows] - down) / size
    rim = np.exp(-(((_length(u, v) - 1) / 0.16) ** 2))
    glint = np.exp(-((_length(u + 0.4 * across, v + 0.4 * down) / 0.2) ** 2))
    colour[:, rows, columns] *= 1 + rim * (0.1 + 0.14 * u)
    colour[:, rows, columns] += 0.6 * glint


def _develop(colour: Field, aperture: Field, rng: np.random.Generator) -> Image.Image:
    """Add the sensor's noise, and cut out the field of view."""
    colour += 0.02 * (rng.random(aperture.shape, dtype=np.float32) - 0.5)
    np.clip(colour, 0, 1, out=colour)
    colour *= 255 * aperture
    return Image.merge("RGB", [Image.fromarray(channel) for channel in colour.astype(np.uint8)])


def _box(x: Field, y: Field, across: float, down: float, reach: float) -> tuple[slice, slice]:
    """Return the rows and the columns within `reach` of a point."""
    rows = np.searchsorted(y[:, 0], [down - reach, down + reach])
    columns = np.searchsorted(x[0], [across - reach, across + reach])
    return slice(*rows), slice(*columns)


def _turn(x: Field, y: Field, angle: float) -> tuple[Field, Field]:
    cos, sin = math.cos(angle), math.sin(angle)
    return cos * x + sin * y, cos * y - sin * x


def _length(x: Field, y: Field) -> Field:
    return np.sqrt(x * x + y * y)

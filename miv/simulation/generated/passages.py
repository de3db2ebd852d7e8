"""How the capsule moves past a polyp: a view for each of five roles, or for each video frame."""

import math
from dataclasses import dataclass

import numpy as np

# First partial, first full, best full, last full, last partial.
_OFFSETS = (-0.76, -0.26, 0.0, 0.26, 0.76)
_ZOOMS = (1.4, 1.0, 1.2, 1.05, 1.4)  # At the edge of the view, a polyp is brushing past the lens.
ROLES = len(_OFFSETS)
_SHORTEST_RUN, _LONGEST_RUN = 5, 10
_JERK_CHANCE = 0.15


@dataclass(frozen=True)
class View:
    """Where a polyp lies in one frame. The field of view is the unit disc."""

    x: float
    y: float
    zoom: float
    roll: float
    tilt: float  # Radians by which the polyp is turned away from the camera.
    opposite: bool  # Seen by the camera at the capsule's other end.


def plan_passage(rng: np.random.Generator, *, turn_chance: float) -> list[View]:
    """Return the views of one passage, in the order of the roles.

    With `turn_chance`, the other camera takes over for the last one or two frames. A chance
    of 0 keeps the whole passage with the first camera.
    """
    heading, roll = rng.uniform(0, math.tau, 2).tolist()
    turn = int(rng.integers(ROLES - 2, ROLES)) if rng.random() < turn_chance else ROLES
    views = []
    for role, (offset, zoom) in enumerate(zip(_OFFSETS, _ZOOMS, strict=True)):
        heading += rng.normal(0, 0.35)
        roll += rng.normal(0, 0.45)
        views.append(
            View(
                x=offset * math.cos(heading) + rng.uniform(-0.05, 0.05),
                y=offset * math.sin(heading) + rng.uniform(-0.05, 0.05),
                zoom=zoom * rng.uniform(0.9, 1.1),
                roll=roll,
                tilt=0.4 * offset + rng.normal(0, 0.1),
                opposite=role >= turn,
            )
        )
    return views


def plan_run(rng: np.random.Generator, *, opposite: bool) -> list[View]:
    """Return the views of five to ten consecutive frames, in which one camera passes a polyp.

    The polyp drifts outwards and grows as the capsule nears it. The capsule rolls steadily, and
    now and then jerks. The opposite camera looks backwards, so it sees the polyp recede.
    """
    count = int(rng.integers(_SHORTEST_RUN, _LONGEST_RUN + 1))
    heading, roll = rng.uniform(0, math.tau, 2).tolist()
    spin, nearness = rng.normal(0, 0.12), rng.uniform(0.85, 1.15)
    views = []
    for progress in np.linspace(0, 1, count).tolist():
        jerk = rng.random() < _JERK_CHANCE
        roll += spin + rng.normal(0, 0.6 if jerk else 0.05)
        offset = 0.12 + 0.42 * progress + rng.uniform(-1, 1) * (0.15 if jerk else 0.02)
        views.append(
            View(
                x=offset * math.cos(heading + roll),
                y=offset * math.sin(heading + roll),
                zoom=nearness * (0.7 + 0.35 * progress),
                roll=roll,
                tilt=0.4 * offset + rng.normal(0, 0.03),
                opposite=opposite,
            )
        )
    return views[::-1] if opposite else views

"""Writing synthetic data: a labelled cohort to train on, and new patients' detections to group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from miv.simulation.generated.anatomy import Patient, PolypShape, grow_patient, grow_polyp
from miv.simulation.generated.drawing import draw_frame, obscured
from miv.simulation.generated.passages import ROLES, View, plan_passage
from miv.simulation.generated.writing import (
    Row,
    Stream,
    check_request,
    patient_rng,
    prepare_table,
    write_table,
)

_TURN_CHANCE = 0.3
_BEST_ROLE = 3
_JPEG_QUALITY = 90
_SEGMENTS = ("caecum", "ascending", "transverse", "descending", "sigmoid", "rectum")
_SEGMENT_SECONDS = 30 * 60


@dataclass(frozen=True)
class _Detection:
    polyp_id: str
    polyp: PolypShape
    views: list[View]
    segment: str
    second: int  # The first frame's time, in seconds since the capsule was swallowed.


def write_cohort(
    folder: Path,
    *,
    polyps_per_patient: Sequence[int],
    seed: int = 0,
    side: int = 256,
    poor_share: float = 0.0,
) -> Path:
    """Write five frames of each polyp and `manifest.csv`, and return the manifest's path.

    `poor_share` of the frames are blurred and seen through turbid fluid, but never the best view.
    """
    check_request(polyps_per_patient, seed=seed, side=side)
    manifest = prepare_table(folder / "manifest.csv")
    rows: list[Row] = []
    for number, polyps in enumerate(polyps_per_patient, start=1):
        rng = patient_rng(seed, Stream.COHORT, number)
        patient_id = f"synthetic-{number:03d}"
        for polyp, frame, image in _draw_passages(polyps, rng, side=side, poor_share=poor_share):
            ids = patient_id, f"p{polyp}", frame
            rows.append((*ids, _save(image, folder, *ids)))
    return write_table(manifest, ("patient_id", "polyp_id", "frame", "path"), rows)


def write_unlabelled(
    folder: Path,
    *,
    polyps_per_patient: Sequence[int],
    seed: int = 0,
    side: int = 256,
    poor_share: float = 0.0,
) -> Path:
    """Write a folder of frames for each of some patients who are in no cohort, and return `folder`.

    The passages follow one another, and nothing says where one ends.
    """
    check_request(polyps_per_patient, seed=seed, side=side)
    for number, polyps in enumerate(polyps_per_patient, start=1):
        rng, own = patient_rng(seed, Stream.UNLABELLED, number), folder / f"unlabelled-{number:03d}"
        own.mkdir(parents=True, exist_ok=True)
        drawn = _draw_passages(polyps, rng, side=side, poor_share=poor_share)
        for place, (_, _, image) in enumerate(drawn):
            image.save(own / f"{place:05d}.jpg", quality=_JPEG_QUALITY)
    return folder


def write_detections(
    folder: Path, *, polyps_per_patient: Sequence[int], seed: int = 1, side: int = 256
) -> Path:
    """Write one to three detections of each polyp, and return the path of `detections.csv`.

    `truth.csv`, beside it, says which polyp each detection shows.
    """
    check_request(polyps_per_patient, seed=seed, side=side)
    table = prepare_table(folder / "detections.csv")
    rows: list[Row] = []
    truth: list[Row] = []
    for number, polyps in enumerate(polyps_per_patient, start=1):
        rng = patient_rng(seed, Stream.DETECTIONS, number)
        patient_id, patient = f"new-{number:02d}", grow_patient(rng)
        for order, detection in enumerate(_plan_examination(polyps, rng), start=1):
            ids = (patient_id, f"d{order:02d}")
            rows += _write_detection(folder, ids, patient, detection, rng=rng, side=side)
            truth.append((*ids, detection.polyp_id))
    write_table(folder / "truth.csv", ("patient_id", "detection_id", "polyp"), truth)
    columns = ("patient_id", "detection_id", "frame", "path", "time", "camera", "segment")
    return write_table(table, columns, rows)


def _draw_passages(
    polyps: int, rng: np.random.Generator, *, side: int, poor_share: float
) -> Iterator[tuple[int, int, Image.Image]]:
    """Yield the frames of a new patient, each after the numbers of its polyp and its role."""
    patient, (murk,) = grow_patient(rng), rng.spawn(1)
    for number in range(1, polyps + 1):
        polyp = grow_polyp(rng)
        for role, view in enumerate(plan_passage(rng, turn_chance=_TURN_CHANCE), start=1):
            image = draw_frame(patient, polyp, view, rng=rng, side=side)
            is_poor = murk.random() < poor_share and role != _BEST_ROLE
            yield number, role, obscured(image, patient, murk) if is_poor else image


def _plan_examination(polyps: int, rng: np.random.Generator) -> list[_Detection]:
    """Return a patient's detections in time order."""
    # Polyps share three segments, and their detections interleave there, so that neither the
    # segment nor the order settles which detections belong together.
    segments = rng.choice(len(_SEGMENTS), size=3, replace=False)
    caecum = int(rng.integers(2 * 3600, 4 * 3600))
    detections = []
    for number in range(1, polyps + 1):
        polyp, segment = grow_polyp(rng), int(rng.choice(segments))
        for _ in range(rng.integers(1, 4)):
            second = caecum + segment * _SEGMENT_SECONDS + int(rng.integers(_SEGMENT_SECONDS))
            views = _plan_detection(rng)
            detections.append(_Detection(f"p{number}", polyp, views, _SEGMENTS[segment], second))
    return _one_at_a_time(detections)


def _plan_detection(rng: np.random.Generator) -> list[View]:
    """Return two to five consecutive views of a passage, all from one camera."""
    count = int(rng.integers(2, ROLES + 1))
    first = int(rng.integers(ROLES - count + 1))
    opposite = rng.random() < _TURN_CHANCE
    views = plan_passage(rng, turn_chance=0)[first : first + count]
    return [replace(view, opposite=opposite) for view in views]


def _one_at_a_time(detections: list[_Detection]) -> list[_Detection]:
    """Sort by time, and delay a detection until the one before it has ended."""
    ordered, free = [], 0
    for detection in sorted(detections, key=lambda detection: detection.second):
        second = max(detection.second, free)
        ordered.append(replace(detection, second=second))
        free = second + len(detection.views)
    return ordered


def _write_detection(
    folder: Path,
    ids: tuple[str, str],
    patient: Patient,
    detection: _Detection,
    *,
    rng: np.random.Generator,
    side: int,
) -> Iterator[Row]:
    for frame, view in enumerate(detection.views, start=1):
        image = draw_frame(patient, detection.polyp, view, rng=rng, side=side)
        path, time = _save(image, folder, *ids, frame), _clock(detection.second + frame - 1)
        yield *ids, frame, path, time, 2 if view.opposite else 1, detection.segment


def _clock(second: int) -> str:
    return f"{second // 3600:02d}:{second // 60 % 60:02d}:{second % 60:02d}"


def _save(image: Image.Image, folder: Path, patient_id: str, owner_id: str, frame: int) -> str:
    path = f"frames/{patient_id}_{owner_id}_{frame}.jpg"
    image.save(folder / path, quality=_JPEG_QUALITY)
    return path

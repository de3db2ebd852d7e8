"""Writing synthetic examinations: videos with a detector's labels, and tables of boxes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import av
from PIL import Image

from miv.simulation.generated.examinations import (
    CAMERAS,
    ExaminationPlan,
    Flag,
    draw_frames,
    flag_runs,
    plan_examination,
)
from miv.simulation.generated.writing import (
    Row,
    Stream,
    check_request,
    patient_rng,
    prepare_table,
    write_table,
)
from storage.errors import InputError
from storage.files.atomic import replacing_file
from storage.frames.boxes import CORNERS
from storage.tables.boxes import RATE

_BOX_COLUMNS = ("camera", "frame", "time", "path", *CORNERS, "confidence")
_TRUTH_COLUMNS = ("patient_id", "camera", "frame", "polyp", "passage")


@dataclass(frozen=True)
class WrittenVideo:
    """One camera's video, and the folder of YOLO labels that a detector wrote for it."""

    patient_id: str
    camera: str
    video: Path
    labels: Path


def write_box_cohort(
    folder: Path,
    *,
    polyps_per_patient: Sequence[int],
    seed: int = 0,
    side: int = 256,
    alarms: int = 0,
) -> Path:
    """Write a cohort's flagged frames as images, and return the path of `manifest.csv`.

    The table has a row per box, with its polyp's id, and its frame's number in the recording. Each
    patient gets this many false `alarms`.
    """
    check_request(polyps_per_patient, seed=seed, side=side)
    manifest = prepare_table(folder / "manifest.csv")
    rows: list[Row] = []
    for number, polyps in enumerate(polyps_per_patient, start=1):
        rng = patient_rng(seed, Stream.BOX_COHORT, number)
        patient_id, examination = (
            f"synthetic-{number:03d}",
            plan_examination(polyps, rng, alarms=alarms),
        )
        boxes = _write_images(folder, patient_id, examination, side=side)
        rows += [(patient_id, polyp, "yes" if polyp else "no", *box) for polyp, box in boxes]
    return write_table(manifest, ("patient_id", "polyp_id", "is_polyp", *_BOX_COLUMNS), rows)


def write_boxes(
    folder: Path,
    *,
    polyps_per_patient: Sequence[int],
    seed: int = 1,
    side: int = 256,
    alarms: int = 0,
) -> Path:
    """Write new patients' flagged frames as images, and return the path of `boxes.csv`.

    The patients, boxes and `truth.csv` are those of `write_recordings` with the same arguments.
    A patient with no polyps has a row with nothing else.
    """
    check_request(polyps_per_patient, seed=seed, side=side, allow_no_polyps=True)
    table = prepare_table(folder / "boxes.csv")
    rows: list[Row] = []
    truth: list[Row] = []
    for patient_id, examination in _new_patients(polyps_per_patient, seed, alarms):
        boxes = [box for _, box in _write_images(folder, patient_id, examination, side=side)]
        rows += [(patient_id, *box) for box in boxes or [("",) * len(_BOX_COLUMNS)]]
        truth += _truth(patient_id, examination, side=side)
    write_table(folder / "truth.csv", _TRUTH_COLUMNS, truth)
    return write_table(table, ("patient_id", *_BOX_COLUMNS), rows)


def write_recordings(
    folder: Path,
    *,
    polyps_per_patient: Sequence[int],
    seed: int = 1,
    side: int = 256,
    min_frames: int = 300,
    alarms: int = 0,
) -> list[WrittenVideo]:
    """Write two cameras' videos of each new patient, each with a folder of YOLO labels.

    `truth.csv`, in `folder`, says which polyp and which passage each flagged frame shows. Each
    patient gets this many false `alarms`, which have neither.
    """
    check_request(polyps_per_patient, seed=seed, side=side, allow_no_polyps=True)
    if side % 2:
        raise InputError(f"A side of {side} pixels is odd. An H.264 video needs an even one.")
    (folder / "truth.csv").unlink(missing_ok=True)
    recordings = []
    truth: list[Row] = []
    for patient_id, examination in _new_patients(polyps_per_patient, seed, alarms, min_frames):
        for camera in CAMERAS:
            home = folder / patient_id
            recording = WrittenVideo(
                patient_id, camera, home / f"{camera}.mp4", home / f"{camera}-labels"
            )
            images = draw_frames(examination, camera, range(examination.frames), side=side)
            write_video(recording.video, images, side=side)
            _write_labels(recording, examination, side=side)
            recordings.append(recording)
        truth += _truth(patient_id, examination, side=side)
    write_table(folder / "truth.csv", _TRUTH_COLUMNS, truth)
    return recordings


def _new_patients(
    polyps_per_patient: Sequence[int], seed: int, alarms: int, min_frames: int = 0
) -> Iterator[tuple[str, ExaminationPlan]]:
    for number, polyps in enumerate(polyps_per_patient, start=1):
        rng = patient_rng(seed, Stream.RECORDINGS, number)
        yield (
            f"new-{number:02d}",
            plan_examination(polyps, rng, min_frames=min_frames, alarms=alarms),
        )


def _truth(patient_id: str, examination: ExaminationPlan, *, side: int) -> Iterator[Row]:
    for number, run in enumerate(flag_runs(examination, side=side), start=1):
        for flag in run:
            yield (
                patient_id,
                flag.camera,
                flag.frame,
                flag.polyp_id,
                number if flag.polyp_id else "",
            )


def _write_images(
    folder: Path, patient_id: str, examination: ExaminationPlan, *, side: int
) -> Iterator[tuple[str, Row]]:
    """Save each flagged frame, and yield its polyp's id and its cells under `_BOX_COLUMNS`."""
    for run in flag_runs(examination, side=side):
        images = draw_frames(examination, run[0].camera, [flag.frame for flag in run], side=side)
        for flag, image in zip(run, images, strict=True):
            path = f"frames/{patient_id}_{flag.camera}_{flag.frame}.jpg"
            image.save(folder / path, quality=90)
            where = (flag.camera, flag.frame, flag.frame / RATE, path)
            yield flag.polyp_id, (*where, *flag.corners, flag.confidence)


def write_video(path: Path, images: Iterable[Image.Image], *, side: int) -> None:
    """Write square frames as H.264, at a capsule's slowest rate."""
    with replacing_file(path) as draft, av.open(str(draft), "w", format="mp4") as container:
        # With one thread, the bytes do not depend on the number of cores.
        options = {"crf": "16", "preset": "ultrafast", "threads": "1"}
        stream = container.add_stream("libx264", RATE, options=options)
        stream.width = stream.height = side
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def _write_labels(recording: WrittenVideo, examination: ExaminationPlan, *, side: int) -> None:
    """Write a file for each flagged frame, numbered from 1, as Ultralytics does for a video."""
    name = recording.video.stem
    recording.labels.mkdir(exist_ok=True)
    for earlier in recording.labels.glob(f"{name}_*.txt"):
        earlier.unlink()
    for flag in chain.from_iterable(flag_runs(examination, side=side)):
        if flag.camera == recording.camera:
            label = recording.labels / f"{name}_{flag.frame + 1}.txt"
            label.write_text(_yolo_line(flag, side=side), encoding="utf-8")


def _yolo_line(flag: Flag, *, side: int) -> str:
    left, top, right, bottom = (corner / side for corner in flag.corners)
    numbers = (0, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
    return " ".join(f"{number:g}" for number in (*numbers, flag.confidence)) + "\n"

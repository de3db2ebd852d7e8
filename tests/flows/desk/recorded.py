"""A result with real recordings, counted without a matcher."""

import av
import numpy as np
import pandas as pd
from PIL import Image

from miv.clinic.cases.flags import flags_in
from miv.clinic.cases.proposals import Doubts, Proposal, Terms
from miv.clinic.cases.result import Result
from storage.tables.columns import QUALITY
from storage.tables.frame_table import read_detections

FRAMES, SIDE = 40, 48
BOX = {"x_min": 8, "y_min": 8, "x_max": 30, "y_max": 24}


def shade(number, green):
    """A frame whose red tells its number, and whose green tells its recording."""
    return Image.new("RGB", (SIDE, SIDE), (50 + 5 * number, green, 60))


def write_video(path, green):
    with av.open(path, "w") as container:
        stream = container.add_stream("png", 4, width=SIDE, height=SIDE, pix_fmt="rgb24")
        for number in range(FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_image(shade(number, green))))
        container.mux(stream.encode())


def write_images(folder, green, name="f"):
    folder.mkdir(exist_ok=True)
    for number in range(FRAMES):
        shade(number, green).save(folder / f"{name}_{number + 1:03d}.png")


def flagged(patient, path, frames, **more):
    return [
        {"patient_id": patient, "path": path.format(frame), "frame": frame, **BOX, **more}
        for frame in frames
    ]


def count_table(folder, rows):
    """Write a table, and count it into `folder`/result. Each run of frames is a likely polyp."""
    pd.DataFrame(rows, dtype=object).to_csv(folder / "boxes.csv", index=False)
    return count_runs(folder / "boxes.csv", folder / "result")


def count_runs(table, folder):
    counted = []
    for flags in flags_in(read_detections(table).hashed()):
        order = np.argsort(flags.numbers)
        rows = flags.rows.iloc[order]
        runs = (rows["frame"].diff().abs() != 1).cumsum().to_numpy(int)
        columns = {"detection_id": pd.array([f"d{run}" for run in runs], str), "group_id": runs}
        boxes = pd.DataFrame(columns | {"p_polyp": 0.9, QUALITY: 0.0}, flags.numbers[order])
        pairs = pd.DataFrame(columns=["detection_a", "detection_b", "probability", "likeness"])
        counted.append((flags, Proposal(boxes, pairs, Terms(matcher="c0ffee"), Doubts())))
    result = Result.open(folder, create=True)
    result.add(counted)
    result.publish()
    return result.folder


def make_recorded(folder):
    """Return a result with these patients, whose recordings have 40 frames each.

    video: two cameras at 4 frames a second, with a flag in frames 10 to 12 of the front one
    clear: a video in which nothing was flagged
    stills: a folder of frames, numbered from 1, with a flag in frames 5 and 6
    """
    for name, green in (("front", 80), ("rear", 120), ("clear", 160)):
        write_video(folder / f"{name}.mp4", green)
    write_images(folder / "stills", 200)
    stated = {"exam_id": "E1", "exam_date": "2026-03-02", "accession": "A-17"}
    rows = [
        *flagged("video", "front.mp4", [10, 11, 12], camera="front", **stated),
        {"patient_id": "video", "camera": "rear", "recording": "rear.mp4", **stated},
        {"patient_id": "clear", "recording": "clear.mp4"},
        *flagged("stills", "stills/f_{:03d}.png", [5, 6], recording="stills"),
    ]
    return count_table(folder, rows)

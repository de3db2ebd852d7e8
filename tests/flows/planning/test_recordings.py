"""Unlabelled recordings are sampled for pretraining, and never a test patient's."""

import shutil
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from features.settings import SimclrSettings
from flows.planning.recordings import recorded_frames
from storage.errors import InputError
from storage.files.identity import hash_file
from storage.files.layout import Workspace
from storage.workspace.forgetting.register import Forgotten
from storage.workspace.forgetting.traces import find_traces
from storage.workspace.pretrainings import RECORDED, PretrainingFolder
from storage.workspace.recording_names import patients_named


def picture(seed):
    cells = np.random.default_rng(seed).integers(60, 255, (4, 4, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize((32, 32), Image.Resampling.BILINEAR)


def write_frames(folder, first, count=3):
    folder.mkdir(parents=True)
    paths = [folder / f"f{number}.png" for number in range(count)]
    for seed, path in enumerate(paths, first):
        picture(seed).save(path)
    return paths


def write_video(path, count):
    with av.open(path, "w") as video:
        stream = video.add_stream("ffv1", 4, width=32, height=32, pix_fmt="bgr0")
        for seed in range(count):
            video.mux(stream.encode(av.VideoFrame.from_image(picture(1000 + seed))))
        video.mux(stream.encode())


def sampled(folder, paths=None, *, skip=False, forgotten=None, **settings):
    """Sample beside a cohort in which `learner` is in a fold, and the others are test patients."""
    paths = paths or {}
    rows = [(who, str(path), hash_file(path)) for who, path in paths.items()]
    cohort = pd.DataFrame(rows, columns=["patient_id", "path", "frame_hash"])
    settings = SimclrSettings(recordings=str(folder), **settings)
    return recorded_frames(
        cohort, {"learner"}, forgotten or Forgotten(), settings, skip_unreadable=skip
    )


def test_a_test_patient_is_known_by_name_by_file_or_by_frame_and_stays_out(tmp_path):
    folder = tmp_path / "recordings"
    names = ["p-007_front", "listed/front", "copied", "Learner", "P70"]
    _, listed, copied, *_ = (write_frames(folder / n, 10 * at) for at, n in enumerate(names))
    named, learner, copy = write_frames(tmp_path / "cohort", 100)
    shutil.copyfile(copied[1], copy)
    frames = sampled(folder, {"P7": named, "a": listed[0], "b": copy, "learner": learner})
    clips = frames.groupby("patient_id")["clip"].agg(set).to_dict()
    assert clips == {"learner": {-1}, "P70": {1}}
    assert sampled(folder / "listed", {"a": listed[0]}).empty


def test_a_test_patient_is_known_by_an_exam_file_or_by_an_inner_name(tmp_path):
    folder = tmp_path / "recordings"
    names = ["case/front", "2024/P8_rear", "2025/001", "P9/front_1", "P9 in May"]
    for at, name in enumerate(names):
        write_frames(folder / name, 10 * at)
    (folder / "case" / "exam.yaml").write_text("patient_id: P7")
    (folder / "P9 in May" / "exam.yaml").write_text("patient_id: P9")
    cohort = dict(zip(["P7", "P8", "1"], write_frames(tmp_path / "cohort", 100), strict=True))
    assert sampled(folder, cohort)["patient_id"].tolist() == ["P9"] * 6


def test_a_forgotten_patient_is_known_by_any_spelling_or_by_a_frame(tmp_path):
    names = ["p-007_front", "renamed", "P70"]
    _, renamed, _ = (write_frames(tmp_path / name, 10 * at) for at, name in enumerate(names))
    forgotten = Forgotten().adding(patients=["P7"], frames=[hash_file(renamed[1])])
    assert set(sampled(tmp_path, forgotten=forgotten)["patient_id"]) == {"P70"}
    assert forgotten.names(["P7", "p7", "p 7"]).tolist() == [True, False, False]


def test_forgetting_finds_the_runs_that_learned_from_a_patients_recording(tmp_path):
    workspace = Workspace.at(tmp_path)
    runs = [PretrainingFolder(workspace.pretraining / (digit * 16)) for digit in "01"]
    for run, name in zip(runs, ["p-007_front", "P70"], strict=True):
        run.begin(pd.DataFrame({"patient_id": [name], "frame_hash": name, RECORDED: True}))
    traces = find_traces(workspace, ["P7"])
    assert (traces.pretrainings, "P7" in traces.known) == ([runs[0].path], True)


def test_videos_and_folders_give_evenly_spread_clips_without_blank_frames(tmp_path):
    write_video(tmp_path / "a.mkv", 100)
    frames = write_frames(tmp_path / "b" / "front", 0, 12)
    Image.new("RGB", (32, 32)).save(frames[4])
    (tmp_path / "b" / "exam.yaml").write_text("accession: 1")
    video, folder = (
        own for _, own in sampled(tmp_path, recorded_frames=32, frame_step=2).groupby("patient_id")
    )
    assert video.groupby("clip")["frame"].agg(list).tolist() == [
        list(range(16, 32, 2)),
        list(range(66, 82, 2)),
    ]
    assert [Path(path).stem for path in folder["path"]] == ["f0", "f2", "f6", "f8", "f10"]


def test_a_wrong_folder_or_a_damaged_recording_is_named(tmp_path):
    with pytest.raises(InputError, match="gone is not a folder"):
        sampled(tmp_path / "gone")
    with pytest.raises(InputError, match="holds no video or image"):
        sampled(tmp_path)
    write_frames(tmp_path / "a", 0)
    with pytest.raises(InputError, match=r"f0\.png belongs to no patient"):
        sampled(tmp_path / "a")
    (tmp_path / "b.mp4").write_text("no video")
    with pytest.raises(InputError, match=r"(?s)b\.mp4.*--skip-unreadable"):
        sampled(tmp_path)
    assert len(sampled(tmp_path, skip=True)) == 3


def test_a_patient_who_joins_the_cohort_later_is_found_in_the_recordings_names():
    patients = ["P7", "p 8", "P70", "9"]
    assert patients_named(["2024_p-007_front", "P08", "P9"], patients) == {"P7", "p 8"}

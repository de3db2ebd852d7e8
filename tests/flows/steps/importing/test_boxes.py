"""`miv import boxes`: from a video and its labels to a table that `identify` can read."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from flows.cli.commands.importers import importers
from flows.runtime.progress import terminal
from storage.errors import InputError
from storage.frames.video import Video
from storage.tables.columns import SECONDS
from storage.tables.frame_table import read_detections

HEADER = "patient_id,camera,frame,path,x_min,y_min,x_max,y_max"


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    """Work beside two videos of twelve frames, in which a frame's brightness is its number."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(terminal, "quiet", False)
    for name in ("front.mkv", "rear.mkv"):
        write_video(name)


def write_video(name, first=0):
    with av.open(name, "w") as container:
        stream = container.add_stream("ffv1", 4, width=40, height=20, pix_fmt="bgr0")
        for number in range(first, first + 12):
            pixels = np.full((20, 40, 3), number, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def run(video, numbers, *options, patient="007", out="boxes.csv"):
    """Import a YOLO folder with a box in each of these frames, and return what was printed."""
    labels = Path(f"labels {video} {numbers}")
    labels.mkdir(exist_ok=True)
    for number in numbers:
        (labels / f"{video}_{number}.txt").write_text("0 0.5 0.5 0.25 0.25 0.9\n")
    command = ["boxes", str(labels), "--recording", f"{video}.mkv", "--patient", patient]
    command += ["--camera", video.split("-")[0], "--out", out, *options]
    return CliRunner().invoke(importers, command, catch_exceptions=False).output


def rows(*columns):
    return read_detections("boxes.csv").listed[list(columns)].to_numpy().tolist()


def test_labels_without_confidences_are_said_to_be_a_persons_marks():
    assert "save_conf" not in run("front", [1, 12])
    for label in Path("labels front [1, 12]").iterdir():
        label.write_text("0 0.5 0.5 0.25 0.25\n")
    command = ["boxes", "labels front [1, 12]", "--recording", "front.mkv", "--patient", "8"]
    output = CliRunner().invoke(importers, [*command, "--out", "other.csv"]).output
    assert all(said in output for said in ["no confidences", "person's marks", "save_conf"])


def test_the_table_points_at_the_frames_that_the_detector_saw():
    assert "2 boxes of class 0 in 2 frames, from YOLO" in run("front", [12, 1])
    assert Path("boxes.csv").read_text().splitlines() == [
        f"{HEADER},confidence,class",
        "007,front,0,front.mkv,15,7.5,25,12.5,0.9,0",
        "007,front,11,front.mkv,15,7.5,25,12.5,0.9,0",
    ]
    run("front", [1, 4], "--vid-stride", "3", out="elsewhere/boxes.csv")
    frames = read_detections("elsewhere/boxes.csv").hashed().frames
    with Video.open(Path(frames["path"].iloc[0])).reader() as reader:
        assert [reader.read(n)[0].getpixel((0, 0))[0] for n in frames["frame"]] == [2, 11]


def test_a_second_call_replaces_only_that_patients_and_cameras_rows():
    run("front", [1, 2])
    run("rear", [3])
    assert "rows of patient 007 with camera front" in run("front", [4], patient="8")
    assert "Replaced 2 earlier rows" in run("front", [6])
    assert rows("patient_id", "camera", "frame") == [
        ["007", "front", "5"],
        ["007", "rear", "2"],
        ["8", "front", "3"],
    ]


@pytest.mark.parametrize("order", [(1, 2, 10), (10, 1, 2), (2, 10, 1, 2)])
def test_time_and_order_go_on_through_a_recordings_parts_even_an_empty_one(order):
    for part in (1, 2, 10):
        write_video(f"front-{part}.mkv", first=12 * part)
    for part in order:
        said = run(f"front-{part}", {1: [3, 12], 2: [], 10: [1]}[part])
    assert "in this order: front-1.mkv, front-2.mkv, front-10.mkv" in said
    table = read_detections("boxes.csv").hashed()
    assert table.frames.sort_index()[["frame", SECONDS]].to_numpy().tolist() == [
        [2, 0.5],
        [11, 2.75],
        [0, 6],
    ]
    assert not read_detections("boxes.csv").warnings


@pytest.mark.parametrize("other", ["front-late", "front-2"])
def test_a_recording_that_is_no_plain_next_part_is_asked_about(other):
    write_video("front-late.mkv", first=12)
    Path("front-2.mkv").write_bytes(Path("front.mkv").read_bytes())
    run("front", [1])
    with pytest.raises(InputError, match=r"already has .*front\.mkv .* --earlier append"):
        run(other, [2])
    run(other, [2], "--earlier", "append")
    assert rows("path", "time") == [["front.mkv", "0.0000"], [f"{other}.mkv", "3.2500"]]
    assert "Replaced 2 earlier rows" in run(other, [3], "--earlier", "replace")
    assert rows("path", "frame") == [[f"{other}.mkv", "2"]]


@pytest.mark.parametrize("dates", [("20240305", "20250611"), ("2024-03-05", "2024-09-05")])
def test_two_dates_are_not_taken_for_one_recordings_parts(dates):
    for first, date in enumerate(dates):
        write_video(f"front-{date}.mkv", first=first)
    run(f"front-{dates[0]}", [1])
    with pytest.raises(InputError, match="a later examination's, pass --exam"):
        run(f"front-{dates[1]}", [2])


def test_a_follow_up_leaves_the_first_examinations_rows_alone():
    write_video("front-b.mkv", first=1)
    run("front", [1])
    assert "Warning" not in run("front-b", [2], "--exam", "02")
    assert "Replaced 1 earlier row" in run("front-b", [3], "--exam", "02")
    assert rows("exam_id", "path", "frame") == [["", "front.mkv", "0"], ["02", "front-b.mkv", "2"]]
    assert len(read_detections("boxes.csv").frames) == 2


def test_frame_numbers_go_on_through_folders_that_each_start_anew():
    for part in ("b2", "b1", "b2"):
        for folder in ("images", "labels"):
            Path(part, folder).mkdir(parents=True, exist_ok=True)
        for number in range(5):
            Image.new("RGB", (40, 20), "red").save(f"{part}/images/{number}.png")
        Path(part, "labels/3.txt").write_text("0 0.5 0.5 0.25 0.25")
        command = ["boxes", part, "--recording", part, "--patient", "7", "--out", "boxes.csv"]
        CliRunner().invoke(importers, command, catch_exceptions=False)
    assert rows("frame", "path") == [["3", "b1/images/3.png"], ["8", "b2/images/3.png"]]


def test_the_contact_sheet_shows_the_surest_boxes_on_their_frames():
    write_video("front.mkv", first=100)
    Path("det.txt").write_text(
        "".join(f"{n},-1,11,6,20,10,{0.3 + n / 20}\n{n},-1,1,1,4,4,0.1\n" for n in (2, 12))
    )
    command = ["boxes", "det.txt", "--recording", "front.mkv", "--patient", "../7"]
    said = CliRunner().invoke(importers, [*command, "--out", "boxes.csv"]).output
    (path,) = Path.cwd().glob("boxes-sheets/*.png")
    assert str(path) in said
    sheet = Image.open(path)
    assert [sheet.getpixel((x, 68)) for x in (130, 390)] == [(101,) * 3, (111,) * 3]
    assert sheet.getpixel((2 + 64, 68)) == (0, 229, 255)


def test_an_empty_label_folder_records_an_examination_with_nothing_flagged():
    run("front", [1])
    assert "nothing was flagged" in run("front", [])
    examined = read_detections("boxes.csv")
    assert examined.patients == ["007"]
    assert examined.frames.empty


def test_a_table_that_was_edited_in_a_spreadsheet_keeps_its_other_rows_and_columns():
    Path("boxes.csv").write_text(
        "Patient ID;Camera;Frame;Path;Note\n007;rear;3;rear.mkv;a, b\n007;front;1;front.mkv;c\n"
    )
    assert "entries under Note, which are gone" in run("front", [6])
    assert rows("camera", "frame", "x_min", "Note") == [
        ["rear", "3", "", "a, b"],
        ["front", "5", "15", ""],
    ]


@pytest.mark.parametrize(
    ("text", "numbers", "message"),
    [
        ("name,age\nAda,36\n", [1], "no column patient_id"),
        ("patient_id,polyp_id,frame,path\na,1,1,a.png\n", [1], "has the column polyp_id"),
        (f"Ward 3\n{HEADER}\na,,,,,,,\n", [1], "text above its header"),
        (f"{HEADER}\n007,front,,,,,,\n", [1, 13], "frame 13 lies past the end"),
    ],
)
def test_a_refused_import_leaves_the_table_as_it_was(text, numbers, message):
    Path("boxes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        run("front", numbers)
    assert Path("boxes.csv").read_text() == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "boxes.xlsx"], "is not a CSV file"),
        (["--patient", " "], "--patient is ' '"),
        (["--recording", "absent.mp4"], "absent.mp4 does not exist"),
        (["--recording", "."], "holds no images"),
        (["--recording", "cut.mkv"], "cut.mkv is cut off"),
        (["--min-confidence", "25"], "Give a value from 0 to 1"),
        (["--coco-images", "a.json"], "is not COCO JSON"),
    ],
)
def test_a_wrong_option_is_named_and_nothing_is_written(options, message):
    Path("cut.mkv").write_bytes(Path("front.mkv").read_bytes()[:-99])
    with pytest.raises(InputError, match=message):
        run("front", [1], *options)
    assert not list(Path().glob("boxes.*"))

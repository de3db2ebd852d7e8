"""Tables with a row per box, whose frames are images or lie in videos."""

import datetime
import math

import av
import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from storage import InputError
from storage.frames import video
from storage.frames.boxes import Box, fitted_box
from storage.tables.columns import BLANK, SECONDS, corners_of, read_numbers, read_times
from storage.tables.flags import MAX_BOXES
from storage.tables.frame_table import (
    read_cohort,
    read_detections,
    survey,
)
from storage.tables.pictures import pictures_of

BOXES = "patient_id,frame,path,x_min,y_min,x_max,y_max\n"
TIMED = "patient_id,frame,path,time\n"


@pytest.fixture
def table(tmp_path, picture):
    """Write a table beside the images a.png and b.png, and a video v.avi of 20 frames at 4 Hz."""
    picture(tmp_path / "a.png", 1)
    picture(tmp_path / "b.png", 2)
    with av.open(tmp_path / "v.avi", "w") as container:
        stream = container.add_stream("ffv1", rate=4, width=100, height=80, pix_fmt="bgr0")
        for number in range(20):
            pixels = np.roll(Image.open(tmp_path / "a.png"), number, 1) * (number != 13)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())

    def write(text):
        (tmp_path / "boxes.csv").write_text(text)
        return tmp_path / "boxes.csv"

    return write


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (["1,YES", ",No", "2,"], None),
        (["1,true", ",0", "2,1"], None),
        (["1,yes", ",yes"], "line 3: polyp_id is empty"),
        (["1,yes", ","], "line 3: polyp_id is empty"),
        (["1,yes", "2,no"], "line 3: is_polyp says no, but polyp_id is '2'"),
        (["1,maybe"], "line 2: is_polyp is 'maybe'. Give yes or no"),
    ],
)
def test_only_a_false_box_may_lack_its_polyp_id(tmp_path, rows, said):
    lines = [f"p,{frame},{frame}.jpg,{row}" for frame, row in enumerate(rows)]
    (tmp_path / "c.csv").write_text("\n".join(["patient_id,frame,path,polyp_id,Is polyp", *lines]))
    if said:
        with pytest.raises(InputError, match=said):
            read_cohort(tmp_path / "c.csv")
    else:
        assert read_cohort(tmp_path / "c.csv").frames["polyp_id"].tolist() == ["", "1", "2"]


def test_a_frame_may_have_several_boxes_or_none(table):
    rows = "p,8,b.png,,,,\np,7,a.png,50,10,90,40.5\np,7,a.png,1,2,30,40\n"
    boxes = read_detections(table(BOXES + rows)).hashed()
    assert not boxes.has_ids
    assert boxes.frames["frame"].to_dict() == {4: 7, 3: 7, 2: 8}
    expected = [[1, 2, 30, 40], [50, 10, 90, 40.5], [np.nan] * 4]
    np.testing.assert_array_equal(corners_of(boxes.frames), expected)
    assert boxes.listed["y_max"].tolist() == ["", "40.5", "40"]
    assert boxes.warnings == ()
    counts = [len(pictures_of(boxes.frames, view)) for view in ("frame", "box", "both")]
    assert counts == [2, 3, 4]


def test_numbers_as_numpy_writes_them_are_read(table):
    row = ",".join(f"{number:.18e}" for number in (1, 2, 30, 40))
    frames = read_detections(table(f"{BOXES}p,{28955:.18e},a.png,{row}")).frames
    assert (frames["frame"].item(), corners_of(frames).tolist()) == (28955, [[1, 2, 30, 40]])


def test_the_order_of_the_rows_changes_nothing(table):
    rows = ["p,7,a.png,50,10,90,40\n", "p,7,a.png,1,2,30,40\n", "p,3,v.avi,1,2,30,40\n"]
    first, second = (read_detections(table(BOXES + "".join(r))).frames for r in (rows, rows[::-1]))
    assert first.to_numpy().tolist() == second.to_numpy().tolist()


def test_boxes_may_come_with_the_users_own_detections(table):
    rows = "d1,p,1,a.png,1,2,30,40\nd1,p,1,a.png,50,2,80,40\nd2,p,1,b.png,1,2,30,40\n"
    boxes = read_detections(table("detection_id," + BOXES + rows))
    assert boxes.has_ids
    assert boxes.frames["detection_id"].tolist() == ["d1", "d1", "d2"]


def test_a_column_of_detections_that_is_left_empty_is_no_column(table):
    assert not read_detections(table("detection_id," + BOXES + ",p,1,a.png,1,2,30,40\n")).has_ids


def test_a_video_gives_each_frame_its_time_unless_the_table_does(table):
    frames = read_detections(table(TIMED + "p,0,v.avi,\np,10,v.avi,\np,19,v.avi,99\n")).hashed()
    assert frames.frames[SECONDS].tolist() == [0, 2.5, 99]
    assert frames.frames["frame_hash"].nunique() == 3


def test_blank_frames_are_kept_and_named(table, tmp_path):
    Image.new("RGB", (100, 80), "white").save(tmp_path / "b.png")
    boxes = read_detections(table(TIMED + "p,1,b.png,\np,12,v.avi,\np,13,v.avi,\n")).hashed()
    assert boxes.frames[BLANK].tolist() == [True, False, True]
    (notice,) = boxes.warnings
    assert f"{tmp_path}/b.png, frame 13 of {tmp_path}/v.avi" in notice


@pytest.mark.parametrize("header", [BOXES, TIMED, "patient_id,detection_id,frame,path\n"])
def test_a_row_with_only_a_patient_says_that_nothing_was_flagged(table, header):
    boxes = read_detections(table(header + "p10\np2\n")).hashed()
    assert boxes.patients == ["p2", "p10"]
    assert boxes.frames.empty
    assert boxes.warnings == ()


def test_one_camera_may_have_flagged_nothing(table):
    boxes = read_detections(table("patient_id,camera,frame,path\np,front,1,a.png\np,rear,,\n"))
    assert (boxes.patients, len(boxes.frames), boxes.warnings) == (["p"], 1, ())


def test_a_camera_that_is_only_named_in_its_first_row_is_pointed_out(table):
    rows = "patient_id,camera,frame,path\np,front,1,a.png\np,,2,b.png\nq,,1,v.avi\n"
    (warning,) = read_detections(table(rows)).warnings
    assert "line 3: camera is empty" in warning


def test_a_bare_row_of_a_patient_who_has_frames_is_named(table):
    (warning,) = read_detections(table(TIMED + "p,1,a.png,\np\n")).warnings
    assert "line 3: patient p has frames" in warning


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("p,2,b.png,10,10,106,40", "outside its 100 × 80 frame"),
        ("p,2,b.png,10,-5,40,40", "outside its 100 × 80 frame"),
        ("p,2,v.avi,101,10,104,40", "outside its 100 × 80 frame"),
        ("p,2,b.png,10,10,10,40", "no area"),
        ("p,2,b.png,60,50,20,20", "no area.*not a width and a height"),
        ("p,2,b.png,0.1,0.2,0.5,0.9", "fractions of the frame"),
        ("p,2,b.png,10%,20%,50%,90%", "fractions of the frame"),
        ("p,2,b.png,10,10,40,", "y_max is missing"),
        ("p,2,b.png,10,10,40,inf", "y_max is 'inf'"),
        ("p,2,b.png,10,10,40,NA", "y_max is 'NA'"),
        ("p,20,v.avi,10,10,40,40", "no frame 20: its frames are 0 to 19"),
        ("p,-1,v.avi,10,10,40,40", "frame is '-1'"),
        ("p,best full,b.png,10,10,40,40", "Give its number in the recording"),
        ("p,1,b.png,10,10,40,40", "frame 1 is another image in line 2"),
        ("p,2,gone.mp4,10,10,40,40", "gone.mp4 is missing"),
        ("p,,,10,10,40,40", "frame is empty"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_and_cause(table, row, message):
    with pytest.raises(InputError, match=f"boxes.csv, line 3: .*{message}"):
        read_detections(table(f"{BOXES}p,1,a.png,1,2,30,40\n{row}\n")).hashed()


def test_a_box_slightly_over_the_edge_is_clipped(table):
    boxes = read_detections(table(BOXES + "p,1,a.png,-5,-4,105,84\n")).hashed()
    assert fitted_box(Box(*corners_of(boxes.frames)[0]), (100, 80)) == (0, 0, 100, 80)


def test_a_box_that_r_wrote_as_missing_is_no_box(table):
    assert np.isnan(
        corners_of(read_detections(table(BOXES + "p,1,a.png,NA,NA,NA,NA\n")).frames)
    ).all()


def test_a_cohort_whose_boxes_are_not_needed_only_warns_of_them(table):
    source = table("polyp_id,patient_id,frame,path,xmin,ymin,xmax,ymax\n1,p,1,a.png,1,2,300,40\n")
    assert "line 2: the box" in read_cohort(source, needs_boxes=False).hashed().warnings[1]
    with pytest.raises(InputError, match="outside"):
        read_cohort(source).hashed()


@pytest.mark.parametrize("names", ["x1,y1,x2,y2", "X,Y,W,H", "left,top,width,height", "a,b,c,bbox"])
def test_boxes_under_other_names_are_not_ignored_in_silence(table, names):
    (warning,) = read_detections(
        table(f"patient_id,frame,path,{names}\np,1,a.png,1,2,3,4")
    ).warnings
    assert names.split(",")[-1] in warning
    assert "x_min" in warning


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"text"])
def test_a_bad_video_is_refused_and_tried_only_once(table, tmp_path, monkeypatch, damage):
    (tmp_path / "v.avi").write_bytes(damage((tmp_path / "v.avi").read_bytes()))
    tried, build = [], video.build_index
    monkeypatch.setattr(video, "build_index", lambda path: tried.append(path) or build(path))
    with pytest.raises(InputError, match=r"line 2.*v\.avi (is cut off|cannot be read)"):
        read_detections(table(TIMED + "p,0,v.avi,\np,1,v.avi,\np,2,v.avi,\n")).hashed()
    assert len(tried) == 1


@pytest.mark.parametrize("name", ["v.avi", "a.png", "."])
def test_a_recording_in_place_of_a_table_is_told_about_the_importer(table, tmp_path, name):
    with pytest.raises(InputError, match="miv import boxes"):
        read_detections(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("7425.5", 7425.5),
        ("7425,5", 7425.5),
        ("2:03:45.5", 7425.5),
        ("02:03:45,500", 7425.5),
        ("26:00:01", 93601),
        ("0 days 02:03:45.500000", 7425.5),
        ("12:03:45 AM", 225),
        ("12:30", math.nan),
        ("2:61:00", math.nan),
        ("-3", math.nan),
        ("50%", math.nan),
        ("2024-01-05 10:00:00", math.nan),
    ],
)
def test_times_are_seconds_or_a_clock(text, seconds):
    np.testing.assert_equal(read_times(pd.Series([text])).item(), seconds)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1e2", "-3", "12.", ".5", "85%"], [100, -3, 12, 0.5, 0.85]),
        (["1,234.5", "1 234,5", "1.234,5"], [1234.5] * 3),
        (["1,250", "7"], [math.nan, 7]),
        (["1,250", "7,5"], [1.25, 7.5]),
        (["1.250", "7.5"], [1.25, 7.5]),
        (["1.250", "7,5"], [math.nan, 7.5]),
        (["1.250", "1.300,5"], [math.nan, 1300.5]),
    ],
)
def test_a_number_is_read_only_if_its_marks_are_clear(cells, numbers):
    np.testing.assert_equal(read_numbers(pd.Series(cells)).tolist(), numbers)


@pytest.mark.parametrize("number_format", ["h:mm:ss", "[h]:mm:ss.0", "mm:ss.0"])
def test_a_spreadsheets_time_cells_pass_24_hours(tmp_path, number_format):
    book = openpyxl.Workbook()
    book.active.append(TIMED.strip().split(","))
    for frame, seconds in enumerate([0, 7425.5, 93601]):
        book.active.append(["p", frame, "v.avi", datetime.timedelta(seconds=seconds)])
        book.active.cell(frame + 2, 4).number_format = number_format
    book.save(tmp_path / "boxes.xlsx")
    assert read_detections(tmp_path / "boxes.xlsx").frames[SECONDS].tolist() == [0, 7425.5, 93601]


def test_an_unreadable_time_is_refused_for_boxes_and_only_shown_for_detections(table):
    with pytest.raises(InputError, match="line 2: time is 'after lunch'"):
        read_detections(table(TIMED + "p,1,a.png,after lunch\n"))
    detections = read_detections(table("detection_id," + TIMED + "d,p,1,a.png,after lunch\n"))
    assert "line 2: time is 'after lunch'" in detections.warnings[0]
    assert detections.frames["time"].tolist() == ["after lunch"]


def test_an_unreadable_confidence_is_named(table):
    boxes = read_detections(table("patient_id,frame,path,confidence\np,1,a.png,high\n"))
    assert "line 2: confidence is 'high'" in boxes.warnings[0]


def test_twelve_hours_with_the_most_boxes_pass_and_one_more_box_does_not(table):
    last = 12 * 3600 * 35
    rows = "".join(f"p,{last - n},v.avi,12:00:00\n" for n in range(MAX_BOXES))
    more = rows.replace("p,", "q,") + "q,0,v.avi,0\n"
    boxes = survey(table(TIMED + rows + more))
    assert MAX_BOXES >= 20_000
    assert (boxes.frames["frame"].max(), boxes.frames[SECONDS].max()) == (last, 12 * 3600)
    (problem,) = boxes.problems
    assert "patient q has 50,001 boxes, over the limit of 50,000" in problem


@pytest.mark.parametrize(
    ("first", "is_its_own"),
    [("front,1,first.avi", True), ("front,1,v.avi", False), ("rear,1,first.avi", False)],
)
def test_rows_with_no_exam_id_are_an_examination_unless_they_may_be_anothers(
    table, first, is_its_own
):
    path = table(f"patient_id,exam_id,camera,frame,path\np,,{first}\np,June,front,1,v.avi\n")
    assert ["exam_id is empty" in one for one in survey(path).problems] == (
        [] if is_its_own else [True]
    )

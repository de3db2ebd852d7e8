"""What is on the screen."""

import base64
import json

import pytest
from PIL import Image

from miv.clinic.review import content, page
from tests.miv.clinic.review.made import draw_frames, make_result

THREE = {"p": [["a", "b"], ["c"], ["d"]]}
MANY = [f"d{number:02}" for number in range(30)]


def test_every_frame_is_stepped_through_at_full_size_and_can_be_the_findings(reader, tmp_path):
    paths = draw_frames(tmp_path, count=16, side=336)
    made = make_result(tmp_path / "result", paths, {"p": [["a", "b"]]}, lengths={"a": 11})
    reader.page.set_viewport_size({"width": 1366, "height": 650})
    reader.open(made.page).press("ArrowLeft ArrowLeft")
    shown = set()
    for _ in range(16):
        shown.add(reader.all(".viewer img", "one.src")[0])
        reader.press("ArrowRight")
    assert len(shown) == 16
    assert reader.all(".viewer img", "Math.min(one.naturalWidth, one.width, one.height)") == [336]
    reader.press("p").page.wait_for_selector(".place:text-is('2 / 5')")
    reader.press("Enter ArrowRight").click("#best")
    (polyp,) = json.loads(reader.download().read_text())["patients"][0]["polyps"]
    assert polyp["best"] == {"detection_id": "a", "box": 3}


def test_a_very_long_detection_says_how_many_frames_are_shown(reader, make, monkeypatch):
    monkeypatch.setattr(content, "MAX_FRAMES", 11)
    reader.open(make({"p": [["a"]]}, lengths={"a": 1201}).page)
    assert (reader.text(".caption span"), reader.text(".place")) == ("12 of 1,201 frames", "2 / 12")
    polyps = json.loads(reader.press("ArrowRight c Enter").download().read_text())["patients"][0][
        "polyps"
    ]
    assert [one["parts"][0]["stop"] for one in polyps] == [120, 1201]


def test_many_short_flags_get_one_picture_each_and_leave_a_polyp_all_its_own(make):
    flags = [f"f{number}" for number in range(1600)]
    lengths = dict.fromkeys(flags, 3) | {"a": 200}
    made = make({"p": [["a"], flags]}, p_polyp={"f0": 0.1}, lengths=lengths)
    data = made.page.read_text().split('id="data">')[1].split("</script>")[0]
    shown = [one is not None for one in json.loads(data)["patients"][0]["boxes"]["picture"]]
    assert (sum(shown[:200]), sum(shown[200:])) == (200, 1600)


@pytest.mark.parametrize("size", [(1366, 650), (1093, 520), (800, 600)])
def test_in_a_low_or_zoomed_window_every_button_and_picture_is_in_view(reader, make, size):
    reader.page.set_viewport_size({"width": size[0], "height": size[1]})
    made = make({"p": [["a"], ["b"], MANY, ["e" * 9]]}, p_polyp={"e" * 9: 0.1, "d00": 0.6})
    reader.open(made.page).press("Enter Enter")
    outside = """(({ right, bottom }) => right > innerWidth || bottom > innerHeight
        || !one.contains(document.elementFromPoint(right - 4, bottom - 4))
        )(one.getBoundingClientRect()) && one.checkVisibility() ? one.outerHTML : ''"""
    for step in ["groups", "sheet", "pairs", "finding"]:
        reader.click(f"#to-{step}")
        chosen = "#desk button:not(.mark), .viewer .frame, .card, .others .frame"
        assert list(filter(None, reader.all(chosen, outside))) == []
        assert min(reader.all(".viewer img", "Math.min(one.width, one.height)")) >= 200


def test_the_timeline_has_a_lane_for_each_camera_coloured_by_polyp(reader, make):
    cameras = {"camera": {"a": "1", "b": "2", "c": "2", "d": "1"}}
    reader.open(make({"p": [["c"], ["a", "b"], ["d"]]}, columns=cameras).page).finish()
    assert reader.all("#timeline > bdi") == ["Camera 1", "Camera 2", "Time"]
    marks = """[one.getBBox().x, one.style.stroke, one.parentNode.previousSibling.textContent,
        one.getBoundingClientRect().toJSON()]"""
    a, b, c, d = sorted(reader.all(".lane .group", marks))
    assert [one[2][-1] for one in (a, b, c, d)] == ["1", "2", "2", "1"]
    assert len({a[1], b[1]}) == 1 < len({a[1], c[1], d[1]}) - 1
    reader.page.mouse.click(d[3]["x"] + d[3]["width"] / 2, d[3]["y"] + d[3]["height"] / 2)
    assert reader.cards == ["d"]


def test_a_box_lies_on_its_pixels_and_can_be_hidden(reader, make):
    reader.open(make(THREE).page)
    (image,), (box,) = (
        reader.all(f".viewer {tag}", "one.getBoundingClientRect().toJSON()")
        for tag in ("img", "rect")
    )
    side = min(image["width"], image["height"])
    left = image["left"] + (image["width"] - side) / 2
    assert [box["left"] - left, box["width"]] == pytest.approx(
        [side * 8 / 48, side * 22 / 48], abs=3
    )
    assert not any(reader.press("b").all(".frame rect", "one.checkVisibility()"))


def test_the_sheet_shows_a_small_box_close_up(reader, make):
    corners = {"x_min": 4.0, "y_min": 20.0, "x_max": 16.0, "y_max": 32.0}
    reader.open(make({"p": [["a"]]}, columns=corners, p_polyp={"a": 0.1}).page)
    cell, box = (
        reader.all(f".card {tag}", "one.getBoundingClientRect().toJSON()")[0]
        for tag in (".frame", "rect")
    )
    ends = [box[end] - cell[start] for start, end in [("x", "x"), ("y", "y"), ("x", "right")]]
    assert [end / cell["width"] for end in ends] == pytest.approx(
        [4 / 24, 6 / 24, 16 / 24], abs=0.02
    )


def test_detections_without_boxes_times_or_cameras_are_shown_in_order(reader, make):
    absent = dict.fromkeys(
        ["time_seconds", "camera", "frame_quality", "x_min", "y_min", "x_max", "y_max"]
    )
    reader.open(make({"p": [["d10", "d2"]]}, columns=absent, formed_detections=False).page)
    assert reader.finish() == [["d2", "d10"]]


def test_a_page_holds_no_path_and_nothing_from_a_frames_comment(tmp_path):
    Image.new("RGB", (48, 48), "red").save(path := tmp_path / "secret.jpg", comment="NAME")
    html = make_result(tmp_path / "result", [str(path)], THREE).page.read_text()
    (uri,) = (text.split('"')[0] for text in html.split("data:image/jpeg;base64,")[1:])
    assert b"NAME" not in base64.b64decode(uri)
    assert "secret" not in html


def test_patients_that_overfill_a_file_go_on_pages_whose_downloads_apply_together(
    reader, make, monkeypatch
):
    groups = {name: [["a"]] for name in ("p", "q", "r")}
    monkeypatch.setattr(page, "PAGE_BYTES", make(groups).page.stat().st_size)
    made = make(groups)
    reader.open(made.page, name=None)
    assert reader.all("h2") == ["Page 1", "Page 2"]
    reader.page.click("text=q 1 detection")
    reader.page.wait_for_selector("#welcome[open]")
    assert reader.enter("Reader A").text("#patient-id") == "q"
    first = reader.sign().download()
    second = reader.open(made.folder / "review/2.html").sign().download()
    assert made.apply(first, second).tables.findings["patient_id"].tolist() == ["q", "r"]

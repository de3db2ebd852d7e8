"""Reading an examination's folder: what changed, what exam.yaml says, and which boxes are whose."""

import os
import shutil

import pytest

from storage.errors import InputError
from storage.importers.boxes.options import ImportOptions, Numbering
from storage.importers.inbox.contents import Contents
from storage.importers.inbox.exam_file import read_defaults, read_exam_file
from storage.importers.inbox.layout import read_layout
from storage.importers.inbox.samples import Sampled, samples_of
from tests.storage.importers.exports import write_files

LINE, MOT = "0 0.5 0.5 0.2 0.2 0.9", "1,-1,21,11,40,30,0.9"
COCO = '[{"image_id": 7, "category_id": 1, "bbox": [20, 10, 40, 30]}]'


def filled(folder, names):
    """Write these files, each with what its suffix promises. A name may end in / for a folder."""
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = COCO if name.endswith(".json") else LINE if "/" in name else MOT
        text = "Fasted well." if "notes" in name or name.endswith(".pdf") else text
        (folder / name).mkdir() if name.endswith("/") else (folder / name).write_text(text)
    return folder


def paired(folder):
    pairs = read_layout(folder, read_exam_file(folder)).pairs
    return " ".join(f"{camera}:{video.name}:{boxes.name}" for camera, video, boxes in pairs)


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        ("a.mp4 a_labels/ b.mp4 b.txt", "a:a.mp4:a_labels b:b.mp4:b.txt"),
        ("front/1.png front.json notes.txt front_notes.txt x.pdf", "front:front:front.json"),
        ("Front.MP4 labels-front/a_1.txt Thumbs.db ._rear.mp4", "Front:Front.MP4:labels-front"),
        ("a.mp4 b.mp4 labels/a_1.txt labels/b_1.txt", "a:a.mp4:labels b:b.mp4:labels"),
        ("a.mp4 b.mp4 labels/a_1.txt b_labels/", "a:a.mp4:labels b:b.mp4:b_labels"),
        ("a.mp4 predictions.json", "a:a.mp4:predictions.json"),
        ("a.mp4 a/data/1.png a/data/1.txt a.zip", "a:a.mp4:a"),
        ("a/train/images/1.png a/train/labels/1.txt", "a:a:a"),
        ("cam1.avi cam1.txt cam2.avi cam2.txt", "cam1:cam1.avi:cam1.txt cam2:cam2.avi:cam2.txt"),
        ("rear-2.ts rear-2/ rear.ts rear/", "rear:rear.ts:rear rear:rear-2.ts:rear-2"),
        ("a_pt1.ts a_pt1.txt a_pt2.ts a_pt2/", "a:a_pt1.ts:a_pt1.txt a:a_pt2.ts:a_pt2"),
    ],
)
def test_each_recording_finds_its_camera_and_its_boxes(tmp_path, names, pairs):
    assert paired(filled(tmp_path, names)) == pairs


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("front.mp4", "front.mp4 has no boxes"),
        ("front.mp4 front.txt rear/1.png", "rear has no boxes"),
        ("front_labels/front_1.txt", "holds no recording"),
        ("front.mp4 front.txt rear.json", "rear.json holds boxes whose recording is not there"),
        ("front.mp4 front.txt rear.csv", "rear.csv holds boxes whose"),
        ("front.mp4 front.txt rear_labels/", "rear_labels holds boxes whose"),
        ("front.mp4 rear_labels/frame_0.txt", "front.mp4 has no boxes"),
        ("a.mp4 labels/a_1.txt labels/b_1.txt", "labels holds boxes whose"),
        ("a.mp4 b.mp4 labels/a_1.txt", "b.mp4 has no boxes"),
        ("a.mp4 b.mp4 boxes.txt", "a.mp4 has no boxes"),
        ("a.mp4 a.json a_labels/", "boxes in several places"),
        ("a.mp4 a/1.png a.json", "two recordings of one name"),
        ("a.mp4 a.txt b.zip", "is an archive"),
        ("v1.mp4 v1.txt v2.mp4 v2.txt", "may be of several cameras"),
        ("front_1.mp4 front_1.txt front_3.mp4 front_3.txt", "one is missing"),
        ("front_2.mp4 front_2.txt front_3.mp4 front_3.txt", "one is missing"),
        ("a_2026-03-02.ts a_2026-03-02/ a_20260902.ts a_20260902/", "several days"),
    ],
)
def test_nothing_that_could_hide_a_polyp_is_left_over(tmp_path, names, cause):
    with pytest.raises(InputError, match=cause):
        paired(filled(tmp_path, names))


def test_a_video_of_any_suffix_is_found_and_other_things_can_be_ignored(tmp_path, video_of):
    filled(tmp_path, "a.txt stills/1.png list.json")
    shutil.copy(video_of(10), tmp_path / "a.capsule")
    (tmp_path / "exam.yaml").write_text("ignore: [still*]\ncoco_images: list.json")
    assert paired(tmp_path) == "a:a.capsule:a.txt"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_exam_yaml_is_read_as_it_is_typed(tmp_path, encoding):
    lines = [
        "Patient ID: 007",
        "exam-id: no  # A comment.",
        "exam_date: 2026-03-02",
        "accession: 1.10",
        "replaces:",
        "class: 0",
        "frame_numbers: from-1",
        "vid_stride: {rear: 2}",
    ]
    (tmp_path / "Exam.yml.txt").write_bytes("\r\n".join(lines).encode(encoding))
    stated = read_exam_file(tmp_path).over({"min_confidence": 0.3, "frame_numbers": "from-0"})
    ids = stated.patient_id, stated.exam_id, stated.exam_date, stated.accession
    assert ids == ("007", "no", "2026-03-02", "1.10")
    assert stated.options("front", tmp_path).vid_stride is None
    assert stated.options("rear", tmp_path) == ImportOptions(
        classes=("0",), frame_numbers=Numbering.FROM_1, vid_stride=2, min_confidence=0.3
    )
    with pytest.raises(InputError, match="belongs in one examination's folder"):
        read_defaults(tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("exam_id: 2\npatient: 7", "line 2: there is no key 'patient'. Did you mean patient_id"),
        ("exam_id: 2\nExam ID: 3", "line 2: Exam ID is set twice"),
        ("exam_id:2", "line 1: this is no key"),
        ("exam_id: 2\n accession:3", "line 1: the next line is taken"),
        ("exam_id: [2]", "line 1: exam_id is ['2']"),
        ("patient_id: #7", "line 1: patient_id has no value"),
        ("exam_id: !!binary Mg==\n\tclass: a", "line 2"),
        ("class: &a [*a]", "plain text belongs here"),
        ("min_confidence: 0,3", "min_confidence is '0,3', but should be a valid number."),
        ("frame_numbers: 1", "should be 'from-0', 'from-1' or 'in-names'"),
        ("exam_id: M\udce4rz", "Save it as UTF-8"),
    ],
)
def test_a_slip_in_exam_yaml_is_refused_with_its_line(tmp_path, text, cause):
    write_files(tmp_path, {"exam.yaml": text})
    with pytest.raises(InputError) as refused:
        read_exam_file(tmp_path)
    assert cause in str(refused.value)


def test_a_copy_that_keeps_old_times_is_still_seen_to_be_fresh(tmp_path):
    folder = filled(tmp_path / "a", "front.mp4 front_labels/front_1.txt")
    for path in (*folder.rglob("*"), folder):
        os.utime(path, (1e9, 1e9))
    first, copy = Contents.of(folder), Contents.of(shutil.copytree(folder, tmp_path / "b"))
    assert copy.changed >= first.changed >= tmp_path.parent.stat().st_mtime - 1
    (tmp_path / "b/.DS_Store").touch()
    assert Contents.of(tmp_path / "b").stamp == first.stamp
    (tmp_path / "b/front.mp4").touch()
    touched = Contents.of(tmp_path / "b")
    assert (touched.stamp != first.stamp, touched.state) == (True, first.state)


@pytest.mark.parametrize("name", [".rear.mp4.Xa19bC", "rear.mp4.part", "l/.syncthing.1.txt.tmp"])
def test_a_temporary_name_shows_a_copy_under_way(tmp_path, name):
    assert Contents.of(filled(tmp_path, f"a.mp4 .hidden {name}")).temporary == [tmp_path / name]


def test_a_recording_is_known_again_once_it_is_renamed_or_copied_to_its_end(tmp_path):
    (tmp_path / "a.ts").write_bytes(b"start" + bytes(3))
    (tmp_path / "b.ts").write_bytes(b"start and end")
    (tmp_path / "c.ts").write_bytes(b"other and end")
    write_files(tmp_path, {f"{own}/{n}.png": f"{own}{n}" for own in "de" for n in range(4)})
    samples = [*samples_of(tmp_path / "a.ts"), *samples_of(tmp_path / "d")]
    (tmp_path / "d").rename(tmp_path / "f")
    b, c, e, f = (tmp_path / name for name in ("b.ts", "c.ts", "e", "f"))
    assert set(Sampled([b, c, e, f]).matching(samples)) == {b, f}
    assert not Sampled([b, c, e]).matching(samples)

"""In a folder of frames, everything but litter is read or named."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage import InputError
from storage.files.layout import Workspace
from storage.tables.frame_table import read_cohort, read_detections
from storage.workspace.outputs import replacing_output

FRAMES = ["007/a/1.png", "007/a/2.png", "007/b/1.png", "8/a/1.png"]
LITTER = [
    ".DS_Store",
    "._1.png",
    "Thumbs.db",
    "Desktop.ini",
    "Icon\r",
    "1.png:Zone.Identifier",
    "~$polyps.xlsx",
    "@eaDir/1.png/thumb.jpg",
    "#recycle/1.png",
    "$RECYCLE.BIN/S-1/1.png",
    "System Volume Information/x",
    "__MACOSX/a/._1.png",
    ".@__thumb/1.png",
    "lost+found/1",
]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def paths(cohort):
    return [path.removeprefix(f"{cohort.source}/") for path in cohort.frames["path"]]


@given(st.lists(st.tuples(st.sampled_from([".", "007", "007/a", "8/a"]), st.sampled_from(LITTER))))
def test_litter_changes_nothing(tmp_path_factory, litter):
    folder = touch(tmp_path_factory.mktemp("littered"), *FRAMES, *map("/".join, litter))
    cohort = read_cohort(folder)
    assert (paths(cohort), cohort.warnings, cohort.notes) == (FRAMES, (), ())


@pytest.mark.parametrize("name", ["2.jfif", "2.JPE", "2.jpg "])
def test_a_frame_with_an_unusual_name_is_read(tmp_path, name):
    assert paths(read_detections(touch(tmp_path, *FRAMES, f"8/a/{name}")))[-1] == f"8/a/{name}"


@pytest.mark.parametrize(
    "name",
    ["8/a/2.gif", "8/a/2", "8/a/2.zip", "8/a/.2.png", "8/a.zip", "8/b.mp4", "notes.txt", "1.png"],
)
def test_a_file_that_is_not_read_is_named(tmp_path, name):
    cohort = read_detections(touch(tmp_path, *FRAMES, name))
    assert paths(cohort) == FRAMES
    (warning,) = cohort.warnings
    assert warning.startswith(f"{tmp_path / name} is not read")


def test_a_hidden_folder_is_named(tmp_path):
    assert ".b is not read" in read_cohort(touch(tmp_path, *FRAMES, "8/.b/1.png")).warnings[0]


def test_many_label_files_do_not_bury_a_picture(tmp_path):
    labels = [f"8/a/{number}.txt" for number in range(50)]
    warnings = read_cohort(touch(tmp_path, *FRAMES, *labels, "8/a/z.heic")).warnings
    assert len(warnings) == 12
    assert "z.heic" in warnings[-1]


@pytest.mark.parametrize("name", ["8/b.zip", "9.tar.gz", "8/b.7Z"])
def test_a_patient_or_polyp_that_is_still_packed_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} is an archive"):
        read_cohort(touch(tmp_path, *FRAMES, name))


def test_folders_that_look_alike_are_refused(tmp_path):
    with pytest.raises(InputError, match="'07', '7' look alike"):
        read_cohort(touch(tmp_path, "07/a/1.png", "7/a/1.png"), exact_ids=False)


@pytest.mark.parametrize("place", [".", "workspace", "runs/first", "8", ".miv"])
def test_a_workspace_inside_does_not_spoil_the_cohort(tmp_path, place):
    workspace = Workspace(touch(tmp_path, *FRAMES) / place)
    with workspace.in_use():
        assert paths(read_cohort(tmp_path)) == FRAMES
    touch(workspace.store, "zarr.json")
    touch(workspace.studies, "quick/figures/roc.png")
    with replacing_output("result", workspace.root / "counted", {}) as draft:
        touch(draft, "review/1.jpg")
    cohort = read_cohort(tmp_path)
    assert (paths(cohort), cohort.warnings) == (FRAMES, ())
    assert "own output" in cohort.notes[0]
    assert "/" not in cohort.notes[0]  # A path may name a patient.


def test_a_patient_with_somebody_elses_result_file_is_read(tmp_path):
    touch(tmp_path, *FRAMES).joinpath("8/result.json").write_text('{"score": 1}')
    assert paths(read_cohort(tmp_path)) == FRAMES

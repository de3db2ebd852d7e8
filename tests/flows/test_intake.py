"""`miv intake`: folders arrive, change, move and fail, and the result keeps each examination."""

import errno
import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from benchmarks.faults.kills import sign_patients
from features.encoder import Encoder
from flows.intake import intake
from flows.runtime.progress import Listener, heard_by
from flows.steps.intake.surveying import STALLED, has_work
from miv.clinic.cases.arrivals import read_arrivals
from miv.clinic.cases.result import Result
from storage.errors import InputError
from tests.storage.importers.exports import picture, write_files, write_video

RELEASED = Path(__file__).parents[1] / "formats" / "version-2.tar.xz"
LINE = "0 0.5 0.5 0.3 0.3 0.9\n"


@pytest.fixture(scope="module")
def matchers(tmp_path_factory):
    """Small matchers. `calibrated` has the encoder of `whitened`, and `trained` another."""
    with tarfile.open(RELEASED) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    studies = {path.parent.name: path for path in folder.glob("workspace/studies/*/matcher")}
    return studies | {"calibrated": folder / "calibrated"}


class Clinic:
    def __init__(self, folder, miv, matcher):
        self.inbox, self.out, self.miv = folder / "inbox", folder / "out", miv
        self.matcher = shutil.copytree(matcher, folder / "matcher")
        self.inbox.mkdir()
        self._films = 0

    def arrive(self, name, camera="front", *, flagged=(2, 3), stated=""):
        """Add a video that is like no other, and its labels."""
        self._films += 1
        (folder := self.inbox / name).mkdir(exist_ok=True)
        write_video(folder / f"{camera}.avi", 6, first=100 * self._films)
        (folder / f"{camera}_labels").mkdir(exist_ok=True)
        write_files(folder, {f"{camera}_labels/{camera}_{n}.txt": LINE for n in flagged})
        write_files(folder, {"exam.yaml": stated} if stated else {})
        return folder

    def run(self, *more, status=0, settle=0):
        first = () if self.out.exists() else ("--matcher", self.matcher)
        options = ("--out", self.out, "--settle", settle, *first, *more)
        return " ".join(self.miv("intake", self.inbox, *options, status=status).split())

    def sign(self):
        self.miv("apply-review", sign_patients(self.out, 1, self.out.parent), "--result", self.out)

    @property
    def has_work(self):
        return has_work(self.inbox, self.out, settle=0)

    @property
    def cases(self):
        listed = (case for case in Result(self.out).cases() if case.record.is_listed)
        return {str(case.heading): case for case in listed}

    @property
    def failed(self):
        return {Path(a.folder).name: a.fault for a in read_arrivals(self.out).values() if a.fault}

    def table(self, name):
        return pd.read_csv(self.out / f"{name}.csv", dtype=str, keep_default_na=False)


@pytest.fixture
def clinic(tmp_path, miv, matchers):
    return Clinic(tmp_path, miv, matchers["trained"])


def times_in(*folders):
    paths = (path for folder in folders for path in (folder, *folder.rglob("*")))
    return {path: path.stat().st_ctime_ns for path in paths}


def code_in(message):
    return message.partition("`replaces: ")[2][:6]


def test_good_folders_are_counted_past_a_bad_one_which_is_listed_until_it_is_mended(clinic):
    bad = clinic.arrive("008")
    whole = (bad / "front.avi").read_bytes()
    (bad / "front.avi").write_bytes(b"no video")
    clinic.arrive("a", stated="patient_id: 007\nexam_date: 2026-03-02\naccession: 0042")
    clinic.arrive("a", "rear", flagged=())
    untouched = times_in(clinic.inbox)
    said = clinic.run(status=2)
    assert times_in(clinic.inbox) == untouched
    assert "1 folder could not be counted. 008:" in said
    assert "front.avi" in clinic.failed["008"]
    [case] = clinic.cases.values()
    assert (case.heading.exam_date, case.heading.accession) == ("2026-03-02", "0042")
    assert clinic.table("counts")["patient_id"].tolist() == ["007"]
    assert case.flags().rows["frame"].tolist() == [1, 2]
    assert case.examination().cautions[0].startswith("Nothing is flagged in rear.avi")
    assert str(case.folder / "sheets") in said
    assert (case.folder / "sheets/1-front.png").exists()

    assert not clinic.has_work
    assert "Still failed: 008" in clinic.run()
    bad = bad.rename(clinic.inbox / "009")
    clinic.run(status=2)
    assert list(clinic.failed) == ["009"]
    (bad / "front.avi").write_bytes(whole)
    clinic.run()
    assert (list(clinic.cases), clinic.failed) == (["007", "009"], {})


def test_a_run_with_nothing_new_opens_no_frame_lists_no_frames_and_writes_nothing(clinic):
    (frames := clinic.inbox / "007/front").mkdir(parents=True)
    for number in range(25):
        Image.fromarray(picture(number + 1)).save(frames / f"{number}.bmp")
    write_files(frames.parent, {f"front_labels/{n}.txt": LINE * (n == 3) for n in range(25)})
    (clinic.arrive("008") / "front.json").write_text("[]")
    clinic.run(status=2)
    before = times_in(clinic.inbox, clinic.out)
    watching = (
        "import sys\n"
        "sys.addaudithook(lambda event, given: event in ('open', 'os.scandir', 'os.listdir')"
        " and print('Touched', given[0]))\n"
        "from flows.cli.main import app\n"
        "app(standalone_mode=False)\n"
        "assert not {'torch', 'prefect'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", watching, "intake", clinic.inbox, "--out", clinic.out]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    touched = {Path(line).name for line in lines if str(clinic.inbox) in line}
    assert touched == {"inbox", "007", "008", "front_labels"}
    assert times_in(clinic.inbox, clinic.out) == before

    (frames.parent / "front_labels/4.txt").write_text(LINE)  # Only the file's own times change.
    assert "The boxes have changed" in clinic.run()
    assert clinic.cases["007"].flags().rows["frame"].tolist() == [3, 4]


def test_a_folder_is_waited_for_while_it_is_being_copied(clinic, monkeypatch):
    clinic.run()
    folder, late = clinic.arrive("007"), [4]
    assert not has_work(clinic.inbox, clinic.out, settle=60)
    now = [time.time()]

    def sleep(seconds):
        """Let the time pass at once. During the first wait, one more label arrives."""
        now[0] += seconds
        if late:
            write_files(folder, {f"front_labels/front_{late.pop()}.txt": LINE})

    monkeypatch.setattr(time, "time", lambda: now[0])
    monkeypatch.setattr(time, "sleep", sleep)
    assert "have changed" not in clinic.run(settle=60)
    assert len(clinic.cases["007"].flags().rows) == 3

    (folder / ".rear.avi.Xa19bC").touch()
    assert "It is still being copied" in clinic.run()
    assert not clinic.has_work
    now[0] += STALLED
    assert "is named like an unfinished copy" in clinic.run(status=2)


def test_a_moved_folder_keeps_its_examination_and_a_late_camera_is_announced(clinic, monkeypatch):
    folder = clinic.arrive("007")
    clinic.run()
    clinic.sign()
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "encode", None)
        folder.rename(archived := clinic.out.parent / "archived")
        assert not clinic.has_work
        folder = archived.rename(clinic.inbox / "007 done")
        assert "keeps that id" in clinic.run()
    assert {name: case.state for name, case in clinic.cases.items()} == {"007": "signed"}
    assert set(clinic.table("boxes")["path"]) == {str(folder / "front.avi")}
    assert clinic.cases["007"].flags().recordings[0].path == str(folder / "front.avi")
    assert len(read_arrivals(clinic.out)) == 1

    write_files(folder, {"exam.yaml": "patient_id: 070"})
    assert "was reviewed as patient 007" in clinic.run(status=2)
    clinic.arrive(folder.name, "front_2", stated="accession: 12")
    assert "which may be another examination's" in clinic.run(status=2)
    (folder / "front_2.avi").unlink()
    shutil.rmtree(folder / "front_2_labels")
    clinic.arrive(folder.name, "rear")
    said = clinic.run()
    assert "rear.avi" in said
    assert "The earlier review and any finding are kept" in said
    assert clinic.cases["007"].has_earlier_review


def test_no_folder_takes_the_place_of_a_signed_examination_unasked(clinic):
    first = clinic.arrive("007")
    clinic.run()
    clinic.sign()
    signed = clinic.cases["007"].record
    clinic.arrive("7")
    clinic.arrive("again", stated="patient_id: 007")
    write_files(shutil.copytree(first, clinic.inbox / "copy"), {"exam.yaml": "patient_id: 007"})
    clinic.run(status=2)
    assert "'007', '7' look alike" in clinic.failed["7"]
    assert "exact_ids: yes" in clinic.failed["7"]
    assert "(signed)" in clinic.failed["again"]
    assert "exam_id: " in clinic.failed["again"]
    assert "is a copy of" in clinic.failed["copy"]
    assert not clinic.has_work
    assert clinic.cases["007"].record == signed

    clinic.arrive("007")  # The folder is used again. Now the copy is the only one.
    write_files(clinic.inbox, {"again/exam.yaml": "patient_id: 007\nexam_id: 02"})
    shutil.rmtree(clinic.inbox / "7")
    clinic.run(status=2)
    assert list(clinic.failed) == ["007"]
    assert {name: case.state for name, case in clinic.cases.items()} == {
        "007": "signed",
        "007 / 02": "new",
    }
    assert "/copy/" in clinic.cases["007"].flags().rows["path"].iloc[0]

    write_files(first, {"exam.yaml": f"replaces: {code_in(clinic.failed['007'])}"})
    assert "The earlier review and any finding are kept" in clinic.run()
    clinic.arrive("007")
    assert "already has an examination" in clinic.run(status=2)


def test_a_mistyped_id_is_corrected_and_a_forgotten_patient_stays_out(clinic):
    folder = clinic.arrive("070")
    clinic.run()
    write_files(folder, {"exam.yaml": "patient_id: 007"})
    assert "is now that of patient 007" in clinic.run()
    assert clinic.table("counts")["patient_id"].tolist() == ["007"]
    other = clinic.arrive("7")
    assert "'007', '7' look alike" in clinic.run(status=2)
    clinic.miv("forget", "007", "--result", clinic.out, "--yes")
    assert not clinic.failed
    shutil.rmtree(other)
    os.utime(folder.rename(clinic.inbox / "old") / "front.avi")
    assert "its patient was forgotten. Remove the folder" in clinic.run()
    assert not clinic.cases
    assert not list(clinic.out.rglob("*.png"))
    assert not clinic.has_work


def test_an_examination_that_identify_counted_is_taken_over_only_with_the_same_boxes(clinic):
    folder, table = clinic.arrive("007"), clinic.out.parent / "boxes.csv"
    given = (folder / "front_labels", "--recording", folder / "front.avi", "--camera", "front")
    for exam in ("may", "june", "june"):
        clinic.miv("import", "boxes", *given, "--patient", "007", "--exam", exam, "--out", table)
    assert pd.read_csv(table)["exam_id"].tolist() == ["may", "may", "june", "june"]
    clinic.miv("identify", table, "--out", clinic.out, "--matcher", clinic.matcher)
    write_files(folder, {"exam.yaml": "exam_id: may"})
    clinic.arrive("other", stated="patient_id: 007\nexam_id: june")
    assert "007 / june (new), from a table" in clinic.run("--matcher", clinic.matcher, status=2)
    assert (list(clinic.failed), len(clinic.cases)) == (["other"], 2)

    shutil.rmtree(clinic.inbox / "other")
    pd.read_csv(table).tail(1).to_csv(table, index=False)
    clinic.miv("identify", table, "--out", clinic.out, "--matcher", clinic.matcher)
    assert "007 / may" not in clinic.cases
    clinic.run()
    assert "007 / may" in clinic.cases


def test_a_new_matcher_or_rule_regroups_from_stored_embeddings_and_is_remembered(clinic, matchers):
    shutil.copytree(matchers["whitened"], clinic.matcher, dirs_exist_ok=True)
    folders = [clinic.arrive(name, flagged=[2]) for name in ("007", "008")]
    clinic.run()
    clinic.sign()
    for folder in folders:
        shutil.rmtree(folder)
    first = clinic.cases["008"].proposal().terms
    assert "groups stay as they were in 1 examination (007)" in clinic.run("--referral-polyps", 1)
    shutil.copytree(matchers["calibrated"], clinic.matcher, dirs_exist_ok=True)
    assert clinic.has_work
    clinic.run()
    terms = {name: case.proposal().terms for name, case in clinic.cases.items()}
    assert terms["007"] == first
    assert (terms["008"].matcher != first.matcher, terms["008"].rule.polyps) == (True, 1)
    assert clinic.cases["007"].newer_groups(clinic.cases["007"].groups_id)
    assert "is no matcher" in clinic.run("--matcher", clinic.inbox, status=2)
    assert "Patient 008 keeps the earlier groups" in clinic.run("--matcher", matchers["trained"])
    assert not clinic.has_work


def test_a_fault_of_the_machine_is_not_held_against_the_folder(clinic, monkeypatch):
    clinic.run()
    video, opened = clinic.arrive("007") / "front.avi", Path.open

    def failing(name, number):
        def open_(path, *given, **named):
            if name in path.name:
                raise OSError(number, os.strerror(number), str(path))
            return opened(path, *given, **named)

        return open_

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", failing("boxes.csv", errno.ENOSPC))
        assert "No space left" in clinic.run(status=2)
        assert not clinic.failed
        patch.setattr(Path, "open", failing(video.name, errno.EIO))
        assert "Input/output error" in clinic.run(status=2)
        assert "Still failed" in clinic.run()
        assert clinic.has_work
    clinic.run()
    assert (list(clinic.cases), clinic.failed) == (["007"], {})


def test_the_inboxs_options_mend_a_failure_and_the_flows_progress_names_nobody(clinic):
    folder, told = clinic.arrive("Zebedee", flagged=()), []
    write_files(folder, {"front_labels/frame_2.txt": LINE})

    class Log(Listener):
        def hear(self, level, message):
            told.extend([message] if level <= 20 else [])

    with heard_by(Log()):
        with pytest.raises(InputError, match=r"in exam\.yaml set `frame_numbers` from-0"):
            intake(clinic.inbox, clinic.out, clinic.matcher, settle=0)
        write_files(clinic.inbox, {"exam.yaml": "frame_numbers: from-0"})
        assert intake(clinic.inbox, clinic.out, settle=0) == clinic.out
    assert told
    assert "Zebedee" not in " ".join(told)
    # A counted examination keeps the options that it came with.
    write_files(clinic.inbox, {"exam.yaml": "frame_numbers: from-1", "Zebedee/notes.zip": "Late."})
    clinic.run(status=2)
    (folder / "notes.zip").rename(folder / "notes.txt")
    assert "Not read: notes.txt" in clinic.run()
    assert clinic.cases["Zebedee"].flags().rows["frame"].tolist() == [2]


def test_a_result_inside_the_inbox_and_what_is_no_inbox_are_refused(miv, tmp_path):
    assert "lies in the inbox" in miv("intake", tmp_path, "--out", tmp_path / "out", status=2)
    assert "is no folder" in miv("intake", tmp_path / "in", "--out", tmp_path / "out", status=2)
    write_files(tmp_path / "007", {"front.mp4": "", "front_labels/front_1.txt": LINE})
    said = miv("intake", tmp_path / "007", "--out", tmp_path / "out", status=2)
    assert "Give the folder above it" in said
    assert not (tmp_path / "out").exists()

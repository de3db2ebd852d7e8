"""What the commands write is private, survives a kill, and costs the user none of their files."""

import math
import signal
import subprocess
import sys

import pytest
from PIL import Image

from benchmarks.faults.kills import sign_patients
from features.encoder import Encoder
from storage.workspace.outputs import parts_of
from tests.disk import is_private, modes, texts, write_texts

KILLED_BEFORE_THE_TABLE_IS_REPLACED = """
import os, signal, sys
def kill(event, details):
    if event == "os.rename" and str(details[1]).endswith("boxes.csv"):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
from flows.cli.main import main
main()
"""


class Stopped(BaseException):
    """Ends a command on the spot. Nothing that is encoded is saved on the way out."""


@pytest.fixture
def identify(miv, released):
    table, matcher = released / "detections/detections.csv", "workspace/studies/trained/matcher"
    return lambda out, *more: miv(
        "identify", table, "--matcher", released / matcher, "--out", out, *more
    )


def test_a_stopped_identify_encodes_nothing_twice(identify, tmp_path, monkeypatch):
    encoded, encode = [], Encoder.encode

    def stopping(self, frames):
        for frame in frames:
            encoded.append(frame)
            yield from encode(self, [frame])
            if len(encoded) >= stop:
                raise Stopped

    monkeypatch.setattr(Encoder, "encode", stopping)
    stop = math.inf
    identify(tmp_path / "unbroken")
    every, out = set(encoded), tmp_path / "out"
    encoded.clear()
    for stop in (1, len(every) // 2, len(every)):  # noqa: B007  `stopping` reads it.
        with pytest.raises(Stopped):
            identify(out)
        assert is_private(out)
    with parts_of(out)[0].open("a") as part:
        part.write('["a line that was cut o')
    identify(out)
    assert (len(encoded), set(encoded)) == (len(every), every)
    assert texts(out).keys() == texts(tmp_path / "unbroken").keys()
    assert texts(out)["groups.csv"] == texts(tmp_path / "unbroken")["groups.csv"]


def test_a_result_is_private_and_a_rerun_keeps_the_users_files_and_chmod(identify, tmp_path):
    identify(out := tmp_path / "out")
    assert is_private(out)
    assert list(tmp_path.iterdir()) == [out]
    counts, mine = texts(out)["counts.csv"], {"review/notes.txt": "mine", "review/1.html": "mine"}
    write_texts(out, mine | {"counts.csv": "edited"})
    (out / "review.html").chmod(0o640)
    moved = f"Not overwritten or deleted, but moved to {out / 'earlier-1'}: counts.csv"
    assert f"Warning: {moved}" in identify(out)  # Prefect's log masks a warning's file names.
    kept = mine | {"counts.csv": counts, "earlier-1/counts.csv": "edited"}
    assert kept.items() <= texts(out).items()
    assert (out / "review.html").stat().st_mode & 0o777 == 0o640


def test_signed_decisions_still_give_findings_after_counting_again(miv, identify, tmp_path):
    identify(out := tmp_path / "out")
    apply = ("apply-review", sign_patients(out, 2, tmp_path), "--out", tmp_path / "reviewed")
    identify(out, "--referral-size", 10)
    assert "lack" not in miv(*apply, "--result", out)
    for folder in (out, tmp_path / "reviewed"):
        pages = [page.read_text() for page in folder.glob("findings/*.html")]
        assert ["refers for a polyp of 6 mm" in page for page in pages] == [True, True]


def test_counting_again_into_a_result_of_the_release_encodes_nothing_and_closes_it(
    identify, released, monkeypatch
):
    monkeypatch.setattr(Encoder, "encode", None)
    identify(out := released / "result-trained")
    assert is_private(out)
    assert "review.html" in texts(out / "earlier-2")


def test_an_import_is_private_and_a_killed_one_leaves_no_copy_of_the_table(miv, tmp_path):
    write_texts(tmp_path, {"labels/1.txt": "0 0.5 0.5 0.25 0.25 0.9"})
    (tmp_path / "frames").mkdir()
    Image.new("RGB", (48, 48), "brown").save(tmp_path / "frames/1.png")
    given = ["import", "boxes", tmp_path / "labels", "--recording", tmp_path / "frames"]
    given += ["--out", (out := tmp_path / "out") / "boxes.csv", "--patient"]
    miv(*given, "first-patient")
    assert is_private(out)
    before = (out / "boxes.csv").read_text()
    command = [sys.executable, "-c", KILLED_BEFORE_THE_TABLE_IS_REPLACED, *given, "second-patient"]
    # With its output captured, this also waits for the processes that the command started.
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert {n: text for n, text in texts(out).items() if "-patient" in text} == {
        "boxes.csv": before
    }


def test_a_workspace_is_private_and_a_study_written_anew_keeps_the_users_files(miv, studied):
    assert {name for name, mode in modes(studied.workspace).items() if mode & 0o077} == set()
    study, tables = studied.study, (studied.study / "tables.tex").read_text()
    write_texts(study, {"matcher/notes.txt": "mine", "tables.tex": "edited"})
    (study / "report.html").chmod(0o640)
    assert f"{study / 'earlier-1'}: tables.tex" in miv("report", "--workspace", studied.workspace)
    kept = {"matcher/notes.txt": "mine", "earlier-1/tables.tex": "edited", "tables.tex": tables}
    assert {name: (study / name).read_text() for name in kept} == kept
    assert modes(study)["report.html"] == 0o640
    assert not (history := study.with_name(".history")).exists()

    illustrated = (study / "report.html").read_text()
    (frames := studied.manifest.with_name("frames")).rename(frames.with_name("archived"))
    assert str(history) in miv("report", "--workspace", studied.workspace)
    assert [page.read_text() for page in history.glob("quick/*/report.html")] == [illustrated]

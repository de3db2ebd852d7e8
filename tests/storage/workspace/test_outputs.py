import os
import tarfile
import threading
import time
from pathlib import Path

import pytest

from storage import InputError
from storage.workspace.outputs import check_output, replacing_output
from tests.disk import is_private, killed_at, texts, write_texts

RELEASED = Path(__file__).parents[2] / "formats" / "version-2.tar.xz"


def publish(folder, files, kind="result"):
    with replacing_output(kind, check_output(kind, folder), {"files": len(files)}) as draft:
        write_texts(draft, files)


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("file/deeper/out", "file is not a folder"),
        ("x" * 256, "too long"),
        ("x" * 300 + "/out", "too long"),
    ],
)
def test_a_place_that_cannot_be_written_is_refused_at_once(tmp_path, out, cause):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=f"Cannot write .*{cause}"):
        check_output("result", tmp_path / out)


def test_a_folder_without_permission_is_refused_at_once(tmp_path, monkeypatch):
    def denied(*_):  # To root, which the tests may run as, nothing is denied.
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "mkdir", denied)
    with pytest.raises(InputError, match=r"Cannot write .*Permission denied"):
        check_output("result", tmp_path / "out")


def test_checking_a_place_leaves_nothing_there(tmp_path):
    assert check_output("result", tmp_path / "a/b") == tmp_path / "a/b"
    assert list(tmp_path.iterdir()) == []


def test_a_folder_with_only_litter_is_empty(tmp_path):
    (tmp_path / "@eaDir").mkdir()
    (tmp_path / "Thumbs.db").touch()
    assert check_output("result", tmp_path) == tmp_path


def test_a_failed_write_says_that_the_run_is_not_saved(tmp_path):
    with (
        pytest.raises(InputError, match="not saved"),
        replacing_output("result", tmp_path / "o", {}),
    ):
        raise OSError(28, "No space left on device")


def test_writers_take_turns_on_one_lock_file(tmp_path):
    inside, crowds, locks = set(), [], set()

    def write(name):
        for _ in range(3):
            with replacing_output("result", tmp_path / "out", {}):
                inside.add(name)
                time.sleep(0.01)
                crowds.append(len(inside))
                inside.remove(name)
            locks.add((tmp_path / "out/.miv.lock").stat().st_ino)

    writers = [threading.Thread(target=write, args=[name]) for name in "abc"]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert (crowds, len(locks)) == ([1] * 9, 1)


def test_only_an_earlier_result_of_the_same_kind_may_be_replaced(tmp_path):
    publish(tmp_path / "out", {})
    assert check_output("result", tmp_path / "out") == tmp_path / "out"
    for kind, folder in [("evaluation", tmp_path / "out"), ("result", tmp_path)]:
        with pytest.raises(InputError, match="Name a new or an empty folder"):
            check_output(kind, folder)


def test_the_current_folder_can_be_the_output_again_and_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in ("old", "new"):
        publish(".", {"a": text})
        assert Path("a").read_text() == text


def test_after_any_kill_all_is_private_and_inside_and_the_next_check_finds_it_whole(tmp_path):
    old, new = {"a": "old", "pages/1": "old"}, {"a": "new", "b": "new", "pages/2": "new"}
    for step in range(1, 200):
        publish(out := tmp_path / str(step) / "out", old)
        if not killed_at(step, publish, out, new):
            break
        assert list(out.parent.iterdir()) == [out]
        assert is_private(out)
        check_output("result", out)
        found = {name: text for name, text in texts(out).items() if text in ("old", "new")}
        assert found in (old, new)
        assert f'"files": {len(found)}' in (out / "result.json").read_text()
    assert 10 < step < 199


@pytest.fixture(scope="module")
def unlisted(tmp_path_factory):
    """The outputs of a release that kept no list of their files."""
    with tarfile.open(RELEASED) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("unlisted"), filter="data")
    return folder


@pytest.mark.parametrize(
    ("kind", "name"),
    [("result", "result-trained"), ("reviewed result", "reviewed"), ("calibration", "calibrated")],
)
def test_a_folder_with_no_list_loses_nothing_and_becomes_private(unlisted, kind, name):
    out, mine = unlisted / name, {"review/1.html": "mine", "findings/001-new-01.pdf": "mine"}
    written = texts(out)
    write_texts(out, mine)
    write_texts(unlisted, {f".{name}.0123abcd.unfinished/counts.csv": "of a killed run"})
    out.rename(unlisted / f".{name}.previous")
    publish(out, {"counts.csv": "new"}, kind)
    assert texts(out / "earlier-1") == written
    assert mine.items() <= texts(out).items()
    assert not written.keys() - {"counts.csv", "result.json"} & texts(out).keys()
    assert is_private(out / "earlier-1")
    assert not (out.stat().st_mode | (out / "counts.csv").stat().st_mode) & 0o077
    assert not list(unlisted.glob(f".{name}.*"))


def test_the_pages_that_an_index_with_no_list_links_to_are_ours(tmp_path):
    record = '{"format_version": 2, "kind": "result"}'
    pages = {"review.html": '<a href="review/1.html#0">', "review/1.html": "page"}
    write_texts(tmp_path, {"result.json": record, "review/2.html": "mine", **pages})
    publish(tmp_path, {})
    assert texts(tmp_path / "earlier-1") == {"result.json": record, **pages}
    assert texts(tmp_path / "review") == {"2.html": "mine"}

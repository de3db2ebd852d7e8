import os
import threading
import time

import pytest

from storage import InputError
from storage.workspace.outputs import check_output, replacing_output


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("file/deeper/out", "file is not a folder"),
        ("x" * 250, "too long"),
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
            locks.add((tmp_path / ".out.lock").stat().st_ino)

    writers = [threading.Thread(target=write, args=[name]) for name in "abc"]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert (crowds, len(locks)) == ([1] * 9, 1)

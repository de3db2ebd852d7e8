import json
from functools import partial
from itertools import count

import pytest

from storage.files.layout import Workspace
from storage.files.updates import CONTENTS, finish_update, is_half_updated, updating_folder
from tests.disk import killed_at, texts, write_texts

OLD = {"same": "same", "table": "old", "gone": "old", "pages/1": "old", "parts/1": "old"}
NEW = {"same": "same", "table": "new", "added": "new", "pages/2": "new"}


def update(folder, files, **options):
    told = []
    with updating_folder("study", folder, tell=told.append, **options) as draft:
        write_texts(draft, files)
    return told


def shown(folder):
    return {n: text for n, text in texts(folder).items() if n != CONTENTS and n[0] != "."}


@pytest.fixture
def folder(tmp_path):
    update(tmp_path / "out", OLD)
    return tmp_path / "out"


def test_our_unchanged_files_go_without_a_word_and_so_do_their_emptied_folders(folder):
    assert update(folder, NEW) == []
    assert shown(folder) == NEW
    assert sorted(p.name for p in folder.iterdir()) == ["added", CONTENTS, "pages", "same", "table"]


def test_the_users_files_stay_where_they_are_untouched(folder):
    mine = {"notes": "mine", "pages/1.pdf": "mine", "parts/deep/1": "mine"}
    write_texts(folder, mine)
    untouched = [folder, folder / "same", *(folder / name for name in mine)]
    before = [path.stat().st_ino for path in untouched]
    assert update(folder, NEW) == []
    assert shown(folder) == NEW | mine
    assert [path.stat().st_ino for path in untouched] == before


def test_a_file_that_was_edited_or_is_in_the_way_is_set_aside_each_time(folder):
    mine = {"table": "edited", "gone": "edited", "added": "mine", "pages/2/x": "mine"}
    write_texts(folder, mine)
    (told,) = update(folder, NEW)
    assert f"{folder / 'earlier-1'}: gone, added, pages/2 and 1 more" in told
    write_texts(folder, {"table": "again"})
    update(folder, NEW)
    kept = {f"earlier-1/{name}": text for name, text in mine.items()}
    assert shown(folder) == NEW | kept | {"earlier-2/table": "again"}


def test_files_that_are_kept_stay_listed_even_by_a_writer_that_is_killed(tmp_path):
    partly = partial(update, keeping=["same"])
    new = {name: text for name, text in NEW.items() if name != "same"}
    for step in count(1):
        update(folder := tmp_path / str(step), OLD)
        was_killed = killed_at(step, partly, folder, new)
        finish_update(folder)
        assert shown(folder) in (OLD, NEW)
        if not was_killed:
            break
    assert shown(folder) == NEW
    update(folder, new)
    assert shown(folder) == new


def test_outdated_files_of_a_lasting_folder_are_set_aside(folder):
    update(folder, NEW, lasting=["pages"])
    assert shown(folder) == NEW | {"earlier-1/pages/1": "old"}


@pytest.mark.parametrize("damage", ["", "[]", '{"format_version": 1, "kind": "study", "files": 3}'])
def test_with_a_damaged_list_nothing_is_deleted(folder, damage):
    (folder / CONTENTS).write_text(damage)
    update(folder, NEW)
    assert shown(folder) == OLD | NEW | {"earlier-1/table": "old", f"earlier-1/{CONTENTS}": damage}


def test_nothing_outside_the_folder_is_touched(folder, tmp_path):
    (folder / "pages").rename(tmp_path / "archive")
    (folder / "pages").symlink_to(tmp_path / "archive")
    record = json.loads((folder / CONTENTS).read_text())
    for name in ("../archive/1", str(tmp_path / "archive/1")):
        record["files"][name] = record["files"]["pages/1"]
    (folder / CONTENTS).write_text(json.dumps(record))
    update(folder, NEW)
    assert texts(tmp_path / "archive") == {"1": "old"}
    assert (folder / "earlier-1/pages").is_symlink()
    assert texts(folder / "pages") == {"2": "new"}


def test_a_failed_update_changes_nothing(folder, tmp_path):
    before = texts(tmp_path)
    for place in (folder, tmp_path / "new"):
        with pytest.raises(TypeError):
            update(place, {"table": "new", "fails": None})
    assert texts(tmp_path) == before
    assert list(tmp_path.iterdir()) == [folder]


def test_a_kill_never_mixes_two_versions_and_a_workspaces_next_use_ends_it(tmp_path):
    halves = 0
    for step in range(1, 200):
        workspace = Workspace(tmp_path / str(step))
        update(study := workspace.studies / "quick", OLD)
        write_texts(study, {"gone": "edited", "notes": "mine"})
        if not killed_at(step, update, study, NEW):
            break
        assert not {"old", "new"} <= set(shown(study).values())
        halves += is_half_updated(study)
        with workspace.in_use() if step % 2 else workspace.alone():
            found = shown(study)
        assert found.pop("notes") == "mine"
        (edited,) = [name for name, text in found.items() if text == "edited"]
        assert found in (OLD | {edited: "edited"}, NEW | {edited: "edited"})
    assert halves > 5
    assert step < 199

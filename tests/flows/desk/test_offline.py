"""`miv review --offline`: which examinations go into the file, and what it may replace."""

import json
import re

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from flows.cli.main import app
from miv.clinic.review import page
from storage.errors import InputError
from tests.miv.clinic.review.made import make_result

THREE = {"p": [["a"], ["b"]], "q": [["a"], ["b"]], "r": [["a"]]}


def review(made, *options):
    return CliRunner().invoke(
        app, ["review", *map(str, (made.folder, *options))], catch_exceptions=False
    )


def data_of(path):
    return json.loads(re.search('id="data">(.*?)</script>', path.read_text())[1])


def test_the_file_has_the_chosen_examinations_and_only_the_signatures_that_it_needs(make, tmp_path):
    def written(*options):
        review(made, "--offline", path, *options)
        return [one["id"] for one in data_of(path)["patients"]]

    made, path = make(THREE), tmp_path / "sent" / "page.html"
    first, second = [made.reading("p"), made.reading("q")], [made.reading("p", [["a"]])]
    made.apply(made.decisions("A", *first), made.decisions("B", *second))
    assert written() == ["p", "q", "r"]
    assert "settles" not in data_of(path)["header"]
    assert (written("--patient", "q", "--patient", "r"), written("--unsigned")) == (
        ["q", "r"],
        ["r"],
    )
    assert written("--disputed") == ["p"]
    for file in (path, made.out / "disagreements.html"):
        signed = data_of(file)["header"]["settles"]
        assert [(one["reader"], one["reading"]["patient_id"]) for one in signed] == [
            ("A", "p"),
            ("B", "p"),
        ]
    assert ([*path.parent.iterdir()], path.stat().st_mode & 0o077) == ([path], 0)


def test_a_bad_choice_or_a_file_of_the_users_own_is_refused(make, tmp_path):
    made, path = make(THREE), tmp_path / "notes.html"
    path.write_text("<title>Polyp review: my notes</title>")
    for options, message in [
        (["--offline", path], "is no review page"),
        (["--offline", made.folder / "counts.csv"], "must end in .html"),
        (["--offline", made.page, "--patient", "P"], "has the patient_id P"),
        (["--offline", made.page, "--disputed"], "no disputed examination"),
        (["--unsigned"], "need --offline"),
    ]:
        with pytest.raises(InputError, match=message):
            review(made, *options)
    assert "my notes" in path.read_text()


def test_no_file_passes_the_limit_though_one_examination_has_many_short_runs(tmp_path, monkeypatch):
    rng, frames = np.random.default_rng(0), [tmp_path / f"{number}.png" for number in range(40)]
    for frame in frames:
        Image.fromarray(rng.integers(100, 200, (64, 64, 3), np.uint8)).save(frame)
    names = [f"d{number}" for number in range(40)]
    groups = {"many": [[name] for name in names], "few": [names[:20]]}
    made = make_result(
        tmp_path / "result", [*map(str, frames)], groups, lengths=dict.fromkeys(names, 1)
    )
    limit, path = made.page.stat().st_size - 100_000, tmp_path / "page.html"
    with monkeypatch.context() as patch:
        patch.setattr(page, "PAGE_BYTES", limit)
        review(made, "--offline", path)
    pages = sorted(tmp_path.glob("page/*"))
    assert [one.stat().st_size <= limit for one in pages] == [True, True]
    assert pages[0].read_text().count("data:image/jpeg") == 40
    assert "scaled down" in data_of(pages[0])["patients"][0]["cautions"][0]
    review(made, "--offline", path)
    assert (len(data_of(path)["patients"]), [*tmp_path.glob("page/*")]) == (2, [])

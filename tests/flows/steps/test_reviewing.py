import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score
from typer.testing import CliRunner

from flows.cli.main import app
from flows.steps.reviewing import apply_review
from miv.clinic.cases.result import Result
from miv.clinic.findings.readings import Work
from storage.errors import InputError
from storage.files.identity import hash_file
from storage.tables.frame_table import read_cohort
from tests.disk import texts
from tests.miv.clinic.review.made import SIGNED_AT, Made, draw_frames, make_result

GROUPS = {"p": [["a", "b"], ["c"]], "q": [["a"]], "r": [["a"]]}


@pytest.fixture
def make(tmp_path):
    paths = draw_frames(tmp_path)
    return lambda groups=GROUPS, **more: make_result(tmp_path / "result", paths, groups, **more)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A folder of frames, with the result that `made` copies."""
    folder = tmp_path_factory.mktemp("original")
    make_result(folder / "result", draw_frames(folder), GROUPS)
    return folder


@pytest.fixture
def made(original, tmp_path):
    draw_frames(original)  # A test may have archived them.
    folder = shutil.copytree(original / "result", tmp_path / "result")
    return Made(folder, Result(folder))


def first_format(made, **patients):
    listed = [
        {
            "patient_id": patient,
            "confirmed": patient in patients,
            "groups": patients.get(patient, own),
        }
        for patient, own in GROUPS.items()
    ]
    return made.decisions("", *listed, format_version=1)


def files_of(name):
    return {f"{name}.html", f"pdf/{name}.pdf", f"fhir/{name}.json"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_signed_patients_count_and_the_others_are_listed(made):
    edited = made.reading("p", [["a", "b", "c"]], signed=False)
    reviewed = made.apply(made.decisions("A", edited, made.reading("q", sizes=["6,5"])))
    assert made.table("counts").iloc[:, :5].to_numpy().tolist() == [
        ["p", "3", "2", "2", "unfinished"],
        ["q", "1", "1", "1", "confirmed"],
        ["r", "1", "1", "1", "not reviewed"],
    ]
    assert made.table("findings").to_numpy().tolist() == [["q", "A", SIGNED_AT, "1", "6.5", "yes"]]
    assert (
        set(made.table("cohort")["patient_id"]) == set(made.table("polyps")["patient_id"]) == {"q"}
    )
    assert set(texts(made.out / "findings")) == files_of("002-q")
    assert "Unfinished: 2 examinations (p, r)" in reviewed.warnings[0]


def test_dismissed_boxes_leave_the_count_and_stay_in_the_cohort_as_false_ones(made):
    made.apply(made.decisions("A", made.reading("p", [["a"]]), made.reading("q", [])))
    assert made.table("findings")[["polyps", "referral"]].to_numpy().tolist() == [
        ["1", "undecided"],
        ["0", "no"],
    ]
    cohort = (
        read_cohort(made.out / "cohort.csv")
        .frames.groupby(["patient_id", "detection_id", "polyp_id", "is_polyp"])
        .size()
    )
    assert cohort.to_dict() == {
        ("p", "a", "1", "yes"): 5,
        ("p", "b", "", "no"): 5,
        ("p", "c", "", "no"): 5,
        ("q", "a", "", "no"): 5,
    }
    assert made.table("dismissed")["detection_id"].tolist() == list("bbbbbcccccaaaaa")
    assert made.table("counts")["dismissed"].tolist() == ["2", "1", "0"]


def test_what_the_matcher_doubts_is_not_listed_as_dismissed_until_it_is_signed(make):
    made = make({name: [["a"], ["b"]] for name in "pq"}, p_polyp={"b": 0.1})
    made.apply(made.decisions("A", made.reading("p", [["a"]])))
    assert made.table("counts")[["polyps", "dismissed"]].to_numpy().tolist() == [
        ["1", "1"],
        ["1", "0"],
    ]
    assert set(made.table("dismissed")["patient_id"]) == {"p"}


def test_the_cohort_keeps_boxes_times_and_frame_numbers_and_no_column_of_ours(make):
    made = make({"p": [["a", "a.1"]]}, columns={"frame_is_blank": False, "confidence": "0.9"})
    made.apply(made.decisions("A", made.reading("p", [["a:0:2", "a.1"], ["a:2:5"]])))
    assert set(made.table("cohort")) == {
        *(
            "patient_id",
            "polyp_id",
            "frame",
            "path",
            "detection_id",
            "camera",
            "time",
            "confidence",
            "is_polyp",
        ),
        *("x_min", "y_min", "x_max", "y_max"),
    }
    cohort, given = read_cohort(made.out / "cohort.csv").frames, made.case("p").examination().rows
    kept = ["frame", "time_seconds", "x_min", "y_max"]
    np.testing.assert_array_equal(cohort.sort_values("frame")[kept], given[kept])
    assert (
        cohort.sort_values("frame")["detection_id"].tolist()
        == ["a.2"] * 2 + ["a.3"] * 3 + ["a.1"] * 5
    )


@pytest.mark.parametrize(("path", "frames"), [("x.png", [1, 2]), ("x.mp4", [14400, 14640])])
def test_in_the_users_own_detections_only_images_are_renumbered(make, path, frames):
    lengths = {"a": 1, "b": 1}
    made = make(
        {"p": [["a", "b"]]}, lengths=lengths, columns={"path": path}, formed_detections=False
    )
    reviewed = made.apply(made.decisions("A", made.reading("p")))
    assert reviewed.tables.cohort["frame"].tolist() == frames
    assert ("detection_frame" in reviewed.tables.cohort) == (path == "x.png")
    assert "lack pictures" in reviewed.warnings[0]


def test_the_cohort_leaves_out_an_image_that_lies_in_two_polyps_or_patients(make, tmp_path):
    shown = {"a": 0, "b": 0, "c": 1, "d": 1, "e": 2, "f": 2, "g": 3, "h": 3, "i": 4}
    paths = {name: tmp_path / f"{number}.png" for name, number in shown.items()}
    columns = {
        "path": {name: str(path) for name, path in paths.items()},
        "frame_hash": {name: hash_file(path) for name, path in paths.items()},
        "x_min": dict.fromkeys(shown, 8.0) | {"d": 9.0},
    }
    groups = {"p": [[name] for name in "abcdefg"], "q": [["h"], ["i"]]}
    made = make(groups, lengths=dict.fromkeys(shown, 1), columns=columns)
    made.apply(made.decisions("A", made.reading("p", [*map(list, "abcdeg")]), made.reading("q")))
    cohort = read_cohort(made.out / "cohort.csv").hashed().frames
    assert cohort["detection_id"].tolist() == ["c", "d", "i"]


def test_a_result_in_which_nothing_was_flagged_can_be_signed(make):
    made = make({"p": []})
    made.apply(made.decisions("A", made.reading("p")))
    assert made.table("findings").iloc[0, 3:].tolist() == ["0", "", "no"]
    assert "flagged nothing" in (made.out / "findings/001-p.html").read_text()


def test_confirmed_in_the_first_format_is_signed_with_no_name_or_time(make):
    made = make(columns={"size_mm": {"a": "4", "b": "7,5", "c": "small"}})
    made.apply(first_format(made, p=[["a", "b"], ["c"]]))
    assert made.table("findings").to_numpy().tolist() == [["p", "", "", "2", "7.5", "yes"]]
    assert made.table("polyps")["size_mm"].tolist() == ["7.5", ""]


def test_an_unconfirmed_edit_in_the_first_format_does_not_count(made):
    path = first_format(made, p=[["a", "b", "c"]])
    path.write_text(path.read_text().replace("true", "false"))
    assert made.apply(path).tables.counts["review"][0] == "unfinished"
    assert not (made.out / "cohort.csv").exists()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda m: first_format(m, p=[["a", "b"]]), "detection c of patient p is in no group"),
        (
            lambda m: first_format(m, p=[["a", "b"], ["b", "c"]]),
            "b of patient p is unknown, or in two",
        ),
        (lambda m: first_format(m, p=[["a", "b", "c", "x"]]), "patient p name 'x', which the"),
        (lambda m: first_format(m, p=3), "damaged"),
        (lambda m: m.decisions("A", m.reading("p", [["a:0:3"], ["a:2:5"]])), "a of patient p is"),
        (lambda m: m.decisions("A", m.reading("p", [["a:0:3"]])), "partly in none"),
        (lambda m: m.decisions("A", m.reading("p"), m.reading("p")), "listed twice"),
        (lambda m: m.decisions("A", m.reading("p") | {"patient_id": "x"}), "another result"),
        (lambda m: m.decisions("A", m.reading("p") | {"signed": "no"}), "damaged"),
        (lambda m: m.decisions("A", m.reading("p") | {"signed_at": "today"}), "damaged"),
        (lambda m: m.decisions("A", m.reading("q", sizes=["7-5"])), "patient q has the size '7-5'"),
        (
            lambda m: m.decisions("A", m.reading("p") | {"groups_id": ""}, result_id="r2"),
            "another result",
        ),
        (lambda m: m.decisions("A", m.reading("p"), format_version=99), "newer"),
        (lambda m: m.page, "not valid JSON.*as the review page downloads it"),
    ],
)
def test_bad_decisions_get_a_message_and_write_nothing(made, write, message):
    with pytest.raises(InputError, match=message):
        made.apply(write(made))
    assert not made.out.exists()
    assert made.case("p").state == "new"


def at(minute, reading):
    moment = f"2026-03-02T11:{minute:02}:00+01:00"
    return reading | {"changed_at": moment, "signed_at": reading["signed_at"] and moment}


def recorded(made, *columns, name="findings.csv"):
    table = pd.read_csv(made.folder / name, dtype=str, keep_default_na=False)
    return table[list(columns)].to_numpy().tolist()


@pytest.mark.parametrize("batches", [[[0, 1, 2]], [[2, 1, 0, 0]], [[1], [0], [2]], [[2], [0, 1]]])
def test_each_readers_latest_work_counts_however_the_downloads_are_applied(made, batches):
    untouched = made.reading("q", signed=False) | {"changed_at": None}
    files = [
        made.decisions("A", at(1, made.reading("p", sizes=["4"])), at(2, made.reading("q"))),
        made.decisions(" a", at(3, made.reading("p", sizes=["9"])), untouched),
        made.decisions("A", at(4, made.reading("q", [], signed=False)), at(5, made.reading("r"))),
    ]
    for batch in batches:
        reviewed = made.apply(*(files[number] for number in batch))
    signed = [["p", "2", "9"], ["q", "1", ""], ["r", "1", ""]]
    assert made.table("findings")[["patient_id", "polyps", "largest_mm"]].values.tolist() == signed
    assert recorded(made, "patient_id", "polyps", "largest_mm") == signed
    assert "gone on working on 1 examination (q)" in reviewed.warnings[-1]


def test_a_second_apply_adds_to_the_first(made):
    made.apply(made.decisions("A", made.reading("p"), made.reading("q", signed=False)))
    reviewed = made.apply(made.decisions("B", made.reading("r")))
    assert made.table("counts")["review"].tolist() == ["confirmed", "unfinished", "confirmed"]
    assert made.table("findings")["reader"].tolist() == ["A", "B"]
    assert "Only one of the two readers has signed 2 examinations" in reviewed.warnings[-1]


def settlement(made, reader, *readings):
    """What the page of disagreements would give now."""
    signatures = [work for case in made.result.cases() for work in case.signatures()]
    return made.decisions(reader, *readings, settles=[one.model_dump() for one in signatures])


def test_a_third_reader_settles_in_two_sittings_while_the_others_go_on(made):
    first = made.decisions("A", made.reading("p"), made.reading("q"))
    made.apply(first, made.decisions("B", made.reading("p", []), made.reading("q", [])))
    with pytest.raises(InputError, match="b is one of the readers who differ"):
        made.apply(settlement(made, "b", made.reading("p")))
    made.apply(one := settlement(made, "C", made.reading("p", [["a"]])))
    made.apply(made.decisions("A", made.reading("p"), made.reading("q"), made.reading("r")))
    made.apply(first, one, settlement(made, "C", made.reading("q", [])))
    signed = [["A; B; C", "1"], ["A; B; C", "0"], ["A", "1"]]
    assert made.table("findings")[["reader", "polyps"]].values.tolist() == signed
    assert recorded(made, "reader", "polyps") == signed

    made.apply(made.decisions("B", at(1, made.reading("p", [["c"]])), at(1, made.reading("q", []))))
    assert made.table("counts")["review"].tolist() == ["disputed", "corrected", "confirmed"]


def test_another_out_has_only_its_own_files_and_says_that_the_result_has_more(made, tmp_path):
    made.apply(made.decisions("A", made.reading("q")))
    second = made.decisions("B", made.reading("q", []))
    reviewed = apply_review([second], made.folder, tmp_path / "other")
    assert reviewed.tables.findings["reader"].tolist() == ["B"]
    assert "also holds other signatures on 1 examination (q)" in reviewed.warnings[-1]
    assert apply_review([], made.folder, tmp_path / "all").tables.counts["review"][1] == "disputed"


def test_a_corrected_name_is_no_second_reader(made):
    made.apply(made.decisions("Raeder", made.reading("q")))
    made.apply(made.decisions("Reader", made.reading("q"), formerly=["Raeder"]))
    assert made.table("findings")["reader"].tolist() == ["Reader"]
    assert recorded(made, "reader", "status", name="findings/versions.csv") == [
        ["Raeder", "replaced"],
        ["Reader", "current"],
    ]


def test_a_mistyped_name_that_is_a_colleagues_leaves_their_signatures_alone(made):
    served = Work(reader="Lee", reading=made.reading("p"))
    made.result.save(made.case("p").key, served, ["an answer"], after=0)
    own = made.decisions("Lee", at(9, made.reading("q")), made.reading("r"))
    readings = [at(1, made.reading(patient)) for patient in "pq"]
    readings.append(made.reading("r", signed=False) | {"changed_at": None})
    made.apply(own, made.decisions("Leo", *readings, formerly=["Lee"]))
    assert recorded(made, "reader") == [["Lee; Leo"], ["Lee; Leo"], ["Lee"]]


def test_half_an_emoji_does_not_cost_a_signature(made):
    made.apply(made.decisions("A\ud83d", made.reading("q", note="\U0001f44d \ud83d")))
    assert recorded(made, "reader") == [["A\ufffd"]]
    assert made.table("polyps")["note"].tolist() == ["\U0001f44d \ufffd"]


def test_the_releases_reviewed_result_is_added_to_and_another_results_is_refused(made, make):
    made.out.mkdir()
    released = json.loads(first_format(made, q=[["a"]]).read_text()) | {"kind": "reviewed result"}
    (made.out / "result.json").write_text(json.dumps(released))
    made.apply(first_format(made, r=[["a"]]))
    assert made.table("findings")["patient_id"].tolist() == ["q", "r"]
    other = make(matcher="other")
    with pytest.raises(InputError, match="review of another result"):
        other.apply(other.decisions("A", other.reading("q")))


def test_a_changed_finding_is_announced_and_the_earlier_one_is_kept(made):
    everyone = [made.reading("p"), made.reading("r")]
    made.apply(first := made.decisions("A", made.reading("q", sizes=["4"]), *everyone))
    assert made.apply(first).warnings == []
    (warning,) = made.apply(made.decisions("A", made.reading("q", sizes=["9"]), *everyone)).warnings
    assert "replace what A had signed: 1 examination (q)" in warning
    kept = json.loads(Path(warning.split()[-1].rstrip(".")).read_text())
    assert kept["works"][1]["reading"]["polyps"][0]["size_mm"] == "4"


def archive_frames(folder):
    for frame in folder.glob("*.png"):
        frame.unlink()


def test_a_second_apply_keeps_the_users_printouts_and_every_finding_that_it_replaces(made):
    made.apply(made.decisions("A", made.reading("p"), made.reading("q", sizes=["4"])))
    (made.out / "findings/001-p.pdf").write_text("printed")
    before = texts(made.out / "findings")
    amended = made.decisions("A", made.reading("p"), made.reading("q", sizes=["9"]))
    made.apply(amended)
    made.apply(amended, made.decisions("B", made.reading("q", [])))
    assert texts(made.out / "findings") == {n: before[n] for n in {*files_of("001-p"), "001-p.pdf"}}
    assert texts(made.out / "earlier-1") == {f"findings/{n}": before[n] for n in files_of("002-q")}
    assert set(texts(made.out / "earlier-2/findings")) == files_of("002-q")
    assert len(list(made.out.glob("replaced-*.json"))) == 1


@pytest.mark.parametrize("is_listed", [True, False])
def test_signed_findings_keep_their_pictures_when_the_frames_are_gone(made, original, is_listed):
    made.apply(made.decisions("A", made.reading("p", [["a"], ["c"]])))
    signed = texts(made.out / "findings")
    archive_frames(original)
    if not is_listed:  # As a release left it, which also spelled some ids otherwise.
        (made.out / "contents.json").unlink()
        for name in ("pdf", "fhir"):
            shutil.rmtree(made.out / "findings" / name)
        (made.out / "findings/001-p.html").rename(made.out / "findings/001.html")
    looked_again = made.reading("p", [["a"], ["c"]])
    looked_again["polyps"][0]["parts"][0]["seen"] = True
    reviewed = made.apply(made.decisions("A", looked_again, made.reading("q"), made.reading("r")))
    assert signed.items() <= texts(made.out / "findings").items()
    assert [one[:51] for one in reviewed.warnings] == [
        "The findings of 2 examinations (q, r) lack pictures"
    ]


def test_an_amendment_has_the_pictures_of_the_version_before(made, original):
    made.apply(made.decisions("A", made.reading("q", sizes=["4"])))
    archive_frames(original)
    reviewed = made.apply(made.decisions("A", made.reading("q", sizes=["9"])))
    assert "data:image/" in (made.out / "findings/002-q.html").read_text()
    assert not [warning for warning in reviewed.warnings if "pictures" in warning]


def test_a_finding_gets_the_pictures_that_it_lacked_once_the_frames_are_back(made, original):
    archive_frames(original)
    made.apply(decisions := made.decisions("A", made.reading("q")))
    assert "data:image/" not in (made.out / "findings/002-q.html").read_text()
    draw_frames(original)
    made.apply(decisions)
    assert "data:image/" in (made.out / "findings/002-q.html").read_text()


def test_open_disputes_keep_their_pictures_when_the_frames_are_gone(made, original):
    files = made.decisions("A", made.reading("q")), made.decisions("B", made.reading("q", []))
    made.apply(*files)
    before = contents(made.out)
    archive_frames(original)
    made.apply(*files)
    assert contents(made.out) == before


def test_two_readers_agreement_and_who_gets_a_finding(make):
    made = make({name: [["a", "b"], ["c"]] for name in "pqrst"})
    small = ["3", "4"]
    first = [made.reading(name, sizes=small, morphology="flat") for name in "pqrs"]
    first.append(made.reading("t", [["a"], ["b"], ["c"]]))
    second = [
        made.reading("p", [["c"], ["b", "a"]], sizes=["5", "2"], morphology="sessile"),
        made.reading("q", [["a"], ["b", "c"]], sizes=small),
        made.reading("r", [["a", "b"]], sizes=["3"]),
        made.reading("s", sizes=["3", "6"]),
        made.reading("t", [["a"], ["b"], ["c"]]),
    ]
    files = made.decisions("A", *first), made.decisions("B", *second)
    figures = made.apply(*files).agreement.figures.set_index("aspect")
    assert figures["agreed"].to_dict() == {"grouping": 3, "count": 4, "referral": 4}
    table = made.table("agreement")
    for aspect, column in [("count", "polyps"), ("referral", "referral")]:
        expected = cohen_kappa_score(table[f"{column}_a"], table[f"{column}_b"])
        assert figures.loc[aspect, "kappa"] == pytest.approx(expected)
    assert made.table("counts")["review"].tolist() == ["confirmed", *["disputed"] * 3, "corrected"]
    assert set(made.table("cohort")["patient_id"]) == {"p", "t"}
    polyps = made.table("polyps").query("patient_id == 'p'")[["size_mm", "morphology"]]
    assert polyps.to_numpy().tolist() == [["3", "flat / sessile"], ["5", "flat / sessile"]]

    arguments = ["apply-review", *files, "--result", made.folder, "--out", made.out]
    output = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output
    for said in ["kappa", "disputed", "disagreements.html"]:
        assert said in output

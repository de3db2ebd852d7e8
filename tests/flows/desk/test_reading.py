"""Readers at the page that `miv review` serves, in a real browser."""

import json
import shutil
from dataclasses import replace

import pandas as pd

from flows.steps.reviewing import apply_review
from miv.clinic.cases.arrivals import Arrival, write_arrival
from miv.clinic.cases.result import Result
from tests.flows.desk.serving import port_of, serving
from tests.miv.clinic.review.made import make_result

TWO = {"p": [["a", "b"], ["c"]], "q": [["a"]]}


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def printed(reader):
    reader.page.evaluate("dispatchEvent(new Event('beforeprint'))")
    return "".join(reader.all("#printed:not([hidden])")).strip()


def test_two_readers_sign_blind_and_a_third_settles_in_two_sittings(visitor, make, serve):
    made = make(TWO)
    address = serve(made.folder)
    first = visitor().open(address, "A")
    assert first.page.url == address.partition("?")[0]
    assert first.page.evaluate("document.cookie") == ""
    assert first.listed == {"p": ("new", "new"), "q": ("new", "new")}
    first.choose("p").press("Enter x").enter("7").sign()
    with first.page.context.expect_event("request", lambda sent: ".pdf" in sent.url):
        first.click("#pdf")
    assert first.press("Enter").text("#patient-id") == "q"
    assert table(made.folder / "findings.csv").iloc[0, [0, 1, 3, 5]].tolist() == [
        "p",
        "A",
        "1",
        "yes",
    ]

    second = visitor().open(address, "B")
    assert second.listed == {"q": ("new", "new"), "p": ("new", "signed")}
    assert "polyp" not in second.text("#patient-list")
    assert (second.all("#patient-list a"), second.all("#kinds button")) == (
        [],
        ["all2", "new1", "signed1"],
    )
    assert second.choose("p").finish() == [["a", "b"], ["c"], "a | c"]
    assert "the finding is withdrawn" in second.text("#hint")
    assert second.sign().text("#no-finding") == "Disputed: no finding"
    assert table(made.folder / "findings.csv").empty
    assert first.choose("p").text("#question").startswith("Signed by A")

    third = visitor().open(address, "C").choose("p")
    assert third.text("#hint") == "A: not a polyp · B: a polyp"
    assert third.press("x").saved()
    third.open(address, "c").choose("p").sign()
    assert table(made.folder / "findings.csv").iloc[0, [1, 3]].tolist() == ["A; B; c", "1"]
    assert third.choose("p").text("#question").startswith("Signed by c")
    assert (third.text("#no-finding"), third.listed["p"]) == ("", ("signed", "signed"))
    assert printed(second.choose("p")).startswith("Not the finding")
    second.click("#reader").paste("D")
    assert printed(second) == ""


def test_work_outlives_the_server_its_token_its_port_and_the_tab(visitor, make):
    made = make({"p": [["a"], ["b"], ["c"], ["d"]]})

    def dismissed():
        case = made.case("p")
        return [part.detection_id for part in case.saved(case.sitting("A")).work.reading.dismissed]

    reader = visitor()
    with serving(made.folder) as address:
        assert reader.open(address, "A").choose("p").press("x").saved()
        reader.press("PageDown PageDown PageUp PageUp")
    assert not reader.press("x").saved()
    assert (reader.text("#saving"), dismissed()) == ("not saved", ["a"])
    with serving(shutil.copytree(made.folder, made.out), port_of(address)) as again:
        reader.page.wait_for_selector("#storage-notice:has-text('another tab')")
        other = visitor(beside=reader).open(again, None)
        reader.page.wait_for_selector("#storage-notice:has-text('another result')")
    with serving(made.folder, port_of(address)) as again:
        other.open(again, None)
        reader.page.wait_for_selector("#saving[data-state=saved]")
        assert (reader.saved(), dismissed()) == (True, ["a", "b"])

    assert not reader.press("x").saved()
    reader.page.close()
    with serving(made.folder, port_of(address)) as again:
        reader = other.open(again, "A").choose("p")
        assert (reader.saved(), reader.cards, dismissed()) == (True, ["d"], ["a", "b", "c"])
        assert reader.press("Enter").saved()
    assert not reader.press("Shift+Enter").saved()
    assert reader.text("#question").startswith("Not signed yet")
    assert not reader.page.is_visible("#signed")
    with serving(made.folder) as elsewhere:
        reader.click("#storage-notice button").page.keyboard.insert_text(elsewhere)
        reader.page.keyboard.press("Enter")
        reader.page.wait_for_selector("#signed")
        assert reader.page.url == elsewhere.partition("?")[0]
        assert reader.page.evaluate("localStorage.length") == 0
    assert made.case("p").signers == {"a"}


def test_two_tabs_of_one_reader_never_overwrite_each_other_silently(visitor, make, serve):
    address = serve(make(TWO).folder)
    one = visitor().open(address).choose("p")
    two = visitor(beside=one).open(address).choose("p")
    assert one.press("Enter").saved()
    assert not two.press("x").saved()
    assert "changed in another window" in two.text("#storage-notice")
    assert two.click("#storage-notice button:last-child").count == 1
    assert two.press("Enter").saved()
    assert not one.press("x").saved()
    one.click("#storage-notice button").page.wait_for_selector("#saving[data-state=saved]")
    assert two.choose("p").count == 1

    assert one.press("u u").saved()
    assert not two.press("u").saved()
    assert two.listed["p"] == ("not saved", "new")
    two.page.close()
    one.page.wait_for_selector("#storage-notice:has-text('Keep a closed tab')")
    assert one.click("#storage-notice button:last-child").count == 0


def test_a_signature_stands_until_the_next_and_undo_never_brings_back_an_old_one(
    visitor, make, serve
):
    made = make({"p": [["a"]]})
    signed = made.reading("p", sizes=["4"])
    made.apply(made.decisions("Raeder", signed))
    reader = visitor().open(serve(made.folder), "Raeder").choose("p")
    assert (reader.sizes, reader.press("u").status) == (
        ["4"],
        "Nothing to undo in this examination.",
    )
    assert "stands until you sign again" in reader.enter("9").status
    assert (reader.saved(), made.case("p").finding.number) == (True, 1)
    assert reader.sign().press("u u").saved()
    assert (reader.sizes, reader.page.is_visible("#amending")) == (["4"], True)
    reader.click("#reader").page.fill("#reader-name", "Reader")
    reader.click("#correct-name").click("#confirm-yes")
    versions = table(made.folder / "findings/versions.csv")[["reader", "largest_mm"]]
    assert versions.to_numpy().tolist() == [["Raeder", "4"], ["Raeder", "9"], ["Reader", "9"]]


def test_the_list_shows_arrivals_and_a_reader_sees_cautions_and_may_take_newer_groups(
    visitor, make, serve, frame_files
):
    made = make({"p": [["a"], ["b"]]})
    reader = visitor().open(serve(made.folder)).choose("p").press("x")
    assert reader.saved()
    make_result(made.folder, frame_files, {"p": [["a", "b"]], "q": []}, matcher="new", anew=False)
    case = made.case("p")
    cautious = replace(case.flags(), cautions=["The last hour was not examined."])
    made.result.add([(cautious, case.proposal(case.record.latest))])
    write_arrival(made.folder, "0", Arrival(folder="/inbox/r", state="", fault="It is cut off."))
    assert reader.listed == {"p": ("begun", "begun"), "q": ("new", "new"), "r": (None, "failed")}
    assert "It is cut off." in reader.text("#patient-list")
    assert reader.choose("p").cards == ["b"]
    assert reader.text("#cautions") == "The last hour was not examined."
    assert reader.click("#newer-groups").click("#confirm-yes").saved()
    reader.page.reload()
    assert reader.settle().cards == ["a", "b"]
    assert not reader.page.is_visible("#newer-groups")


def test_a_missed_polyp_is_added_from_the_recording_and_counts_like_any(
    visitor, recorded, serve, tmp_path
):
    def facts():
        return reader.text(".viewer .facts")

    address = serve(recorded)
    reader = visitor().open(address, "A").choose("A-17").press("r")
    assert facts() == "0:00:02.5 · frame 10 · camera front · flagged by the detector"
    reader.press("ArrowLeft ArrowDown")
    assert facts() == "0:00:02.2 · frame 9 · camera rear"
    reader.enter("0:07")
    left, top, width, height = reader.page.locator(".viewer .frame").bounding_box().values()
    side, mouse = min(width, height), reader.page.mouse
    mouse.move(left + width / 2, top + height / 2), mouse.down()
    mouse.move(left + width / 2 + side / 4, top + height / 2 + side / 4), mouse.up()
    reader.press("a")
    assert facts() == "0:00:07.0 · frame 28 · camera rear · added by you"
    assert reader.press("ArrowRight a u").count == 1
    assert reader.saved()
    reader.page.reload()
    assert reader.settle().sign().count == 2
    reader.choose("clear").press("r").enter("33").press("a Escape").sign()
    reader.choose("stills").press("r ArrowLeft a r").sign()

    other = visitor().open(address, "B").choose("video").press("r ArrowDown").enter("28")
    assert other.all(".viewer rect") == []
    other.press("Escape").sign()
    third = visitor().open(address, "C").choose("video")
    assert (third.text("#hint"), len(third.all(".card img"))) == ("A: a polyp · B: not a polyp", 1)
    assert third.sign().count == 2

    apply_review([], recorded, tmp_path / "out")
    cohort = table(tmp_path / "out/cohort.csv").query("detection_id.str.contains('added')")
    columns = ["patient_id", "frame", "camera", "time", "x_min", "y_max", "is_polyp"]
    assert cohort[columns].to_numpy().tolist() == [
        ["clear", "33", "", "8.2500", "", "", "yes"],
        ["stills", "4", "", "", "", "", "yes"],
        ["video", "28", "rear", "7.0000", "24.0", "36.0", "yes"],
    ]
    assert cohort["path"].str.rpartition("/")[2].tolist() == ["clear.mp4", "f_004.png", "rear.mp4"]
    assert "The detector did not flag it" in next(recorded.glob("findings/*video*")).read_text()

    for work in recorded.glob("cases/*/work/*"):  # As if another release had saved the answers.
        work.write_text(json.dumps(json.loads(work.read_text()) | {"answers": {"answers": [{}]}}))
    assert (reader.choose("video").count, len(reader.all(".row img"))) == (2, 2)
    assert all(case.finding for case in Result.open(recorded).cases())

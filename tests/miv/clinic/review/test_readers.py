"""Each reader's work: kept apart, kept safe, carried to another computer, and made a finding."""

import json
import re
import shutil

from storage.tables.frame_table import read_cohort
from tests.reader import Reader

TWO = {"007": [["a", "b"], ["c"]], "7": [["a"]]}
HOSTILE = ["</script><script>alert(1)</script>", "__proto__", "=1+1", "../a/b", '"><!--{{', "7"]


def test_two_readers_go_from_the_models_groups_to_findings_with_the_pages_figures(reader, make):
    groups = {"p": [["a", "b"], ["c"], ["d"], ["e"]], "q": [["a"]], "none": []}
    made = make(groups, close={("c", "d"): 0.5}, columns={"segment": "sigmoid"})

    def read(name, *, last):
        reader.open(made.page, name).press("ArrowDown c x Enter Enter Enter").press(f"{last} y")
        reader.finish()
        reader.enter("4").press("ArrowDown").enter("5,5").sign()
        reader.press("Enter Enter").enter(">10").sign().press("Enter").sign()
        return reader.download()

    def figures():
        return reader.count, reader.sizes, reader.text("#referral").split()[1]

    def printed(name):
        reader.open(made.out / "findings" / name, name=None)
        sizes = [text.removesuffix(" mm").replace("no size", "") for text in reader.all(".size")]
        return reader.count, sizes, reader.text("#referral")

    first = read("Reader A", last="x")
    reader.page.reload()
    reader.settle().choose("p")
    on_page = figures()
    assert on_page == (2, ["4", "5.5"], "no")
    made.apply(first)
    assert printed("001-p.html") == on_page
    assert reader.text("#dismissed").startswith("2 detections, with ")
    assert made.table("groups").query("patient_id == 'p'").iloc[:, 1:].to_numpy().tolist() == [
        *(["a", "1"], ["b.1", "1"], ["b.2", ""], ["c", "2"], ["d", "2"], ["e", ""])
    ]

    reviewed = made.apply(first, read("Reader B", last="Enter"))
    assert reviewed.agreement.figures["agreed"].tolist() == [2, 2, 2]
    assert made.table("findings")["patient_id"].tolist() == ["q", "none"]
    assert not (made.out / "findings/001-p.html").exists()

    reader.open(made.out / "disagreements.html", "Reader C")
    assert reader.text("#progress") == "0 of 1 signed"
    assert reader.text("#hint") == "Reader A: not a polyp · Reader B: a polyp"
    assert reader.finish() == [["e"]]
    reader.press("ArrowDown ArrowDown").enter("2").sign()
    on_page = figures()
    assert on_page == (3, ["4", "5.5", "2"], "yes")
    made.apply(reader.download())
    assert printed("001-p.html") == on_page
    assert reader.all(".reader") == ["Reader A", "Reader B", "Reader C"]
    assert made.table("findings").drop(columns="signed_at").to_numpy().tolist() == [
        ["p", "Reader A; Reader B; Reader C", "3", "5.5", "yes"],
        ["q", "Reader A; Reader B", "1", ">10", "yes"],
        ["none", "Reader A; Reader B", "0", "", "no"],
    ]
    assert not (made.out / "disagreements.html").exists()
    verdicts = read_cohort(made.out / "cohort.csv").frames["is_polyp"].value_counts()
    assert verdicts.to_dict() == {"yes": 5 + 2 + 5 + 5 + 5 + 5, "no": 3}


def test_the_page_of_disagreements_asks_only_where_the_readers_differ(reader, make):
    made = make({"p": [["a", "b", "c"], ["d"], ["e"]], "q": [["a"], ["b"]], "r": [["a"]]})
    agreed = made.reading("r")
    first = [made.reading("p", [["a", "b", "c"], ["d"]]), made.reading("q", sizes=["5", "2"])]
    second = [
        made.reading("p", [["a", "b:0:3"], ["b:3:5", "c"], ["d"]]),
        made.reading("q", sizes=["7", "3"]),
    ]
    made.apply(made.decisions("A", *first, agreed), made.decisions("B", *second, agreed))
    reader.open(made.out / "disagreements.html", " b")
    assert "A third reader settles this" in reader.text("#welcome-fault")
    reader.open(made.out / "disagreements.html", "C")
    assert reader.text("#hint").endswith("A: same polyp · B: different polyps")
    assert reader.finish() == ["b | c"]
    reader.sign().press("Enter")
    assert reader.all(".row h3 bdi")[0].endswith("A: 5 mm · B: 7 mm")
    assert reader.text("#referral") == "Referral: undecided"
    assert reader.sizes == ["", "3"]
    assert reader.text("#progress") == "1 of 2 signed"
    settled = reader.download()
    assert made.apply(settled).tables.counts["review"].tolist() == [
        "corrected",
        "disputed",
        "confirmed",
    ]
    made.apply(settled, made.decisions("A", *first))
    assert made.table("findings")["reader"].tolist() == ["A; B; C", "A; B"]


def test_a_second_reader_in_the_same_browser_sees_nothing_of_the_first(reader, make, tmp_path):
    made = make(TWO)
    reader.open(made.page).press("x").sign()
    for page in [shutil.copy(made.page, tmp_path / "copy.html"), made.page]:
        reader.open(page, name=None)
        assert not reader.page.is_visible("#desk")
        assert "Reader A" not in reader.page.content()
        reader.enter("Reader B").press("u")
        assert (reader.cards, reader.text("#progress")) == (["a", "b"], "0 of 2 signed")
    reader.click("#reader").enter(" reader  a")
    assert reader.text("#progress") == "1 of 2 signed"


def test_a_reload_keeps_the_reader_the_patient_and_the_undo_steps(reader, make):
    reader.open(make(TWO).page).choose("7").press("Enter").page.reload()
    assert (reader.settle().text("#patient-id"), reader.count) == ("7", 1)
    assert reader.press("u").count == 0


def test_leaving_asks_first_until_the_work_is_downloaded(reader, make):
    def asks():
        leave = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"
        return reader.page.evaluate(leave)

    made = make(TWO)
    reader.open(made.page)
    assert not asks()
    reader.press("x").open(made.page)
    assert asks()
    reader.download()
    assert not asks()


def test_saved_work_holds_no_id_and_is_not_applied_to_another_result(reader, make):
    groups = {"patient-x": [["detection-y"]]}
    reader.open(make(groups).page).press("Space x")
    stored = reader.page.evaluate("JSON.stringify(localStorage)")
    assert "dismiss" in stored
    assert not re.search("patient-x|detection-y|data:", stored)
    assert reader.open(make(groups, matcher="r2").page).kind == "group"


def test_begun_work_goes_on_in_a_new_page_until_the_reader_asks_for_its_groups(reader, make):
    made = make(TWO, columns={"segment": "sigmoid"})
    earlier = reader.open(made.page).press("x").sign().press("Enter Space").download()
    regrouped = {"007": [["a"], ["b", "c"]], "7": [["a"]], "new": [["a"]]}
    make(regrouped, matcher="better", columns={"segment": "rectum"}, anew=False)
    assert reader.open(made.page).marked == ["a"]
    assert reader.choose("007").all("[name=segment]", "one.value") == ["sigmoid"]
    made.apply(reader.download())
    assert made.table("polyps")[["best_detection", "segment"]].to_numpy().tolist() == [
        ["c", "sigmoid"]
    ]
    assert reader.click("#newer-groups").click("#confirm-yes").cards == ["a"]
    assert reader.open(made.page).text("#progress") == "0 of 3 signed"
    reader.click("#reader").load(earlier)
    assert reader.listed["007"] == ("signed", "signed")


def test_a_settlement_is_loaded_wherever_the_dispute_is_still_the_same(reader, make):
    made = make({name: [["a"], ["b"]] for name in "pqr"})
    made.apply(
        made.decisions("A", *map(made.reading, "pqr")),
        made.decisions("B", *(made.reading(name, []) for name in "pq")),
        made.decisions("C", made.reading("r", [])),
    )
    page = made.out / "disagreements.html"
    settled = reader.open(page, "C").sign().press("Enter").sign().download()
    assert reader.text("#progress") == "2 of 2 signed"
    made.apply(made.decisions("B", made.reading("q", [["a"]]) | {"signed_at": "2026-04-01T10:00Z"}))
    reader.page.evaluate("localStorage.clear()")
    reader.open(page, "C").click("#reader").load(settled)
    assert "For 1 the boxes or the dispute have changed" in reader.status
    made.apply(reader.download())
    assert made.table("findings")[["patient_id", "reader"]].to_numpy().tolist() == [
        ["p", "A; B; C"]
    ]


def test_a_second_tab_of_the_same_reader_follows_the_first(reader, make, tmp_path):
    made = make(TWO)
    reader.open(made.page)
    Reader(reader.page.context.new_page(), tmp_path).open(made.page).press("Enter")
    reader.page.wait_for_selector("#count:text-is('1 polyp so far')")


def test_without_storage_or_with_damaged_storage_the_page_says_so_and_works(page, make, tmp_path):
    made, reader = make(TWO), Reader(page, tmp_path)
    reader.open(made.page).press("x")
    reader.page.evaluate(
        "for (const key in { ...localStorage }) localStorage[key] = '{\"answers\":[{}]}'"
    )
    assert "damaged" in reader.open(made.page).text("#storage-notice")
    reader.page.add_init_script(
        "Object.defineProperty(window, 'localStorage', { get() { throw new Error('denied') } })"
    )
    assert "not saving" in reader.open(made.page).text("#storage-notice")
    assert len(made.apply(reader.sign().download()).tables.findings) == 1


def test_a_reader_goes_on_at_another_computer_from_their_download(reader, make):
    made = make({"p": [["a", "b"], ["c"], ["d"]], "q": [["a"]]}, close={("c", "d"): 0.5})
    reader.open(made.page).press("ArrowDown c x Enter Enter").click("#to-pairs").press("n")
    reader.click("#to-finding").enter("6,5").press("ArrowLeft").click("#best")
    reader.choose("q").sign()
    saved = reader.download()
    reader.page.evaluate("localStorage.clear()")
    reader.open(made.page, name=None).page.fill("#reader-name", "Reader A")
    assert reader.load(saved).cards == ["d"]
    before, after = (json.loads(path.read_text()) for path in (saved, reader.download()))
    assert after["patients"] == before["patients"]


def test_loading_an_older_download_keeps_the_later_work_and_says_so(reader, make):
    made = make(TWO)
    reader.open(made.page).press("x").sign().click("#reader")
    reader.load(
        made.decisions(
            "Reader A",
            made.reading("007") | {"changed_at": "2001-01-01T00:00:00Z"},
            made.reading("7"),
        ),
    )
    assert "For 1 this browser holds later work" in reader.status
    assert (reader.count, reader.text("#progress")) == (1, "2 of 2 signed")


def test_a_file_that_is_not_the_readers_own_or_is_damaged_gets_a_message(reader, make, tmp_path):
    made = make(TWO)
    good = made.reading("007", [["a", "b", "c"]])
    (cut_off := tmp_path / "cut.json").write_text(made.decisions("Reader A", good).read_text()[:99])
    reader.open(made.page).click("#reader")
    for path, message in [
        (cut_off, "cut off"),
        (made.decisions("Reader B", good), "by Reader B"),
        (made.decisions("Reader A", good | {"groups_id": "other"}), "another result"),
        (made.decisions("Reader A", good, format_version=99), "another release"),
        (made.decisions("Reader A", good | {"polyps": good["polyps"] * 2}), "damaged"),
        (made.folder / "result.json", "holds no decisions"),
    ]:
        assert message in reader.load(path).text("#welcome-fault")
    assert reader.press("Escape").cards == ["a", "b"]


def test_a_signature_in_the_file_beats_an_answer_that_was_given_before_loading(reader, make):
    made = make(TWO)
    signed = made.decisions(
        "Reader A", made.reading("007") | {"changed_at": "2001-01-01T00:00:00Z"}
    )
    reader.open(made.page).press("x").click("#reader").load(signed)
    assert "replaced other work" in reader.status
    assert reader.text("#progress") == "1 of 2 signed"


def test_loading_needs_the_readers_name(reader, make):
    made = make(TWO)
    reader.open(made.page, name=None).load(made.decisions("Reader A", made.reading("7")))
    assert "Type your name first" in reader.text("#welcome-fault")
    assert not reader.page.is_visible("#desk")


def test_a_mistyped_name_is_noticed_and_can_be_corrected(reader, make):
    made = make(TWO)
    reader.open(made.page, "Raeder A").sign().open(made.page, name=None)
    reader.page.fill("#reader-name", "Reader A")
    assert "no work under that name" in reader.text("#saved-work")
    reader.page.fill("#reader-name", "Raeder A")
    assert "your work on 1 examination" in reader.text("#saved-work")
    made.apply(reader.press("Enter").download())
    reader.click("#reader").page.fill("#reader-name", "Reader A")
    made.apply(reader.click("#correct-name").download())
    assert made.case("007").signers == {"reader a"}
    assert made.table("findings")["reader"].tolist() == ["Reader A"]
    assert reader.open(made.page).text("#progress") == "1 of 2 signed"
    assert reader.open(made.page, "Raeder A").text("#progress") == "0 of 2 signed"


def test_a_full_storage_gives_up_only_other_pages_work_that_was_downloaded(reader, make):
    reader.open(make(TWO, matcher="r1").page).press("x Enter").sign().download()
    reader.open(make(TWO, matcher="r2").page).press("x")
    reader.open(make(TWO, matcher="r3").page)
    reader.page.evaluate("""() => {
        for (let size = 1 << 23, key = 0; size > 0; size >>= 1)
            try { localStorage.setItem(key++, "x".repeat(size)); } catch {}
    }""")
    assert not reader.press("x").page.is_visible("#storage-notice")
    firsts = [reader.open(make(TWO, matcher=one).page).cards for one in ("r1", "r2", "r3")]
    assert firsts == [["a", "b"], ["c"], ["c"]]


def test_tabs_and_downloads_say_whose_they_are_and_how_far(reader, make):
    reader.open((made := make(TWO)).page, "Réader/A")
    assert reader.page.title() == f"007 · Réader/A · Polyp review {made.id[:6]}"
    names = [reader.download().name, reader.sign().download().name]
    for signed, name in enumerate(names):
        assert re.fullmatch(
            rf"decisions_Reader-A_20\d\d-\d\d-\d\d-\d{{6}}_{signed}of2signed.json", name
        )


def test_users_text_stays_text_in_pages_file_names_and_spreadsheets(reader, make):
    markup = "=<img src=x onerror=alert(1)>"
    texts = dict.fromkeys(["camera", "segment", "morphology"], markup)
    made = make({name: [HOSTILE] for name in HOSTILE}, columns=texts, matcher_name=markup)
    assert sorted(reader.open(made.page, markup).cards) == sorted(HOSTILE)
    reader.press("Enter").click("[name=note]").enter(markup).sign()
    for _ in HOSTILE[1:]:
        reader.press("Enter").sign()
    reader.page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert reader.click("#patients").all("#patient-list bdi") == HOSTILE
    assert reader.all("img[onerror]") == []
    made.apply(reader.press("Escape").download())
    assert made.table("polyps").loc[0, ["segment", "note"]].tolist() == [f"'{markup}"] * 2
    assert made.table("findings").loc[2, ["patient_id", "reader"]].tolist() == [
        "'=1+1",
        f"'{markup}",
    ]
    findings = sorted((made.out / "findings").glob("*.html"))
    assert [path.name for path in findings[2:]] == [
        "003-1-1.html",
        "004-a-b.html",
        "005.html",
        "006-7.html",
    ]
    reader.open(findings[0], name=None)
    assert reader.all("#patient-id, .note, .reader") == [HOSTILE[0], markup, markup]
    assert reader.all("img[onerror], script") == []

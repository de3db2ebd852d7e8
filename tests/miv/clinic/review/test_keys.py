"""A key means one thing, and acts on what its button says."""

import pytest

FLAGS = [f"d{number:02}" for number in range(40)]
THREE = {"p": [["a", "b"], ["c"], ["d"]]}


@pytest.fixture
def sheet(reader, make):
    """A reader at the first of two screens of doubtful flags."""
    made = make({"p": [[name] for name in FLAGS]}, p_polyp=dict.fromkeys(FLAGS, 0.1))
    return reader.open(made.page)


@pytest.fixture
def group(reader, make):
    """A reader at a group of four detections."""
    return reader.open(make({"p": [["a", "b", "c", "d"]]}).page)


def test_no_key_dismisses_a_flag_that_is_marked_on_the_sheet(sheet):
    sheet.mark("d03", "d05")
    assert sheet.buttons == ["Keep 2 marked for a closer look"]
    sheet.press("e Escape Shift+X ArrowDown ArrowUp m n y c PageDown PageUp x")
    assert "never dismissed" in sheet.status
    assert (sheet.marked, sheet.all("[data-state=dismissed]")) == (["d03", "d05"], [])
    shown = sheet.cards
    assert sheet.press("Enter").cards == shown
    assert sheet.buttons == [f"Not a polyp: dismiss the other {len(shown) - 2}"]
    assert sheet.finish()[2:] == [["d03"], ["d05"], "d03 | d05"]


def test_on_the_sheet_the_arrows_move_the_outline_their_way(sheet):
    def corner(keys):
        return sheet.press(keys).all(".card[aria-current=true]", "[one.offsetLeft, one.offsetTop]")[
            0
        ]

    first, below, beside = map(corner, ["", "ArrowDown", "ArrowRight " * 3])
    assert first[0] == below[0] < beside[0]
    assert first[1] < below[1] == beside[1]


def test_a_mark_that_is_left_on_the_sheet_is_asked_about_before_signing(sheet):
    sheet.finish()
    sheet.click("#to-sheet").mark("d03").click("#to-finding").press("Shift+Enter Enter")
    assert (sheet.marked, sheet.text("#progress")) == (["d03"], "0 of 1 signed")


def test_enter_never_dismisses_and_keeps_no_flag_that_is_not_marked(sheet):
    assert "Mark a flag first" in sheet.press("Enter Enter").status
    assert set(sheet.all(".card", "one.dataset.state")) == {"doubtful"}


def test_keeping_the_one_true_detection_of_a_group_leaves_the_rest_to_be_dismissed(group):
    assert group.buttons == ["Keep all 4 as one polyp", "Not a polyp: dismiss all 4"]
    assert group.mark("b").press("Shift+X").cards == ["a", "b", "c", "d"]
    assert group.press("Enter").cards == ["a", "c", "d"]
    assert group.press("x").groups() == [["b"]]


def test_x_dismisses_the_marked_cards_and_not_the_outlined_one(group):
    group.mark("b", "c", "d").click(".card[data-id=a] .frame")
    assert group.buttons == ["Keep 3 marked as one polyp", "Not a polyp: dismiss 3 marked"]
    assert group.press("x").cards == ["a"]
    assert group.press("Enter").groups() == [["a"]]


def test_a_cut_hits_the_frame_in_the_viewer_and_keeps_the_marks(group):
    group.mark("a").click(".card[data-id=c] .frame")
    assert "first frame" in group.press("c").status
    group.page.fill(".viewer input", "3")
    assert group.click("#cut").cards == ["a", "b", "c", "c", "d"]
    assert group.all(".card[data-id=c] .caption span") == ["3 frames", "2 frames"]
    assert group.press("ArrowDown ArrowUp ArrowUp").marked == ["a"]


def test_what_is_cut_off_is_marked_unless_it_would_join_other_marks(group):
    assert group.press("c").all(".card:has([aria-checked=true]) .caption span") == ["3 frames"]
    assert group.click(".card[data-id=b] .frame").press("ArrowRight c").marked == ["a"]


def test_a_pair_is_only_merged_or_kept_apart(reader, make):
    reader.open(make({"p": [["a", "b", "c"], ["d"]]}).page).press("Enter Enter")
    assert reader.buttons == ["Yes: merge these 2", "No: they are 2 polyps"]
    reader.page.fill(".side:first-child input", "7")
    assert reader.press("ArrowRight c x Shift+X Enter Space").viewed == ["b", "d"]
    assert reader.all(".place") == ["9 / 15", "3 / 5"]
    assert reader.press("n").groups() == [["a", "b", "c"], ["d"]]


def test_five_groups_that_look_alike_can_be_five_polyps_and_no_question_returns(reader, make):
    close = {(a, b): 0.9 for a in "abcde" for b in "abcde" if a < b}
    shown = reader.open(make({"p": [[name] for name in "abcde"]}, close=close).page).finish()
    assert len(shown) == len({*map(str, shown)}) == 5 + 10
    assert reader.count == 5


@pytest.mark.parametrize("key", ["Enter", "x"])
def test_a_key_that_bounces_acts_once(reader, make, key):
    reader.open(make(THREE).page).stop_the_clock().press(f"{key} {key} {key}")
    assert (reader.cards, "too quickly" in reader.status) == (["c"], True)
    assert reader.let_time_pass().press(key).cards == ["d"]


def test_ten_presses_a_third_of_a_second_apart_act_ten_times(page, make):
    page.clock.install(time=0)
    page.goto(make({"p": [[name] for name in FLAGS[:11]]}).page.as_uri())
    page.clock.pause_at(60)
    page.keyboard.type("A\n")
    decoded = "Promise.all([...document.images].map((image) => image.decode()))"
    for _ in range(10):
        page.evaluate(decoded)
        page.clock.run_for(130)
        page.keyboard.press("x")  # It is ignored, and must not prolong the wait.
        page.clock.run_for(200)
        page.keyboard.press("x")
    assert page.get_attribute(".card", "data-id") == "d10"


def test_a_double_click_and_a_held_key_answer_once_however_slow(reader, make):
    reader.open(make(THREE).page).click("#keep")
    reader.page.mouse.down(click_count=2), reader.page.mouse.up(click_count=2)
    assert reader.settle().cards == ["c"]
    for _ in range(3):
        reader.page.keyboard.down("Enter")
        reader.settle()
    reader.page.keyboard.up("Enter")
    assert reader.cards == ["d"]


def test_one_click_too_many_does_not_answer_the_next_step(reader, make):
    def click_twice(selector):
        box = reader.page.locator(selector).bounding_box()
        for _ in range(2):
            reader.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + 9)
            reader.settle()

    made = make({"p": [["a"], ["b"]], "q": [["a"], ["c"]]}, p_polyp={"b": 0.1})
    reader.open(made.page).press("Enter")
    click_twice("#dismiss")
    assert (reader.kind, reader.text("#progress")) == ("finding", "0 of 2 signed")
    reader.click("#sign")
    click_twice("#keep")
    assert "Dismissed" not in reader.status
    click_twice("#keep")
    assert reader.kind == "pair"
    click_twice("#different")
    assert (reader.kind, reader.text("#progress")) == ("finding", "1 of 2 signed")


def test_undo_takes_back_a_mark_before_the_answer_that_came_before_it(sheet):
    first = sheet.cards
    second = sheet.press("x").cards
    assert sheet.mark(*second[:2]).press("Space u").marked == second[:2]
    assert (sheet.press("u u").marked, sheet.cards) == ([], second)
    assert sheet.press("u").cards == first


def test_a_polyp_keeps_its_colour_and_has_no_number_until_the_finding(reader, make):
    def colours():
        return dict(reader.all(".lane [style*=stroke]", "[one.textContent, one.style.stroke]"))

    made = make({"p": [["a"], ["b", "c"], ["d"]]}, p_polyp={"a": 0.6, "b": 0.7})
    reader.open(made.page).press("Enter")
    first = colours()
    assert "Polyp " not in reader.mark("b").press("Enter Enter").page.inner_text("#stage")
    reader.finish()
    assert first
    assert first.items() < colours().items()
    assert len(set(reader.all(".row .dot", "getComputedStyle(one).backgroundColor"))) == 4


def test_no_answer_counts_while_the_pictures_are_hidden(reader, make):
    reader.open(make(THREE).page).press("? x Escape")
    reader.page.set_viewport_size({"width": 1366, "height": 290})
    reader.page.wait_for_function("() => document.getElementById('body').clientHeight < 120")
    assert "do not fit" in reader.settle().settle().press("Enter").status
    assert reader.text("#to-groups span") == "3 left"


def test_undo_never_reaches_another_patient(reader, make):
    reader.open(make({"p": [["a"]], "q": [["a"]]}).page).sign().press("Enter u")
    assert (reader.text("#patient-id"), reader.text("#progress")) == ("q", "1 of 2 signed")


def test_letter_keys_can_be_turned_off(reader, make):
    reader.open(make(THREE).page).press("?").click("#letter-keys").press("Escape x")
    assert reader.cards == ["a", "b"]
    assert reader.click("#dismiss").cards == ["c"]

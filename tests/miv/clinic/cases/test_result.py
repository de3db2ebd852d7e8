"""The record of a result: what readers save in it, and what follows from that."""

import json
import shutil
import threading

import pandas as pd
import pytest

from flows.steps.forgetting import forget_in_result
from miv.clinic.cases.arrivals import INTAKE_LOCK, Arrival, read_arrivals, write_arrival
from miv.clinic.cases.result import OutdatedError, Result
from miv.clinic.findings.printed import pdf
from miv.clinic.findings.readings import Reading, Work
from storage.errors import DamagedError, InputError
from tests.disk import is_private, killed_at, texts, write_texts
from tests.miv.clinic.review.made import draw_frames, make_result

GROUPS = {"patient-p": [["a", "b"], ["c"]], "patient-q": [["a"]]}
P, Q = GROUPS


@pytest.fixture
def make(tmp_path):
    paths = draw_frames(tmp_path)

    def make(groups=GROUPS, **more):
        return make_result(tmp_path / "result", paths, groups, anew=False, **more)

    return make


@pytest.fixture
def made(make):
    return make()


def save(made, reader, reading, settles=()):
    """Save as the server does, on top of what the reader has."""
    case = made.case(reading["patient_id"])
    sitting = case.sitting(reader, settles)
    work = Work(reader=reader, reading=Reading(**reading), settles=settles)
    made.result.save(case.key, work, after=case.saved(sitting).revision if sitting else 0)
    return made.case(reading["patient_id"])


def table(made, name, *columns):
    rows = pd.read_csv(made.folder / name, dtype=str, keep_default_na=False)
    return rows[list(columns)].to_numpy().tolist()


def versions(made):
    return table(made, "findings/versions.csv", "version", "reader", "largest_mm", "status")


def test_an_amendment_is_a_new_version_and_the_old_one_stays_as_it_was(made):
    assert save(made, "A", made.reading(Q, signed=False)).state == "begun"
    assert table(made, "findings.csv", "patient_id") == []
    assert save(made, "A", made.reading(Q, sizes=["4"])).state == "signed"
    first = (made.folder / "findings/pdf/002-patient-q.pdf").read_bytes()
    save(made, "A", made.reading(Q, sizes=["9"], signed=False))
    assert versions(made) == [["1", "A", "4", "being amended"]]
    save(made, "A", made.reading(Q, sizes=["9"]))
    assert versions(made) == [["1", "A", "4", "replaced"], ["2", "A", "9", "current"]]
    assert (made.folder / "findings/earlier/002-patient-q-v1.pdf").read_bytes() == first
    assert table(made, "findings.csv", "referral", "matcher", "pdf") == [
        ["yes", "best (c0ffee)", "findings/pdf/002-patient-q.pdf"]
    ]
    assert is_private(made.folder)


def test_a_dispute_withdraws_the_finding_until_another_reader_has_settled_it(made):
    save(made, "A", made.reading(Q, sizes=["4"]))
    dispute = save(made, "B", made.reading(Q, [])).record.dispute
    assert versions(made) == [["1", "A", "4", "disputed"]]
    assert not list(made.folder.glob("findings/pdf/*"))
    with pytest.raises(InputError, match="one of the readers who differ"):
        save(made, "b", made.reading(Q, []), dispute)
    with pytest.raises(OutdatedError):
        save(made, "C", made.reading(Q, []), dispute[:1])
    assert save(made, "C", made.reading(Q, sizes=["5"]), dispute).state == "signed"
    assert save(made, "D", made.reading(Q, sizes=["3"])).finding.row[0] == "A; B; D; C"
    assert save(made, "E", made.reading(Q, [])).state == "disputed"


def test_a_save_that_has_not_seen_the_last_one_is_refused_unless_it_is_that_one_again(made):
    key = made.case(Q).key
    first, other = (Work(reader="A", reading=made.reading(Q, g)) for g in ([["a"]], []))
    assert [made.result.save(key, first, ["x"], after=0) for _ in "12"] == [1, 1]
    with pytest.raises(OutdatedError, match="another window"):
        made.result.save(key, other, after=0)
    assert len(made.case(Q).record.versions) == 1
    with pytest.raises(InputError, match="not on patient"):
        made.result.save(made.case(P).key, first, after=0)
    with pytest.raises(InputError, match="no such examination"):
        made.result.case(f"../cases/{key}")


def test_readers_who_sign_at_once_lose_nothing(made):
    readings = [(name, made.reading(patient)) for name in "AB" for patient in GROUPS]
    readers = [threading.Thread(target=save, args=(made, *one)) for one in readings]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    signed = table(made, "findings.csv", "reader")
    assert [sorted(names.split("; ")) for (names,) in signed] == [["A", "B"]] * 2


def test_a_begun_examination_keeps_its_groups_until_the_reader_asks_for_the_new(made, make):
    save(made, "A", made.reading(P, signed=False))
    make({P: [["a"], ["b"], ["c"]], Q: []}, matcher="new")
    assert table(made, "counts.csv", "polyps") == [["2"], ["0"]]
    case = made.case(P)
    newer = case.examination(groups_id=case.newer_groups(case.groups_id))
    save(made, "A", newer.model_reading.model_dump())
    assert table(made, "counts.csv", "polyps") == [["3"], ["0"]]


def test_readers_who_started_from_different_detections_are_compared_box_by_box(make):
    frames = {"frame": {"a": [1, 2, 3, 4], "b": [5, 6]}, "time_seconds": None}
    made = make({P: [["a"], ["b"]]}, lengths={"a": 4, "b": 2}, columns=frames)
    first = made.reading(P, [["a:0:2"], ["a:2:4", "b"]], sizes=["3", "4"])
    frames["frame"] = {"a": [1, 2], "b": [3, 4, 5, 6]}
    make({P: [["a", "b"]]}, lengths={"a": 2, "b": 4}, columns=frames, matcher="new")
    save(made, "B", made.reading(P, [["b"], ["a"]], sizes=["2", "5"]))
    assert save(made, "A", first).state == "signed"
    assert table(made, "findings/polyps.csv", "boxes", "size_mm") == [["4", "4"], ["2", "5"]]


def test_a_corrected_segment_changes_no_finding_and_a_corrected_accession_amends_it(make):
    made = make(columns={"accession": "1", "segment": "rectum"})
    save(made, "A", made.reading(Q))
    make(columns={"accession": "1", "segment": "sigmoid"})
    assert (made.case(Q).finding.number, table(made, "boxes.csv", "segment")[0]) == (1, ["sigmoid"])
    make(columns={"accession": "2", "segment": "sigmoid"})
    assert table(made, "findings.csv", "version", "accession") == [["2", "2"]]


def test_the_review_of_changed_boxes_is_kept_and_counts_again_if_they_come_back(made, make):
    save(made, "A", signed := made.reading(Q, sizes=["4"]))
    make(lengths={"c": 5}, columns={"x_min": 9.0})
    assert (made.case(Q).state, made.case(Q).has_earlier_review) == ("new", True)
    assert versions(made) == [["1", "A", "4", "boxes changed"]]
    with pytest.raises(OutdatedError, match="boxes have changed"):
        save(made, "B", signed)
    make()
    assert versions(made) == [["1", "A", "4", "current"]]


def test_a_polyp_that_one_reader_added_is_in_their_finding_and_disputed_by_another(made):
    own = made.case(Q).examination()
    cells = {"patient_id": Q, "path": own.rows["path"].iloc[0], "frame": 7, "time_seconds": 1.0}
    name = made.result.add_box(made.case(Q).key, cells)
    added = {"parts": [{"detection_id": name, "start": 0, "stop": 1}], "size_mm": "8"}
    reading = made.reading(Q)
    reading["polyps"].append(added | {"best": {"detection_id": name, "box": 0}})
    save(made, "A", reading)
    assert table(made, "findings.csv", "polyps", "referral") == [["2", "yes"]]
    page = (made.folder / "findings/002-patient-q.html").read_text()
    assert ("did not flag it" in page, "those that a reader added" in page) == (True, True)
    assert save(made, "B", made.reading(Q)).state == "disputed"


def test_a_kill_while_signing_leaves_the_whole_signature_or_none(make, tmp_path, monkeypatch):
    made = make({Q: [["a"]]})
    # Typst's threads do not survive a fork, and its bytes are not what is tested.
    monkeypatch.setattr(pdf, "finding_pdf", lambda finding: pdf.Pdf(b"%PDF", ""))
    key, work = made.case(Q).key, Work(reader="A", reading=made.reading(Q))
    states = []
    for step in range(1, 200, 7):
        result = Result(shutil.copytree(made.folder, tmp_path / str(step)))
        was_killed = killed_at(step, lambda own: own.save(key, work, after=0), result)
        states.append(Result.open(result.folder).case(key).state)
        assert len(list(result.folder.glob("findings/pdf/*"))) == (states[-1] == "signed")
        assert result.save(key, work, after=0) == 1
        assert result.case(key).finding.number == 1
        if not was_killed:
            break
    assert (states[0], states[-2:]) == ("new", ["signed"] * 2)


def test_opening_a_result_writes_only_what_is_missing(made):
    save(made, "A", made.reading(Q))
    before = texts(made.folder)
    times = {path: path.stat().st_mtime_ns for path in made.folder.glob("[!.]*.*")}
    Result.open(made.folder)
    assert {path: path.stat().st_mtime_ns for path in times} == times
    shutil.rmtree(made.folder / "findings")
    (made.folder / "pairs.csv").unlink()
    Result.open(made.folder)
    assert texts(made.folder) == before


def test_damage_to_a_signature_is_noticed(made):
    case = save(made, "A", made.reading(Q, sizes=["4"]))
    file = case.blobs.folder / case.record.signatures[0].file
    file.write_text(file.read_text().replace('"4"', '"9"'))
    with pytest.raises(DamagedError, match="Restore it from a backup"):
        save(made, "B", made.reading(Q))


def test_forget_erases_a_patient_and_nobody_else(made):
    for patient in GROUPS:
        save(made, "A", made.reading(patient, sizes=["4"]))
    save(made, "A", made.reading(P, sizes=["5"]))
    write_arrival(made.folder, "k", Arrival(folder=f"/inbox/{P}", state="s", patient_id=P))
    counts = (made.folder / "counts.csv").read_text()
    edited = {"counts.csv": f"{counts}other,mine\n", "earlier-1/counts.csv": counts}
    edited["earlier-1/polyps.csv"] = f"who,size\n{P},4\n"
    write_texts(made.folder, edited | {"notes.txt": f"Ring {P}.", "earlier-1/review.html": P})
    before = texts(made.folder)
    with pytest.raises(InputError, match="Did you mean 'patient-"):
        forget_in_result(made.folder, ["patient-x"], remove=True)
    would = forget_in_result(made.folder, [P], remove=False)
    assert would.removed == [f"{P}, with 2 signatures and 2 versions of its finding"]
    assert texts(made.folder) == before | {INTAKE_LOCK: ""}
    assert forget_in_result(made.folder, [P], remove=True) == would
    after = texts(made.folder)
    theirs = ["earlier-1/polyps.csv", "notes.txt"]
    assert sorted(name for name, text in after.items() if P in name + text) == theirs
    assert sorted(line for line in would.out_of_reach if "is yours" in line) == [
        f"{made.folder / name}, which is yours and seems to name them" for name in theirs
    ]
    assert "mine" in after["earlier-2/counts.csv"]
    assert after["findings/pdf/002-patient-q.pdf"] == before["findings/pdf/002-patient-q.pdf"]
    assert (Q in after["review.html"], read_arrivals(made.folder)["k"].is_forgotten) == (True, True)
    decisions = made.folder.with_name("both.json")
    readings = [one.reading.model_dump() for one in made.case(Q).signatures()]
    readings.append(readings[0] | {"patient_id": P})
    file = {"format_version": 3, "kind": "decisions", "result_id": "", "reader": "A"}
    decisions.write_text(json.dumps(file | {"patients": readings}))
    assert f"The work on {P} was left out" in made.apply(decisions).warnings[-1]
    assert len(made.result.cases()) == 1

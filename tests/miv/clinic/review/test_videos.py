"""Reviews of what `identify` makes of videos with boxes."""

import shutil

import numpy as np
import pandas as pd
import pytest

from flows.steps.identifying import identify_into
from flows.steps.importing.boxes import import_boxes
from flows.steps.reviewing import apply_review
from miv.clinic.cases.result import Result
from miv.clinic.findings.referral import ReferralRule
from miv.simulation.generated.recordings import write_recordings
from storage.tables.frame_table import read_cohort, read_detections
from tests.flows.desk.serving import serving
from tests.reader import Reader


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture(scope="session")
def result(released, tmp_path_factory):
    """Two patients' videos and YOLO labels, counted by a tiny matcher with random weights.

    All of the second patient's boxes are set aside.
    """
    folder = tmp_path_factory.mktemp("recordings")
    boxes = folder / "boxes.csv"
    for one in write_recordings(folder, polyps_per_patient=[2, 1], side=64, min_frames=0):
        whose = {"patient": one.patient_id, "camera": one.camera}
        import_boxes(one.labels, recording=one.video, out=boxes, **whose)
    rows = table(boxes)
    rows.loc[(rows["patient_id"] == "new-02") & (rows["path"] != ""), "confidence"] = "0.1"
    rows["Accession"] = rows["patient_id"].str.replace("new-", "00")
    rows.to_csv(boxes, index=False)
    identify_into(
        folder / "result",
        read_detections(boxes, min_confidence=0.2),
        released / "workspace/studies/whitened/matcher",
        hidden_share=0,
        device="cpu",
        skip_unreadable=False,
        referral=ReferralRule(10, 4),
    )
    return folder / "result"


def correct(reader, result, name, *, dismiss):
    """Cut the first detection, perhaps dismiss its end, keep all else, and merge to two polyps."""
    reader.open(result / "review.html", name).click(".card .frame").press("ArrowRight c")
    reader.press("x" if dismiss else "Enter")
    while (kind := reader.kind) != "finding":
        if kind == "sheet":
            reader.mark(*reader.all("[data-state=doubtful]", "one.dataset.id"))
        reader.press("Enter" if kind != "pair" else "y" if reader.count > 2 else "n")
    assert reader.count == 2


def figures(reader):
    """The count, sizes, times and referral, on the page's last screen or on a finding."""
    sizes = reader.sizes or reader.all(".size")
    sizes = [size.removesuffix(" mm").replace("no size", "") for size in sizes]
    times = [text.split(" · ")[0] for text in reader.all(".row h3 bdi, .time")]
    return reader.count, sizes, times, reader.text("#referral").split()[-1]


def test_in_firefox_boxes_in_videos_go_through_readers_to_findings_with_the_pages_figures(
    firefox, result, tmp_path
):
    reader, out, files = Reader(firefox, tmp_path), tmp_path / "out", []

    def printed(name="001-new-01.html"):
        return figures(reader.open(out / "findings" / name, name=None))

    for name, dismiss, size, referral in [("A", True, "9,5", "no"), ("B", False, ">10", "yes")]:
        correct(reader, result, f"Reader {name}", dismiss=dismiss)
        on_page = figures(
            reader.click(".row .frame").enter("4").press("ArrowDown").enter(size).sign()
        )
        assert (on_page[0], on_page[-1]) == (2, referral)
        assert "set aside" in reader.press("Enter").sign().text(".rest")
        files.append(reader.download())
        apply_review(files[-1:], result, out := tmp_path / name)
        assert printed() == on_page
        assert reader.text("#dismissed").startswith("1 detection," if dismiss else "0 detections.")

    reviewed = apply_review(files, result, out)
    assert reviewed.tables.counts["review"].tolist() == ["disputed", "confirmed"]
    assert printed("002-new-02.html") == (0, [], [], "no")
    set_aside = table(result / "boxes.csv").query("confidence == '0.1'")
    assert "Accession number 0002" in reader.text("header")
    assert reader.text("#set-aside").startswith(f"{len(set_aside)} boxes,")
    assert "flagged nothing" not in reader.text("body")

    on_page = figures(reader.open(out / "disagreements.html", "Reader C").sign())
    apply_review([reader.download()], result, out)
    assert printed() == on_page
    finding, polyps = table(out / "findings.csv").iloc[0], table(out / "polyps.csv")
    assert finding["reader"] == "Reader A; Reader B; Reader C"
    columns = [polyps[column].tolist() for column in ("size_mm", "first_time")]
    assert (int(finding["polyps"]), *columns, finding["referral"]) == on_page

    with serving(shutil.copytree(result, tmp_path / "served")) as address:
        reader.open(address, "Reader D").choose("new-02").press("r ArrowRight a Escape")
        assert (reader.sign().count, len(reader.all(".row img"))) == (1, 1)


def test_the_cohort_from_videos_has_the_same_pictures_boxes_and_times(reader, result, tmp_path):
    correct(reader, result, "Reader A", dismiss=False)
    apply_review([reader.sign().download()], result, tmp_path / "out")
    cohort = read_cohort(tmp_path / "out/cohort.csv").hashed().frames
    counted = Result.open(result).cases()[0].examination().rows
    assert cohort["polyp_id"].nunique() == 2
    cohort, counted = (own.sort_values(["camera", "frame"]) for own in (cohort, counted))
    for column in ("path", "frame", "frame_hash", "x_min", "y_min", "x_max", "y_max"):
        assert cohort[column].tolist() == counted[column].tolist()
    np.testing.assert_allclose(cohort["time_seconds"], counted["time_seconds"], atol=1e-4)

"""The built-in matcher, with real weights and default settings."""

import shutil
import socket
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from flows import Matcher
from flows.config.files import load_config
from flows.matching.lessons import read_lessons
from flows.matching.parts import MatcherParts
from flows.matching.published import BUILT_IN
from flows.planning.encoders import published_checkpoint
from flows.steps import demonstrating
from miv.clinic.cases.result import Result
from miv.clinic.findings.referral import ReferralRule
from miv.simulation.generated.recordings import write_boxes
from storage.errors import InputError
from storage.files.formats import write_record
from storage.files.identity import hash_file
from storage.store.examinations import read_embeddings
from storage.workspace.matchers import short_hashes


@pytest.fixture(scope="module")
def matcher():
    return Matcher.load()


def real(shared, table, patient):
    rows = pd.read_csv(shared / "data" / table, dtype=str).query("patient_id == @patient")
    return rows.assign(path=[str((shared / "data" / table).parent / path) for path in rows["path"]])


def identified(matcher, rows, folder):
    rows.drop(columns="polyp_id", errors="ignore").to_csv(folder / "boxes.csv", index=False)
    return matcher.identify(folder / "boxes.csv")


def test_the_demos_patients_are_counted_rightly_with_no_matcher_and_no_warning(miv, tmp_path):
    inbox = demonstrating.fill_inbox(tmp_path)
    assert "Warning" not in miv("intake", inbox, "--out", tmp_path / "result", "--settle", 0)
    demonstrating.write_page(tmp_path / "result")
    assert "new-04" in (tmp_path / "result/review.html").read_text()
    counts = demonstrating.counts_beside_truth(tmp_path / "result", inbox)
    assert counts["polyps"].tolist() == counts["true_polyps"].tolist() == [4, 1, 2, 0]
    assert (counts["groups"] > counts["polyps"] + 10).all()
    polyps = pd.read_csv(tmp_path / "result/polyps.csv")
    assert (len(polyps), (polyps["p_polyp"] >= 0.5).sum()) == (counts["groups"].sum(), 7)


@pytest.mark.parametrize(
    ("table", "patient", "polyps"),
    [
        ("clinicdb/boxes.csv", "seq27", 2),
        ("kvasir-capsule/boxes.csv", "131368cc17e44240", 1),
        ("kvasir-capsule/detections.csv", "131368cc17e44240", 1),
    ],
)
def test_a_real_sequence_has_its_true_count(matcher, shared, tmp_path, table, patient, polyps):
    assert identified(matcher, real(shared, table, patient), tmp_path).counts["polyps"][0] == polyps


def test_unseen_real_polyps_are_counted_among_false_boxes_in_their_own_kind_of_frame(
    matcher, shared, tmp_path
):
    """Three ClinicDB polyps, each passed twice. False boxes lie on other sequences' mucosa."""
    parts, rng = [], np.random.default_rng(0)
    for number, patient in enumerate(["seq07", "seq16", "seq21"]):
        rows = real(shared, "clinicdb/boxes.csv", patient)[:9].drop(columns="frame")
        frames = 4000 * number + np.r_[0:4, 300:305]
        parts.append(rows.assign(frame=frames, confidence=rng.uniform(0.5, 0.9, 9)))
    for number, patient in enumerate(["seq02", "seq03", "seq09", "seq14", "seq18", "seq22"]):
        rows = real(shared, "clinicdb/boxes.csv", patient)[::8].assign(
            x_min=70, x_max=130, y_min=40, y_max=100
        )
        frames = 20_000 + 1000 * number + 100 * np.arange(len(rows))
        parts.append(rows.assign(frame=frames, confidence=rng.uniform(0.3, 0.7, len(rows))))
    found = identified(matcher, pd.concat(parts).assign(patient_id="p"), tmp_path)
    assert found.counts.loc[0, "polyps"] == 3 < found.counts.loc[0, "groups"] - 10
    assert (
        pd.factorize(found.boxes["group_id"][:27])[0].tolist() == np.repeat([0, 1, 2], 9).tolist()
    )


def test_a_false_alarms_repeats_are_encoded_only_when_needed_and_within_reach(miv, tmp_path):
    first = pd.read_csv(write_boxes(tmp_path, polyps_per_patient=[1], alarms=1))[-1:]
    with Image.open(tmp_path / first["path"].item()) as image:
        for frame in range(4):
            image.point(lambda level, frame=frame: level - frame).save(tmp_path / f"{frame}.png")
    run = first.merge(pd.DataFrame({"n": range(4)}), how="cross").drop(columns="time")
    run = run.assign(frame=run["n"], path=run["n"].astype(str) + ".png", confidence=0.1)
    run.to_csv(table := tmp_path / "boxes.csv", index=False)
    miv("identify", table, "--out", result := tmp_path / "result")
    (case,), parts = Result.open(result).cases(), MatcherParts(None, "cpu")
    assert read_embeddings(case.folder).rows["frame"].tolist() == [0]

    for frame in tmp_path.glob("*.png"):
        frame.unlink()
    parts.cache.take_over([case.folder])
    surer = replace(case.flags(), rows=case.flags().rows.assign(confidence="0.99"))
    assert parts.count(surer, 0.02, ReferralRule()).boxes["group_id"].tolist() == [1] * 4

    own = case.examination()
    reading = own.reading_of((), [own.whole("d1")]).model_dump()
    reading |= {"signed": True, "signed_at": "2026-01-01T12:00:00+00:00"}
    decisions = {"result_id": "", "reader": "Reader 1", "patients": [reading]}
    write_record("decisions", tmp_path / "signed.json", decisions)
    miv("apply-review", tmp_path / "signed.json", "--result", result)
    options = {"detections": False, "skip_unreadable": False, "exact_ids": False}
    assert read_lessons([result], parts, **options)["frame"].tolist() == [0, 1, 2, 3]


def test_a_pictures_embedding_is_the_same_in_any_batch_on_a_cpu(tmp_path):
    """bfloat16 would turn a difference in the last bit into one that can change a count."""
    write_boxes(tmp_path, polyps_per_patient=[2])
    paths, embed = sorted(tmp_path.rglob("*.jpg"))[:8], MatcherParts(None, "cpu").embed_images
    together = embed(paths).numpy()
    np.testing.assert_array_equal([embed([path])[0] for path in paths], together)
    np.testing.assert_array_equal(embed(paths[::-1]), together[::-1])


def test_a_machine_with_another_precision_counts_an_archived_examination_alike(
    miv, tmp_path, monkeypatch
):
    table = write_boxes(tmp_path / "frames", polyps_per_patient=[2], alarms=1)
    miv("identify", table, "--out", result := tmp_path / "result")
    shutil.rmtree(table.parent)
    (case,) = Result.open(result).cases()
    for precision in ("float32", "bfloat16"):
        monkeypatch.setattr("flows.matching.parts.supported", lambda *_, own=precision: own)
        parts = MatcherParts(None, "cpu")
        parts.cache.take_over([case.folder])
        again = parts.count(case.flags(), 0.02, ReferralRule())
        assert again.pairs["probability"].tolist() == pytest.approx(
            case.proposal().pairs["probability"].tolist(), abs=1e-6
        )


def test_it_is_small_and_has_seen_only_the_frames_that_its_card_credits(shared):
    assert sum(path.stat().st_size for path in BUILT_IN.iterdir()) < 4e6
    assert all(
        said in (BUILT_IN / "MODEL_CARD.md").read_text()
        for said in ["PolypGen", "CC BY 4.0", "## Limits"]
    )
    seen = MatcherParts(None, "cpu").files.seen()
    shares = {
        source: np.isin(
            short_hashes(list(map(hash_file, (shared / "data" / source).rglob("*.jpg")))), seen
        ).mean()
        for source in ("polypgen", "kvasir-capsule", "clinicdb")
    }
    assert shares == {"polypgen": 1, "kvasir-capsule": 1, "clinicdb": 0}


def test_its_encoder_is_that_of_the_preset_best():
    spec = published_checkpoint(load_config("best", None).features[0], "float32").spec
    assert MatcherParts(None, "cpu").shares_encoder(spec)


def test_it_verifies_and_once_loaded_needs_no_network(matcher, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    table = write_boxes(tmp_path, polyps_per_patient=[1, 1])
    (query, *same), (other, *_) = (
        [tmp_path / path for path in own["path"][:3]]
        for _, own in pd.read_csv(table).groupby("patient_id")
    )
    loaded = Matcher.load()
    assert loaded.verify(query, same).probability > 0.5 > loaded.verify(other, same).probability


def test_without_its_weights_it_says_how_to_supply_them(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(
        InputError, match=r"hf download facebook/dinov2-small .* --revision [0-9a-f]{40}"
    ):
        _ = MatcherParts(None, "cpu", hub="cached").encoder


def test_a_calibrated_copy_holds_its_own_weights(miv, tmp_path, monkeypatch):
    table = write_boxes(tmp_path, polyps_per_patient=[1])
    assert "Kept the matcher as it was" in miv("calibrate", table, "--out", tmp_path / "site")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "none"))
    assert Matcher.load(tmp_path / "site").identify(table).counts["polyps"].tolist() == [1]
    assert "PolypGen" in (tmp_path / "site/MODEL_CARD.md").read_text()

import json
import re
import shutil
import socket
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from features.encoder import Encoder
from flows import Matcher
from storage.tables.columns import KEYS
from storage.tables.frame_table import read_cohort, read_detections
from tests.disk import texts


@pytest.fixture
def matcher(finished):
    return finished.study / "matcher"


def absolute(detections):
    return read_detections(detections).frames.reset_index(drop=True)


def compared(detections):
    return absolute(detections).groupby(["patient_id", "detection_id"]).size().clip(upper=4).sum()


def saved(table, path):
    table.to_csv(path, index=False)
    return path


def partition(groups, names=lambda name: name):
    by_group = groups.groupby(["patient_id", "group_id"])["detection_id"]
    return {(names(patient), frozenset(map(names, ids))) for (patient, _), ids in by_group}


def test_identify_writes_every_pair_once_and_every_detection(miv, matcher, detections, tmp_path):
    table = absolute(detections)
    lone = table.iloc[:1].assign(patient_id="lone")
    given = saved(pd.concat([table, lone]), tmp_path / "d.csv")
    output = miv("identify", given, "--matcher", matcher, "--out", tmp_path / "out")
    assert "may be too low" in output
    assert "may be too low" in (matcher / "MODEL_CARD.md").read_text()
    pairs, groups, counts = (
        pd.read_csv(tmp_path / f"out/{n}.csv") for n in ("pairs", "groups", "counts")
    )
    ids = table.groupby("patient_id")["detection_id"].unique()
    expected = [[patient, *pair] for patient, own in ids.items() for pair in combinations(own, 2)]
    assert pairs.iloc[:, :3].to_numpy().tolist() == expected
    assert pairs["probability"].between(0, 1).all()
    assert groups.groupby("patient_id").size().tolist() == counts["detections"].tolist()
    assert groups.groupby("patient_id")["group_id"].nunique().tolist() == counts["groups"].tolist()
    assert counts.eval("polyps_low <= polyps <= polyps_high").all()
    assert counts.iloc[0, :5].tolist() == ["lone", 1, 1, 1, 1]


@pytest.mark.parametrize("kind", ["built-in", "trained"])
def test_row_order_ids_and_other_patients_change_nothing(matcher, detections, tmp_path, kind):
    table, loaded = absolute(detections), Matcher.load(matcher if kind == "trained" else None)
    plain = loaded.identify(detections, hidden_share=0.2)
    assert plain.pairs["probability"].nunique() > len(plain.pairs) / 2
    if kind == "built-in":  # A head that saw five patients is too unsure to merge.
        assert plain.counts["polyps"].sum() < plain.counts["detections"].sum()
    renamed = table.sample(frac=1, random_state=0)
    for column in ("patient_id", "detection_id"):
        renamed[column] = renamed[column].map(lambda name: name[::-1].translate(SWAP))
    other = loaded.identify(saved(renamed, tmp_path / "d.csv"), hidden_share=0.2)
    assert partition(other.groups, lambda name: name[::-1].translate(SWAP)) == partition(
        plain.groups
    )
    assert sorted(other.pairs["probability"]) == sorted(plain.pairs["probability"])
    alone = loaded.identify(saved(table.query("patient_id == 'new-02'"), tmp_path / "d.csv"))
    assert (
        alone.pairs["probability"].tolist()
        == plain.pairs.query("patient_id == 'new-02'")["probability"].tolist()
    )


SWAP = str.maketrans("0123456789", "9876543210")


def test_each_frame_is_encoded_once(matcher, detections, monkeypatch):
    sizes, embed = [], Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda self, x: sizes.append(len(x)) or embed(self, x))
    Matcher.load(matcher).identify(detections)
    assert sum(sizes) == compared(detections)


def test_a_copied_matcher_needs_no_workspace_and_no_network(miv, studied, monkeypatch):
    scored = pd.read_parquet(studied.study / "predictions.parquet")
    chosen = pd.read_csv(studied.study / "results.csv").query("chosen").iloc[0]
    row = scored[scored["pooling"] == chosen.pooling].query("split == 'test' and label").iloc[0]
    copy = shutil.copytree(studied.study / "matcher", studied.folder / "copy")
    shutil.rmtree(studied.workspace)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(studied.folder / "none"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    assert {path.suffix for path in copy.iterdir()} == {".json", ".safetensors", ".md"}

    paths = read_cohort(studied.manifest, exact_ids=True).frames.set_index(KEYS)["path"]
    query, *bag = (paths[row.patient_id, row.polyp_id, n] for n in [row.frame, *row.bag_frame])
    verdict = Matcher.load(copy).verify(query, bag)
    monkeypatch.undo()
    np.testing.assert_allclose(verdict.attention, row.attention, atol=0.02)
    platt = json.loads((copy / "matcher.json").read_text())["description"]["verification"]
    odds = (row.probability / (1 - row.probability)) ** platt["slope"] * np.exp(platt["intercept"])
    assert verdict.probability == pytest.approx(odds / (1 + odds), abs=0.02)


def test_verify_prints_the_probability_and_each_members_attention(miv, matcher, detections):
    query, *bag = absolute(detections)["path"][:4]
    output = miv("verify", query, *bag, "--matcher", matcher)
    probability, *attention = map(float, re.findall(r"\b[01]\.\d{3}\b", output))
    assert probability == round(Matcher.load(matcher).verify(query, bag).probability, 3)
    assert (len(attention), sum(attention)) == (3, pytest.approx(1, abs=0.002))


def test_counting_again_into_the_same_folder_encodes_nothing(
    miv, matcher, detections, tmp_path, monkeypatch
):
    arguments = ("identify", detections, "--matcher", matcher, "--out", tmp_path / "out")
    miv(*arguments)
    before = (tmp_path / "out" / "pairs.csv").read_text()
    sizes, embed = [], Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda self, x: sizes.append(len(x)) or embed(self, x))
    miv(*arguments, "--hidden-share", 0.3)
    assert (sizes, (tmp_path / "out" / "pairs.csv").read_text()) == ([], before)
    for kept in tmp_path.glob("out/cases/*/features.zarr.zip"):
        kept.write_bytes(kept.read_bytes()[:-40])
    miv(*arguments)
    assert sum(sizes) == compared(detections)


def newer(folder):
    record = folder / "matcher.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 7}))


def edited(folder):
    record = folder / "matcher.json"
    record.write_text(record.read_text().replace('"hidden_share": 0.02', '"hidden_share": 0.2'))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (newer, "matcher format version 7"),
        (edited, "fails its checksum"),
        (lambda folder: (folder / "head.safetensors").write_bytes(b"cut"), "missing or damaged"),
        (lambda folder: (folder / "matcher.json").unlink(), "is no matcher"),
    ],
)
def test_a_damaged_or_newer_matcher_is_refused(miv, matcher, detections, tmp_path, damage, message):
    damage(copy := shutil.copytree(matcher, tmp_path / "matcher"))
    assert message in miv(
        "identify", detections, "--matcher", copy, "--out", tmp_path / "out", status=2
    )


def test_bad_detections_leave_the_last_result_whole(
    miv, matcher, detections, tmp_path, monkeypatch
):
    options = ("--matcher", matcher, "--out", tmp_path / "out")
    miv("identify", detections, *options)
    before = texts(tmp_path / "out")
    table = absolute(detections)
    table.loc[3, "path"] = str(detections)
    assert "line 5" in miv("identify", saved(table, tmp_path / "d.csv"), *options, status=2)
    assert "2% is 0.02" in miv("identify", detections, *options, "--hidden-share", 2, status=2)
    monkeypatch.setattr("storage.tables.flags.MAX_BOXES", 3)
    assert "over the limit of 3" in miv("identify", detections, *options, status=2)
    assert before == texts(tmp_path / "out")


def test_a_frame_may_be_skipped_and_a_whole_detection_never(miv, matcher, detections, tmp_path):
    table, out = absolute(detections), tmp_path / "out"
    options = ("--matcher", matcher, "--out", out, "--skip-unreadable")
    table.loc[0, "path"] = "gone.jpg"
    assert "gone.jpg is missing" in miv("identify", saved(table, tmp_path / "d.csv"), *options)
    assert '"set_aside":1,' in (out / "review.html").read_text()
    table.loc[table["detection_id"] == "d01", "path"] = "gone.jpg"
    output = miv("identify", saved(table, tmp_path / "d.csv"), *options, status=2)
    assert "Detection d01 of patient new-01 has no readable frame" in output


def test_evaluate_warns_only_of_frames_that_the_matcher_has_seen(
    miv, matcher, finished, detections, tmp_path
):
    truth = pd.read_csv(detections.with_name("truth.csv")).rename(columns={"polyp": "polyp_id"})
    fresh = absolute(detections).merge(truth).assign(frame=lambda table: table.index)
    options = ("--matcher", matcher, "--out", tmp_path / "out")
    assert "training data" not in miv("evaluate", saved(fresh, tmp_path / "c.csv"), *options)
    figures = pd.read_csv(tmp_path / "out/figures.csv").set_index("figure")["value"]
    assert (
        figures[["auc", "polyps_hidden", "duplicates_found", "exact_count_rate"]]
        .between(0, 1)
        .all()
    )
    assert figures["fragmentation_rate"] > 0
    output = miv("evaluate", finished.manifest, *options, "--exact-ids")
    assert re.search(r"training data held (65|70) of", output)

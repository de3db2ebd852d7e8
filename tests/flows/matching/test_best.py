"""The shipped `best` preset, at a small size, and its matcher at another site."""

import base64
import io

import av
import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from flows import Matcher
from flows.config.files import load_config
from flows.study import study
from miv.simulation.generated.cohorts import write_detections
from miv.simulation.generated.recordings import write_box_cohort, write_boxes
from storage.errors import InputError
from storage.store.feature_store import FeatureStore
from storage.tables.frame_table import read_detections
from storage.tables.spreadsheets import read_table
from tests.flows.reports import Study


@pytest.fixture(scope="module")
def best(new_site, services):
    site, (features, _) = new_site(), load_config("best", None).model_dump(mode="json")["features"]
    site.manifest = write_box_cohort(
        site.folder / "boxes", polyps_per_patient=[2] * 7, side=64, alarms=2
    )
    site.settings = {
        "features": [features | {"image_size": 42}],
        "splits": {"folds": 2},
        "counting": {"recordings": 120},
    }
    site.matcher = study(site.manifest, "best", site.settings, site.workspace) / "matcher"
    return site


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    """The table of three new patients, with absolute paths. The last has nothing flagged."""
    path = write_boxes(tmp_path_factory.mktemp("boxes"), polyps_per_patient=[2, 1, 0], side=64)
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table.assign(path=[own and str(path.parent / own) for own in table["path"]])


def saved(table, folder):
    table.to_csv(folder / "boxes.csv", index=False)
    return folder / "boxes.csv"


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Six patients, from a device that shows coarse blocks where ours shows tissue."""
    table = write_detections(tmp_path_factory.mktemp("far"), polyps_per_patient=[2] * 6, side=64)
    for path in read_detections(table).frames["path"]:
        Image.open(path).resize((8, 8)).resize((64, 64), Image.Resampling.NEAREST).save(path)
    return table


def test_best_goes_through_the_store_the_report_and_the_matcher(best, detections):
    assert FeatureStore.open(best.workspace / "features.zarr").list()["width"].tolist() == [3072]
    results = pd.read_csv(best.matcher.with_name("results.csv"))
    assert results["pooling"].tolist() == ["whitened"]
    assert results["val_auc"][0] > 0.75
    assert "Whitened cosine" in best.matcher.with_name("report.html").read_text()
    assert "The built-in matcher" in best.matcher.with_name("report.html").read_text()
    card = (best.matcher / "MODEL_CARD.md").read_text()
    assert all(said in card for said in ["who have several", "no guarantee"])
    loaded = Matcher.load(best.matcher)
    assert not loaded.identify(detections).counts["unfamiliar"].any()
    query, *bag = read_detections(detections).frames["path"]
    assert loaded.verify(query, [query]).probability > loaded.verify(query, bag[-1:]).probability


def test_the_report_says_what_its_tables_say_and_draws_the_boxes(best, page):
    Study(best.matcher.parent, page).check()
    assert "attention" not in page.inner_text("#examples")
    for source in page.locator(".example img").evaluate_all("(all) => all.map((one) => one.src)"):
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))), int)
        assert (pixels[..., 2] - pixels[..., 0] > 150).any()  # Only an outline is so blue.


def test_every_box_comes_back_with_its_detection_and_group(miv, best, boxes, tmp_path):
    given = boxes.assign(remark=["=1+1", *[""] * (len(boxes) - 1)]).sample(frac=1, random_state=0)
    is_low = pd.to_numeric(given["confidence"]) < (
        least := pd.to_numeric(given["confidence"]).median()
    )
    options = ("--matcher", best.matcher, "--out", tmp_path / "out", "--min-confidence")
    output = miv("identify", saved(given, tmp_path), *options, least)
    assert f"Set aside {is_low.sum()} of {len(given) - 1} rows" in output
    back = read_table(tmp_path / "out/boxes.csv", required=["patient_id", "frame"])
    assert list(back) == [*given, "detection_id", "group_id"]
    assert back[list(given)].to_numpy().tolist() == given.to_numpy().tolist()
    assert (back["group_id"] == "").tolist() == (is_low | (given["frame"] == "")).tolist()
    counts, polyps = (pd.read_csv(tmp_path / f"out/{name}.csv") for name in ("counts", "polyps"))
    assert counts.iloc[-1, :5].tolist() == ["new-03", 0, 0, 0, 0]
    assert (len(polyps), polyps["boxes"].sum()) == (
        counts["groups"].sum(),
        (back["group_id"] != "").sum(),
    )
    assert "from 0 to 1" in miv("identify", tmp_path / "boxes.csv", *options, 50, status=2)
    logits = saved(boxes.assign(confidence=np.linspace(-1, 4, len(boxes)))[:-1], tmp_path)
    assert "or all in per cent" in miv("identify", logits, *options[:-1], status=2)
    unrated = saved(boxes.drop(columns="confidence"), tmp_path)
    assert "needs a column confidence" in miv("identify", unrated, *options, 0.5, status=2)


def test_an_examination_with_nothing_flagged_has_no_polyps(miv, best, boxes, tmp_path):
    miv(
        "identify",
        saved(boxes[-1:], tmp_path),
        "--matcher",
        best.matcher,
        "--out",
        tmp_path / "out",
    )
    assert pd.read_csv(tmp_path / "out/counts.csv")["polyps"].tolist() == [0]


def test_a_lossless_video_gives_the_groups_of_its_frames(best, boxes, tmp_path):
    own = boxes[boxes["patient_id"] == "new-01"].drop(columns="camera")
    place, paths = pd.factorize(own["path"])
    with av.open(tmp_path / "video.mkv", "w") as video:
        stream = video.add_stream("ffv1", 4, width=64, height=64, pix_fmt="bgr0")
        for path in paths:
            video.mux(stream.encode(av.VideoFrame.from_image(Image.open(path))))
        video.mux(stream.encode())
    loaded, own = Matcher.load(best.matcher), own.assign(frame=place)
    images = loaded.identify(saved(own.assign(time=place / 4), tmp_path))
    filmed = loaded.identify(saved(own.assign(path="video.mkv").drop(columns="time"), tmp_path))
    assert filmed.boxes["group_id"].tolist() == images.boxes["group_id"].tolist()
    np.testing.assert_allclose(filmed.pairs["probability"], images.pairs["probability"], atol=1e-4)
    assert filmed.polyps["last_time"].tolist() == images.polyps["last_time"].tolist()


def test_bfloat16_moves_no_group_and_no_probability_far(best, boxes, tmp_path, monkeypatch):
    found = []
    for precision in ("float32", "bfloat16"):
        monkeypatch.setattr("flows.matching.parts.supported", lambda *_, own=precision: own)
        found.append(Matcher.load(best.matcher).identify(saved(boxes, tmp_path)))
    exact, reduced = (own.pairs["probability"] for own in found)
    assert 0 < (exact - reduced).abs().max() < 0.05
    pd.testing.assert_frame_equal(*(own.groups for own in found))


def test_a_box_is_skipped_only_if_a_frame_near_it_can_be_read(best, boxes, tmp_path):
    loaded, table = Matcher.load(best.matcher), boxes[:6].copy()
    table.loc[0, "path"] = "gone.jpg"
    found = loaded.identify(saved(table, tmp_path), skip_unreadable=True)
    assert "gone.jpg is missing" in " ".join(found.warnings)
    assert found.boxes["group_id"].isna().tolist() == [True] + [False] * 5
    table.loc[0, "frame"] = "999999"
    with pytest.raises(
        InputError, match="Frame 999999 of patient new-01 has no readable frame near"
    ):
        loaded.identify(saved(table, tmp_path), skip_unreadable=True)


def test_a_matcher_is_trained_without_labels_and_says_what_is_unchecked(miv, best, boxes, tmp_path):
    unlabelled = best.manifest.with_name("unlabelled.csv")
    pd.read_csv(best.manifest).drop(columns="polyp_id").to_csv(unlabelled, index=False)
    settings = best.settings | {"splits": {"folds": 2, "seed": 1}}
    folder = study(unlabelled, "best", settings, best.workspace, "unlabelled")
    for page in ("report.html", "matcher/MODEL_CARD.md"):
        assert "nothing has checked how many polyps it hides" in (folder / page).read_text()
    assert set(pd.read_parquet(folder / "predictions.parquet")["kind"]) == {
        "positive",
        "cross_patient",
    }
    # Four patients at 42 px set so cautious a threshold for 2% that nothing is merged.
    counts = (
        Matcher.load(folder / "matcher").identify(saved(boxes, tmp_path), hidden_share=0.3).counts
    )
    assert 2 <= counts["polyps"].sum() < counts["detections"].sum()
    assert "--preset best" in miv("run", unlabelled, "--workspace", tmp_path / "w", status=2)


def test_a_corrected_box_is_encoded_again_and_its_frame_is_not(miv, best, tmp_path):
    table, corrected = pd.read_csv(best.manifest), best.manifest.with_name("corrected.csv")
    table.loc[0, "x_max"] -= 2
    table.to_csv(corrected, index=False)
    (tmp_path / "best.yaml").write_text(yaml.safe_dump(best.settings))
    options = (
        "--preset",
        "best",
        "--config",
        tmp_path / "best.yaml",
        "--workspace",
        best.workspace,
    )
    assert "encoded 1 of" in miv("extract", corrected, *options)
    table.loc[0, "x_max"] -= 2
    table.to_csv(corrected, index=False)
    assert "has changed since it was extracted" in miv("train", corrected, *options, status=2)


def test_real_neighbours_in_one_frame_are_never_merged(best, shared, tmp_path):
    table = pd.read_csv(shared / "data/clinicdb/boxes.csv").query("patient_id == 'seq27'")
    table["path"] = [str(shared / "data/clinicdb" / path) for path in table["path"]]
    path = saved(table.drop(columns="polyp_id"), tmp_path)
    found = Matcher.load(best.matcher).identify(path, hidden_share=0.5).boxes
    assert found.duplicated("frame").any()
    assert not found.duplicated(["frame", "group_id"]).any()


def test_unfamiliar_frames_are_announced_until_the_matcher_is_calibrated(
    miv, best, elsewhere, reader, tmp_path
):
    counts = Matcher.load(best.matcher).identify(elsewhere).counts.set_index("patient_id")
    frames = read_detections(elsewhere).frames
    furthest = saved(frames[frames["patient_id"] == counts["novelty"].idxmax()], tmp_path)

    def identify(matcher):
        output = miv("identify", furthest, "--matcher", matcher, "--out", tmp_path / "out")
        reader.open(tmp_path / "out" / "review.html")
        flagged = pd.read_csv(tmp_path / "out" / "counts.csv")["unfamiliar"].any()
        return "look unlike" in output, flagged, reader.page.is_visible("#unfamiliar")

    before = {path: path.read_bytes() for path in best.matcher.iterdir()}
    assert identify(best.matcher) == (True, True, True)
    output = miv("calibrate", elsewhere, "--matcher", best.matcher, "--out", tmp_path / "new")
    assert all(said in output for said in ["before", "after", "now count as familiar"])
    assert "unlabelled, so the threshold is unchanged" in output
    assert "## Calibration" in (tmp_path / "new" / "MODEL_CARD.md").read_text()
    assert identify(tmp_path / "new") == (False, False, False)
    assert before == {path: path.read_bytes() for path in best.matcher.iterdir()}


def test_calibrate_changes_nothing_where_nothing_can_tell(miv, finished, detections, tmp_path):
    frames, old = read_detections(detections).frames, finished.study / "matcher"
    frames.assign(polyp_id=frames["detection_id"]).to_csv(tmp_path / "cohort.csv", index=False)
    arguments = ("calibrate", tmp_path / "cohort.csv", "--matcher", old)
    output = miv(*arguments, "--out", tmp_path / "new")
    assert all(said in output for said in ["Kept the matcher as it was", "polyps of 2 patients"])
    before, after = (Matcher.load(own).identify(detections) for own in (old, tmp_path / "new"))
    pd.testing.assert_frame_equal(before.pairs, after.pairs)
    assert "overlaps the matcher" in miv(*arguments, "--out", old, status=2)


def test_false_boxes_are_stored_and_teach_no_head(best):
    keys = FeatureStore.open(best.workspace / "features.zarr")["dinov2"].keys
    is_false = keys["is_polyp"] == "no"
    assert is_false.any()
    assert (keys["polyp_id"] == "").tolist() == is_false.tolist()
    scored = pd.read_parquet(best.matcher.with_name("predictions.parquet"))
    assert "" not in {*scored["polyp_id"], *scored["bag_polyp_id"].explode()}


def test_a_picture_and_its_box_are_encoded_as_a_stored_row_was(best):
    features = FeatureStore.open(best.workspace)["dinov2"]
    row = features.keys.iloc[3]
    box = row[["x_min", "y_min", "x_max", "y_max"]]
    found = features.nearest(picture=row["path"], box=box).iloc[0]
    assert (found["crop_hash"], round(found["similarity"], 4)) == (row["crop_hash"], 1)
    assert features.nearest(picture=row["path"])["similarity"][0] < 0.999
    for wrong, message in (((1, 2, 3), "four numbers"), (10 * box, "outside its 64 × 64 frame")):
        with pytest.raises(InputError, match=message):
            features.nearest(picture=row["path"], box=wrong)

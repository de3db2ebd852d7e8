import base64
import io
import pickle
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from features.settings import IMPORTED, EncoderSpec
from storage import FeatureStore, InputError
from storage.files.identity import hash_file
from storage.files.layout import Workspace
from storage.store.exploring.similarity import CosineSearch
from storage.store.extractions import Extraction, save_extraction
from storage.store.feature_set import BLOCK_ROWS, Encoded, snapshot_id
from storage.store.publishing import publish
from storage.tables.columns import KEYS
from storage.tables.frame_table import FrameTable
from storage.workspace.splits import TEST, write_splits

PATIENTS = ["007", "7", "<b>$\\x$", "_b"]
SPLITS = dict(zip(PATIENTS, [TEST, 1, 2, 2], strict=True))
ENCODER = asdict(EncoderSpec(IMPORTED, "", 0, (), (), "", "float32"))
ROWS = pd.DataFrame(
    [(who, polyp, frame) for who in PATIENTS for polyp in "12" for frame in range(1, 5)],
    columns=KEYS,
).assign(
    site=np.repeat(["north", "south"], 16),
    size_mm=np.repeat(["3", "6,5", "9", ""], 8),
    exam_date=np.repeat(["2023-12-31", "2024-01-01", "2024-06-30", ""], 8),
    x_min=lambda rows: (4 * rows["frame"]).astype(str),
    y_min="8",
    x_max="30",
    y_max="24",
)
# A polyp's frames are alike, and so are a patient's polyps, though less.
_RNG = np.random.default_rng(0)
VALUES = sum(_RNG.normal(size=(32 // n, 16)).repeat(n, 0) * n for n in (1, 4, 8)).astype("f4")
UNITS = VALUES / np.linalg.norm(VALUES, axis=1, keepdims=True)


def extract(workspace, rows):
    hashes = pd.Index(rows["frame_hash"])

    def take(wanted):
        return Encoded(*[VALUES[hashes.get_indexer(wanted)]] * 2)

    cohort = FrameTable(Path("c.csv"), rows)
    version = publish(workspace, "set", cohort, encoder=ENCODER, take=take)
    record = Extraction("c.csv", "set", {}, ENCODER, {}, version, snapshot_id(rows), {}, [], {})
    save_extraction(workspace, record, rows)


def add_study(workspace, name, rows, splits):
    (folder := workspace.studies / name).mkdir(parents=True)
    rows.to_parquet(folder / "frames.parquet")
    write_splits(splits, folder / "splits.csv")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Each frame is of one colour, whose red tells its row."""
    paths = [tmp_path_factory.mktemp("frames") / "a.png" for _ in ROWS.index]
    for row, path in enumerate(paths):
        Image.new("RGB", (32, 32), (60 + 6 * row, 50, 50)).save(path)
    return ROWS.assign(path=list(map(str, paths)), frame_hash=list(map(hash_file, paths)))


@pytest.fixture(scope="module")
def made(rows, tmp_path_factory):
    extract(workspace := Workspace(tmp_path_factory.mktemp("workspace")), rows)
    add_study(workspace, "first", rows, SPLITS)
    return workspace


@pytest.fixture(scope="module")
def features(made):
    return FeatureStore.open(made.store)["set"]


@pytest.fixture
def workspace(made, tmp_path):
    return Workspace(shutil.copytree(made.root, tmp_path / "workspace"))


def shown_rows(shown):
    found = re.findall(r'src="data:image/jpeg;base64,([^"]*)"', shown._repr_html_())
    reds = (Image.open(io.BytesIO(base64.b64decode(one))).getpixel((16, 3))[0] for one in found)
    return [round((red - 60) / 6) for red in reds]


def test_keys_have_paths_boxes_and_the_studys_split(features, rows):
    keys = features.keys
    assert keys["path"].tolist() == rows["path"].tolist()
    assert keys.loc[2, ["x_min", "y_min", "x_max", "y_max"]].tolist() == [12, 8, 30, 24]
    assert keys["split"][::8].tolist() == ["test", "validation", "validation", "validation"]
    assert keys["fold"][::8].tolist() == ["test", "1", "2", "2"]
    keys["patient_id"] = "changed"
    assert features.keys["patient_id"][0] == "007"


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"site": "south", "polyp": "1"}, [16, 17, 18, 19, 24, 25, 26, 27]),
        ({"patient_id": "7", "frame": range(3, 10**9)}, [10, 11, 14, 15]),
        ({"patient": "7", "frame": slice("first full", 3)}, [9, 10, 13, 14]),
        ({"size_mm": slice(6, None)}, range(8, 24)),
        ({"size_mm": [3, "6.5"], "site": ["north", "south"]}, range(16)),
        ({"size_mm": pd.isna}, range(24, 32)),
        ({"exam_date": slice(None, "2024-01-01")}, range(16)),
        ({"split": "test"}, range(8)),
        ({"fold": 2, "size_mm": None}, range(16, 32)),
        ({"patient": []}, []),
    ],
)
def test_any_column_selects_by_value_list_range_or_function(features, conditions, expected):
    assert features.find(**conditions).index.tolist() == list(expected)
    np.testing.assert_array_equal(features.select(**conditions), VALUES[list(expected)])


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"sight": "north"}, "no column 'sight'. It has: patient_id.* site"),
        ({"site": ["north", "west"]}, "no site 'west'. It has: 'north', 'south'"),
        ({"site": "south", "split": "test"}, "no site 'south', split 'test'. It has: 'validation'"),
        ({"frame": range(7, 9)}, r"no frame in range\(7, 9\). It has: 1, 2, 3, 4"),
        ({"frame": slice(1, 4, 2)}, "has a step"),
        ({"size_mm": "large"}, "holds numbers"),
        ({"site": slice(1, 2)}, "site is text"),
        ({"patient": range(7, 8)}, "patient_id is text"),
        ({"size_mm": len}, "True or False for each row"),
    ],
)
def test_a_wrong_condition_says_what_there_is(features, conditions, message):
    with pytest.raises(InputError, match=message):
        features.select(**conditions)


def test_studies_that_differ_are_told_apart_and_another_cohorts_is_ignored(workspace, rows):
    add_study(workspace, "others", rows.assign(frame_hash="0"), dict.fromkeys(PATIENTS, TEST))
    add_study(workspace, "folds", rows, SPLITS | {"7": 3})
    features = FeatureStore.open(workspace.root)["set"]
    assert len(features.select(split="test")) == 8
    with pytest.raises(InputError, match=r"studies differ.*in_study\(NAME\)`: first, folds\."):
        features.select(fold=1)
    assert set(features.in_study("folds").find(fold=3)["patient_id"]) == {"7"}
    assert "fold" not in features.keys
    with pytest.raises(InputError, match="No study 'others'"):
        features.in_study("others")


def test_a_cohorts_own_split_stays_unless_a_study_is_chosen(tmp_path, rows):
    extract(workspace := Workspace(tmp_path), rows.assign(split="ours"))
    add_study(workspace, "first", rows[:24], SPLITS)
    features = FeatureStore.open(tmp_path)["set"]
    assert set(features.find(fold="")["patient_id"]) == {"_b"}
    assert len(features.find(split="ours")) == 32
    assert len(features.in_study("first").find(split="test", input_split="ours")) == 8


def test_paths_follow_a_cohort_that_moved_and_lost_frames(workspace, rows):
    old = FeatureStore.open(workspace.store)["set"].version
    extract(workspace, rows[:8].assign(path="/moved"))
    keys = FeatureStore.open(workspace.store)[f"set/{old}"].keys
    assert keys["path"].tolist() == ["/moved"] * 8 + rows["path"][8:].tolist()


def test_a_linked_store_knows_its_workspace_and_a_bare_copy_still_answers(workspace, tmp_path):
    workspace.store.symlink_to(workspace.store.rename(tmp_path / "bare"))
    assert "path" in FeatureStore.open(workspace.store)["set"].keys
    bare = FeatureStore.open(tmp_path / "bare")["set"]
    assert shown_rows(bare.nearest("7", "1", 1)) == []
    with pytest.raises(InputError, match=r"paths .* are not known here"):
        bare.picture("7", "1", 1)
    with pytest.raises(InputError, match="gets splits from a study"):
        bare.select(split="test")


@pytest.mark.parametrize(
    ("options", "listed"),
    [
        ({}, {*range(32)} - {9}),
        ({"leave_out": "polyp"}, {*range(8), *range(12, 32)}),
        ({"leave_out": "patient"}, {*range(8), *range(16, 32)}),
        ({"leave_out": {"patient": "007", "polyp": "2"}}, {*range(4), *range(8, 32)} - {9}),
        ({"leave_out": "patient", "among": {"patient": "7"}}, set()),
        ({"leave_out": {"patient": None}}, {*range(32)} - {9}),
        ({"leave_out": "polyp", "among": {"split": "validation"}}, {*range(12, 32)}),
    ],
)
def test_nearest_leaves_out_a_polyp_or_a_patient(features, rows, options, listed):
    expected = [row for row in np.argsort(-UNITS @ UNITS[9]) if row in listed]
    for k in (3, 100):
        found = features.nearest("7", "1", 2, k, **options)
        assert found["path"].tolist() == rows["path"][expected[:k]].tolist()
        np.testing.assert_allclose(found["similarity"], UNITS[expected[:k]] @ UNITS[9], atol=1e-6)
    assert list(found)[:4] == [*KEYS, "similarity"]


@pytest.mark.parametrize(("column", "size"), [("polyp", 4), ("patient", 8), ("size_mm", 8)])
def test_nearest_can_list_only_the_best_frame_of_each_polyp(features, rows, column, size):
    ranked = pd.Series(np.argsort(-UNITS @ UNITS[9])[1:])
    expected = ranked[~(ranked // size).duplicated()]
    for k in (3, 100):
        found = features.nearest("7", "1", 2, k, one_per=column)
        assert found["path"].tolist() == rows["path"][expected[:k]].tolist()


def test_nearest_takes_a_vector_or_the_mean_of_a_selection(features):
    assert features.nearest(vector=(1e30 * VALUES[9]).tolist())["similarity"][0] > 0.99999
    found = features.nearest(vector=features.select("7", "2"), k=4)
    assert found[KEYS[:2]].drop_duplicates().to_numpy().tolist() == [["7", "2"]]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "Give one query"),
        ({"patient": Path("a.png")}, "Give one query"),
        ({"patient": "a.png"}, "Give one query"),
        ({"patient": VALUES[0]}, "Give one query"),
        ({"vector": VALUES[0], "site": "north"}, "among="),
        ({"patient": "7"}, "8 frames match"),
        ({"vector": VALUES[0, :3]}, r"must be 16 numbers.*\(3,\)"),
        ({"vector": "a.png"}, "must be 16 numbers"),
        ({"vector": VALUES[0] * np.nan}, "not finite"),
        ({"vector": VALUES[0], "k": 0}, "one frame or more"),
        ({"vector": VALUES[0], "box": (1, 1, 9, 9)}, "belongs to a picture"),
        ({"vector": VALUES[0], "leave_out": "patient"}, "name them"),
        ({"vector": VALUES[0], "leave_out": {"patient": "07"}}, "no patient_id '07'"),
        ({"vector": VALUES[0], "leave_out": ["7"]}, "names no column"),
        ({"picture": "absent.png"}, "absent.png is missing"),
        ({"picture": "a.mp4"}, "Add frame=NUMBER"),
        ({"picture": "a.png", "box": (1, 1, 9, 9)}, "encodes whole frames"),
    ],
)
def test_a_wrong_query_says_how_to_ask(features, query, message):
    with pytest.raises(InputError, match=message):
        features.nearest(**query)


@pytest.mark.parametrize("room", [0, 16 * BLOCK_ROWS, 10**9])
def test_a_search_is_exact_and_later_ones_read_only_what_is_not_sketched(room):
    rng, reads = np.random.default_rng(0), []
    # One channel dwarfs the others, which rounding to a byte then blurs.
    values = (rng.normal(size=(2 * BLOCK_ROWS + 9, 16)) + 40 * np.eye(16)[0]).astype("f4")
    values[5] = 0
    units = values / np.linalg.norm(values.astype(float), axis=1, keepdims=True).clip(min=1)
    search = CosineSearch(lambda rows: reads.append(len(rows)) or values[rows], room)
    for query in (*units[:5], -units[0]):
        reads.clear()
        rows, similarity = search.best(query, np.ones(len(values), bool), 7)
        np.testing.assert_allclose(similarity, np.sort(units @ query)[::-1][:7], atol=3e-7)
        np.testing.assert_allclose(similarity, units[rows] @ query, atol=3e-7)
        assert max(reads) <= BLOCK_ROWS
    assert 0 < sum(reads) - max(0, len(values) - room // 16) < len(values) / 4


def test_selections_and_neighbours_show_their_own_pictures(features):
    assert shown_rows(features.select("7", "2")) == [12, 13, 14, 15]
    assert shown_rows(features.find(frame=1).query("size_mm > 5")[::-1]) == [20, 16, 12, 8]
    found = features.nearest("7", "1", 2, k=2)
    assert shown_rows(found) == [9, *np.argsort(-UNITS @ UNITS[9])[1:3]]
    assert f"similarity {found['similarity'][0]:.3f}" in found._repr_html_()
    html = features.find()._repr_html_()
    assert "The first 24 of 32" in html
    assert PATIENTS[2] not in html
    assert "similarity" not in html
    for computed in (found[KEYS], found.isna(), found.groupby("site").count(), found[:0]):
        assert shown_rows(computed) == []
    assert shown_rows(features.select("7")[::-1]) == []


def test_a_saved_table_or_array_is_plain_and_holds_no_other_patient(features):
    saved = pickle.dumps(features.find("7"))
    assert type(pickle.loads(saved)) is pd.DataFrame
    array = pickle.dumps(selected := features.select("7"))
    assert PATIENTS[2].encode() not in saved + array
    assert b"storage" not in array
    assert pickle.loads(array).identical(selected)


def test_a_function_gets_the_whole_column_whatever_comes_before_it(features):
    found = features.find(site="north", size_mm=lambda sizes: sizes >= sizes.median())
    assert set(found["size_mm"]) == {6.5}
    with pytest.raises(InputError, match="no site 'north', size_mm that passes"):
        features.find(site="north", size_mm=lambda sizes: sizes == sizes.max())


def test_a_picture_has_its_box_and_a_lost_one_says_so(features):
    pixels = np.asarray(features.picture("7", "1", 3))
    assert pixels[0, 0].tolist() == [120, 50, 50]
    y, x = np.nonzero(pixels[..., 2] == 255)
    np.testing.assert_allclose([x.min(), y.min(), x.max(), y.max()], [12, 8, 30, 24], atol=1)
    assert "/lost.png is missing" in features.find("7")[:1].assign(path="/lost.png")._repr_html_()


def test_a_plot_keeps_polyps_together_and_takes_its_colours_from_any_column(features):
    def plot(*arguments, **options):
        axes = features.plot(*arguments, **options, ax=Figure().subplots())
        labels = [text.get_text() for text in axes.get_legend().get_texts()]
        return axes, labels, [np.asarray(own.get_offsets()) for own in axes.collections]

    axes, labels, polyps = plot("polyp")
    axes.figure.savefig(io.BytesIO(), format="png", dpi=20)
    assert labels[:3] == ["007 / 1", "7 / 1", "007 / 2"]
    assert len(labels) == 8
    points = np.concatenate(polyps)
    distances = np.linalg.norm(points[:, None] - points, axis=2) + np.diag([np.inf] * 32)
    assert (distances.argmin(1) // 4 == np.arange(32) // 4).mean() > 0.9
    axes, labels, (unknown, known) = plot("size_mm")
    assert (labels, len(unknown)) == (["no value"], 8)
    assert axes.collections[1].get_array().tolist() == [3] * 8 + [6.5] * 8 + [9] * 8
    assert sorted(map(tuple, np.r_[unknown, known])) == sorted(map(tuple, points))
    for most in (1, 2):
        axes, labels, _ = plot("split", among={"site": "south"}, most=most)
        assert (labels, f"{most} of 16 frames" in axes.get_title()) == (["validation"], True)


def test_false_boxes_are_not_listed_as_a_polyp(tmp_path, rows):
    extract(Workspace(tmp_path), rows[:8].assign(polyp_id=[""] * 4 + ["2"] * 4))
    assert FeatureStore.open(tmp_path).list()["polyps"].tolist() == [1]

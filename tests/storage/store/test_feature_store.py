import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
import zarr

from storage import FeatureStore, InputError
from storage.files.bundles import read_bundle
from storage.files.identity import fingerprint
from storage.files.layout import Workspace
from storage.migrations.names import encoder_names
from storage.store.encoded_frames import EncodedFrames, drop_parts, save_part
from storage.store.feature_set import Encoded
from storage.store.publishing import make_current, publish
from storage.tables.columns import KEYS
from storage.tables.frame_table import FrameTable
from storage.workspace.maintenance import verify_store

PATIENTS = ["007", "7", "NA", "a/b"]
FRAMES = pd.DataFrame(
    [(who, str(polyp), frame) for who in PATIENTS for polyp in (1, 2) for frame in range(1, 41)],
    columns=KEYS,
).assign(frame_hash=lambda table: [f"{row:064x}" for row in table.index])
VALUES = np.random.default_rng(0).normal(size=(len(FRAMES), 6)).astype(np.float32)
ENCODER = {"model": "m", "weights": "0", "view": "frame", "joined": []}


def publish_values(workspace, shift=0, take=None):
    def values(hashes):
        rows = [int(frame, 16) for frame in hashes]
        return Encoded(VALUES[rows] + np.float32(shift), VALUES[rows, :2])

    encoder = ENCODER | {"weights": str(shift)}
    return publish(
        workspace, "set", FrameTable(Path("c.csv"), FRAMES), encoder=encoder, take=take or values
    )


@pytest.fixture
def workspace(tmp_path):
    publish_values(Workspace(tmp_path))
    return Workspace(tmp_path)


@pytest.fixture
def features(workspace):
    return FeatureStore.open(workspace.store)["set"]


def test_select_finds_frames_by_key_and_by_role(features):
    polyp = features.select(patient="7", polyp="2")
    np.testing.assert_array_equal(polyp, VALUES[120:160])
    np.testing.assert_array_equal(polyp.sel(frame=3), VALUES[122])
    np.testing.assert_array_equal(features.select("7", "2", "best full"), VALUES[[122]])
    assert set(features.select(frame=1)["patient_id"].values) == set(PATIENTS)


def test_nearest_ranks_the_other_frames_by_cosine(features):
    unit = VALUES / np.linalg.norm(VALUES, axis=1, keepdims=True)
    expected = np.argsort(-unit @ unit[42])[1:6]
    found = features.nearest(patient="007", polyp="2", frame=3, k=5)
    assert found[KEYS].to_numpy().tolist() == FRAMES.loc[expected, KEYS].to_numpy().tolist()
    np.testing.assert_allclose(found["similarity"], unit[expected] @ unit[42], rtol=1e-5)


def test_lazy_reads_give_the_same_values(features):
    lazy = features.lazy()
    assert lazy.chunks == ((256, 64), (6,))
    np.testing.assert_array_equal(lazy.compute(scheduler="threads"), VALUES)


def test_a_wrong_key_says_what_there_is(workspace, features):
    with pytest.raises(KeyError, match=r"no patient_id '07'.*'007'"):
        features.select(patient="07")
    with pytest.raises(InputError, match="Ids are text"):
        features.select(patient=7)
    with pytest.raises(KeyError, match="It has: set"):
        FeatureStore.open(workspace.store)["other"]


@pytest.mark.filterwarnings("error")
def test_the_store_opens_with_plain_xarray(workspace):
    version = zarr.open_group(workspace.store, mode="r")["set"].attrs["current"]
    data = xarray.open_zarr(workspace.store, group=f"set/{version}", consolidated=False)
    own = data.embedding[(data.patient_id == "007").values]
    assert (own.dims, sorted(own.coords)) == (("row", "channel"), sorted(KEYS))
    np.testing.assert_array_equal(own, VALUES[:80])


def test_an_old_version_still_opens(workspace, features):
    new = publish_values(workspace, shift=1)
    store = FeatureStore.open(workspace.store)
    listed = store.list()[["version", "current", "frames", "patients", "polyps"]]
    assert listed.to_numpy().tolist() == [
        [features.version, False, 320, 4, 8],
        [new, True, 320, 4, 8],
    ]
    np.testing.assert_array_equal(store[f"set/{features.version}"].select(), VALUES)
    np.testing.assert_array_equal(store["set"].select(), VALUES + 1)


def test_readers_see_one_whole_version_while_others_are_published(workspace, features):
    store = FeatureStore.open(workspace.store)
    writer = threading.Thread(target=lambda: [publish_values(workspace, n) for n in range(1, 9)])
    writer.start()
    shifts = []
    while writer.is_alive() or len(shifts) < 2:
        shifts.append(np.unique((store["set"].select().values - VALUES).round()))
        np.testing.assert_array_equal(features.select(), VALUES)
    assert all(len(seen) == 1 for seen in shifts)
    assert len(store.list()) == 9


def test_a_failed_publication_changes_nothing(workspace, features):
    def take(hashes):
        if len(hashes) == 64:
            raise OSError("disk full")
        return Encoded(VALUES[: len(hashes)], VALUES[: len(hashes)])

    with pytest.raises(OSError, match="disk full"):
        publish_values(workspace, shift=1, take=take)
    assert verify_store(workspace) == {f"set/{features.version}": []}


def alter_value(folder):
    zarr.open_array(folder / "embedding")[300, 0] = 1


def alter_key(folder):
    zarr.open_array(folder / "patient_id")[300] = "007"


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        (lambda folder: (folder / "embedding/c/1/0").unlink(), 64),
        (lambda folder: (folder / "embedding/c/1/0").write_bytes(b"junk"), 64),
        (alter_value, 64),
        (alter_key, 320),
        (lambda folder: (folder / "frame/c/0").unlink(), 320),
        (lambda folder: (folder / "embedding/zarr.json").unlink(), 320),
        (lambda folder: (folder / "zarr.json").write_text("{"), 320),
    ],
)
def test_damage_is_found_and_never_read_or_reused(workspace, features, damage, lost):
    damage(workspace.store / "set" / features.version)
    assert verify_store(workspace)[f"set/{features.version}"]
    with pytest.raises(InputError, match="damaged"):
        FeatureStore.open(workspace.store)["set"].select(patient="a/b")
    assert len(EncodedFrames(workspace, ENCODER, FRAMES["frame_hash"]).missing) == lost


@pytest.mark.parametrize("level", ["", "set/{version}"])
def test_a_newer_format_is_refused_by_name(workspace, features, level):
    path = workspace.store / level.format(version=features.version) / "zarr.json"
    described = json.loads(path.read_text())
    described["attributes"]["format_version"] = 99
    path.write_text(json.dumps(described))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        FeatureStore.open(workspace.store)["set"]


def test_a_damaged_pointer_to_the_current_version_is_found_and_repaired(workspace, features):
    (workspace.store / "set/zarr.json").write_text("{")
    assert verify_store(workspace)["set"]
    make_current(workspace, "set", features.version)
    np.testing.assert_array_equal(FeatureStore.open(workspace.store)["set"].select(), VALUES)


def test_parts_that_a_killed_run_left_under_any_of_the_encoders_names_are_used(tmp_path):
    workspace, hashes = Workspace(tmp_path), FRAMES["frame_hash"].tolist()
    for row, name in enumerate(encoder_names(ENCODER)):
        save_part(workspace, name, [hashes[row]], Encoded(VALUES[[row]], VALUES[[row], :2]))
    assert EncodedFrames(workspace, ENCODER, hashes[:3]).missing == {hashes[2]}
    drop_parts(workspace, ENCODER, hashes)
    assert not list(workspace.scratch.iterdir())


def test_publishing_checks_each_part_once_however_many_chunks_it_feeds(tmp_path, monkeypatch):
    workspace, hashes, read = Workspace(tmp_path), FRAMES["frame_hash"].to_numpy(), []
    for rows in (slice(0, None, 2), slice(1, None, 2)):
        part = Encoded(VALUES[rows], VALUES[rows, :2])
        save_part(workspace, fingerprint(ENCODER), hashes[rows].tolist(), part)
    monkeypatch.setattr(
        "storage.store.encoded_frames.read_bundle", lambda *a: read.append(a) or read_bundle(*a)
    )
    publish_values(workspace, take=EncodedFrames(workspace, ENCODER, hashes).take)
    np.testing.assert_array_equal(FeatureStore.open(workspace.store)["set"].select(), VALUES)
    assert len(read) == 2

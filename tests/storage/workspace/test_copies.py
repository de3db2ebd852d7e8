"""`miv store push` and `pull`, against a real S3 server."""

import shutil
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import xarray
import zarr
from s3fs import S3FileSystem

from flows.steps.forgetting import forget
from storage import FeatureStore, InputError
from storage.files.layout import Workspace
from storage.workspace.copies import pull_store, push_store
from storage.workspace.maintenance import verify_store

KILLED_PUSH = """
import os, re, signal, sys
def kill(event, details):
    if event == "open" and re.search("/plain/.*/embedding/c/0/0", str(details[0])):
        opened.append(details[0])
        if len(opened) == 2:  # The first time, it is only verified.
            os.kill(os.getpid(), signal.SIGKILL)
opened = []
sys.addaudithook(kill)
from flows.cli.main import main
main()
"""


@pytest.fixture
def url(bucket):
    return f"{bucket.url}/site a/features.zarr"


def told(copy, workspace, url):
    lines = []
    copy(workspace, url, tell=lines.append)
    return [line.partition(": ")[2] for line in lines]


def test_a_killed_push_shows_no_half_version_and_the_next_one_finishes(released, bucket, url):
    local, arguments = FeatureStore.open(released.store), ["store", "push", url]
    command = [sys.executable, "-c", KILLED_PUSH, *arguments, "--workspace", released.root]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    half = f"plain/{local['plain'].version}"
    assert bucket.files.find(f"{url}/{half}")
    assert FeatureStore.open(url).list()["features"].tolist() == ["joined"]
    with pytest.raises(FileNotFoundError):
        xarray.open_zarr(url, group=half, consolidated=False)

    assert told(push_store, released, url) == ["already there", "pushed"]
    version = zarr.open_group(f"{url}/plain", mode="r").attrs["current"]
    plain = xarray.open_zarr(url, group=f"plain/{version}", consolidated=False)
    np.testing.assert_array_equal(plain["embedding"], local["plain"].select())
    assert plain["patient_id"].values.tolist() == local["plain"].keys["patient_id"].tolist()
    remote = FeatureStore.open(url)
    assert remote.list().equals(local.list())
    assert remote["plain"].lazy().compute().equals(local["plain"].select())


def test_damage_is_never_copied_and_the_other_side_repairs_it(released, bucket, url, tmp_path):
    told(push_store, released, url)
    version = FeatureStore.open(released.store)["plain"].version
    chunk, other = f"plain/{version}/embedding/c/0/0", Workspace(tmp_path / "other")
    bucket.files.pipe_file(f"{url}/{chunk}", b"damaged")
    with pytest.raises(InputError, match=r"is damaged.*miv store push"):
        told(pull_store, other, url)
    assert list(FeatureStore.open(other.store)) == ["joined"]
    assert told(push_store, released, url) == ["already there", "repaired"]
    assert told(pull_store, other, url) == ["already here", "pulled"]
    assert FeatureStore.open(other.store).list().equals(FeatureStore.open(released.store).list())

    (released.store / chunk).unlink()
    with pytest.raises(InputError, match="chunk 0 is missing"):
        told(push_store, released, f"{bucket.url}/second")
    assert list(FeatureStore.open(f"{bucket.url}/second")) == ["joined"]
    assert told(pull_store, released, url) == ["already here", "pulled"]
    assert not any(verify_store(released).values())


def test_forget_names_a_pushed_store_and_a_pull_brings_nobody_back(released, url):
    told(push_store, released, url)
    old = FeatureStore.open(url)["plain"]
    who = old.keys["patient_id"][0]
    listed = forget(released, [who], remove=True).out_of_reach
    assert any(url in line and old.version in line for line in listed)
    new = FeatureStore.open(released.store)["plain"].version
    shutil.rmtree(released.store)
    assert all("without the forgotten patients" in line for line in told(pull_store, released, url))
    store = FeatureStore.open(released.store)
    assert (len(store.list()), store["plain"].version) == (2, new)
    assert who not in set(store["plain"].keys["patient_id"])


def test_a_wrong_place_gets_a_message(released, bucket):
    bucket.files.pipe_file(f"{bucket.name}/theirs/file", b"")
    cases = {
        f"{bucket.url}/theirs": "holds other files",
        "s3://no-such-bucket/store": "There is no bucket",
        "gs://bucket/store": "is no S3 address",
        "folder": "is no S3 address",
    }
    for place, message in cases.items():
        with pytest.raises(InputError, match=message):
            told(push_store, released, place)
    for place, message in {bucket.url: "is no feature store", "gs://b/s": "from gs://"}.items():
        with pytest.raises(InputError, match=message):
            FeatureStore.open(place)


def test_no_server_no_credentials_and_no_extra_each_get_a_message(s3, monkeypatch, request):
    def message():
        S3FileSystem.clear_instance_cache()
        with pytest.raises(InputError) as raised:
            FeatureStore.open("s3://bucket/store")
        return str(raised.value)

    request.addfinalizer(S3FileSystem.clear_instance_cache)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        assert "Cannot reach s3://bucket/store" in message()
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        assert "Set AWS_ACCESS_KEY_ID" in message()
    monkeypatch.setitem(sys.modules, "s3fs", None)
    assert 'pip install ".[s3]"' in message()

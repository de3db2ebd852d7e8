"""The server by itself: whom it answers, what it hands out, and what it does with bad requests."""

import base64
import errno
import io
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from PIL import Image

from flows.desk.guard import MAX_REQUEST_BYTES
from flows.desk.serving import ReviewServer
from miv.clinic.cases.result import Result
from storage.errors import InputError
from tests.flows.desk.recorded import count_table, flagged, write_images, write_video
from tests.flows.desk.serving import client_of, port_of, review_command

TWO = {"patient-x": [["a"], ["b"]], "q": [["a"]]}


@pytest.fixture
def connect(serve):
    """Serves a result's folder, and returns a client that has the cookie."""
    with ExitStack() as clients:
        yield lambda folder: clients.enter_context(client_of(serve(folder)))


def put(client, made, reader, reading, after=0, **more):
    key = made.case(reading["patient_id"]).key
    body = {"reader": reader, "reading": reading, "after": after, **more}
    return client.put(f"/api/cases/{key}/work", json=body)


def paths_of(client):
    """Return each patient's address."""
    rows = client.get("/api/cases?reader=A").json()
    return {row["patient_id"]: f"/api/cases/{row['key']}" for row in rows}


def colour(picture):
    """Return the number and the green of a frame that `shade` has made."""
    image = Image.open(io.BytesIO(base64.b64decode(picture[0].partition(",")[2])))
    red, green, _ = np.asarray(image).mean((0, 1))
    return round((red - 50) / 5), 40 * round(green / 40)


def test_only_the_page_that_was_given_the_token_gets_an_answer(make, serve):
    address = serve(make(TWO).folder)
    root, _, token = address.partition("?token=")
    with httpx.Client(base_url=root, trust_env=False, verify=False) as client:
        paths = ["/", "/api/cases?reader=A", f"/?token={token[:-1]}", "/?token=é"]
        assert [client.get(path).status_code for path in paths] == [403] * 4
        page = client.get(address)
        cookie = f"miv-review-{port_of(address)}={token}; Path=/; HttpOnly; SameSite=Lax"
        assert page.headers["set-cookie"] == cookie
        assert not re.search("patient-x|unsafe-", page.text + str(page.headers))
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        listed = client.get(paths[1], headers={"origin": root.rstrip("/")})
        assert (listed.status_code, listed.headers["cache-control"]) == (200, "no-store")
        for headers in (
            {"host": "rebound.test"},
            {"host": "127.0.0.1.rebound.test"},
            {"origin": "http://127.0.0.1:1"},
            {"origin": "null"},
            {"sec-fetch-site": "same-site"},
        ):
            assert client.get(paths[1], headers=headers).status_code == 403
        assert client.get(paths[2]).status_code == 403
        for path in ("/docs", "/openapi.json", "/counts.csv", "/api/cases/%2e%2e?reader=A"):
            assert client.get(path).status_code == 404
        assert client.put("/api/cases/0/work", content=iter([b"{}"])).status_code == 411
    with socket.create_connection(("127.0.0.1", port_of(address))) as raw:
        head = f"PUT /?token={token} HTTP/1.1\r\nHost: localhost\r\nContent-Length: "
        raw.sendall(f"{head}{MAX_REQUEST_BYTES + 1}\r\n\r\n".encode())
        assert raw.recv(12) == b"HTTP/1.1 413"
    with pytest.raises(InputError, match=f"Port {port_of(address)} is in use"):
        ReviewServer.listen(Result.open(make(TWO).folder), port_of(address))


def test_a_reader_gets_nothing_of_anothers_work_and_cannot_settle_their_own_dispute(make, connect):
    made = make(TWO)
    client, path = connect(made.folder), f"/api/cases/{made.case('patient-x').key}"
    untouched = client.get(f"{path}?reader=B").json()
    first = made.reading("patient-x", [["a"]], sizes=["9"], note="secret")
    assert put(client, made, "A", first).json()["hasFinding"]
    assert client.get(f"{path}?reader=B").json() == untouched | {"isSecond": True}
    assert "finding" not in client.get("/api/cases?reader=B").json()[0]
    assert client.get(f"{path}/finding.pdf?reader=B").status_code == 404
    pdf = made.folder / "findings/pdf/001-patient-x.pdf"
    assert client.get(f"{path}/finding.pdf?reader=a").content == pdf.read_bytes()

    assert put(client, made, "B", made.reading("patient-x")).json()["isDisputed"]
    assert "secret" not in client.get(f"{path}?reader=B").text
    settles = client.get(f"{path}?reader=C").json()["settles"]
    assert "Another reader must settle" in put(client, made, "a", first, settles=settles).text
    renaming = {"reader": "A", "corrected": "b"}
    assert "has work on 1" in client.post("/api/readers/rename", json=renaming).text
    assert put(client, made, "C", first, settles=settles).json()["hasFinding"]
    client.post("/api/readers/rename", json=renaming | {"corrected": "D"})
    assert made.case("patient-x").finding.row[0] == "D; B; C"
    assert client.get(f"{path}?reader=C").json()["reading"]["signed"]
    assert client.get(f"{path}?reader=A&result=another").status_code == 421
    case = made.case("patient-x")
    (signature := case.blobs.folder / case.record.signatures[0].file).rename(made.out)
    rows = client.get("/api/cases?reader=A").json()
    assert [(row["id"], row["state"]) for row in rows] == [("patient-x", "failed"), ("q", "new")]
    made.out.rename(signature)
    made.result.take_out(made.case("patient-x").key)
    assert (client.get(f"{path}?reader=A").status_code, [*paths_of(client)]) == (404, ["q"])


def test_a_save_is_refused_unless_it_fits_and_builds_on_the_last(make, connect, monkeypatch):
    made = make(TWO)
    client = connect(made.folder)
    some, none = (made.reading("q", groups, signed=False) for groups in ([["a"]], []))
    for reader, reading in [(" ", some), ("A", some | {"polyps": []}), ("A", some | {"x": 1})]:
        assert put(client, made, reader, reading).status_code == 400
    assert put(client, made, "A", some, tabs=["one"]).json()["revision"] == 1
    assert put(client, made, "A", none, tabs=["two"]).status_code == 409
    assert put(client, made, "A", none, tabs=["two", "one"]).json()["revision"] == 2

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        refused = put(client, made, "A", some, after=2)
    assert (refused.status_code, "No space left" in refused.text) == (503, True)
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda one: put(client, made, *one), [("A", some, 2), ("B", none)])
    assert [reply.json()["revision"] for reply in replies] == [3, 1]


def test_a_damaged_record_is_listed_as_failed_beside_the_others(make, connect):
    made = make(TWO)
    client = connect(made.folder)
    (made.case("q").folder / "case.json").write_text("{")
    good, bad = client.get("/api/cases?reader=A").json()
    assert (good["state"], bad["state"], "damaged" in bad["fault"]) == ("new", "failed", True)


def test_the_frames_are_those_asked_for_and_no_others(recorded, connect):
    client = connect(recorded)
    paths = paths_of(client)
    exam = client.get(f"{paths['video']}?reader=A").json()["examination"]
    query = {"groups_id": exam["start"]["groups_id"], "id": exam["boxes"]["picture"][::-1]}
    pictures = client.get(f"{paths['video']}/pictures", params=query).json()["items"]
    assert [*map(colour, pictures)] == [(12, 80), (11, 80), (10, 80)]
    for patient, reel, shown in [("video", 1, 120), ("clear", 0, 160), ("stills", 0, 200)]:
        items = client.get(f"{paths[patient]}/recordings/{reel}/frames?id=39&id=0").json()["items"]
        assert [colour(one["picture"]) for one in items] == [(39, shown), (0, shown)]
    refused = ["0/frames?id=40", "0/frames?id=-1", "-1/frames?id=0", "1/frames?id=0"]
    for path in (*refused, "0/place?at=soon", "0/place?at=0:01", f"0/frames?id={2**70}"):
        assert client.get(f"{paths['stills']}/recordings/{path}").status_code == 400
    for wrong in ({"id": 99}, {"id": 2**70}):
        assert client.get(f"{paths['video']}/pictures", params=query | wrong).status_code == 400
    box = {"groups_id": query["groups_id"], "place": 0, "corners": [0, 0, 500, 500]}
    assert "outside" in client.post(f"{paths['video']}/recordings/0/boxes", json=box).text


def test_no_frame_is_shown_that_may_be_another_examinations(tmp_path, connect):
    for name in ("shared", "replaced", "part1", "part2", "timed"):
        write_video(tmp_path / f"{name}.mp4", 80)
    for folder, name in [
        ("mixed", "p"),
        ("mixed", "other"),
        ("loose", "f"),
        ("two", "a"),
        ("two", "b"),
    ]:
        write_images(tmp_path / folder, 160 if name == "other" else 200, name)
    rows = [
        *flagged("one", "shared.mp4", [3]),
        {"patient_id": "two", "recording": "shared.mp4"},
        {"patient_id": "replaced", "recording": "replaced.mp4"},
        {"patient_id": "unflagged", "recording": "two"},
        *flagged("mixed", "mixed/p_{:03d}.png", [5], recording="mixed"),
        *flagged("unnamed", "loose/f_{:03d}.png", [5]),
        *flagged("parts", "part1.mp4", [4], time="1:00:01"),
        {"patient_id": "parts", "recording": "part2.mp4"},
        *flagged("timed", "timed.mp4", [4], time="0:00:01"),
        *flagged("timed", "timed.mp4", [8], time="0:30:00"),
    ]
    client = connect(count_table(tmp_path, rows))
    paths = paths_of(client)

    def reels(patient):
        found = client.get(f"{paths[patient]}/recordings").json()["reels"]
        return [one["fault"] or one["ends"] for one in found]

    assert reels("one") == reels("two") == reels("unnamed") == []
    assert reels("replaced") == [["0:00:00.0", "0:00:09.8"]]
    write_video(tmp_path / "replaced.mp4", 120)
    assert "is not the recording that was counted" in reels("replaced")[0]
    assert client.get(f"{paths['replaced']}/recordings/0/frames?id=0").status_code == 400
    assert "several series" in reels("unflagged")[0]
    assert reels("mixed") == [["frame 1", "frame 40"]]
    items = client.get(f"{paths['mixed']}/recordings/0/frames?id=0&id=39").json()["items"]
    assert [colour(one["picture"]) for one in items] == [(0, 200), (39, 200)]
    assert reels("parts") == [["1:00:00.0", "1:00:09.8"], ["1:00:10.0", "1:00:19.8"]]
    spot = client.get(f"{paths['parts']}/recordings/0/place?at=1:00:12").json()
    assert spot == {"reel": 1, "place": 8}
    assert reels("timed") == [["frame 0", "frame 39"]]


def test_the_command_signs_without_torch_or_prefect_logs_nothing_and_stops_on_ctrl_c(
    make, tmp_path, monkeypatch
):
    made = make(TWO)
    (barred := tmp_path / "barred").mkdir()
    for name in ("torch", "prefect"):
        (barred / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(barred), prepend=os.pathsep)
    with review_command(made.folder) as (process, address), client_of(address) as client:
        assert put(client, made, "Reader A", made.reading("patient-x")).json()["hasFinding"]
        assert client.get("/api/cases/0?reader=Reader A").status_code == 404
        process.send_signal(signal.SIGINT)
        said = process.stdout.read()
        assert (process.wait(), said.count("\n")) == (0, 1)

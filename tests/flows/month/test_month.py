"""A clinic's month, with the real commands, the built-in matcher and a browser.

Twelve generated examinations arrive in three batches. The readers are played: they know the truth,
and see only the page.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
from prefect.client.base import PrefectHttpxSyncClient
from pypdf import PdfReader

from benchmarks.counting.player import Player
from flows.matching.calibrate import calibrate
from flows.steps.intake.request import IntakeRequest
from flows.steps.intake.running import take_in
from flows.steps.reviewing import apply_review
from miv.clinic.cases.result import Result
from miv.simulation.generated.recordings import write_recordings
from storage.tables.examinations import Heading
from tests.flows.desk.serving import port_of, review_command

MIV = Path(sys.executable).with_name("miv")
POLYPS = {f"new-{n:02}": polyps for n, polyps in enumerate([2, 1, 3, 1, 1, 2, 0, 1, 1, 1, 2, 1], 1)}
NAMES = list(POLYPS)
FOLLOW_UP, DAMAGED, LARGE = "new-09", "new-07", "new-02"
HEADINGS = {name: Heading(name) for name in NAMES} | {FOLLOW_UP: Heading("new-01", "control")}


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def until(condition):
    deadline = time.monotonic() + 600
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


class Clinic:
    def __init__(self, folder):
        self.folder, self.inbox, self.result = folder, folder / "inbox", Result(folder / "result")
        options = {"side": 128, "min_frames": 0, "alarms": 2}
        write_recordings(folder / "made", polyps_per_patient=list(POLYPS.values()), **options)
        truth = table(folder / "made/truth.csv").astype({"frame": int})
        self.truth = truth.set_index(["patient_id", "camera", "frame"])
        assert self.truth.index.is_unique
        exam = "patient_id: new-01\nexam_id: control\nexam_date: 2026-03-30\naccession: 0042\n"
        (folder / "made" / FOLLOW_UP / "exam.yaml").write_text(exam)

    def arrive(self, names):
        for name in names:
            shutil.copytree(self.folder / "made" / name, self.inbox / name, dirs_exist_ok=True)

    def intake(self, **options):
        return take_in(IntakeRequest.of(self.inbox, self.result.folder, settle=0, **options))

    def case(self, name):
        return self.result.find(HEADINGS[name])

    def polyps_of(self, name, own):
        """Return the true polyp of each of an examination's boxes, or an empty text."""
        boxes = zip(own.rows["camera"], own.rows["frame"], strict=True)
        return [self.truth.loc[(name, *box), "polyp"] for box in boxes]

    def player(self, reader, name, overlooks=False):
        """With `overlooks`, the reader takes the first polyp for a false alarm."""
        true = self.polyps_of(name, own := self.case(name).examination())
        missed = min(filter(None, true)) if overlooks else ""
        known = ["" if polyp == missed else polyp for polyp in true]
        return Player(reader.page, lambda detection, box: known[own.detections[detection][box]])

    def sign(self, reader, name, overlooks=False):
        reader.choose(str(HEADINGS[name].exam_id or name))
        assert reader.text("#patient-id") == str(HEADINGS[name])
        self.player(reader, name, overlooks).sign()
        assert reader.saved()

    @contextmanager
    def service(self):
        """Run `miv serve --inbox` with an intake that is due now, and end it with SIGKILL."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        places = ["--inbox", self.inbox, "--result", self.result.folder, "--settle", "0"]
        places += ["--workspace", self.folder / "workspace", "--port", str(port)]
        quickly = {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "PREFECT_UI_ENABLED": "false"}
        with (log := self.folder / "serve.log").open("w") as output:
            process = psutil.Popen(
                [MIV, "serve", *places], env=os.environ | quickly, stdout=output, stderr=output
            )
        try:
            until(lambda: "prefect deployment run" in log.read_text() or process.poll() is not None)
            login = tuple((self.folder / "workspace/runs/login").read_text().strip().split(":"))
            address = f"http://127.0.0.1:{port}/api"
            # This client tries again when the server says that it is busy.
            with PrefectHttpxSyncClient(
                base_url=address, auth=login, trust_env=False, timeout=60
            ) as api:
                deployment = api.get("/deployments/name/intake/default").json()["id"]
                api.post(f"/deployments/{deployment}/create_flow_run", json={}).raise_for_status()
            yield
        finally:
            assert process.poll() is None, log.read_text()
            family = [process, *process.children(recursive=True)]
            for one in family:
                with suppress(psutil.NoSuchProcess):
                    one.kill()
            process.wait()


@pytest.fixture
def clinic(tmp_path):
    return Clinic(tmp_path)


@pytest.mark.faults
def test_a_month_loses_no_answer_and_no_signature(clinic, visitor, tmp_path):
    out, first, second, third = clinic.result.folder, visitor(), visitor(), visitor()
    batches = NAMES[:4], NAMES[4:8], NAMES[8:]
    clinic.arrive(batches[0])
    clinic.intake()

    # Both readers sign the first batch, and differ on two. A third begins to settle one.
    with review_command(out) as (_, address):
        for reader, name in ((first, "Reader A"), (second, "Reader B"), (third, "Reader C")):
            reader.open(address, name)
        for name in batches[0]:
            clinic.sign(first, name)
            clinic.sign(second, name, overlooks=name in ("new-01", "new-03"))
        clinic.sign(third, "new-03")
        issued = (out / f"findings/pdf/002-{LARGE}.pdf").read_bytes()
        first.choose(LARGE).enter("8").sign()
        second.choose(LARGE).enter("7").sign()

        # The service takes the second batch in, and is killed half-way, with the review's server.
        clinic.arrive(batches[1])
        video = clinic.inbox / DAMAGED / "front.mp4"
        video.write_bytes(video.read_bytes()[:2000])
        with clinic.service():
            until(lambda: clinic.case("new-05"))
        assert first.choose("new-05").press("x u Space").saved()
    assert not first.press("Space").saved()
    assert clinic.case("new-08") is None

    clinic.intake()
    with review_command(out, port_of(address)) as (_, address):
        first.open(address, "Reader A"), second.open(address, "Reader B")
        states = {name: state for name, (_, state) in second.listed.items()}
        assert [states[name] for name in ("new-01", "new-03", DAMAGED, "new-08")] == [
            *("disputed", "signed", "failed", "new")
        ]
        first.choose("new-05")
        assert first.saved()
        assert first.marked == []
        for name in ("new-05", "new-06"):
            clinic.sign(first, name)
            clinic.sign(second, name)
        assert second.choose("new-08").press("Space").saved()
        marked = second.marked

        # Half-way, the matcher is calibrated. The damaged video is sent again with the last batch.
        options = {"device": "cpu", "detections": False, "skip_unreadable": False}
        done = calibrate([out], None, tmp_path / "matcher", exact_ids=False, **options)
        assert (done.record.patients, {"before", "after"} < set(done.figures)) == (5, True)
        clinic.intake(matcher=tmp_path / "matcher")
        clinic.arrive([DAMAGED, *batches[2]])
        with clinic.service():
            until(lambda: clinic.case(FOLLOW_UP))
    clinic.intake()

    with review_command(out, port_of(address)) as (_, address):
        first.open(address, "Reader A")
        assert second.open(address, "Reader B").choose("new-08").marked == marked
        for name in (DAMAGED, "new-08", *batches[2]):
            clinic.sign(second, name)
            clinic.sign(first, name)

    # The third reader's second sitting is elsewhere, on the offline page.
    page = tmp_path / "disputes.html"
    subprocess.run([MIV, "review", out, "--offline", page, "--disputed"], check=True)
    clinic.player(third.open(page, "Reader C"), "new-01").sign()
    apply_review([third.download()], out)

    findings = table(out / "findings.csv").set_index(["patient_id", "exam_id"])
    assert len(findings) == len(NAMES)
    for name, heading in HEADINGS.items():
        finding, outcome = (
            findings.loc[heading.patient_id, heading.exam_id],
            clinic.case(name).outcome(),
        )
        readers = {"Reader A", "Reader B", *(["Reader C"] if name in ("new-01", "new-03") else [])}
        assert set(finding["reader"].split("; ")) == readers
        referral = "yes" if POLYPS[name] >= 3 or name == LARGE else "undecided"
        assert (finding["polyps"], finding["referral"]) == (
            str(POLYPS[name]),
            referral if POLYPS[name] else "no",
        )
        own = outcome.examination
        pairs = set(zip(own.labels(outcome.reading), clinic.polyps_of(name, own), strict=True))
        assert len(pairs | {(0, "")}) == POLYPS[name] + 1
        assert (
            f"Patient {heading.patient_id}"
            in PdfReader(out / finding["pdf"]).pages[0].extract_text()
        )
    matchers = findings["matcher"].droplevel("exam_id")
    assert matchers["new-08"] == matchers[LARGE] != matchers["new-12"]
    assert (out / f"findings/earlier/002-{LARGE}-v2.pdf").read_bytes() == issued
    (bundle,) = out.glob("findings/fhir/*-control.json")
    report = json.loads(bundle.read_text())["entry"][0]["resource"]
    assert (report["identifier"][0]["value"], report["effectiveDateTime"]) == ("0042", "2026-03-30")

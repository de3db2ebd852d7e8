"""SIGKILL `miv review`, and fill its disk, while readers save and sign over its HTTP interface.

Whatever the server has acknowledged must be there when it is started again. The readers then send
what got no answer, as the page does, and must end with the result of an undisturbed review.
"""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from benchmarks.faults.disks import SmallDisk
from benchmarks.faults.states import State, check_equal, published
from benchmarks.faults.victims import Victim, moments, restore
from miv.clinic.cases.result import Result


class Step(NamedTuple):
    """A reader takes all boxes for one polyp of this size."""

    reader: str
    size_mm: int
    signs: bool = False


def _reading(reader: str, *sizes: int) -> list[Step]:
    """Return an answer for each size, and then the signature."""
    return [*(Step(reader, size) for size in sizes), Step(reader, sizes[-1], signs=True)]


_PLANS = [
    [Step("B", 2), *_reading("A", 1, 3, 4), *_reading("B", 3, 4), *_reading("A", 2, 5)],  # Amended.
    [*_reading("A", 3, 4), *_reading("B", 9, 12), *_reading("C", 7, 8)],  # Disputed, and settled.
]


@dataclass
class Readers:
    """The readers of one examination, and what the server has told them."""

    key: str
    plan: list[Step]
    done: int = 0
    unanswered: dict[str, Any] | None = None
    saved: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each reader's last save that was acknowledged."""
    signatures: list[tuple[str, str]] = field(default_factory=list)
    findings: set[bytes] = field(default_factory=set)

    def send_next(self, client: httpx.Client) -> httpx.Response:
        step, case = self.plan[self.done], f"/api/cases/{self.key}"
        self.unanswered = self.unanswered or self._save_of(step, self._opened(client, step.reader))
        reply = client.put(f"{case}/work", json=self.unanswered)
        if reply.is_success:
            self.saved[step.reader], self.unanswered = self.unanswered, None
            self.done += 1
            if step.signs:
                self.signatures.append(
                    (step.reader, self.saved[step.reader]["reading"]["signed_at"])
                )
            if step.signs and reply.json()["hasFinding"]:
                pdf = client.get(f"{case}/finding.pdf", params={"reader": step.reader})
                self.findings.add(pdf.raise_for_status().content)
        return reply

    def send_all(self, client: httpx.Client) -> None:
        """Go on to the end of the plan, or until the server is gone."""
        with suppress(httpx.TransportError):
            while self.done < len(self.plan):
                reply = self.send_next(client)
                assert reply.is_success, reply.text

    def check_kept(self, client: httpx.Client, result: Path) -> None:
        for reader, saved in self.saved.items():
            sent = [own for own in (saved, self.unanswered) if own and own["reader"] == reader]
            shown = self._opened(client, reader)
            found = shown["answers"], shown["reading"]["polyps"][0]["size_mm"]
            assert found in [(s["answers"], s["reading"]["polyps"][0]["size_mm"]) for s in sent]
        case = Result(result).case(self.key)
        held = {(work.reader, work.reading.signed_at) for work in case.signatures()}
        assert held >= set(self.signatures)
        assert self.findings <= {case.blobs.get(v.files[".pdf"]) for v in case.record.versions}

    def _opened(self, client: httpx.Client, reader: str) -> dict[str, Any]:
        reply = client.get(f"/api/cases/{self.key}", params={"reader": reader})
        return reply.raise_for_status().json()

    def _save_of(self, step: Step, opened: dict[str, Any]) -> dict[str, Any]:
        start, time = opened["examination"]["start"], f"2026-01-01T12:{self.done:02d}:00+00:00"
        parts = [part for polyp in start["polyps"] for part in polyp["parts"]] + start["dismissed"]
        best = {"detection_id": parts[0]["detection_id"], "box": parts[0]["start"]}
        polyp = {"parts": parts, "best": best, "size_mm": str(step.size_mm)}
        reading = start | {"polyps": [polyp], "dismissed": [], "apart": [], "changed_at": time}
        return {
            "reader": step.reader,
            "reading": reading | {"signed": step.signs, "signed_at": time if step.signs else None},
            "settles": opened["settles"],
            "after": opened["revision"],
            "answers": [self.done],
            "tabs": [step.reader],
        }


def kill(server: Callable[[], object], live: Path, times: int) -> None:
    """Kill the server so many times, each in a review of its own."""
    writes, after = _undisturbed(server, live)
    for at, delay in moments(writes, times, "review"):
        everyone = _from_start(live)
        with _serving(victim := Victim(server, live, kill_at=at, delay=delay)) as client:
            _review(client, everyone)
        at, answered = victim.end().writes, sum(readers.done for readers in everyone)
        _resume(server, live, everyone, after)
        print(f"review: killed at write {at} of {writes}, after {answered} saves", flush=True)


def on_full_disk(server: Callable[[], object], disk: SmallDisk) -> str:
    """Send each save to a full disk, and again with ever more room. Kill the server half-way."""
    live, refusals = disk.folder, 0
    _, after = _undisturbed(server, live)
    everyone = _from_start(live)
    for is_last in (False, True):
        disk.free()
        with _serving(Victim(server, live)) as client:
            for readers in everyone:
                readers.check_kept(client, live / "result")
                while readers.done < len(readers.plan) - (0 if is_last else 1):
                    refusals += _send_until_saved(client, readers, disk)
                if not is_last:  # The kill comes with a signature unsaved, or half saved.
                    disk.fill(leaving=2**15)
                    readers.send_next(client)
    disk.free()
    _resume(server, live, everyone, after)
    return f"{refusals} saves were refused, and none that was acknowledged was lost"


def _send_until_saved(client: httpx.Client, readers: Readers, disk: SmallDisk) -> int:
    refusals = 0
    for _ in disk.ever_more_room():
        reply = readers.send_next(client)
        readers.check_kept(client, disk.folder / "result")
        if reply.is_success:
            break
        assert (reply.status_code, "No space left" in reply.text) == (503, True), reply.text
        refusals += 1
    assert refusals
    return refusals


def _undisturbed(server: Callable[[], object], live: Path) -> tuple[int, State]:
    """Return how often the server writes in a whole review, and how it leaves the result."""
    restore(live, live.with_name("start"))
    everyone = _from_start(live)
    with _serving(victim := Victim(server, live)) as client:
        _review(client, everyone)
    assert all(readers.done == len(readers.plan) for readers in everyone), victim.output
    assert everyone[1].saved["C"]["settles"]
    assert [case.state for case in Result(live / "result").cases()] == ["signed", "signed"]
    return victim.end().writes, published(live)


def _resume(
    server: Callable[[], object], live: Path, everyone: list[Readers], after: State
) -> None:
    with _serving(Victim(server, live)) as client:
        for readers in everyone:
            readers.check_kept(client, live / "result")
        _review(client, everyone)
    printed = {file.read_bytes() for file in live.glob("result/findings/**/*.pdf")}
    assert all(readers.findings <= printed for readers in everyone)
    check_equal(live, after)


def _from_start(live: Path) -> list[Readers]:
    restore(live.with_name("start"), live)
    cases = Result(live / "result").cases()
    return [Readers(case.key, plan) for case, plan in zip(cases, _PLANS, strict=True)]


def _review(client: httpx.Client, everyone: list[Readers]) -> None:
    """Work on all examinations at once."""
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda readers: readers.send_all(client), everyone))


@contextmanager
def _serving(victim: Victim) -> Iterator[httpx.Client]:
    """Yield a client of the server, which is then killed if it still lives."""
    try:
        while not (found := re.search(r"(http://\S+)/\?token=(\w+)\n", victim.output)):
            assert not victim.ends_within(0.05), victim.output
        with httpx.Client(base_url=found[1], trust_env=False, timeout=300) as client:
            client.get("/", params={"token": found[2]})  # This sets its cookie.
            yield client
    finally:
        victim.end(kill=True)

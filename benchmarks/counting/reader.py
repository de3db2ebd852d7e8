"""Count simulated recordings with the built-in matcher, and play a reader who knows the truth.

Usage: python -m benchmarks.counting.reader FRAMES FOLDER [PATIENTS] [SEED]

FRAMES and FOLDER are as for `benchmarks.counting.table`. The reader of `player.py` works in
Chromium at 1366 × 768. Their download goes through `apply-review`'s own checks, and is compared
with the truth box by box.
"""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import Browser, sync_playwright

from benchmarks.counting.player import Player, Truth, chromium, open_review
from benchmarks.counting.sources import Bench
from flows.matching.examples import examples_of
from flows.matching.proposing import proposal_of
from miv.clinic.cases.flags import Flags
from miv.clinic.cases.proposals import Proposal, Terms
from miv.clinic.counting.threads import one_thread
from miv.clinic.findings.examination import DISMISSED, Examination
from miv.clinic.findings.readings import Reading
from miv.simulation.recordings import FALSE, Recording, Simulator
from miv.simulation.sites import at_site
from storage.files.identity import hash_file
from storage.frames.boxes import CORNERS
from storage.tables.boxes import rows_by_label
from storage.tables.columns import SECONDS
from storage.tables.examinations import Heading

SEED = 12  # The page's rules were chosen on the recordings of seed 1.
ALARMS = (30, 130)  # For a patient. The second gives about 300 boxes.
_PATIENTS_WITH = np.array([263, 204, 113, 77, 97])  # One to five polyps, in the paper's cohort.
_BRIEF = 0.25
_ANSWERS = ["groups", "sheet", "pairs", "cuts", "signatures"]

Counted = list[tuple[Flags, Proposal]]


def _flagged(bench: Bench) -> pd.DataFrame:
    """Return ClinicDB's polyps and the polyp-free frames, as a capsule's detector flags them."""
    empty = bench.empty("ClinicDB")
    sources = [
        ("polyps", bench.sequences("ClinicDB"), 11),
        ("empty0", empty, 11),
        ("empty1", empty, 12),
    ]
    rows = pd.concat(
        at_site(own, "capsule", bench.folder / "scored/ClinicDB" / name, seed).assign(camera=name)
        for name, own, seed in sources
    )
    rows = rows[rows["flagged"]]
    return rows.assign(frame_hash=[hash_file(Path(path)) for path in rows["path"]])


def counted(bench: Bench, folder: Path, alarms: int, patients: int, seed: int) -> Counted:
    """Simulate and count recordings. Their rows keep the truth in the column `polyp`."""
    rows, rng = _flagged(bench), np.random.default_rng([seed, alarms])
    examples, matcher = examples_of(rows, bench.embed(rows)), bench.built_in
    simulator = Simulator(examples.boxes, examples.polyp, rng)
    found = [simulator.scenes(own) for own in rows_by_label(examples.patient)]
    scenes, runs = ([one for own in found for one in own[kind]] for kind in (0, 1))
    each = []
    for patient in (f"p{number}" for number in range(patients)):
        polyps = 1 + rng.choice(len(_PATIENTS_WITH), p=_PATIENTS_WITH / _PATIENTS_WITH.sum())
        true = [scenes[at] for at in rng.permutation(len(scenes))[:polyps]]
        false = [runs[at] for at in rng.permutation(len(runs))[: rng.poisson(alarms)]]
        recording = simulator.recording(true, false, brief=_BRIEF).without("detection", "segment")
        boxes, embeddings = recording.boxes, examples.embeddings[recording.rows]
        with one_thread():
            count = matcher.grouper.count(boxes, embeddings, matcher.hidden_share(None))
        frames = _table(recording, folder).assign(patient_id=patient)
        flags, terms = Flags(Heading(patient), frames, frames), Terms(matcher="")
        each.append((flags, proposal_of(flags, count, matcher.grouper.rule.limit, terms)))
    return each


def _table(recording: Recording, folder: Path) -> pd.DataFrame:
    """Lay a recording out as rows. This reader looks at no pixels, so each frame is a blank."""
    boxes = recording.boxes
    paths = [folder / f"{picture}.png" for picture in boxes.picture]
    for path in {path for path in paths if not path.exists()}:
        Image.new("RGB", (16, 16), "gray").save(path)
    columns = {
        "frame": boxes.frame,
        "path": map(str, paths),
        "camera": boxes.stream.astype(str),
        SECONDS: boxes.seconds,
        "confidence": boxes.confidence,
        "polyp": np.where(recording.polyp == FALSE, "", recording.polyp.astype(str)),
    }
    return pd.DataFrame(columns | dict(zip(CORNERS, boxes.corners.T, strict=True)))


def played(browser: Browser, each: Counted, folder: Path) -> pd.DataFrame:
    """Sign every patient on the review page, and return a row for each."""
    page, result = open_review(browser, folder, each)
    examinations = {case.heading.patient_id: case.examination() for case in result.cases()}
    players = {name: Player(page, _truth(own)) for name, own in examinations.items()}
    with page.expect_download(timeout=0) as download:
        for player in players.values():
            player.sign()
            page.keyboard.press("Enter")  # The next patient, and after the last the download.
    file = json.loads(download.value.path().read_text(encoding="utf-8"))
    page.close()
    signed = {one["patient_id"]: Reading(**one) for one in file["patients"] if one["signed"]}
    return pd.DataFrame(
        dict(_scores(own, players[name], signed[name])) for name, own in examinations.items()
    ).fillna(0)


def _truth(own: Examination) -> Truth:
    return lambda detection, offset: own.rows["polyp"].iat[own.detections[detection][offset]]


def _scores(own: Examination, player: Player, signed: Reading) -> Iterator[tuple[str, object]]:
    truth = own.rows["polyp"].tolist()
    yield from {"boxes": len(truth), "false": truth.count(""), **player.done}.items()
    yield "polyps", (polyps := len({*truth} - {""}))
    yield "before_sheet", len(player.before_sheet)
    yield "count", len(signed.polyps) == polyps
    yield "matcher", _is_right(own.labels(own.model_reading).tolist(), truth)
    yield "reader", _is_right(own.labels(signed).tolist(), truth)


def _is_right(labels: Sequence[int], truth: Sequence[str]) -> bool:
    """Whether every false box is dismissed, and each polyp is one group with all its boxes."""
    pairs = {*zip(labels, truth, strict=True), (DISMISSED, "")}
    return len(pairs) == len({*labels, DISMISSED}) == len({*truth, ""})


def summary(patients: pd.DataFrame) -> dict[str, object]:
    answers = patients.reindex(columns=_ANSWERS, fill_value=0)
    early = patients["before_sheet"].sum() / patients["polyps"].sum()
    return {
        "patients": len(patients),
        "boxes a patient": f"{patients['boxes'].mean():.0f}",
        "false boxes": f"{patients['false'].sum() / patients['boxes'].sum():.0%}",
        "polyps a patient": f"{patients['polyps'].mean():.1f}",
        "groups right, matcher alone": f"{patients['matcher'].mean():.1%}",
        "groups right, after review": f"{patients['reader'].mean():.1%}",
        "count right, after review": f"{patients['count'].mean():.1%}",
        "polyps before the sheet": f"{early:.1%}",
        "answers a patient": f"{answers.sum(axis=1).mean():.1f}",
        **{f"  {kind}": f"{mean:.1f}" for kind, mean in answers.mean().items()},
        "most answers": f"{answers.sum(axis=1).max():.0f}",
        "marks a patient": f"{patients.reindex(columns=['marks']).sum().sum() / len(patients):.1f}",
    }


def main(frames: Path, folder: Path, patients: int = 200, seed: int = SEED) -> None:
    bench, figures = Bench(frames, folder), {}
    with sync_playwright() as playwright:
        browser = chromium(playwright)
        for alarms in ALARMS:
            with tempfile.TemporaryDirectory() as scratch:
                tables = counted(bench, Path(scratch), alarms, patients, seed)
                figures[f"{alarms} alarms"] = summary(played(browser, tables, Path(scratch)))
    print(pd.DataFrame(figures).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))

"""Results and decisions that are made to order, without a matcher."""

import itertools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from PIL import Image

from benchmarks.counting.player import made_count
from flows.steps.paging import publish_with_page
from flows.steps.reviewing import apply_review
from miv.clinic.cases.proposals import Terms
from miv.clinic.cases.result import Result
from miv.clinic.findings.referral import ReferralRule
from storage.files.formats import stamped
from storage.tables.examinations import Heading

SIGNED_AT = "2026-03-02T10:15:00+01:00"


def draw_frames(folder, count=24, side=48):
    paths = [folder / f"{number}.png" for number in range(count)]
    for number, path in enumerate(paths):
        Image.new("RGB", (side, side), (250 - 7 * number, 90, 40 + 7 * number)).save(path)
    return [str(path) for path in paths]


@dataclass
class Made:
    folder: Path
    result: Result

    @property
    def page(self):
        return self.folder / "review.html"

    @property
    def out(self):
        return self.folder.with_name("out")

    @property
    def id(self):
        return json.loads((self.folder / "result.json").read_text())["result_id"]

    def case(self, patient):
        return self.result.find(Heading(patient))

    def apply(self, *files):
        return apply_review(files, self.folder, self.out)

    def table(self, name):
        return pd.read_csv(self.out / f"{name}.csv", dtype=str, keep_default_na=False)

    def reading(self, patient, groups=None, *, sizes=(), signed=True, **entries):
        """A patient of a decisions file. `a:0:2` is part of `a`. The unnamed are dismissed."""
        own = self.case(patient).examination()

        def part(name):
            name, *span = name.split(":")
            start, stop = map(int, span or (0, len(own.detections[name])))
            return {"detection_id": name, "start": start, "stop": stop}

        if groups is None:
            groups = [[one.detection_id for one in p.parts] for p in own.model_reading.polyps]
        polyps = [
            {"parts": parts, "size_mm": size or "", **entries}
            | {"best": {"detection_id": parts[0]["detection_id"], "box": parts[0]["start"]}}
            for group, size in itertools.zip_longest(groups, sizes)
            for parts in [[*map(part, group)]]
        ]
        named = {name.split(":")[0] for group in groups for name in group}
        return {
            "patient_id": patient,
            "groups_id": own.groups_id,
            "polyps": polyps,
            "dismissed": [
                part(name) | {"seen": True} for name in own.detections if name not in named
            ],
            "signed": signed,
            "signed_at": SIGNED_AT if signed else None,
            "changed_at": SIGNED_AT,
        }

    def decisions(self, reader, *patients, **more):
        record = {"result_id": self.id, "reader": reader, "patients": patients}
        path = self.folder.with_name(f"{len(list(self.folder.parent.glob('*.json')))}.json")
        path.write_text(json.dumps(stamped("decisions", record) | more))
        return path


def make_result(
    folder,
    paths,
    groups,
    *,
    close=None,
    p_polyp=None,
    lengths=None,
    columns=None,
    rule=None,
    matcher="c0ffee",
    matcher_name="best",
    formed_detections=True,
    anew=True,
):
    """Write a result whose patients have these groups of detections, a minute apart by name.

    close: the likeness of some pairs of detections. The rest have none
    p_polyp: of some groups, each named by its first detection. The rest have 1
    lengths: the frames of some detections. The rest have five
    columns: a value for all rows, for some detections, or for each frame; None removes a column
    anew: whether what the folder holds is removed first
    """
    rows, supply = [], itertools.cycle(paths)
    for patient, members in groups.items():
        group_of = {name: number for number, group in enumerate(members, 1) for name in group}
        for minute, name in enumerate(sorted(group_of), 60):
            for step in range((lengths or {}).get(name, 5)):
                row = {"patient_id": patient, "detection_id": name, "group_id": group_of[name]}
                row |= {"frame": 240 * minute + step, "path": next(supply), "camera": "1"}
                row |= {"time_seconds": 60 * minute + step / 4, "frame_quality": -abs(step - 2.0)}
                row |= {"x_min": 8.0, "y_min": 8.0, "x_max": 30.0, "y_max": 24.0}
                for column, value in (columns or {}).items():
                    own = value.get(name, "") if isinstance(value, dict) else value
                    row[column] = own[step] if isinstance(own, list) else own
                rows.append({column: value for column, value in row.items() if value is not None})
    keys = ["patient_id", "detection_id", "group_id", "frame", "path"]
    frames = pd.DataFrame(rows, columns=None if rows else keys)
    terms = Terms(matcher=matcher, matcher_name=matcher_name, rule=rule or ReferralRule())
    counted = []
    for patient, own in groups.items():
        names = {name for group in own for name in group}
        links = [(*two, value) for two, value in (close or {}).items() if {*two} <= names]
        counted.append(
            made_count(
                patient,
                frames[frames["patient_id"] == patient],
                [(p_polyp or {}).get(group[0], 1.0) for group in own],
                pd.DataFrame(links, columns=["detection_a", "detection_b", "likeness"]),
                terms,
                is_formed=formed_detections,
            )
        )
    if anew:
        shutil.rmtree(folder, ignore_errors=True)
    result = Result.open(folder, create=True)
    result.add(counted)
    publish_with_page(result)
    return Made(folder, result)

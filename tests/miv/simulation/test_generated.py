from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from miv.simulation.generated import cohorts
from miv.simulation.generated.anatomy import grow_patient, grow_polyp
from miv.simulation.generated.cohorts import write_cohort, write_detections
from miv.simulation.generated.drawing import draw_frame
from miv.simulation.generated.passages import View, plan_passage
from storage.errors import InputError

SIDE = 64
PATIENTS, POLYPS = 16, 4
RADIUS = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2))
each_writer = pytest.mark.parametrize("write", [write_cohort, write_detections])


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    return write_cohort(folder, polyps_per_patient=[POLYPS] * PATIENTS, side=SIDE)


@pytest.fixture(scope="module")
def pixels(manifest):
    return np.stack([Image.open(manifest.parent / path) for path in pd.read_csv(manifest).path])


@pytest.fixture(scope="module")
def detections(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detections")
    table = write_detections(folder, polyps_per_patient=[8, 6, 1], side=32)
    assert table == folder / "detections.csv"
    rows = pd.read_csv(table).merge(pd.read_csv(folder / "truth.csv"), how="outer", validate="m:1")
    assert all((folder / path).is_file() for path in rows.path)
    return rows


def written(write, folder, polyps_per_patient, *, seed=0, pattern="*.*"):
    write(folder, polyps_per_patient=polyps_per_patient, seed=seed, side=32)
    return {path.name: path.read_bytes() for path in folder.rglob(pattern)}


def draw(polyp, view):
    rng = np.random.default_rng(0)
    return np.asarray(draw_frame(grow_patient(rng), polyp, view, rng=rng, side=SIDE), dtype=float)


def footprint(polyp, view):
    """Find a polyp in its frame: where a change of its surface changes the picture."""
    pale, red = (replace(polyp, pits=np.full_like(polyp.pits, depth)) for depth in (-3, 3))
    before, after = draw(pale, view) + 1, draw(red, view) + 1
    return (before[..., 1] / before[..., 0] - after[..., 1] / after[..., 0]) > 0.08


def histogram_auc(pixels, rival):
    """How well a frame's best histogram match picks its own polyp's bag over a rival's."""
    bins = (pixels[:, RADIUS < 0.9] // 32).astype(int) @ [64, 8, 1]
    roots = np.sqrt([np.bincount(frame, minlength=512) for frame in bins])
    roots = roots.reshape(PATIENTS, POLYPS, 5, -1)
    same, scores = [], []
    for patient, polyp, role in product(range(PATIENTS), range(POLYPS), range(5)):
        for bag in ((patient, polyp), rival(patient, polyp)):
            same.append(bag == (patient, polyp))
            scores.append((np.delete(roots[bag], role, 0) @ roots[patient, polyp, role]).max())
    return roc_auc_score(same, scores)


@each_writer
def test_same_arguments_give_the_same_bytes(write, tmp_path):
    assert written(write, tmp_path / "a", [2, 1]) == written(write, tmp_path / "b", [2, 1])


@each_writer
def test_another_seed_gives_other_frames(write, tmp_path):
    first, second = (
        written(write, tmp_path / str(seed), [1], seed=seed, pattern="*.jpg") for seed in (0, 1)
    )
    assert set(first.values()).isdisjoint(second.values())


@each_writer
def test_a_patient_does_not_depend_on_the_others(write, tmp_path):
    few = written(write, tmp_path / "few", [1, 2], pattern="*02_[pd]*.jpg")
    assert len(few) >= 4
    assert few == written(write, tmp_path / "many", [3, 2, 1], pattern="*02_[pd]*.jpg")


def test_new_patients_are_in_no_cohort_even_with_the_same_seed(tmp_path, monkeypatch):
    patients = []

    def record(rng):
        patients.append(grow_patient(rng))
        return patients[-1]

    monkeypatch.setattr(cohorts, "grow_patient", record)
    for write, seed in product((write_cohort, write_detections), (0, 1)):
        written(write, tmp_path, [1, 1], seed=seed)
    assert len({patient.mucosa.tobytes() for patient in patients}) == 8


@each_writer
def test_an_interrupted_run_leaves_no_table(write, tmp_path, monkeypatch):
    table = write(tmp_path, polyps_per_patient=[1], side=32)

    def fail(*_, **__):
        raise OSError("disk full")

    monkeypatch.setattr(Image.Image, "save", fail)
    with pytest.raises(OSError, match="disk full"):
        write(tmp_path, polyps_per_patient=[1], seed=5, side=32)
    assert not table.exists()


@each_writer
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"polyps_per_patient": []}, "one polyp or more"),
        ({"polyps_per_patient": [2, 0]}, "one polyp or more"),
        ({"seed": -1}, "seed is -1"),
        ({"side": 8}, "8 pixels is too small"),
    ],
)
def test_impossible_requests_are_refused_before_writing(write, arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write(tmp_path, **{"polyps_per_patient": [1], **arguments})
    assert list(tmp_path.iterdir()) == []


def test_the_manifest_lists_five_frames_of_each_polyp(manifest):
    rows = pd.read_csv(manifest)
    assert list(rows.columns) == ["patient_id", "polyp_id", "frame", "path"]
    assert rows.patient_id[0] == "synthetic-001"
    frames = rows.groupby(["patient_id", "polyp_id"]).frame.agg(list)
    assert frames.tolist() == [[1, 2, 3, 4, 5]] * (PATIENTS * POLYPS)
    assert sorted(rows.path) == sorted(f"frames/{p.name}" for p in manifest.parent.glob("*/*.jpg"))


def test_the_field_of_view_is_round(pixels):
    assert pixels.shape[1:] == (SIDE, SIDE, 3)
    red = pixels[..., 0].mean(axis=0)
    assert red[RADIUS > 1.05].max() < 10
    assert red[RADIUS < 0.93].min() > 80


def test_colour_does_not_tell_a_patients_polyps_apart(pixels):
    assert histogram_auc(pixels, lambda patient, polyp: (patient, polyp - 1)) < 0.6


def test_colour_tells_patients_apart(pixels):
    assert histogram_auc(pixels, lambda patient, polyp: (patient - 1, polyp)) > 0.85


@pytest.mark.parametrize("seed", range(4))
def test_only_partial_roles_are_cut_by_the_edge(seed):
    rng = np.random.default_rng(seed)
    polyp, rim = grow_polyp(rng), (RADIUS > 0.92) & (RADIUS < 0.96)
    seen = [footprint(polyp, view) for view in plan_passage(rng, turn_chance=0)]
    assert all(mask.mean() > 0.05 for mask in seen)
    assert [mask[rim].mean() > 0.05 for mask in seen] == [True, False, False, False, True]


def test_the_opposite_camera_sees_the_outline_mirrored():
    polyp = grow_polyp(np.random.default_rng(0))
    polyp = replace(polyp, lobes=(replace(polyp.lobes[0], x=0.4, radius=0.6),))
    front = View(x=0.0, y=0.0, zoom=1.0, roll=0.0, tilt=0.0, opposite=False)
    ahead, behind = footprint(polyp, front), footprint(polyp, replace(front, opposite=True))
    assert (ahead & behind[:, ::-1]).sum() > 0.7 * ahead.sum() > (ahead & behind).sum()


def test_some_passages_end_with_the_opposite_camera():
    rng = np.random.default_rng(0)
    passages = [plan_passage(rng, turn_chance=0.3) for _ in range(200)]
    assert not any(views[0].opposite for views in passages)
    assert 0.2 < np.mean([views[-1].opposite for views in passages]) < 0.4


def test_a_polyp_is_detected_one_to_three_times_in_two_to_five_frames(detections):
    polyps = detections.groupby(["patient_id", "polyp"])
    counts = detections.groupby("patient_id").polyp.nunique()
    assert counts.to_dict() == {"new-01": 8, "new-02": 6, "new-03": 1}
    assert set(polyps.detection_id.nunique()) == {1, 2, 3}
    assert set(detections.groupby(["patient_id", "detection_id"]).size()) == {2, 3, 4, 5}
    assert set(polyps.segment.nunique()) == {1}
    assert set(polyps.camera.nunique()) == {1, 2}


def test_detection_ids_follow_time_and_not_the_polyp(detections):
    assert detections.time.str.fullmatch(r"\d\d:[0-5]\d:[0-5]\d").all()
    rows = detections[detections.patient_id == "new-01"].sort_values(["detection_id", "frame"])
    assert rows.detection_id.iloc[0] == "d01"
    assert rows.time.tolist() == sorted(set(rows.time))
    runs = (rows.polyp != rows.polyp.shift()).sum()
    assert runs > rows.polyp.nunique()

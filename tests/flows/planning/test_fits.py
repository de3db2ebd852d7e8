"""Who is tested on, and what is trained on, as a workspace's cohort changes."""

import hashlib
from pathlib import Path

import pandas as pd
import pytest

from flows.config.files import load_config
from flows.planning.encoders import pretraining_frames
from flows.planning.fits import plan_fits, resolved, split_cohort
from flows.planning.job import Job
from miv.verification.design.exemplars import PADDING
from storage import InputError
from storage.files.layout import Workspace
from storage.tables.columns import BLANK, KEYS
from storage.workspace.splits import TEST

SETTINGS = {"splits": {"folds": 2}, "simclr": {"batch_size": 2}}


def cohort(patients):
    keys = [(f"p{n:02d}", str(p), frame) for n in patients for p in (1, 2) for frame in range(20)]
    hashes = [hashlib.sha256(repr(key).encode()).hexdigest() for key in keys]
    return pd.DataFrame(keys, columns=KEYS).assign(frame_hash=hashes, path=hashes, **{BLANK: False})


def joined(*tables):
    return pd.concat(tables).sort_values(KEYS, ignore_index=True)


@pytest.fixture
def job(tmp_path):
    return Job(Path("cohort.csv"), load_config("quick", SETTINGS), Workspace(tmp_path), "study")


def split(job, frames):
    return split_cohort(job.workspace, job.source, frames, job.config, keep=True)


def in_test(splits):
    return {patient for patient, own in splits.items() if own == TEST}


def plan(job, frames):
    return plan_fits(resolved(job, frames, keep=True), {"set": "v"}, frames, split(job, frames))[0]


def test_renumbered_patients_keep_their_splits(job):
    frames = cohort(range(20))
    before = split(job, frames)
    names = dict(zip(before, [*before][1:] + [*before][:1], strict=True))
    after = split(job, joined(frames.assign(patient_id=frames["patient_id"].map(names))))
    assert after == {names[patient]: own for patient, own in before.items()}


@pytest.mark.parametrize("new_id", ["returned", "training"])
def test_one_frame_of_a_test_patient_keeps_its_new_owner_out_of_all_training(job, new_id):
    frames = cohort(range(20))
    before = split(job, frames)
    gone = frames["patient_id"].isin(in_test(before))
    owner = min(before.keys() - in_test(before)) if new_id == "training" else new_id
    frame = frames[gone].sort_values("frame_hash")[-1:].assign(polyp_id="3", patient_id=owner)
    later = cohort([99]).assign(patient_id=owner, polyp_id="4", frame=range(40))
    rest = (frames[~gone], later, cohort(range(20, 40)))
    for grown in (joined(*rest, frame), joined(*rest)):
        after = split(job, grown)
        assert after[owner] == TEST
        assert owner not in set(pretraining_frames(job, grown, after)["patient_id"])


def test_a_cohort_that_mixes_test_frames_into_every_patient_is_told_why_it_cannot_be_split(job):
    frames = cohort(range(20))
    split(job, frames)
    with pytest.raises(
        InputError, match=r"20 of the patients must be in the test set.*splits.seed"
    ):
        split(job, joined(frames.assign(patient_id=frames["frame"].astype(str))))


def test_a_test_patient_with_only_false_alarms_left_stays_one(job):
    frames = cohort(range(20))
    who = min(in_test(split(job, frames)))
    frames.loc[frames["patient_id"] == who, ["patient_id", "polyp_id"]] = ["returned", ""]
    assert split(job, joined(frames))["returned"] == TEST
    assert "returned" not in plan(job, joined(frames)).splits


def test_a_blank_image_that_patients_share_does_not_make_them_one(job):
    frames = cohort(range(40))
    frames.loc[frames["frame"] == 0, ["frame_hash", BLANK]] = ["0" * 64, True]
    before = split(job, frames[frames["patient_id"] < "p20"])
    after = split(job, frames)
    assert (before.items() < after.items(), len(in_test(after))) == (True, 8)


def test_blank_frames_are_in_no_exemplar_and_no_view_of_simclr(job):
    frames = cohort(range(20))
    clean = plan(job, frames)
    frames[BLANK] = frames["frame"].isin([0, 7])
    fits, head = plan(job, frames), job.config.heads[0]
    assert set(frames["frame"][fits.design(frames[KEYS]).polyps.rows]) == {*range(20)} - {0, 7}
    assert fits.key(head, 1) != clean.key(head, 1)
    seen = pretraining_frames(job, frames, fits.splits)
    assert set(seen["frame"]) == {*range(20)} - {0, 7}


def questions(job, frames):
    drawn, keys = plan(job, frames).design(frames[KEYS]).exemplars(TEST), frames["frame_hash"]
    pairs = zip(drawn.query, drawn.bags, strict=True)
    return {(keys[query], *keys[bags[bags != PADDING]]) for query, bags in pairs}


def test_a_growing_cohort_keeps_its_test_exemplars_by_default(job):
    before = questions(job, cohort(range(0, 40, 2)))
    (job.workspace.fits).mkdir()
    (job.workspace.fits / f"{'0' * 16}.safetensors").touch()
    assert before < questions(job, cohort(range(40)))


def test_the_paper_keeps_its_own_draw_and_leaves_the_workspace_stable(job):
    paper, frames = Job(job.source, load_config("paper", None), job.workspace, "paper"), cohort([1])
    assert resolved(paper, frames, keep=True).config.exemplars.stable is False
    assert resolved(job, frames, keep=True).config.exemplars.stable is True

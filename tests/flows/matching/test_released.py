"""Released matchers, with real weights, are migrated. Never change one of these archives."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import hf_hub_download

from flows.matching.matcher import Matcher

ARCHIVES = sorted((Path(__file__).parents[2] / "formats").glob("matchers-*.tar.xz"))
RESNET = "timm/resnet50.a1_in1k"
ENCODERS = {
    "best": {"encoder": "facebook/dinov2-small", "encoder-2": RESNET},
    "quick": {"encoder": RESNET},
}


VERIFIED = {"best": [0.78058, 0.20771, 0.44286], "quick": [0.44947, 0.45071, 0.37665]}


def test_the_first_release_has_its_archive():
    assert "matchers-1.tar.xz" in [path.name for path in ARCHIVES]


@pytest.mark.parametrize("preset", ENCODERS)
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_released_matcher_verifies_as_before_and_hides_no_polyp(archive, preset, tmp_path):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    for name, repository in ENCODERS[preset].items():
        weights = hf_hub_download(repository, "model.safetensors")
        (tmp_path / preset / f"{name}.safetensors").symlink_to(weights)
    matcher, table = Matcher.load(tmp_path / preset), tmp_path / "detections.csv"
    paths = [tmp_path / path for path in pd.read_csv(table)["path"]]
    answers = [matcher.verify(paths[n], paths[1:3]).probability for n in (0, len(paths) // 2, -1)]
    assert answers == pytest.approx(VERIFIED[preset], abs=2e-3)
    found, before = matcher.identify(table), pd.read_csv(tmp_path / f"{preset}-pairs.csv")
    assert found.pairs["probability"].corr(before["probability"], method="spearman") > 0.5
    groups = found.groups.merge(pd.read_csv(tmp_path / "truth.csv"))
    assert groups.groupby("group_id")["polyp"].nunique().max() == 1

"""The recipes of docs/research.md, run as they are written, with the example package installed."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import pytest
import yaml

from flows import Matcher
from flows.cli.main import app
from flows.config.files import load_config
from flows.runtime.progress import terminal
from miv.simulation.generated.recordings import write_box_cohort
from storage.errors import InputError
from storage.store.feature_store import FeatureStore
from storage.tables.columns import KEYS
from tests.flows.reports import Study

ROOT = Path(__file__).parents[2]
QUICK = {"counting": {"recordings": 4}}


@pytest.fixture(scope="module")
def installed(tmp_path_factory, cluster):
    """The folder into which pip has installed the example, on the path here and on the workers."""
    source = shutil.copytree(ROOT / "examples" / "plugins", tmp_path_factory.mktemp("source") / "p")
    target = str(tmp_path_factory.mktemp("site-packages"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", target, source], check=True)
    sys.path.append(target)
    with distributed.Client(cluster, set_as_default=False) as client:
        client.run(eval, f"__import__('sys').path.append({target!r})")
    yield Path(target)
    sys.path.remove(target)


@pytest.fixture(scope="module")
def bench(installed, services, tmp_path_factory):
    """A folder in which all the recipes have run."""
    folder = tmp_path_factory.mktemp("bench")
    table = pd.read_csv(write_box_cohort(folder, polyps_per_patient=[2] * 10, side=48))
    table = table.groupby(["patient_id", "polyp_id"]).head(4)
    table = table.assign(
        site=np.where(pd.factorize(table["patient_id"])[0] % 2, "north", "=south"), ward="007"
    )
    table.to_csv(folder / "cohort.csv", index=False)
    rng, polyp = np.random.default_rng(0), table.groupby(["patient_id", "polyp_id"]).ngroup()
    np.save(
        folder / "vectors.npy",
        rng.normal(size=(20, 24))[polyp] + rng.normal(size=(len(table), 24)) / 2,
    )
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "research.md").read_text(), re.DOTALL)
    with contextlib.chdir(folder):
        for words in map(shlex.split, "".join(blocks).splitlines()):
            if words[0] == "echo":
                Path(words[-1]).write_text(json.dumps(yaml.safe_load(words[1]) | QUICK))
            else:
                assert not app(words[1:], standalone_mode=False)
        terminal.quiet = True
        yield folder


def study_of(bench, name):
    return bench / "workspace" / "studies" / name


def test_plugins_reach_the_store_the_report_and_the_matcher(bench, detections):
    listed = FeatureStore.open(bench / "workspace/features.zarr").list().set_index("features")
    assert listed.loc["textures", ["model", "width"]].tolist() == ["plugin:textures==1.0", 128]
    results = pd.read_csv(study_of(bench, "head") / "results.csv")
    assert (results["pooling"].tolist(), results["val_auc"][0] > 0.55) == (["nearest"], True)
    assert "textures · nearest" in (study_of(bench, "head") / "report.html").read_text()
    found = Matcher.load(study_of(bench, "head") / "matcher").identify(detections)
    assert found.pairs["probability"].nunique() > 5


def test_a_missing_or_changed_plugin_is_named(bench, installed, monkeypatch):
    (metadata,) = installed.glob("*.dist-info/METADATA")
    before = metadata.read_text()
    metadata.write_text(before.replace("Version: 1.0", "Version: 1.1"))
    try:
        assert load_config("best", bench / "head.yaml").grid.poolings == ("plugin:nearest==1.1",)
        with pytest.raises(InputError, match=r"'nearest' is needed at version 1.0, and 1.1 is"):
            Matcher.load(study_of(bench, "head"))
    finally:
        metadata.write_text(before)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != str(installed)])
    with pytest.raises(InputError, match="'nearest' is a plug-in that is not installed"):
        Matcher.load(study_of(bench, "head"))
    with pytest.raises(InputError, match="'textures' is a plug-in that is not installed"):
        Matcher.load(study_of(bench, "encoder"))
    with pytest.raises(InputError, match="there is no head 'nearest'"):
        load_config("best", bench / "head.yaml")


@pytest.mark.parametrize(("stage", "kind"), [("extract", "encoder"), ("train", "head")])
def test_a_plugins_work_is_not_taken_for_that_of_its_changed_code(
    miv, bench, installed, stage, kind
):
    before = (module := installed / "miv_example_plugins.py").read_text()
    module.write_text(f"{before}\nCHANGED = True\n")
    try:
        output = miv(stage, "cohort.csv", "--preset", "best", "--config", "head.yaml", status=2)
    finally:
        module.write_text(before)
    assert f"has changed since this workspace used the {kind}" in " ".join(output.split())


def test_imported_embeddings_give_a_study_that_says_why_it_has_no_matcher(bench):
    folder = study_of(bench, "elsewhere")
    assert pd.read_csv(folder / "results.csv")["test_auc"][0] > 0.9
    assert "no encoder for new frames" in (folder / "report.html").read_text()
    with pytest.raises(InputError, match="unless its embeddings were imported"):
        Matcher.load(folder / "matcher")


def test_imported_embeddings_need_only_their_keys(miv, bench, tmp_path):
    keys, options = tmp_path / "keys.csv", ("--workspace", tmp_path / "w")
    pd.read_csv("cohort.csv", dtype=str)[KEYS].to_csv(keys, index=False)
    miv("import", "embeddings", "vectors.npy", "--keys", keys, "--name", "elsewhere", *options)
    (tmp_path / "s.yaml").write_text("{features: [elsewhere], splits: {frozen: true}}")
    assert "Ran 5 of 5" in miv(
        "train", keys, "--preset", "best", "--config", tmp_path / "s.yaml", *options
    )
    assert load_config("best", tmp_path / "w/studies/best/config.yaml").exemplars.stable


def test_an_exemplar_has_one_id_in_every_study(bench):
    a, b = (
        pd.read_parquet(study_of(bench, name) / "predictions.parquet")
        for name in ("encoder", "head")
    )
    assert set(a["exemplar_id"]) == set(b["exemplar_id"])
    assert a.groupby("exemplar_id")[[*KEYS, "label"]].nunique().max().max() == 1


@pytest.mark.parametrize("is_wide", [False, True])
def test_parquet_in_any_order_gives_the_same_version(miv, bench, tmp_path, is_wide):
    table, vectors = pd.read_csv("cohort.csv", dtype=str), np.load("vectors.npy")
    columns = (
        pd.DataFrame(vectors).add_prefix("e")
        if is_wide
        else pd.DataFrame({"embedding": list(vectors)})
    )
    table.join(columns).sample(frac=1, random_state=0).to_parquet(tmp_path / "v.parquet")
    version = FeatureStore.open("workspace/features.zarr")["elsewhere"].version
    assert version in miv(
        "import", "embeddings", tmp_path / "v.parquet", "--name", "x", "--workspace", tmp_path / "w"
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda values: values[1:], "79 vectors, and cohort.csv 80 rows"),
        (
            lambda values: np.where(np.arange(80)[:, None] == 4, np.nan, values),
            "vector 5 has a value",
        ),
        (lambda values: values.astype(object), "no whole Parquet or .npy file"),
        (lambda values: values[:, 0], "one array of numbers"),
    ],
)
def test_bad_embeddings_are_refused(miv, bench, tmp_path, spoil, message):
    np.save(tmp_path / "v.npy", spoil(np.load("vectors.npy")))
    assert message in miv(
        "import", "embeddings", tmp_path / "v.npy", "--keys", "cohort.csv", "--name", "x", status=2
    )


def test_a_comparison_has_each_studys_own_figures_and_its_subgroups(bench):
    table = pd.read_csv(bench / "comparison/comparison.csv")
    overall = table.query("subgroup == 'all' and patients > 0").set_index("figure")
    for side, name in {"a": "encoder", "b": "head"}.items():
        own = json.loads((study_of(bench, name) / "matcher/matcher.json").read_text())[
            "description"
        ]
        assert overall[side].to_dict() == pytest.approx(
            {f: own["figures"]["test"][f] for f in overall.index}
        )
    np.testing.assert_allclose(table["difference"], table["b"] - table["a"], atol=1e-9)
    assert table.query("figure == 'auc' and subgroup != 'all'")["patients"].sum() == 2
    assert 'id="subgroups"' in (study_of(bench, "head") / "report.html").read_text()


def test_an_earlier_study_is_kept_until_it_is_pruned(miv, bench, detections, tmp_path):
    def run(settings):
        (tmp_path / "s.yaml").write_text(
            json.dumps(yaml.safe_load(Path("head.yaml").read_text()) | settings)
        )
        return miv(
            "run",
            "cohort.csv",
            "--preset",
            "best",
            "--config",
            tmp_path / "s.yaml",
            "--name",
            "again",
        )

    now, out = study_of(bench, "again"), ("--out", tmp_path / "out")
    assert "is kept in" not in run({})
    before = Matcher.load(now).identify(detections).pairs
    earlier = Path(re.search(r"is kept in (.*)", run({"seed": 1}))[1])
    pd.testing.assert_frame_equal(Matcher.load(earlier).identify(detections).pairs, before)
    miv("compare", earlier, now, *out)
    table = pd.read_csv(tmp_path / "out/comparison.csv")
    assert (len(table), table["patients"].max(), table["low"].isna().all()) == (13, 2, True)
    assert table["b_model"][0] == "again: textures · nearest"
    run({"splits": {"seed": 1}})
    assert "their test patients differ" in miv("compare", earlier, now, *out, status=2)
    miv("store", "prune", "--yes")
    assert (earlier.exists(), (now / "matcher").exists()) == (False, True)


def test_keys_carry_the_cohorts_columns_and_select_takes_lists(miv, bench):
    table = pd.read_csv("cohort.csv", dtype=str).assign(added=["2,5", ""] * 40)
    table.to_csv("more.csv", index=False)
    assert "encoded 0 of" in miv("extract", "more.csv", "--preset", "best", "--config", "head.yaml")
    features = FeatureStore.open("workspace/features.zarr")["textures"]
    keys = features.keys
    assert (set(keys["site"]), set(keys["ward"])) == ({"north", "=south"}, {"007"})
    assert (keys["added"].max(), keys["added"].isna().sum()) == (2.5, 40)
    north = keys.query("site == 'north'")["patient_id"]
    assert features.select(patient=north.unique()).patient_id.values.tolist() == north.tolist()
    with pytest.raises(KeyError, match="no patient_id 'nobody'"):
        features.select(patient=[north.iloc[0], "nobody"])


def test_the_report_answers_the_clinics_question_and_prints_whole(bench, page):
    Study(study_of(bench, "head"), page).check()
    assert "threshold may be too low" in page.inner_text("#counting")
    assert re.search(r"\d of \d+ shown", page.inner_text("#examples"))
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1000})  # A4, less its margins.
    edges = "(all) => all.map((one) => one.getBoundingClientRect().right)"
    assert max(page.locator("table, .example img").evaluate_all(edges)) <= 680
    assert page.locator(".example > .answer").count() == page.locator(".example").count()
    breaks = "(all) => all.map((one) => getComputedStyle(one).breakInside)"
    assert set(page.locator(".example").evaluate_all(breaks)) == {"avoid"}
    after = "(all) => all.map((one) => getComputedStyle(one).breakAfter)"
    assert set(page.locator("h3, h3 + .soft").evaluate_all(after)) == {"avoid"}

import io
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
from pypdf import PdfReader

from flows.config.files import load_config
from flows.steps.study.aggregation import _unchanged
from miv.verification.report.page import published_results, published_rows
from tests.flows.reports import Study, rows_of


def test_the_report_is_whole_and_says_what_its_tables_say(finished, page):
    study = Study(finished.study, page)
    study.check()
    assert page.evaluate("document.images.length") > 20
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    expected = ["SimCLR saw the validation", "The best pretrained model", "The best SimCLR model"]
    assert [part for part in [*expected, "another cohort"] if part not in study.text] == []
    assert page.locator("#published table").count() == 0  # The paper has no ResNet-18.
    for gallery in page.inner_text("#examples").split("The best ")[1:]:
        assert ("% attention" in gallery) == ("DBA-L1" in gallery)


def test_an_enlarged_frame_has_a_caption_closes_with_escape_and_is_not_printed(finished, page):
    def printed():
        sheets = PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True, print_background=True)))
        return [sheet.get_contents().get_data() for sheet in sheets.pages]

    page.goto((finished.study / "report.html").as_uri())
    before, picture = printed(), page.locator(".example button img").first
    picture.click()
    enlarged = page.locator(".enlarged:visible")
    assert enlarged.bounding_box()["width"] > 500
    assert picture.get_attribute("alt") in enlarged.inner_text()
    assert printed() == before
    assert enlarged.count() == 1
    page.keyboard.press("Escape")
    assert enlarged.count() == 0


def test_a_study_outlasts_its_images_and_takes_a_column_that_was_added_later(miv, studied, page):
    table = studied.table().query("polyp_id == 'p1'")  # One each, and colour is the patient's.
    table.to_csv(studied.manifest, index=False)
    studied.configure(grid={"poolings": ["whitened"]}, splits={"folds": 2, "seed": 1})
    output = miv("run", *studied.arguments)
    assert "Colour histogram: as good as the model, or nearly" in output
    assert (studied.study / "summary.txt").read_text() in output
    report = ("report", "--workspace", studied.workspace)
    assert "no column 'site'" in miv(*report, "--by", "site", status=2)

    matcher = {file: file.read_bytes() for file in studied.study.glob("matcher/*")}
    (frames := studied.manifest.with_name("frames")).rename(frames.with_name("archived"))
    table.assign(Site="north")[::-1].to_csv(studied.manifest, index=False)
    assert "keeps the matcher that it has" in miv(*report, "--by", "site")
    assert {file: file.read_bytes() for file in matcher} == matcher
    study = Study(studied.study, page)
    study.check()
    assert list(rows_of(page, "#subgroups")) == ["Site = north"]
    assert "Every non-match of the test set is from another patient" in study.text

    table.assign(Site="south").to_csv(studied.manifest, index=False)
    (studied.study / "matcher/site.safetensors").unlink()
    (settings := studied.study / "config.yaml").write_text(f"{settings.read_text()}note: mine\n")
    assert "fitted while the cohort's images were out of reach" in miv(*report, "--by", "site")
    assert "Site = south" in (studied.study / "subgroups.csv").read_text()
    studied.manifest.unlink()
    assert "cohort cannot be read again" in miv(*report, "--by", "site", status=2)


def test_two_feature_sets_of_a_study_are_compared_by_name(miv, finished, tmp_path):
    out, results = ("--out", tmp_path / "out"), pd.read_csv(finished.study / "results.csv")
    output = miv("compare", finished.study, *out)
    auc = pd.read_csv(tmp_path / "out/comparison.csv").set_index("figure").loc["auc"]
    best = results.sort_values("val_auc").groupby("features")["test_auc"].last()
    assert [auc["a"], auc["b"]] == pytest.approx(best[["small", "small_simclr"]].tolist())
    assert auc["a_model"].startswith("quick: small · ")
    assert auc["b_model"].startswith("quick: small_simclr · ")
    assert all(part in output for part in [auc["a_model"], auc["b_model"], "no counting figures"])
    miv("compare", finished.study, "--features", "small_simclr", "--features", "small", *out)
    turned = pd.read_csv(tmp_path / "out/comparison.csv").set_index("figure").loc["auc"]
    assert turned["difference"] == pytest.approx(-auc["difference"])
    wrong = ("--features", "large", "--features", "small")
    assert "It has: small, small_simclr" in miv("compare", finished.study, *wrong, *out, status=2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("  hidden_share:", "  hiden_share:", "unknown setting"), ("study:", "mine:", "lacks all")],
)
def test_a_study_whose_settings_were_edited_wrongly_gets_a_message(
    miv, finished, tmp_path, old, new, message
):
    ignored = shutil.ignore_patterns("matcher")
    file = shutil.copytree(finished.study, tmp_path / "study", ignore=ignored) / "config.yaml"
    file.write_text(file.read_text().replace(old, new))
    assert message in miv("compare", file.parent, "--out", tmp_path / "out", status=2)


@pytest.mark.parametrize(("adapted", "same"), [("a", {"dinov2_adapted": "dinov2"}), ("b", {})])
def test_a_pretraining_that_kept_its_start_is_not_listed_beside_it(adapted, same):
    record = SimpleNamespace(versions={"dinov2": "a", "dinov2_adapted": adapted})
    assert _unchanged(record, load_config("best", None)) == same


def test_only_the_papers_rows_that_a_study_has_are_shown():
    ours = pd.DataFrame(
        {
            "features": ["mine", "mine", "mine", "mine", "other"],
            "pooling": ["mean", "whitened", "vema", "vema", "max"],
            "heads": pd.array([None, None, 2, 32, None], "Int64"),
        }
    )
    rows = published_rows(ours, {"mine": "vit_simclr"})
    assert rows[["features", "pooling"]].to_numpy().tolist() == [
        ["vit_simclr", "mean"],
        ["vit_simclr", "vema"],
    ]


def test_the_published_figures_are_the_papers(shared):
    ours, theirs = published_results(), pd.read_csv(shared / "reference/published_results.csv")
    assert (100 * ours["test_accuracy"]).round(2).tolist() == theirs[
        "test_accuracy_percent"
    ].tolist()
    best = ours.loc[ours["test_accuracy"].idxmax()]
    assert (best.features, best.pooling, best.heads, best.test_auc) == (
        "convnext_simclr",
        "dba_l1",
        2,
        0.928,
    )

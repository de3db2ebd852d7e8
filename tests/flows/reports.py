"""Checks that all which a study says, on its page, card and terminal, follows from its tables."""

import json
import re

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from miv.settings import ENOUGH_PATIENTS

TITLES = {
    "Polyps hidden by a wrong merge": "polyps_hidden",
    "Examinations counted exactly": "exact_count_rate",
    "Groups per true polyp": "fragmentation_rate",
    "Ranges that hold the count": "count_in_range",
    "Accuracy": "accuracy",
    "AUC": "auc",
    "AUC within a patient": "auc_within_patient",
    "AUC across patients": "auc_cross_patient",
}
BUILT_IN = "The built-in matcher"
CONTROLS = ["The bag alone", "Colour histogram", "Best cosine", "The polyp painted out"]
_NUMBER = re.compile(r"[+−]?\d[\d,]*(?:\.\d+)?%?")


def assert_shows(text, values):
    """Assert that the text holds exactly these numbers, each as rounded as it is written."""
    values, found = [value for value in values if pd.notna(value)], _NUMBER.findall(text)
    assert len(found) == len(values), (text, values)
    for written, value in zip(found, values, strict=True):
        scale, digits = 100 if "%" in written else 1, written.rstrip("%").replace(",", "")
        step = 10.0 ** -len(digits.partition(".")[2])
        assert float(digits.replace("−", "-")) == pytest.approx(value * scale, abs=0.501 * step), (
            text
        )


def in_full(row):
    return [row["value"], row["low"], row["high"], row["patients"] or None]


def said(text, start):
    """Return the rest of the one line that starts so."""
    (rest,) = re.findall(rf"^(?:- |\*\*Warning\.\*\* )?{re.escape(start)}(.*)$", text, re.MULTILINE)
    return rest


def rows_of(page, section):
    """Return the cells of a section's table, by the row's heading."""
    cells = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.innerText))"
    return {name: rest for name, *rest in page.locator(f"{section} tbody tr").evaluate_all(cells)}


class Study:
    """A study's folder, with its report open in `page`."""

    def __init__(self, folder, page):
        self.folder, self.page = folder, page
        page.goto((folder / "report.html").as_uri())
        table = pd.read_csv(folder / "figures.csv")
        self.model = table["subject"][0]
        self.figures = table.set_index(["subject", "split", "figure"]).sort_index()
        self.test, self.validation = (
            self.figures.loc[self.model, s] for s in ("test", "validation")
        )
        self.summary = (folder / "summary.txt").read_text()
        self.card = (folder / "matcher/MODEL_CARD.md").read_text()
        self.text = page.inner_text("body")
        self.counted = pd.read_parquet(folder / "counting.parquet")

    def check(self):
        self.figures_follow_from_the_predictions_and_tallies()
        self.every_place_shows_the_same_figures()
        self.the_examinations_are_described()
        self.the_aim_is_judged()
        self.each_control_has_the_verdict_of_its_figures()
        if BUILT_IN in self.figures.index:
            self.the_built_in_matcher_has_the_verdict_of_its_figures()
        self.the_other_models_have_the_verdict_of_their_figures()
        if (self.folder / "subgroups.csv").exists():
            self.the_subgroups_agree()

    def figures_follow_from_the_predictions_and_tallies(self):
        chosen = pd.read_csv(self.folder / "results.csv").query("chosen").iloc[0]
        scored = pd.read_parquet(self.folder / "predictions.parquet").query(
            "split == 'test' and features == @chosen.features and pooling == @chosen.pooling"
        )
        scored = scored[scored["heads"].isna() | (scored["heads"] == chosen.heads)]
        within = (scored["kind"].to_numpy()[1::2] == "within_patient").repeat(2)
        kinds = {"": scored, "_within_patient": scored[within], "_cross_patient": scored[~within]}
        for kind, own in kinds.items():
            row = self.test.loc[f"auc{kind}"]
            assert row["patients"] == own["patient_id"].nunique()
            assert own.empty or row["value"] == pytest.approx(
                roc_auc_score(own["label"], own["probability"])
            )
        stated = chosen[["test_auc", "test_auc_low", "test_auc_high"]].tolist()
        assert stated == pytest.approx(in_full(self.test.loc["auc"])[:3], nan_ok=True)
        assert_shows(
            re.search(r"its figures on (.*)", self.text)[1],
            [len(scored), scored["patient_id"].nunique()],
        )
        hideable = self.counted.query("hideable > 0")
        hidden = hideable["hidden"].sum() / hideable["hideable"].sum()
        row = self.test.loc["polyps_hidden"]
        assert (row["value"], row["patients"]) == pytest.approx((hidden, hideable.index.nunique()))
        assert self.test.loc["exact_count_rate", "value"] == pytest.approx(
            self.counted["exact"].mean()
        )
        assert self.figures.query("patients < 3")[["low", "high"]].isna().all(axis=None)

    def every_place_shows_the_same_figures(self):
        cards = dict(text.split("\n", 1) for text in self.page.locator(".card").all_inner_texts())
        assert list(cards) == list(TITLES)
        for title, name in TITLES.items():
            expected = in_full(self.test.loc[name])
            assert_shows(cards[title], expected)
            assert_shows(said(self.summary, f"{title}:"), expected)
            before = in_full(self.validation.loc[name]) if name in self.validation.index else []
            assert_shows(said(self.card, f"| {title} |"), before + expected)
        subjects = [
            (self.model, "validation"),
            (self.model, "test"),
            (BUILT_IN, "test"),
        ]
        for cells, subject in zip(rows_of(self.page, "#counting").values(), subjects, strict=False):
            for cell, name in zip(cells, TITLES.values(), strict=False):
                assert_shows(cell, in_full(self.figures.loc[(*subject, name)]))
        sentences = re.findall(
            r"^(?:- )?((?:The [tbp]|Colour|Best).*\.)$", self.summary, re.MULTILINE
        )
        assert [one for one in sentences[1:] if one not in self.text] == []

    def the_examinations_are_described(self):
        borrowing = sum(len(own) > 0 for own in self.counted["lenders"])
        assert not any(who in others for who, others in self.counted["lenders"].items())
        expected = [len(self.counted), self.counted.index.nunique()]
        expected += [ENOUGH_PATIENTS, borrowing] if borrowing else []
        kind = "real" if self.counted["is_real"].all() else "simulated"
        starts = {
            "This study's matcher counted ": self.text,
            "The test counted ": self.card,
            "Counting, on ": self.summary,
        }
        for start, text in starts.items():
            assert_shows(sentence := said(text, start), expected)
            assert (f"{kind} examination" in sentence, "borrow" in sentence) == (
                True,
                borrowing > 0,
            )

    def the_aim_is_judged(self):
        record = json.loads((self.folder / "matcher/matcher.json").read_text())
        share = record["description"]["hidden_share"]
        hidden = [own.loc["polyps_hidden"] for own in (self.validation, self.test)]
        is_missed = any(round(own["value"], 3) > share for own in hidden)
        for text in (self.text, self.card, self.summary):
            sentence = said(text, "The threshold aims to hide at most")
            assert_shows(sentence, [share, *in_full(hidden[0]), *in_full(hidden[1])])
            assert ("missed that aim" in sentence, "met that aim" in sentence) == (
                is_missed,
                not is_missed,
            )
        assert self.page.locator(".warning", has_text="that aim").count() == is_missed

    def each_control_has_the_verdict_of_its_figures(self):
        rows = rows_of(self.page, "#controls")
        assert list(rows)[1:] == CONTROLS
        for name in CONTROLS:
            sentence, expected = said(self.summary, f"{name}: "), "not measured"
            if name in self.figures.index:
                own = self.figures.loc[name]["value"]
                difference = self.figures.loc[name, "test", "auc_difference"]
                ahead = own.get(("validation", "auc"), -1) - self.validation["value"]["auc"]
                expected = verdict_of(difference)
                if round(max(ahead, difference["value"]), 3) >= -0.05 and "better" not in expected:
                    expected = "as good as the model, or nearly"
                assert difference["verdict"] == expected
                assert_shows(rows[name][1], in_full(self.figures.loc[name, "test", "auc"]))
                assert_shows(rows[name][4], in_full(difference))
                auc = own["test", "auc"]
                assert_shows(
                    re.search(r" is (\d.*?\))", sentence)[1],
                    [auc, auc - difference["value"], *in_full(difference)],
                )
            assert (sentence.startswith(expected), rows[name][-1]) == (True, expected)
            is_doubt = expected not in ("worse than the model", "not measured")
            assert self.page.locator("#controls .warning", has_text=name).count() == is_doubt
            assert self.page.locator("#headline .warning", has_text=name).count() == is_doubt

    def the_built_in_matcher_has_the_verdict_of_its_figures(self):
        theirs = self.figures.loc[BUILT_IN, "test"]
        sentences = re.findall(f"^{BUILT_IN} has (.*): (.*)\\.$", self.text, re.MULTILINE)
        signs = {"polyps_hidden": -1, "exact_count_rate": 1}
        for (numbers, verdict), (name, sign) in zip(sentences, signs.items(), strict=True):
            difference, pair = theirs.loc[f"{name}_difference"], (theirs, self.test)
            values = [own.loc[name, "value"] for own in pair]
            assert difference["value"] == pytest.approx(values[0] - values[1], abs=1e-6)
            assert_shows(numbers, values + in_full(difference))
            low, high = sorted(sign * difference[["low", "high"]])
            assert verdict == verdict_of({"low": low, "high": high})

    def the_other_models_have_the_verdict_of_their_figures(self):
        for name, (_, shown, verdict) in rows_of(self.page, "#differences").items():
            difference, own = (self.figures.loc[name, "test", f] for f in ("auc_difference", "auc"))
            assert difference["value"] == pytest.approx(own["value"] - self.test["value"]["auc"])
            assert_shows(shown, in_full(difference))
            assert verdict == verdict_of(difference)

    def the_subgroups_agree(self):
        table = pd.read_csv(self.folder / "subgroups.csv").set_index(["subgroup", "figure"])
        whole = table.loc["all"]
        pd.testing.assert_frame_equal(whole, self.test.loc[whole.index, list(whole)], atol=1e-6)
        rows = rows_of(self.page, "#subgroups")
        assert ["all", *rows] == table.index.unique("subgroup").tolist()
        names = ["accuracy", "auc", "polyps_hidden", "exact_count_rate"]
        for subgroup, cells in rows.items():
            given = [name for name in names if name in table.loc[subgroup].index]
            for cell, name in zip(cells, given, strict=True):
                assert_shows(cell, in_full(table.loc[subgroup, name]))


def verdict_of(difference):
    if pd.isna(difference["low"]):
        return "too few patients to tell"
    if difference["low"] > 0:
        return "better than the model"
    return "worse than the model" if difference["high"] < 0 else "cannot be told from the model"

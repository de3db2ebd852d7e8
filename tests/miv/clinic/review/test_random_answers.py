"""Whatever a reader does, nothing is lost, undo undoes it, and true answers give the true count."""

import itertools
import json
import random
from pathlib import Path

import pytest

from miv.clinic.review.bundling import bundle

PLAY = Path(__file__).with_name("random_answers.js").read_text().rstrip().removesuffix(";")
MODEL = bundle("model/history.js", "model/questions.js")


@pytest.fixture
def muddled(make):
    """Eight patients with up to seven polyps, whom a matcher has grouped and rated at random.

    All that it gets right is that each polyp's detections form a chain of likely links.
    """
    rng, groups, truths, close = random.Random(0), {}, {}, {}
    for polyps in range(8):
        things = "ABCDEFG"[:polyps] + "..."
        runs = [
            "".join(rng.choice(things) * rng.randint(1, 3) for _ in range(rng.choice([1, 1, 1, 3])))
            for _ in range(6 + 3 * polyps)
        ]
        truths[f"p{polyps}"] = truth = {f"{polyps}-{at}": run for at, run in enumerate(runs)}
        labels = {name: rng.randrange(len(runs)) for name in truth}
        groups[f"p{polyps}"] = [
            [n for n in truth if labels[n] == one] for one in {*labels.values()}
        ]
        close |= {two: rng.random() ** 6 for two in itertools.combinations(truth, 2)}
        for polyp in things[:polyps]:
            close |= dict.fromkeys(itertools.pairwise(n for n in truth if polyp in truth[n]), 0.5)
    lengths = {name: len(run) for truth in truths.values() for name, run in truth.items()}
    p_polyp = {name: rng.random() for name in lengths}
    return make(groups, close=close, lengths=lengths, p_polyp=p_polyp), truths


def test_after_random_answers_a_truthful_reader_ends_with_the_true_polyps(page, muddled):
    made, truths = muddled
    page.goto(made.page.as_uri())
    script = f"""(truths) => {{
        {MODEL}
        const page = JSON.parse(document.getElementById("data").textContent);
        return ({PLAY})({{ modules, page, truths, seeds: 15 }});
    }}"""
    given = page.evaluate(script, truths)
    kinds = ["mark", "cut", "keep", "suspect", "dismiss", "same", "different", "enter", "load"]
    assert min(given[kind] for kind in [*kinds, "doubt"]) > 50


def test_random_keys_and_clicks_break_no_screen_and_can_all_be_undone(reader, muddled):
    made, _ = muddled
    reader.open(made.page).choose("p3")
    untouched = json.loads(reader.download().read_text())["patients"]
    keys = [*"xynccu    ", *("Enter", "ArrowRight") * 3, "ArrowLeft", "ArrowUp", "ArrowDown"]
    clicks = ["#to-groups", "#to-sheet", "#to-pairs", "#to-finding", "#reopen", "#compare", "#best"]
    actions = random.Random(0).choices([*keys, "PageUp", "PageDown", *clicks, "#sign"], k=150)
    script = """async (actions) => {
        const [stage, kinds] = [document.getElementById("stage"), new Set()];
        const press = (key) =>
            document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
        for (const action of actions) {
            if (action.startsWith("#")) document.querySelector(action)?.click();
            else press(action);
            kinds.add(stage.dataset.kind);
            while (stage.ariaBusy === "true") await tick();
        }
        while (document.getElementById("undo").ariaDisabled === "false") press("u");
        return [...kinds].sort();
    }"""
    assert reader.page.evaluate(script, actions) == ["finding", "group", "pair", "sheet"]
    assert json.loads(reader.download().read_text())["patients"] == untouched

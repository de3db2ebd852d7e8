import importlib

import numpy as np
import pandas as pd
import pytest

from miv.clinic.counting.fitting.figures import boxes_by_polyp, hidden_polyps, tally
from miv.clinic.counting.grouper import Count
from miv.simulation.recordings import FALSE


def test_a_polyp_is_hidden_only_if_no_true_group_is_left_for_it():
    def hidden(polyp, group):
        return hidden_polyps(boxes_by_polyp(np.array(group), np.array(polyp)))

    assert hidden([0, 0, 1, 2], [0, 1, 1, 2]) == 0
    assert hidden([0, 0, 1, 2], [0, 1, 2, 2]) == 1
    assert hidden([0, FALSE, 1, FALSE, FALSE], [0, 0, 1, 1, 1]) == 1


def test_the_figures_agree_with_the_shared_scorer(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "tools")
    theirs, rng, rows, ours = (
        importlib.import_module("recordings"),
        np.random.default_rng(0),
        [],
        [],
    )
    for patient in range(40):
        polyp, group = np.r_[0, rng.integers(-1, 3, 9)], rng.integers(5, size=10)
        p_polyp = rng.random(5)[group]
        count = Count(np.arange(10), group, p_polyp, p_polyp)
        ours.append(tally(count, polyp) | {"counted": count.polyps})
        names = [None if own == FALSE else str(own) for own in polyp]
        rows.append(
            pd.DataFrame(
                {"patient_id": patient, "polyp": names, "group_id": group, "p_polyp": p_polyp}
            )
        )
    boxes, each = pd.concat(rows, ignore_index=True), pd.DataFrame(ours)
    expected = theirs.figures(boxes) | theirs.alarm_figures(boxes, each["counted"])
    found = {
        "polyps_hidden": each["hidden"].sum() / each["polyps"].sum(),
        "polyps_doubted": each["doubted"].sum() / each["polyps"].sum(),
        "exact_count_rate": each["exact"].mean(),
        "unaided_error": each["error"].mean(),
    }
    assert min(found.values()) > 0
    assert found == pytest.approx({name: expected[name] for name in found})

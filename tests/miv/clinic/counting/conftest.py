from dataclasses import replace

import pytest

from flows.matching.parts import MatcherParts
from miv.clinic.counting.fitting.examples import _MOST_ROUNDS
from miv.clinic.counting.threads import one_thread
from tests.miv.clinic.counting.world import fitted, world


@pytest.fixture(scope="package", autouse=True)
def _small_and_quick():
    with one_thread(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("miv.clinic.counting.fitting.examples._ENOUGH_RECORDINGS", 120)
        # The flows' tests lower this, and may have run in this process.
        patch.setattr("miv.clinic.counting.fitting.examples._MOST_ROUNDS", _MOST_ROUNDS)
        yield


@pytest.fixture(scope="package")
def fit(_small_and_quick):
    return fitted(world(0, [3] * 24, alarms=8))


@pytest.fixture(params=["fitted", "built-in"])
def grouper(request, fit):
    """A grouper that was fitted to the world, and the same with the built-in matcher's weights."""
    if request.param == "fitted":
        return fit.grouper
    rule = MatcherParts(None, "cpu").grouper.rule
    return replace(fit.grouper, rule=replace(rule, usual=fit.grouper.rule.usual))

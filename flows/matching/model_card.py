"""Rendering MODEL_CARD.md, which describes a matcher's training data and performance."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from scipy.special import expit

from flows.matching.description import Description
from miv.verification.results import wording
from storage.wording import plural


def render_model_card(description: Description) -> str:
    environment = Environment(
        loader=PackageLoader("flows.matching", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["plural"] = plural
    formed, given = (
        expit(description.rule.threshold(description.hidden_share, given=kind))
        for kind in (False, True)
    )
    validation, test = (
        description.figures.measurement("validation"),
        description.figures.measurement("test"),
    )
    return environment.get_template("model_card.md.j2").render(
        dict(description),
        formed=formed,
        given=given,
        validation=validation,
        test=test,
        aim=wording.judge_aim(description.hidden_share, validation, test),
        wording=wording,
    )

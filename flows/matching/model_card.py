"""Rendering MODEL_CARD.md, which describes a matcher's training data and performance."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from flows.matching.description import Description
from miv.counting.fitting.promise import CONFORMAL_PATIENTS, is_bounded
from miv.counting.thresholds import point_for
from miv.results.paper_layout import figure


def render_model_card(description: Description) -> str:
    environment = Environment(
        loader=PackageLoader("flows.matching", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["figure"] = figure
    shares = sorted({0.005, 0.01, 0.02, 0.05, description.hidden_share})
    scoring = description.scorings[max(description.scorings, key=len)]
    return environment.get_template("model_card.md.j2").render(
        dict(description),
        points=[point_for(scoring.points, share) for share in shares],
        scoring=scoring,
        conformal_patients=CONFORMAL_PATIENTS,
        is_bounded=is_bounded(scoring.patients, description.hidden_share),
    )

"""A map of embeddings in two dimensions. Its libraries are imported on first use."""

from itertools import product
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from storage.store.exploring.similarity import unit
from storage.tables.columns import natural_order

_COMPONENTS = 50  # As scikit-learn advises before t-SNE.
_NO_VALUE = "#cccccc"
# The colours of "tab10" but its grey, which would be taken for no value.
_STYLES = list(product("o^sD", [f"C{number}" for number in (0, 1, 2, 3, 4, 5, 6, 8, 9)]))
_LEGEND_ROWS = 18


def laid_out(embeddings: np.ndarray) -> np.ndarray:
    """Place (row, channel) in the plane by t-SNE, so that rows of high cosine lie close."""
    units = unit(embeddings)
    if min(units.shape) < 2 or (units == units[0]).all():
        return np.c_[units[:, 0], np.zeros(len(units))]
    reduced = PCA(min(_COMPONENTS, *units.shape), random_state=0).fit_transform(units)
    return TSNE(perplexity=min(30, len(units) / 4), random_state=0).fit_transform(reduced)


def draw_map(points: np.ndarray, values: pd.Series, title: str, axes: Axes | None) -> Axes:
    """Draw points (row, 2), coloured on a scale if `values` are measures, and else by value."""
    axes = axes or plt.subplots(figsize=(9, 5.5), layout="constrained")[1]
    name, size = str(values.name), np.clip(6000 / len(points), 4, 36)
    is_known = (values.notna() & (values != "")).to_numpy()
    is_measure = values.dtype.kind in "iuf" and not name.endswith("_id")
    marks = {}

    def scatter(rows: np.ndarray, colour: Any, marker: str = "o") -> PathCollection:
        return axes.scatter(points[rows, 0], points[rows, 1], size, colour, marker=marker, lw=0)

    with plt.rc_context({"text.parse_math": False}):  # Ids are text, also with a $ in them.
        if not is_known.all():
            marks["no value"] = scatter(~is_known, _NO_VALUE)
        if is_measure:
            axes.figure.colorbar(scatter(is_known, values[is_known]), ax=axes, label=name)
        else:
            labels = sorted(
                set(texts := values[is_known].convert_dtypes().astype(str)), key=natural_order
            )
            styles = pd.Index(labels).get_indexer(texts) % len(_STYLES)
            for style, (marker, colour) in enumerate(_STYLES[: len(labels)]):
                own = np.flatnonzero(is_known)[styles == style]
                marks[labels[style]] = scatter(own, colour, marker)
            if len(labels) > len(_STYLES):
                marks, title = {}, f"{title}\n{len(labels):,} values of {name}, so colours repeat"
        if marks:
            axes.legend(
                marks.values(),
                marks.keys(),
                title=None if is_measure else name,
                loc="upper center" if is_measure else "upper left",
                bbox_to_anchor=(0.5, 0) if is_measure else (1, 1),
                ncols=-(-len(marks) // _LEGEND_ROWS),
                markerscale=(36 / size) ** 0.5,
                fontsize="small",
                frameon=False,
            )
        axes.set(xticks=[], yticks=[], title=title)
        axes.set_aspect("equal", adjustable="datalim")
    return axes

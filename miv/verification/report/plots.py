"""The report's plots, each as an SVG data URI."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from miv.settings import ATTENTION_POOLINGS, POOLING_NAMES
from miv.verification.report.comparisons import Comparison
from miv.verification.results.study import Model

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_DASHES: dict[str, Any] = {"mean": "--", "max": ":", "cosine": "-.", "whitened": "-"}
_SIZE = (4.6, 3.7)


def roc_plot(labels: np.ndarray, headline: Comparison, others: Sequence[Comparison]) -> str:
    figure, axes = _single("False positive rate", "True positive rate")
    axes.plot([0, 1], [0, 1], color="#cccccc", linewidth=1)
    for place, comparison in enumerate([headline, *others]):
        scored = np.isfinite(comparison.test_scores)
        axes.plot(
            *roc_curve(labels[scored], comparison.test_scores[scored])[:2],
            color=_COLOURS[place % len(_COLOURS)],
            linewidth=1.2 if place else 2.4,
            label=f"{comparison.label} ({comparison.figures['auc'].value:.3f})",
        )
    figure.set_figheight(_SIZE[1] + 0.19 * len(others))
    figure.legend(loc="outside lower center", fontsize=8, frameon=False)
    return _uri(figure)


def calibration_plot(labels: np.ndarray, logit: np.ndarray) -> str:
    figure, axes = _single("Probability given by the head", "Share that were matches")
    bins = int(np.clip(len(labels) // 20, 2, 10))
    observed, given = calibration_curve(labels, expit(logit), n_bins=bins, strategy="quantile")
    axes.plot([0, 1], [0, 1], color="#cccccc", linewidth=1)
    axes.plot(given, observed, "o-", color=_COLOURS[0])
    return _uri(figure)


def training_plot(model: Model) -> str:
    """Plot each fold's training and validation loss, with the best fold highlighted."""
    figure, axes = _single("Epoch", "Cross-entropy")
    for fold, fit in model.fits.items():
        best = fold == model.best_fold
        curves = {"Training": fit.train_loss, "Validation": fit.val_loss}
        for colour, (name, losses) in zip(_COLOURS, curves.items(), strict=False):
            look: dict[str, Any] = {"label": name, "linewidth": 2.2} if best else {"alpha": 0.3}
            axes.plot(np.arange(len(losses)) + 1, losses, color=colour, **look)
        axes.plot(
            fit.val_loss.argmin() + 1, fit.val_loss.min(), "o", color=_COLOURS[1], markersize=4
        )
    return _by_epoch(figure, axes)


def pretraining_plot(histories: Mapping[str, Mapping[str, Any]]) -> str:
    """Plot each SimCLR run's held-out loss (solid) and training loss (dotted)."""
    figure, axes = _single("Epoch", "NT-Xent loss")
    for place, (name, history) in enumerate(histories.items()):
        colour, epochs = _COLOURS[place % len(_COLOURS)], np.arange(len(history["train_loss"]) + 1)
        axes.plot(
            epochs, [history["initial_loss"], *history["held_out_loss"]], color=colour, label=name
        )
        axes.plot(epochs[1:], history["train_loss"], ":", color=colour)
    return _by_epoch(figure, axes)


def heads_plot(table: pd.DataFrame) -> str:
    """Plot validation accuracy against the number of attention heads, one panel per feature set."""
    sets = table.groupby("features", sort=False)
    columns = min(sets.ngroups, 2)
    rows = math.ceil(sets.ngroups / columns)
    figure = Figure(figsize=(_SIZE[0] * columns, 0.7 + 3 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (name, results) in zip(panels, sets, strict=False):
        _heads_panel(axes, name, results)
    for axes in panels[sets.ngroups :]:
        axes.set_axis_off()
    panels[0].autoscale(axis="y")  # A horizontal line does not widen the margins by itself.
    panels[0].set_ylim(top=min(panels[0].get_ylim()[1], 101))
    entries = panels[0].get_legend_handles_labels()
    figure.legend(
        *entries, loc="outside lower center", ncols=3 * columns, fontsize=8, frameon=False
    )
    return _uri(figure)


def _heads_panel(axes: Axes, name: str, results: pd.DataFrame) -> None:
    counts = sorted(results["heads"].dropna().unique())
    for pooling, rows in results.groupby("pooling", sort=False):
        mean, sd = 100 * rows["val_accuracy"], 100 * rows["val_accuracy_sd"]
        label = POOLING_NAMES.get(pooling, pooling)
        if pooling in ATTENTION_POOLINGS:
            kind = ATTENTION_POOLINGS.index(pooling)
            places = np.searchsorted(counts, rows["heads"].to_numpy(int)) + 0.08 * (kind - 1)
            axes.errorbar(
                places, mean, sd, fmt="o-", color=_COLOURS[kind], elinewidth=0.6, label=label
            )
        else:
            dashes = _DASHES.get(pooling, (0, (6, 2, 1, 2, 1, 2)))
            axes.axhline(mean.iloc[0], color="#666666", linestyle=dashes, linewidth=1, label=label)
    axes.set_xticks(range(len(counts)), [str(count) for count in counts])
    axes.set_xlim(-0.5, max(len(counts), 1) - 0.5)
    axes.set_title(name, fontsize=10)
    _label(axes, "Attention heads", "Validation accuracy (%)")


def _single(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=_SIZE, layout="constrained")
    axes = figure.subplots()
    _label(axes, x, y)
    return figure, axes


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)


def _by_epoch(figure: Figure, axes: Axes) -> str:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", ncols=2, fontsize=8, frameon=False)
    return _uri(figure)


def _uri(figure: Figure) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "miv"}):  # So that the same plot is the same bytes.
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

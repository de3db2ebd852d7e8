"""A benchmark's results as Markdown: the paper's table, the controls, and paired differences."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.claims.studies import Scored
from miv.verification.results.intervals import Replicates
from miv.verification.results.metrics import Matching, accuracy, auc, weighted_auc
from storage.workspace.splits import TEST

_ATTENTION = ("vema", "dba_l1", "dba_l2")
_PAPERS_HEADS = ("mean", "max", *_ATTENTION)


class ClaimTables:
    """Every interval comes from one jackknife over the test patients, so all are paired."""

    def __init__(self, scored: Scored) -> None:
        self._scored, self._test = scored, scored.design.exemplars(TEST)
        self._logits = {(m.features, m.head.name): m.best_fit.test_logit for m in scored.models}
        self._matching = Matching.of(self._test, scored.patients)

    def __str__(self) -> str:
        patients = len(set(self._scored.patients[self._test.query]))
        folds = len(self._scored.models[0].fits)
        size = (
            f"{len(self._test.labels):,} test exemplars of {patients} patients; heads fitted in "
            f"{folds} of {len(self._scored.design.folds)} folds."
        )
        heads = ["features", "head", "validation accuracy (%)", "test accuracy (%)"]
        tables = [
            _table(
                [*heads, "validation AUC", "test AUC", "any query", "single bags"], self._models()
            ),
            _table(["features", "control", "test AUC", "within a patient"], self._controls()),
            _table(["claim", "difference", "verdict"], self._claims()),
        ]
        return "\n\n".join([size, *tables]) + "\n"

    def _models(self) -> Iterator[list[str]]:
        for model in self._scored.models:
            folds = [
                (self._scored.design.exemplars(fold).labels, fit.val_logit)
                for fold, fit in model.fits.items()
            ]
            logit = model.best_fit.test_logit
            yield [
                model.features,
                model.head.label,
                _over_folds([100 * accuracy(*own) for own in folds], ".1f"),
                f"{100 * accuracy(self._test.labels, logit):.1f}",
                _over_folds([auc(*own) for own in folds], ".3f"),
                _interval(self._auc(model.features, model.head.name), ".3f"),
                *(f"{own:.3f}" for own in self._scored.probes[model.features, model.head.name]),
            ]

    def _controls(self) -> Iterator[list[str]]:
        labels, within = self._test.labels, self._matching.within_patient
        for (features, name), scores in self._scored.controls.items():
            inside = f"{auc(labels[within], scores[within]):.3f}" if within.any() else ""
            yield [features, name, f"{auc(labels, scores):.3f}", inside]

    def _claims(self) -> Iterator[list[str]]:
        sets = {features for features, _ in self._logits}
        for features in ("pretrained", "simclr"):
            for pooling in ("mean", "max"):
                gain = self._auc(features, *_ATTENTION) - self._auc(features, pooling)
                yield _claim(f"attention beats {pooling} pooling, on {features}: AUC", gain)
        gain = self._auc("simclr", *_PAPERS_HEADS) - self._auc("pretrained", *_PAPERS_HEADS)
        yield _claim("the paper's SimCLR helps the paper's heads: AUC", gain)
        adapters = [name for name in ("adapter", "adapter_recordings") if name in sets]
        for features in adapters:
            gain = self._auc(features, "whitened") - self._auc("layers", "whitened")
            yield _claim(f"{features} beats its starting layers, with whitened: AUC", gain)
        ours = adapters[-1]
        if "layers_turns" in sets:
            gain = self._auc(ours, "whitened") - self._auc("layers_turns", "whitened")
            yield _claim(f"one pass of {ours} beats five turns, with whitened: AUC", gain)
        gain = self._auc(ours, "attentive") - self._auc(ours, "whitened")
        yield _claim(f"attentive beats whitened, on {ours}: AUC", gain)
        for features in adapters:
            saved = self._errors_saved((features, "attentive"), ("simclr", "dba_l1"))
            claim = f"{features} with attentive beats the paper's recipe: errors saved"
            yield _claim(claim, saved, "+.0%")

    def _auc(self, features: str, *heads: str) -> Replicates:
        """Return the heads' mean test AUC."""

        def mean(kept: np.ndarray) -> np.ndarray:
            logits = (self._logits[features, head] for head in heads)
            return np.mean([weighted_auc(self._test.labels, own, kept) for own in logits], 0)

        return self._matching.jackknife.replicates(mean, np.ones_like(self._test.labels))

    def _errors_saved(self, model: tuple[str, str], rival: tuple[str, str]) -> Replicates:
        labels = self._test.labels
        own, rivals = ((self._logits[key] >= 0) != labels for key in (model, rival))
        return self._matching.jackknife.replicates(
            lambda kept: 1 - (kept @ own) / (kept @ rivals), np.ones_like(labels), (-np.inf, 1)
        )


def _claim(claim: str, gain: Replicates, style: str = "+.3f") -> list[str]:
    if not gain.without.any():  # As when pretraining has kept its start.
        return [claim, "no change", ""]
    _, low, high, _ = gain.interval
    verdict = "holds" if low > 0 else "fails" if high < 0 else "cannot be resolved"
    return [claim, _interval(gain, style), verdict]


def _interval(figure: Replicates, style: str) -> str:
    value, low, high, _ = figure.interval
    return f"{value:{style}} ({low:{style}} to {high:{style}})"


def _over_folds(values: Sequence[float], style: str) -> str:
    spread = f" ± {np.std(values, ddof=1):{style}}" if len(values) > 1 else ""
    return f"{np.mean(values):{style}}{spread}"


def _table(columns: list[str], rows: Iterator[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])

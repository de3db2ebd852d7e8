"""predictions.parquet: a row for each scored exemplar, with its frames and its attention."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from miv.verification.design.exemplars import PADDING, Exemplars
from miv.verification.results.study import Model, Results
from storage.files.identity import fingerprint
from storage.tables.columns import KEYS
from storage.workspace.splits import TEST


def write_predictions(results: Results, path: Path) -> None:
    """Write each fold's validation exemplars, and the test exemplars under the best fold's fit."""
    splits = [*results.design.folds, TEST]
    exemplars = [results.design.exemplars(split) for split in splits]
    described = pa.concat_tables(_describe(results.frames, part) for part in exemplars)
    # A model at a time, since the paper's grid has half a million rows.
    tables = (_scored(model, splits, exemplars, described) for model in results.models)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def read_test_predictions(
    path: Path, features: str, pooling: str, heads: int | None
) -> pd.DataFrame:
    """Read what one model said of the test exemplars."""
    model = {"split": "test", "features": features, "pooling": pooling, "heads": heads}
    filters = [(column, "=", value) for column, value in model.items() if value is not None]
    return pd.read_parquet(path, filters=filters)


def _real_members(exemplars: Exemplars) -> np.ndarray:
    return exemplars.bags.reshape(2 * len(exemplars), -1) != PADDING


def _lists(values: np.ndarray, real: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(np.r_[0, real.sum(1).cumsum()], values)


def _describe(frames: pd.DataFrame, exemplars: Exemplars) -> pa.Table:
    queries, members = exemplars.query.repeat(2), exemplars.bags[exemplars.bags != PADDING]
    negative = np.where(exemplars.within_patient.repeat(2), "within_patient", "cross_patient")
    columns = {key: frames[key].to_numpy() for key in KEYS}
    keys = list(zip(*(frames[key].tolist() for key in KEYS), strict=True))
    bags = exemplars.bags.reshape(len(queries), -1).tolist()
    ids = [
        fingerprint(keys[query], [keys[row] for row in bag if row != PADDING])
        for query, bag in zip(queries.tolist(), bags, strict=True)
    ]
    return pa.table(
        {key: column[queries] for key, column in columns.items()}
        | {f"bag_{k}": _lists(c[members], _real_members(exemplars)) for k, c in columns.items()}
        | {"label": exemplars.labels, "kind": np.where(exemplars.labels, "positive", negative)}
        | {"exemplar_id": ids, "frame_hash": frames["frame_hash"].to_numpy()[queries]}
    )


def _scored(
    model: Model, splits: list[int], exemplars: list[Exemplars], described: pa.Table
) -> pa.Table:
    scores = [(fit.val_logit, fit.val_attention) for fit in model.fits.values()]
    scores.append((model.best_fit.test_logit, model.best_fit.test_attention))
    split = np.repeat(splits, [len(logit) for logit, _ in scores])
    masks = map(_real_members, exemplars)
    attention = [_lists(a[real], real) for (_, a), real in zip(scores, masks, strict=True)]
    return pa.table(
        {
            "features": pa.repeat(model.features, len(split)),
            "pooling": pa.repeat(model.head.name, len(split)),
            "heads": pa.repeat(pa.scalar(model.head.heads, pa.int64()), len(split)),
            "split": np.where(split == TEST, "test", "validation"),
            "fold": np.where(split == TEST, model.best_fold, split),
            **{name: described[name] for name in described.column_names[:-2]},
            # In float32, the probabilities of confident answers would tie, and give another AUC.
            "probability": expit(np.concatenate([logit for logit, _ in scores], dtype=float)),
            "attention": pa.concat_arrays(attention),
            **{name: described[name] for name in described.column_names[-2:]},
        }
    )

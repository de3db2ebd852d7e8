"""A control for the report: the chosen model's test scores with every polyp painted out."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd
import torch

from features.encoder import Encoder
from features.settings import IMPORTED
from flows.matching.export import Chosen
from miv.design.exemplars import PADDING
from miv.heads.scoring import score_exemplars
from miv.results.study import Results
from storage.cohorts.columns import corners_of
from storage.cohorts.pictures import picture_hashes, pictures_of
from storage.errors import InputError
from storage.files.identity import as_record
from storage.files.layout import Workspace
from storage.frames.boxes import Box
from storage.frames.painting import painted_out

_MOST_ROWS = 600


def painted_scores(workspace: Workspace, results: Results, chosen: Chosen) -> np.ndarray | None:
    """Score the test exemplars again, or return None without boxes or images.

    Only the first exemplars are scored, as far as they need `_MOST_ROWS` rows. The rest are NaN.
    """
    spec, frames, test = chosen.description.encoder, results.frames, results.test
    corners = corners_of(frames)
    needed = np.c_[test.query, test.bags.reshape(len(test), -1)]
    usable = (np.isfinite(corners[needed, 0]) | (needed == PADDING)).all(1)
    rows: set[int] = set()
    for pair in np.flatnonzero(usable):
        more = rows | set(needed[pair].tolist()) - {PADDING}
        usable[pair] = len(more) <= _MOST_ROWS
        rows = more if usable[pair] else rows
    if spec.model == IMPORTED or not rows:
        return None
    boxes = defaultdict[str | None, list[Box]](list)
    for frame_hash, box in zip(frames["frame_hash"], corners.tolist(), strict=True):
        boxes[frame_hash] += [] if math.isnan(box[0]) else [Box(*box)]
    own = frames.iloc[sorted(rows)]
    pictures = pictures_of(own, spec.view)
    try:
        encoder = Encoder(
            spec.in_precision("float32"),
            workspace.encoder_files(as_record(spec)),
            torch.device("cpu"),
        )
        batches = encoder.encode(
            list(pictures.values()), lambda f, image: painted_out(image, boxes[f.frame_hash])
        )
        values = np.concatenate([embeddings for embeddings, _ in batches])
    except InputError:
        return None
    places = pd.Index(pictures).get_indexer(picture_hashes(own, spec.view).ravel())
    embeddings = torch.zeros(len(frames), spec.views * values.shape[1])
    embeddings[sorted(rows)] = torch.from_numpy(values[places].reshape(len(own), -1))
    return np.where(usable.repeat(2), score_exemplars(chosen.head, embeddings, test).logit, np.nan)

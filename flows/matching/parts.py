"""A matcher's loaded components, which `Matcher` and the commands work with."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from features.devices import choose_device, supported
from features.encoder import Encoder
from flows.matching.cache import EmbeddingCache
from flows.matching.description import Description
from flows.runtime.progress import progress_bar, warn
from miv.counting.fitting.examinations import one_thread
from miv.counting.site import Site
from miv.counting.tables import CountTables, count_tables, needed_embeddings
from miv.counting.thresholds import check_share
from miv.heads.loading import load_head
from storage.cohorts.cohort import Cohort
from storage.cohorts.pictures import picture_hashes, pictures_of
from storage.frames.sources import Frame
from storage.workspace.matchers import MatcherFiles

Advance = Callable[[int], None]
"""Is told how many more rows are done."""


class MatcherParts:
    """A matcher's files, description, encoder, head and rule."""

    def __init__(self, folder: str | Path, device: str) -> None:
        self.files = MatcherFiles.open(folder)
        self.description, on = Description.read(self.files), choose_device(device, warn)
        self.head = load_head(self.description.head, self.files.head(), on)
        self.rule = self.description.rule(Site.from_arrays(self.files.site(), on))
        # Grouping by pairs hangs on single scores, so it gets the same arithmetic on every machine.
        spec = self.description.encoder
        spec = spec.in_precision(
            supported(spec.precision, on) if self.rule.is_learned else "float32"
        )
        self.encoder = Encoder(spec, self.files.encoders, on, graphs=self.files.graphs())
        self.cache = EmbeddingCache(spec.revised().fingerprint)

    def hidden_share(self, asked: float | None) -> float:
        """Return the share that the user asked for, or else the matcher's own."""
        return check_share(self.description.hidden_share if asked is None else asked)

    def embed_all(self, frames: pd.DataFrame) -> Tensor:
        """Like `embed`, with a progress bar."""
        with progress_bar("Encoding", len(frames)) as bar:
            return self.embed(frames, bar.advance)

    def embed(self, frames: pd.DataFrame, advance: Advance = lambda done: None) -> Tensor:
        """Return the embeddings of a table's rows: (row, width). No picture is encoded twice."""
        view, known = self.encoder.spec.view, self.cache.used
        pictures = pictures_of(frames, view)
        names, encoded, told = self.cache.missing(pictures), 0, 0
        for embeddings, _colours in self.encoder.encode([pictures[name] for name in names]):
            known |= zip(names[encoded : encoded + len(embeddings)], embeddings, strict=True)
            encoded += len(embeddings)
            advance((done := len(frames) * encoded // len(names)) - told)
            told = done
        advance(len(frames) - told)
        values = np.stack([known[name] for name in picture_hashes(frames, view).ravel()])
        return torch.from_numpy(values.reshape(len(frames), -1)).to(self.encoder.device)

    def embed_images(self, paths: Sequence[str | Path]) -> Tensor:
        """Return the embeddings of whole images, each of which also stands in for its crop."""
        batches = self.encoder.encode([Frame(str(path)) for path in paths])
        values = torch.from_numpy(np.concatenate([embeddings for embeddings, _ in batches]))
        return values.repeat(1, self.encoder.spec.views).to(self.encoder.device)

    def count(
        self, checked: Cohort, share: float, advance: Advance = lambda done: None
    ) -> CountTables:
        """Count each patient's polyps. Patients are encoded and scored separately."""
        rows = checked.frames.groupby("patient_id").indices
        self.cache.keep(picture_hashes(checked.frames, self.encoder.spec.view).ravel())
        return CountTables.join(
            [
                self._count(patient, checked.frames.iloc[rows.get(patient, [])], share, advance)
                for patient in checked.patients
            ]
        )

    def _count(
        self, patient: str, frames: pd.DataFrame, share: float, advance: Advance
    ) -> CountTables:
        with one_thread():
            embeddings = needed_embeddings(
                frames, self.rule, lambda places: self.embed(frames.iloc[places], advance)
            )
            advance(int((~embeddings.any(1)).sum()))
            return count_tables(patient, frames, embeddings, self.head, self.rule, share)

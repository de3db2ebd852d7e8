"""A matcher's loaded components, which `Matcher` and the commands work with."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from features.devices import choose_device, supported
from features.encoder import Encoder
from features.settings import EncoderSpec
from features.weights import Hub
from flows.matching.cache import EmbeddingCache
from flows.matching.description import Description
from flows.matching.proposing import proposal_of
from flows.matching.published import BUILT_IN, graph_cache, published_weights
from flows.runtime.progress import progress_bar, warn
from miv.clinic.cases.flags import Flags
from miv.clinic.cases.proposals import Proposal, Terms
from miv.clinic.counting.grouper import Grouper
from miv.clinic.counting.looking import look_at
from miv.clinic.counting.rule import check_share
from miv.clinic.counting.site import Site
from miv.clinic.counting.threads import one_thread
from miv.clinic.findings.referral import ReferralRule
from miv.verification.heads.loading import load_head
from storage.frames.sources import Frame, is_readable
from storage.tables.boxes import Boxes
from storage.tables.columns import SKETCH, frames_of, optional
from storage.tables.pictures import picture_hashes, pictures_of
from storage.workspace.matchers import MatcherFiles

Advance = Callable[[int], None]
"""Is told how many more rows are done."""


class MatcherParts:
    """A matcher's files, description, encoder, head and grouper."""

    def __init__(self, folder: str | Path | None, device: str, *, hub: Hub = "if missing") -> None:
        """Open a matcher's folder, or with None the built-in matcher, whose weights `hub` gives."""
        self.files = MatcherFiles.open(BUILT_IN if folder is None else folder)
        self.description, self._hub = Description.read(self.files), hub
        self._device, rule = choose_device(device, warn), self.description.rule
        self.head = load_head(self.description.head, self.files.head(), self._device)
        site = Site.from_arrays(self.files.site(), self._device)
        self.grouper = Grouper(site, rule, self.head if rule.reads_head else None)
        # A head's logit hangs on single frames, so they are encoded in float32 on every machine.
        spec = self.description.encoder
        precision = "float32" if rule.reads_head else supported(spec.precision, self._device)
        self.spec = spec.in_precision(precision)
        self.cache = EmbeddingCache(self.spec.revised())

    @property
    def weights(self) -> list[Path]:
        """The weights file of each network of the encoder."""
        revision = self.description.revision
        return (
            [published_weights(self.spec, revision, self._hub)] if revision else self.files.encoders
        )

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.spec, self.weights, self._device, cache=graph_cache())

    def shares_encoder(self, spec: EncoderSpec) -> bool:
        """Return whether this encoder's embeddings are the matcher's own, but for rounding."""
        return spec.in_precision("float32") == self.spec.in_precision("float32")

    def hidden_share(self, asked: float | None) -> float:
        """Return the share that the user asked for, or else the matcher's own."""
        return check_share(self.description.hidden_share if asked is None else asked)

    def embed_all(self, frames: pd.DataFrame) -> Tensor:
        """Like `embed`, with a progress bar."""
        with progress_bar("Encoding", len(frames)) as bar:
            return self.embed(frames, bar.advance)

    def embed(self, frames: pd.DataFrame, advance: Advance = lambda done: None) -> Tensor:
        """Return the embeddings of a table's rows: (row, width). No picture is encoded twice."""
        if frames.empty:
            return self.grouper.site.zeros(0)
        view, known = self.spec.view, self.cache.used
        pictures = pictures_of(frames, view)
        names, encoded, told = self.cache.missing(pictures), 0, 0
        # Kept as they come, thousands of small arrays would fragment the threads' heaps.
        new = np.empty((len(names), len(self.grouper.site.shift) // self.spec.views), np.float32)
        for embeddings, _ in (
            self.encoder.encode([pictures[name] for name in names]) if names else ()
        ):
            batch = slice(encoded, encoded := encoded + len(embeddings))
            new[batch] = embeddings
            self.cache.add(names[batch], new[batch])
            advance((done := len(frames) * encoded // len(names)) - told)
            told = done
        advance(len(frames) - told)
        values = np.stack([known[name] for name in picture_hashes(frames, view).ravel()])
        return torch.from_numpy(values.reshape(len(frames), -1)).to(self._device)

    def holds(self, frames: pd.DataFrame) -> np.ndarray:
        """Mark the rows that need not be encoded."""
        known = ChainMap(self.cache.used, self.cache.earlier)
        pictures = picture_hashes(frames, self.spec.view)
        return np.array([all(name in known for name in own) for own in pictures], bool)

    def embed_images(self, paths: Sequence[str | Path]) -> Tensor:
        """Return the embeddings of whole images, each of which also stands in for its crop."""
        batches = self.encoder.encode([Frame(str(path)) for path in paths])
        values = torch.from_numpy(np.concatenate([embeddings for embeddings, _ in batches]))
        return values.repeat(1, self.spec.views).to(self._device)

    def count(
        self, flags: Flags, share: float, rule: ReferralRule, advance: Advance = lambda done: None
    ) -> Proposal:
        """Encode and count one examination."""
        boxes, encoded = Boxes.of(flags.rows), []

        def encode(rows: np.ndarray) -> Tensor:
            encoded.append(len(rows))
            return self.embed(flags.rows.iloc[rows], advance)

        def within_reach(rows: np.ndarray) -> np.ndarray:
            """An archived examination is counted again from what was stored of it."""
            is_held = self.holds(own := flags.rows.iloc[rows])
            return rows if all(map(is_readable, frames_of(own[~is_held][:1]))) else rows[is_held]

        sketches = optional(flags.rows, SKETCH)
        embeddings = look_at(boxes, sketches, self.grouper, encode, within_reach)
        advance(len(boxes) - sum(encoded))
        with one_thread():
            count = self.grouper.count(boxes, embeddings, share)
        terms = Terms(matcher=self.files.identity, matcher_name=self.description.study, rule=rule)
        return proposal_of(flags, count, self.grouper.rule.limit, terms)

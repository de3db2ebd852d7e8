"""The matcher: an encoder, a head and thresholds, which need neither workspace nor network."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from features.devices import choose_device
from features.encoder import Encoder
from features.pixels import Frame
from features.settings import EncoderSpec
from miv.counting.calibration import Calibration, OperatingPoint, Thresholds, thresholds_for
from miv.counting.tables import Counted, count_patient, standing_frames
from miv.head import Head
from miv.scoring import score_bag
from miv.settings import HeadSettings, TransformSettings
from storage.cohort import Cohort, natural_order, read_detections
from storage.errors import InputError, refuse
from storage.matchers import ENCODER, MatcherFiles

MAX_DETECTIONS = 2_000
"""For one patient. Time and memory grow with the square."""


@dataclass(frozen=True)
class Verification:
    probability: float
    """That the query shows the bag's polyp, where matches and non-matches are equally common."""
    attention: tuple[float, ...]
    """Each member's share, in the bag's order."""


@dataclass(frozen=True)
class Identification:
    """The tables that `miv identify` writes."""

    pairs: pd.DataFrame
    groups: pd.DataFrame
    counts: pd.DataFrame
    warnings: tuple[str, ...]


class Matcher:
    """A finished model. `Matcher.load(folder).identify("detections.csv").counts` is a count."""

    def __init__(self, parts: "MatcherParts") -> None:
        self._parts = parts

    @classmethod
    def load(cls, folder: str | Path, *, device: str = "auto") -> "Matcher":
        return cls(MatcherParts(folder, device))

    def verify(self, query: str | Path, bag: Iterable[str | Path]) -> Verification:
        """Say whether the image `query` shows the polyp in the images of `bag`."""
        members = [bag] if isinstance(bag, str | Path) else list(bag)
        if not members:
            raise InputError("The bag is empty. Give at least one frame.")
        embeddings = self._parts.embed([Frame(str(path)) for path in (query, *members)])
        logit, attention = score_bag(self._parts.head, embeddings)
        return Verification(float(self._parts.verification(logit)[0]), tuple(attention[0].tolist()))

    def identify(
        self, detections: str | Path, *, hidden_share: float | None = None
    ) -> Identification:
        """Group each patient's detections, given as a table or a folder, into unique polyps."""
        thresholds = self._parts.thresholds(hidden_share)
        frames = standing_frames(checked_detections(detections).frames)
        return Identification(*self._parts.count(frames, thresholds), self._parts.warnings)


def checked_detections(source: str | Path) -> Cohort:
    """Read and hash detections, refusing unreadable frames and patients past the limit."""
    detections = read_detections(source)
    sizes = detections.frames.groupby("patient_id")["detection_id"].nunique()
    refuse(
        [
            f"{detections.source}: patient {patient} has {size:,} detections, over the limit of "
            f"{MAX_DETECTIONS:,}. Give the frames of one sighting the same detection_id."
            for patient, size in sizes[sizes > MAX_DETECTIONS].items()
        ]
    )
    return detections.hashed()


class MatcherParts:
    """A loaded matcher, as this package's own commands use it."""

    def __init__(self, folder: str | Path, device: str) -> None:
        self.files = MatcherFiles.open(Path(folder).expanduser().absolute())
        described, on = self.files.description, choose_device(device)
        # Float32 runs everywhere, and gives every machine the same groups.
        spec = replace(EncoderSpec.from_record(described["encoder"]), precision="float32")
        self._encoder = Encoder(spec, self.files.folder / ENCODER, on)
        transform = TransformSettings(**described["head"]["transform"])
        settings = HeadSettings(**described["head"] | {"transform": transform})
        self.head = Head.stack([Head.from_arrays(settings, self.files.head())], on)
        self.verification = Calibration(**described["verification"])
        self.pairs = Calibration(**described["pairs"])
        self.warnings = tuple(described["warnings"])

    def thresholds(self, hidden_share: float | None) -> Thresholds:
        described = self.files.description
        points = [OperatingPoint(*point) for point in described["operating_points"]]
        return thresholds_for(
            points, described["hidden_share"] if hidden_share is None else hidden_share
        )

    def embed(
        self, frames: Sequence[Frame], advance: Callable[[int], None] = lambda done: None
    ) -> torch.Tensor:
        """Give (frame, width). Equal frames are encoded once, in the order of their hashes."""
        names = [frame.frame_hash or frame.path for frame in frames]
        _, first, place = np.unique(names, return_index=True, return_inverse=True)
        batches = []
        for embeddings, _colours in self._encoder.encode([frames[index] for index in first]):
            batches.append(embeddings)
            advance(len(embeddings))
        advance(len(frames) - len(first))
        return torch.from_numpy(np.concatenate(batches)[place]).to(self._encoder.device)

    def count(
        self,
        frames: pd.DataFrame,
        thresholds: Thresholds,
        advance: Callable[[int], None] = lambda done: None,
    ) -> Counted:
        """Count from standing frames. Each patient is encoded and scored by itself."""
        patients = dict(iter(frames.groupby("patient_id")))
        counted = []
        for patient in sorted(patients, key=natural_order):
            own = patients[patient]
            embeddings = self.embed(list(map(Frame, own["path"], own["frame_hash"])), advance)
            counted.append(count_patient(own, embeddings, self.head, self.pairs, thresholds))
        return Counted.join(counted)

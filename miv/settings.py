"""The method's settings. They are plain records, so that the numerical code needs no pydantic."""

from dataclasses import dataclass
from typing import Literal

from storage.errors import require
from storage.plugins import plain_name

Pooling = str
"""A key of `POOLING_NAMES`, or a plug-in as `plugin:NAME==VERSION`."""
ATTENTION_POOLINGS: tuple[Pooling, ...] = ("vema", "dba_l1", "dba_l2")
TRAINED_POOLINGS: tuple[Pooling, ...] = ("mean", "max", *ATTENTION_POOLINGS)
"""The paper's poolings, trained by gradient descent. Cosine and whitened have a closed-form fit."""
POOLING_NAMES = {
    "mean": "Mean",
    "max": "Max",
    "vema": "VEMA",
    "dba_l1": "DBA-L1",
    "dba_l2": "DBA-L2",
    "cosine": "Cosine",
    "whitened": "Whitened cosine",
    "attentive": "Attentive cosine",
}
ENOUGH_PATIENTS = 10
"""The number of patients with several polyps needed to simulate examinations within patients.

With fewer, a simulated examination mixes the polyps of different patients.
"""


@dataclass(frozen=True)
class SplitSettings:
    """The split of patients into a test set and cross-validation folds."""

    folds: int = 5
    """The number of cross-validation folds, split by patient."""
    test_share: float = 0.2
    """The share of patients held out as the test set."""
    seed: int = 0
    """The split's random seed. A new seed or test_share gives a new split and new test patients."""
    file: str | None = None
    """The path of your own table of patient_id and split. It overrides the three settings above."""
    frozen: bool = False
    """Keep the workspace's test patients and their exemplars. New patients go to the folds."""

    def __post_init__(self) -> None:
        require(2 <= self.folds <= 100, "folds must be from 2 to 100")
        require(0 < self.test_share < 1, "test_share must lie between 0 and 1, such as 0.2")
        require(self.seed >= 0, "seed must not be negative")


@dataclass(frozen=True)
class ExemplarSettings:
    """The sampling of exemplars: query frames, each with a positive or a negative bag of frames."""

    per_polyp: int | None = None
    """Positive exemplars per polyp, and as many negatives. A stable test set has its own number.

    Null chooses the number that gives a small cohort about 400 positives in all.
    """
    frames_per_polyp: int | None = None
    """Subsample polyps to this many evenly spaced frames, and drop shorter ones. Null keeps all."""
    query: Literal["any", "inner"] = "any"
    """Which of a polyp's frames may be the query: any, or inner (not the first or the last)."""
    bag_sizes: tuple[int, int] = (1, 8)
    """The minimum and maximum number of frames in a bag. Short polyps give smaller bags."""
    negative_bags: Literal["single", "mixed", "other_patient"] = "single"
    """What a negative bag shows: one other polyp (single), or frames across the others (mixed).

    With other_patient it shows a polyp of another patient. A cohort without polyp ids always does.
    """
    stable: bool | None = None
    """Draw each test polyp's exemplars by itself, so that they stay as the cohort grows.

    Null is true, except in a workspace whose first studies had another default.
    """

    def __post_init__(self) -> None:
        fewest, most = self.bag_sizes
        require(1 <= fewest <= most <= 64, "bag_sizes must be [fewest, most], from 1 to 64")
        require(
            self.per_polyp is None or 1 <= self.per_polyp <= 1000, "per_polyp must be 1 to 1000"
        )
        least = 3 if self.query == "inner" else 2
        enough = self.frames_per_polyp is None or self.frames_per_polyp >= least
        require(enough, f"frames_per_polyp must be at least {least}")


@dataclass(frozen=True)
class TransformSettings:
    """A trained head's two-layer input network, and the initial values of its output layer."""

    channels: int = 512
    """The width C that every embedding is mapped to."""
    dropout: float = 0.3
    """The dropout rate between the two layers."""
    groups: int = 8
    """The number of groups in the group normalisation."""
    alpha: float = 8.0
    """The output layer's channel weights are initialised to alpha / C."""
    bias: float = -3.0
    """The initial bias of the output logit.

    It is negative because unrelated frames score about 0 without it, and it is learned slowly.
    """

    def __post_init__(self) -> None:
        require(8 <= self.channels <= 4096, "channels must be from 8 to 4096")
        require(self.channels % 4 == 0, "channels must be a multiple of 4")
        require(self.groups > 0 and self.channels % self.groups == 0, "groups must divide channels")
        require(0 <= self.dropout < 1, "dropout must be from 0 to below 1")
        require(self.alpha > 0, "alpha must be positive")


@dataclass(frozen=True)
class HeadSettings:
    """The architecture of one head."""

    pooling: Pooling
    heads: int | None = None
    """The number of attention heads, or None for a pooling without attention."""
    transform: TransformSettings = TransformSettings()

    def __post_init__(self) -> None:
        channels = self.transform.channels
        if self.pooling in ATTENTION_POOLINGS:
            divides = self.heads is not None and self.heads > 0 and channels % (2 * self.heads) == 0
            require(
                divides, f"{self.heads} heads do not divide {channels} channels into even parts"
            )
        else:
            require(self.heads is None, f"{self.pooling} pooling has no attention heads")

    @property
    def is_trained(self) -> bool:
        """Whether the head is one of the paper's, which our trainer fits by gradient descent."""
        return self.pooling in TRAINED_POOLINGS

    @property
    def is_cosine(self) -> bool:
        return self.pooling in ("cosine", "whitened")

    @property
    def name(self) -> str:
        """The pooling as the settings and the tables name it."""
        return plain_name(self.pooling)

    @property
    def label(self) -> str:
        return POOLING_NAMES.get(self.pooling, self.name) + (
            f", h = {self.heads}" if self.heads else ""
        )


@dataclass(frozen=True)
class TrainingSettings:
    """The hyperparameters for training heads by gradient descent."""

    epochs: int = 50
    """The maximum number of epochs."""
    patience: int = 10
    """Stop after this many epochs without a better validation loss."""
    halve_after: int = 3
    """Halve the learning rate after this many epochs without a better validation loss."""
    rate: float = 1e-4
    """RMSprop's learning rate."""
    batch_size: int = 64
    """Exemplars in a batch: half positive, half negative."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision of matrix products in training. auto is bfloat16 if the device supports it."""

    def __post_init__(self) -> None:
        for name in ("epochs", "patience", "halve_after", "rate"):
            require(getattr(self, name) > 0, f"{name} must be positive")
        require(self.batch_size in range(2, 4097, 2), "batch_size must be even, from 2 to 4096")


@dataclass(frozen=True)
class CountingSettings:
    """How the matcher's weights and its merge threshold are fitted."""

    hidden_share: float = 0.02
    """The share of polyps that wrong merges may hide, among patients who have several.

    It is measured on simulated examinations of the validation patients.
    """
    recordings: int = 600
    """About how many recordings are simulated to fit it. Fewer are quicker, and less exact."""

    def __post_init__(self) -> None:
        require(0 <= self.hidden_share <= 0.5, "hidden_share must be from 0 to 0.5, such as 0.02")
        require(1 <= self.recordings <= 100_000, "recordings must be from 1 to 100,000")

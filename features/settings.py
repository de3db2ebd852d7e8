"""Encoder specifications and SimCLR settings, as plain dataclasses that need no pydantic."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from storage.errors import require
from storage.files.identity import fingerprint

Precision = Literal["float32", "bfloat16", "float16"]
Optimiser = Literal["lars", "adamw"]
Framing = Literal["whole", "masked", "disc"]
View = Literal["frame", "box", "both"]
Layers = tuple[int | Literal["output"], ...]
OUTPUT: Layers = ("output",)
TRANSFORMERS = "transformers:"
"""The prefix for a Hub name or a folder that loads the model with transformers instead of timm."""

TIMM_HUB = "hf-hub:"
"""The prefix for a timm model that is shared on the Hub."""
IMPORTED = "imported"
"""The model of a feature set whose embeddings were computed elsewhere."""

REVISIONS = {"decoding": 0, "field of view": 0, "levelling": 0, "cropping": 0}
"""Preprocessing revisions. Increment one when a code change alters its pixels, to re-encode."""

ADAPTER_EPOCHS = 10
"""An adapter's steps are cut into this many epochs, and it is checked after each."""


@dataclass(frozen=True)
class EncoderSpec:
    """Everything that decides an embedding, apart from the frame."""

    model: str
    weights: str
    """The hash of the weight tensors."""
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    precision: Precision
    projection: bool = False
    """Whether the embedding is the output of SimCLR's projection instead of the backbone's."""
    architecture: str | None = None
    """The configuration of a model from the Hub, as JSON."""
    layers: Layers = OUTPUT
    framing: Framing = "whole"
    levelled: bool = False
    """Whether every frame is normalised to the same colour mean and standard deviation."""
    turns: int = 1
    """The number of rotations that the embedding is averaged over."""
    joined: tuple["EncoderSpec", ...] = ()
    """Further networks that get the same pixels, and whose outputs are concatenated."""
    revision: int = 0
    """How often the preprocessing code that this encoder uses has changed. See `revised`."""
    view: View = "frame"
    """What is encoded: the whole frame, a crop around the box, or both, concatenated."""
    context: float = 1.25
    """The side of a crop, as a multiple of its box's longer side."""
    readout: str = ""
    """Which output of a transformers model is its embedding."""
    spread: bool = False
    """Whether each middle layer gives its standard deviation over the picture after its mean."""
    centre: bool = False
    """Whether each middle layer also gives its mean around the picture's centre."""
    upright: bool = False
    """Whether every picture is first turned so that its brighter side is on the right."""

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "EncoderSpec":
        """Rebuild a specification that was stored as JSON."""
        tuples = {key: tuple(record[key]) for key in ("mean", "std", "layers")}
        return cls(**{**record, **tuples, "joined": tuple(map(cls.from_record, record["joined"]))})

    def revised(self) -> "EncoderSpec":
        """Return this specification with the current revision of the preprocessing that it uses."""
        used = {
            "decoding": True,
            "field of view": self.framing != "whole",
            "levelling": self.levelled,
            "cropping": self.view != "frame",
        }
        return replace(self, revision=sum(REVISIONS[step] for step in used if used[step]))

    def in_precision(self, precision: Precision) -> "EncoderSpec":
        joined = tuple(replace(network, precision=precision) for network in self.joined)
        return replace(self, precision=precision, joined=joined)

    @property
    def views(self) -> int:
        """The number of pictures that are encoded for each row."""
        return 2 if self.view == "both" else 1

    @property
    def networks(self) -> tuple["EncoderSpec", ...]:
        return (self, *self.joined)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self)


@dataclass(frozen=True)
class ViewSettings:
    """The random augmentations that make SimCLR's views."""

    least_area: float = 0.4
    """The minimum area of a random crop, as a share of the frame."""
    rotation: float = 180.0
    """The maximum random rotation, in degrees."""
    jitter: float = 0.4
    """The jitter strength for brightness, contrast and saturation. Hue gets a quarter of it."""
    jitter_chance: float = 0.8
    """The share of views whose colours are jittered."""
    grey_chance: float = 0.2
    """The share of views that are made grey."""
    blur_chance: float = 0.5
    """The share of views that are blurred."""

    def __post_init__(self) -> None:
        require(0 < self.least_area <= 1, "least_area must be above 0 and at most 1")
        require(0 <= self.rotation <= 180, "rotation must be from 0 to 180")
        for name in ("jitter", "jitter_chance", "grey_chance", "blur_chance"):
            require(0 <= getattr(self, name) <= 1, f"{name} must be from 0 to 1")


@dataclass(frozen=True)
class SimclrSettings:
    """What pretraining learns from, and the hyperparameters of training a whole network."""

    keep: Literal["matching", "loss"] | None = None
    """matching keeps the epoch that matches held-out frames best, or else the starting weights.

    loss keeps the epoch of least held-out loss, as the paper does, even if it matches worse. Null
    is matching, unless the workspace has already finished this very run by loss.
    """
    recordings: str | None = None
    """A folder of unlabelled recordings: a video or a folder for each patient, named by the id."""
    recorded_frames: int = 8000
    """About how many frames are sampled from the recordings, in short clips."""
    frame_step: int = 1
    """How far apart a clip's frames are. Raise it if consecutive frames are nearly identical."""
    epochs: int = 200
    """The maximum number of epochs."""
    patience: int = 20
    """Stop after this many epochs without a better one."""
    held_out_share: float = 0.1
    """The share of non-test patients that are held out to choose the epoch."""
    batch_size: int = 64
    """Frames in a batch, each seen in two views."""
    temperature: float = 0.5
    """The temperature of the contrastive (NT-Xent) loss."""
    warmup_epochs: int = 10
    """Epochs of linear learning rate warm-up from zero. Cosine decay follows."""
    lars_rate: float = 0.3
    """LARS's base learning rate, which is multiplied by batch_size / 256."""
    lars_momentum: float = 0.9
    """LARS's momentum."""
    lars_decay: float = 1e-6
    """LARS's weight decay."""
    adamw_rate: float = 3e-4
    """AdamW's learning rate."""
    adamw_decay: float = 0.05
    """AdamW's weight decay."""
    final_rate: float = 1e-5
    """The learning rate at the end of the cosine decay."""
    views: ViewSettings = ViewSettings()

    def __post_init__(self) -> None:
        for name in ("epochs", "patience", "temperature", "lars_rate", "lars_decay", "adamw_rate"):
            require(getattr(self, name) > 0, f"{name} must be positive")
        for name in ("warmup_epochs", "lars_momentum", "adamw_decay", "final_rate"):
            require(getattr(self, name) >= 0, f"{name} must not be negative")
        require(2 <= self.batch_size <= 8192, "batch_size must be from 2 to 8192")
        require(0 < self.held_out_share < 1, "held_out_share must lie between 0 and 1")
        require(1 <= self.recorded_frames <= 10**6, "recorded_frames must be from 1 to 1,000,000")
        require(1 <= self.frame_step <= 1000, "frame_step must be from 1 to 1000")


@dataclass(frozen=True)
class AdapterSettings:
    """The hyperparameters of training an adapter with SimCLR."""

    pictures: int = 24_000
    """The most views that are encoded and kept in memory. Most of the time goes into these."""
    steps: int = 1000
    """The most training steps, of 64 pairs each. Few frames get fewer: 25 passes over them."""
    rate: float = 3e-3
    """AdamW's highest learning rate."""
    temperature: float = 0.15
    """The temperature of the contrastive (NT-Xent) loss."""

    def __post_init__(self) -> None:
        require(16 <= self.pictures <= 10**6, "pictures must be from 16 to 1,000,000")
        require(10 <= self.steps <= 10**6, "steps must be from 10 to 1,000,000")
        for name in ("rate", "temperature"):
            require(getattr(self, name) > 0, f"{name} must be positive")

"""A study's settings."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from features.settings import (
    IMPORTED,
    OUTPUT,
    TIMM_HUB,
    TRANSFORMERS,
    AdapterSettings,
    Framing,
    Layers,
    Optimiser,
    Precision,
    SimclrSettings,
    View,
)
from flows.runtime.workers.settings import WAIT_MINUTES, Compute, Slurm
from miv.settings import (
    ATTENTION_POOLINGS,
    POOLING_NAMES,
    TRAINED_POOLINGS,
    CountingSettings,
    ExemplarSettings,
    HeadSettings,
    SplitSettings,
    TrainingSettings,
    TransformSettings,
)
from storage.errors import InputError, require
from storage.files.layout import check_name
from storage.plugins import PLUGIN, installed_names, pinned, plain_name

Preset = Literal["quick", "paper", "best"]

BACKBONES = {
    "resnet50": "resnet50.a1_in1k",
    "vit": "vit_base_patch16_224.augreg2_in21k_ft_in1k",
    "efficientnet": "efficientnet_b5.sw_in12k_ft_in1k",
    "convnext": "convnext_base.fb_in22k_ft_in1k",
}
_SIMCLR = "_simclr"
_ATTENDS = re.compile(r"vit|deit|swin|beit|eva|dino|former\b", re.IGNORECASE)


def _full_name(model: str) -> str:
    if model in BACKBONES or model in BACKBONES.values():
        return BACKBONES.get(model, model)
    return pinned("encoder", model)


def _head_name(pooling: str) -> str:
    name = pooling if pooling in POOLING_NAMES else pinned("head", pooling)
    if name not in POOLING_NAMES and not name.startswith(PLUGIN):
        known = ", ".join([*POOLING_NAMES, *installed_names("head")])
        raise ValueError(
            f"there is no head {pooling!r}. Give one of {known}, or install its plug-in"
        )
    return name


def _commit(revision: str) -> str:
    require(re.fullmatch("[0-9a-f]{40}", revision), "give a commit's whole hash, of 40 characters")
    return revision


class _Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class Network(_Settings):
    """A pretrained network, and the layers that its embedding is taken from."""

    model: Annotated[str, AfterValidator(_full_name)]
    """A timm name, "hf-hub:" or "transformers:" and a Hub name or a folder, or a plug-in's name."""
    weights: str | None = None
    """A local safetensors file to use instead of the weights on the Hub."""
    layers: Layers = Field(OUTPUT, min_length=1, max_length=32)
    """The layers to concatenate: output, or numbers of intermediate layers (average-pooled)."""
    spread: bool = False
    """Also keep each numbered layer's standard deviation over the picture."""
    centre: bool = False
    """Also keep each numbered layer's mean around the picture's centre, where a crop's box is."""
    mean: tuple[float, float, float] | None = None
    """The RGB mean, from 0 to 1, that the weights were trained with. Null takes the model's own."""
    std: tuple[float, float, float] | None = None
    """The same for the standard deviation."""

    @field_validator("mean", "std")
    @classmethod
    def _check_scale(cls, values: tuple[float, ...] | None, info: ValidationInfo) -> Any:
        least = 0 if info.field_name == "mean" else 1e-3
        is_scaled = values is None or all(least <= value <= 1 for value in values)
        require(is_scaled, f"give three numbers from {least} to 1: divide those of 0 to 255 by 255")
        return values

    @field_validator("layers")
    @classmethod
    def _check_layers(cls, layers: Layers) -> Layers:
        require(len(set(layers)) == len(layers), "a layer is named twice")
        require(all(n == "output" or n >= 0 for n in layers), "layers are numbered from 0")
        return layers

    @model_validator(mode="after")
    def _check_pooling(self) -> Self:
        for name in ("spread", "centre"):
            require(
                self.layers != OUTPUT or not getattr(self, name), f"{name} needs numbered layers"
            )
        return self


class Features(Network):
    """One feature set: an encoder and its preprocessing. A bare name means `{name: ...}`."""

    name: str
    """The feature set's name. It sets the default model, and the suffix _simclr enables SimCLR."""
    join: tuple[Network, ...] = Field((), max_length=7)
    """Further networks that get the same pixels, and whose embeddings are concatenated."""
    image_size: int = Field(224, ge=32, le=1024)
    """The width and height that frames are resized to, in pixels."""
    framing: Framing = "masked"
    """masked blacks out text around the picture; disc also crops to a disc; whole does neither."""
    view: View = "frame"
    """Encode the whole frame, the box or both. Where a row has no box, its frame stands in."""
    context: float = Field(1.25, ge=1, le=8)
    """The side of the square crop around a box, as a multiple of the box's longer side."""
    levelled: bool = False
    """Normalise every frame to the same colour mean and standard deviation."""
    upright: bool = False
    """Turn every picture's brighter side to the right, to undo the roll. Needs `framing: disc`."""
    turns: int = Field(1, ge=1, le=8)
    """Average the embedding over this many rotations. All but 1, 2 and 4 need `framing: disc`."""
    precision: Literal["auto"] | Precision = "auto"
    """The encoder's precision. auto is bfloat16 or float16 if supported natively, else float32."""
    simclr: bool = False
    """First train the encoder with SimCLR, on the frames of the non-test patients."""
    adapter: bool = False
    """Let SimCLR train only a small network on the numbered layers. A CPU does that in minutes."""
    optimiser: Optimiser = "lars"
    """SimCLR's optimiser. The default is adamw for a transformer, and lars otherwise."""
    projection: bool = False
    """Store the output of SimCLR's projection instead of the backbone's."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        given = {"name": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        stated = str(given.get("name", given.get("model", "")))
        simclr = given.get("simclr", stated.endswith(_SIMCLR) or given.get("adapter") is True)
        model = str(given.get("model", stated.removesuffix(_SIMCLR)))
        model = BACKBONES.get(model, model)
        implied = {
            "model": model,
            "simclr": simclr,
            "optimiser": "adamw" if _ATTENDS.search(model) else "lars",
        }
        if "name" not in given or stated.startswith((TRANSFORMERS, TIMM_HUB, PLUGIN)):
            short = re.split(r"[:/]", plain_name(stated).removesuffix(_SIMCLR).rstrip("/"))[-1]
            given = given | {"name": short + _SIMCLR if simclr is True else short}
        return implied | given | {"model": model}

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            check_name(self.name, of="feature set")
        except InputError as error:
            raise ValueError(error) from None
        require(self.model != IMPORTED or not self.simclr, "imported embeddings cannot be trained")
        require(self.simclr or not self.projection, "projection needs simclr: true")
        require(self.layers == OUTPUT or not self.projection, "projection needs layers: [output]")
        if self.adapter:
            require(self.simclr, "adapter needs simclr: true")
            require("output" not in self.layers, "adapter needs numbered layers, such as [2, 3]")
            require(self.turns == 1, "an adapter learns to ignore the roll, so it needs turns: 1")
        # Any other angle would turn a square's corners out of view.
        require(4 % self.turns == 0 or self.framing == "disc", "these turns need framing: disc")
        require(not self.upright or self.framing == "disc", "upright needs framing: disc")
        return self


class Grid(_Settings):
    """The grid of head architectures that a study compares."""

    poolings: tuple[Annotated[str, AfterValidator(_head_name)], ...] = Field(
        default=TRAINED_POOLINGS, min_length=1
    )
    """Any of mean, max, vema, dba_l1, dba_l2, cosine, whitened, attentive, or a plug-in."""
    heads: tuple[int, ...] = Field(default=(2,), min_length=1, max_length=16)
    """The numbers of attention heads to try with each attention pooling."""


class Config(_Settings):
    """All the settings of a study."""

    features: Annotated[tuple[Features, ...], Field(min_length=1, max_length=64)]
    """The feature sets to compare."""
    revisions: dict[str, Annotated[str, AfterValidator(_commit)]] = {}
    """The commits to take Hub models from, as {ORG/NAME: COMMIT}, instead of the workspace's."""
    grid: Grid = Grid()
    """The heads to compare on each feature set."""
    transform: TransformSettings = TransformSettings()
    """The first layers of the paper's heads."""
    splits: SplitSettings = SplitSettings()
    """How patients are split into the test set and the cross-validation folds."""
    exemplars: ExemplarSettings = ExemplarSettings()
    """The queries and bags that heads are trained and scored on."""
    training: TrainingSettings = TrainingSettings()
    """How the paper's heads are trained."""
    simclr: SimclrSettings = SimclrSettings()
    """SimCLR pretraining, for feature sets with simclr: true."""
    adapter: AdapterSettings = AdapterSettings()
    """How an adapter is trained, for feature sets with adapter: true."""
    counting: CountingSettings = CountingSettings()
    """How the matcher's threshold is set."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The random seed for exemplar sampling and all training. The split uses splits.seed."""
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """The device to compute on: auto, cpu, mps, cuda or cuda:N."""
    skip_unreadable: bool = False
    """Leave out frames that are missing or damaged, and list them, instead of stopping."""
    exact_ids: bool = False
    """Accept ids that look alike (007 and 7) or like a missing value (NA), as they are written."""
    workers: int | None = Field(None, ge=1, le=256)
    """The number of Dask workers: local processes or SLURM jobs. Null chooses by the hardware."""
    slurm: Slurm | None = None
    """Run workers as SLURM jobs, as in {partition: gpu, gpus: 1, memory: 16G, wall_time: 4h}."""
    worker_wait_minutes: float = Field(WAIT_MINUTES, gt=0)
    """How long a run waits while the scheduler MIV_DASK_SCHEDULER has no worker for it."""

    @property
    def compute(self) -> Compute:
        """The settings that say where the work runs. They do not change its results."""
        return Compute(**{name: getattr(self, name) for name in Compute.model_fields})

    @property
    def encoded_features(self) -> list[Features]:
        """The feature sets that are made from images here, and not imported."""
        return [features for features in self.features if features.model != IMPORTED]

    @property
    def needs_boxes(self) -> bool:
        """Whether any feature set encodes crops."""
        return any(features.view != "frame" for features in self.features)

    @property
    def needs_labels(self) -> bool:
        """Whether any head is trained on polyp ids. The others can learn from detections alone."""
        return any(not head.is_cosine for head in self.heads)

    @property
    def heads(self) -> list[HeadSettings]:
        """The settings of every head in the grid."""
        return [
            HeadSettings(pooling, heads, self.transform)
            for pooling in dict.fromkeys(self.grid.poolings)
            for heads in (sorted(set(self.grid.heads)) if pooling in ATTENTION_POOLINGS else [None])
        ]

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [features.name.casefold() for features in self.features]
        require(len(set(names)) == len(names), "two feature sets have one name: rename one")
        require(self.heads, "the grid is empty")
        return self

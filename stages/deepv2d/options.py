"""The settings that the published networks and the similarity network have in common."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

import graphkit.configs
from graphkit import Config, Options
from graphkit.config import DataOptions, at_most

#: Features, flow and the cost volume are smaller than the image by this factor on each side.
STRIDE = 4


def _multiple_of_16(value: int) -> int:
    if value % 16:
        lower = max(value // 16, 1) * 16
        raise ValueError(f"must be a multiple of 16, such as {lower} or {lower + 16}")
    return value


Side = Annotated[int, Field(gt=0), at_most(8192), AfterValidator(_multiple_of_16)]
Width = Annotated[int, Field(gt=0), at_most(1024)]
#: The standard deviation of each of a twist's six components: translation, then rotation.
TwistNoise = tuple[
    NonNegativeFloat,
    NonNegativeFloat,
    NonNegativeFloat,
    NonNegativeFloat,
    NonNegativeFloat,
    NonNegativeFloat,
]

_INTERVALS = {
    "summaries": {"log_every": 100, "images_every": 1000},
    "validation": {"every": 5000, "examples": 64},
    "checkpoints": {"every": 5000, "keep": 10},
}
STAGE1_DEFAULTS: dict[str, Any] = {
    **_INTERVALS,
    "train": {"steps": 20_000, "batch_per_tower": 4},
    "optimizer": {
        "name": "rmsprop",
        "learning_rate": 1e-4,
        "schedule": {"kind": "exponential", "factor": 0.5, "every": 5000},
        "clip_value": 1.0,
    },
}
STAGE2_DEFAULTS: dict[str, Any] = {
    **_INTERVALS,
    "train": {"steps": 120_000, "batch_per_tower": 2},
    "optimizer": {
        "name": "rmsprop",
        "learning_rate": 1e-3,
        "schedule": {"kind": "exponential", "factor": 0.2, "every_fraction": 0.8},
        "clip_value": 1.0,
    },
}


class PlaneSweepOptions(Options):
    """The settings of every depth network: its encoder, and the depth planes that it sweeps."""

    mode: Literal["avg", "concat", "similarity"] = "avg"
    min_depth: PositiveFloat = 0.1
    max_depth: PositiveFloat = 8.0
    planes: Annotated[Width, AfterValidator(_multiple_of_16)] = 32
    encoder_width: Width = 32

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        if self.min_depth >= self.max_depth:
            raise ValueError(f"min_depth {self.min_depth} must be below max_depth {self.max_depth}")
        return self


class ClipModelOptions(Options):
    """The size of the clips that a model is trained on, and its unit of length."""

    height: Side = 480
    width: Side = 640
    frames: Annotated[int, Field(ge=2), at_most(256)] = 4  # of a clip, the keyframe included
    metres_per_unit: PositiveFloat | None = None  # default: 10 for KITTI raw, otherwise 1
    stereo: PlaneSweepOptions = PlaneSweepOptions()

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def unit(self) -> float:
        """Metres in one unit of the networks' depths and translations."""
        return self.metres_per_unit or 1.0


class ClipOptions(DataOptions):
    """The `data` keys: how clips are cut from recordings, and how they are augmented."""

    synthetic: Literal["boxes", "cluttered"] = "boxes"  # the built-in data
    #: Training draws a clip's other frames from this many; null takes the nearest, in order.
    neighbours: Annotated[int, Field(gt=0), at_most(1_000_000)] | None = 8
    spacing: PositiveFloat = 0.04  # camera motion between neighbours: metres plus radians
    zooms: Annotated[
        tuple[Annotated[float, Field(ge=1), at_most(16)], ...], Field(min_length=1)
    ] = (1.0,)
    depth_divisor: PositiveFloat | None = None  # stored depth per metre; default: the layout's


class ScoringOptions(Options):
    """The `inference` keys that do not depend on the network."""

    #: Default: a published test set's own, and kitti for KITTI raw.
    protocol: Literal["whole", "nyu", "kitti", "scannet"] | None = None
    #: With tracked poses: the frames that the depth network compares, and its pixels in each.
    frames: Annotated[int, Field(ge=2), at_most(32)] | None = None
    pixels: Annotated[int, Field(ge=1024), at_most(4_000_000)] | None = None


class DeepV2DConfig(Config):
    """The settings that data, evaluation and the video pipeline read, whichever the network."""

    presets = Path(graphkit.configs.__file__).parent / "deepv2d"
    size_keys = ("model.height", "model.width")

    model: ClipModelOptions = ClipModelOptions()
    data: ClipOptions = ClipOptions()
    inference: ScoringOptions = ScoringOptions()

    @property
    def neighbours(self) -> int:
        """The number of candidate frames from which a clip's other frames are drawn."""
        return max(self.data.neighbours or 0, self.model.frames - 1)

    @property
    def depth_range(self) -> tuple[float, float] | None:
        """The nearest and furthest depth plane in model units, or None if they follow the scene."""
        return self.model.stereo.min_depth, self.model.stereo.max_depth

    @property
    def inference_frames(self) -> int:
        """The number of frames, the keyframe included, that are compared when poses are tracked."""
        is_fixed = self.model.stereo.mode == "concat"
        return self.model.frames if is_fixed else self.inference.frames or self.model.frames

    @property
    def inference_pixels(self) -> int:
        """The number of pixels in each frame that the depth network sees when poses are tracked."""
        return self.inference.pixels or self.model.height * self.model.width

    def example_values(self) -> int:
        return self.model.frames * self.model.height * self.model.width * 3

    def idle_settings(self) -> dict[str, str]:
        unused = super().idle_settings()
        if not (self.data.paths or self.data.val_paths):
            unused |= dict.fromkeys(["data.spacing", "data.depth_divisor"], "the data is synthetic")
        else:
            del unused["input.cache"]
        if self.data.paths:
            unused["data.synthetic"] = "there is --data"
        return unused

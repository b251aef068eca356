"""Settings of stage1 and stage2. The defaults are the original's; `small` is a preset over them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

import graphkit.configs
from graphkit import Config, Options
from graphkit.config import DataOptions, Iterations, StepsOrZero, at_most
from graphkit.stages.deepv2d.original import translate_settings

#: Features, flow and the cost volume have this many image pixels to each of theirs.
STRIDE = 4


def _multiple_of_16(value: int) -> int:
    if value % 16:
        lower = max(value // 16, 1) * 16
        raise ValueError(f"must be a multiple of 16, such as {lower} or {lower + 16}")
    return value


Side = Annotated[int, Field(gt=0), at_most(8192), AfterValidator(_multiple_of_16)]
Width = Annotated[int, Field(gt=0), at_most(1024)]
Repeats = Annotated[int, Field(ge=0), at_most(64)]
Spread = NonNegativeFloat


class MotionOptions(Options):
    """The motion network. A width is the channel count of a part's first layer."""

    regressor_width: Width = 32
    encoder_width: Width = 32
    encoder_blocks: Repeats = 3  # residual blocks at each of the two resolutions
    flow_width: Width = 32
    flow_levels: Annotated[int, Field(ge=1, le=5)] = 5
    iterations: Iterations = 3  # of flow and Gauss-Newton, in one pass
    stack_frames: bool = False  # the regressor sees the whole clip, not pairs
    calibrated: bool = True  # false: the focal length is estimated too
    rescale_images: bool = False
    damping: PositiveFloat = 100.0  # added to the diagonal of the normal equations
    relative_damping: NonNegativeFloat = 1e-4
    #: Added to `damping` for rotation. While depth is poor, a turn looks like a step sideways.
    rotation_damping: NonNegativeFloat = 0.0


class StereoOptions(Options):
    """The depth network. Depths are in the model's units."""

    mode: Literal["avg", "concat", "similarity"] = "avg"
    min_depth: PositiveFloat = 0.1
    max_depth: PositiveFloat = 8.0
    planes: Annotated[Width, AfterValidator(_multiple_of_16)] = 32
    encoder_width: Width = 32
    encoder_blocks: Repeats = 3
    encoder_hourglasses: Repeats = 2
    volume_width: Width = 32
    hourglasses: Annotated[Repeats, Field(gt=0)] = 2
    hourglass_levels: Annotated[int, Field(ge=1, le=4)] = 4

    @model_validator(mode="after")
    def _range_is_ordered(self) -> Self:
        if self.min_depth >= self.max_depth:
            raise ValueError(f"min_depth {self.min_depth} must be below max_depth {self.max_depth}")
        return self


class ModelOptions(Options):
    height: Side = 480
    width: Side = 640
    frames: Annotated[int, Field(ge=2), at_most(256)] = 4  # of a clip, the keyframe included
    metres_per_unit: PositiveFloat | None = None  # default: 10 for KITTI raw, otherwise 1
    norm_decay: Annotated[float, Field(ge=0.5, le=1)] = 0.995
    matching_init: bool = False  # start the layers that compare frames as differences
    motion: MotionOptions = MotionOptions()
    stereo: StereoOptions = StereoOptions()

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def unit(self) -> float:
        """Metres in one unit of the networks' depths and translations."""
        return self.metres_per_unit or 1.0


class ClipOptions(DataOptions):
    synthetic: Literal["boxes", "cluttered"] = "boxes"  # the built-in data
    #: Training draws a clip's other frames from this many; null takes the nearest, in order.
    neighbours: Annotated[int, Field(gt=0), at_most(1_000_000)] | None = 8
    spacing: PositiveFloat = 0.04  # camera motion between neighbours: metres plus radians
    zooms: Annotated[
        tuple[Annotated[float, Field(ge=1), at_most(16)], ...], Field(min_length=1)
    ] = (1.0,)
    depth_divisor: PositiveFloat | None = None  # stored depth per metre; default: the layout's


class LossOptions(Options):
    depth_weight: NonNegativeFloat = 1.0
    smoothness_weight: NonNegativeFloat = 0.02
    residual_weight: NonNegativeFloat = 0.01
    confidence_weight: NonNegativeFloat = 0.01
    flow_weight: NonNegativeFloat = 0.0  # direct supervision of flow, which the original lacks
    slope_weight: NonNegativeFloat = 0.5  # similarity: the error's change from pixel to pixel
    matching_weight: NonNegativeFloat = 0.05  # similarity: cross-entropy over the planes
    estimated_intrinsics: bool = False  # uncalibrated: judge poses with the estimated focal length


class RecipeOptions(Options):
    """What training does besides minimising the loss."""

    #: Standard deviation of the twist that disturbs the regressor's poses.
    pose_noise: tuple[Spread, Spread, Spread, Spread, Spread, Spread] = (0.025,) * 6
    motion_rate: NonNegativeFloat = 0.1  # stage2: the motion group's share of the learning rate
    stop_gradient_steps: StepsOrZero = 10_000  # stage2: depth does not train motion until then
    #: The pace at which the limits open; null: no limits.
    renorm_steps: Annotated[int, Field(gt=0), at_most(10**18)] | None = 5000


class InferenceOptions(Options):
    iterations: Iterations = 5  # rounds of motion and depth
    mode: Literal["keyframe", "global"] = "keyframe"
    #: Default: a published test set's own, and kitti for KITTI raw.
    protocol: Literal["whole", "nyu", "kitti", "scannet"] | None = None
    test_set_iterations: Iterations | None = None  # default: as published
    #: With tracked poses: the frames that the depth network compares, and its pixels in each.
    frames: Annotated[int, Field(ge=2), at_most(32)] | None = None
    pixels: Annotated[int, Field(ge=1024), at_most(4_000_000)] | None = None


class DeepV2DConfig(Config):
    """Both stages accept every key, so that one file or `--set` can serve a whole run."""

    presets = Path(graphkit.configs.__file__).parent / "deepv2d"
    size_keys = ("model.height", "model.width")

    model: ModelOptions = ModelOptions()
    data: ClipOptions = ClipOptions()
    loss: LossOptions = LossOptions()
    recipe: RecipeOptions = RecipeOptions()
    inference: InferenceOptions = InferenceOptions()

    @classmethod
    def translate(cls, settings: dict[str, Any], path: Path) -> dict[str, Any]:
        return translate_settings(settings, path)

    @property
    def neighbours(self) -> int:
        """How many frames a clip's other frames are drawn from."""
        return max(self.data.neighbours or 0, self.model.frames - 1)

    @property
    def is_given_poses(self) -> bool:
        """Whether there is only a depth network, for poses that come from tracked features."""
        return False

    @property
    def inference_frames(self) -> int:
        is_fixed = self.model.stereo.mode == "concat"
        return self.model.frames if is_fixed else self.inference.frames or self.model.frames

    @property
    def inference_pixels(self) -> int:
        return self.inference.pixels or self.model.height * self.model.width

    def example_values(self) -> int:
        return self.model.frames * self.model.height * self.model.width * 3

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        if self.model.motion.calibrated:
            idle["loss.estimated_intrinsics"] = "model.motion.calibrated is true"
        if not (self.data.paths or self.data.val_paths):
            idle |= dict.fromkeys(["data.spacing", "data.depth_divisor"], "the data is synthetic")
        else:
            del idle["input.cache"]
        if self.data.paths:
            idle["data.synthetic"] = "there is --data"
        if not self.is_given_poses:
            keys = ["loss.slope_weight", "loss.matching_weight"]
            idle |= dict.fromkeys(keys, "there is no similarity network")
        return idle


_INTERVALS = {
    "summaries": {"log_every": 100, "images_every": 1000},
    "validation": {"every": 5000, "examples": 64},
    "checkpoints": {"every": 5000, "keep": 10},
}


class Stage1Config(DeepV2DConfig):
    defaults = {
        **_INTERVALS,
        "train": {"steps": 20_000, "batch_per_tower": 4},
        "optimizer": {
            "name": "rmsprop",
            "learning_rate": 1e-4,
            "schedule": {"kind": "exponential", "factor": 0.5, "every": 5000},
            "clip_value": 1.0,
        },
    }

    def idle_settings(self) -> dict[str, str]:
        # The range of depths is left out, because the data is checked against it.
        stereo = set(StereoOptions.model_fields) - {"min_depth", "max_depth"}
        keys = [f"model.stereo.{key}" for key in sorted(stereo)]
        keys += ["loss.depth_weight", "loss.smoothness_weight", "inference"]
        keys += ["recipe.motion_rate", "recipe.stop_gradient_steps", "recipe.renorm_steps"]
        return super().idle_settings() | dict.fromkeys(keys, "stage1 has no depth network")


_NOT_FOR_SIMILARITY = (
    *("model.motion", "model.norm_decay", "model.matching_init", "model.stereo.volume_width"),
    *("model.stereo.encoder_blocks", "model.stereo.encoder_hourglasses"),
    *("model.stereo.hourglasses", "model.stereo.hourglass_levels"),
    *("loss.smoothness_weight", "loss.residual_weight", "loss.confidence_weight"),
    *("loss.flow_weight", "loss.estimated_intrinsics"),
    *("recipe.motion_rate", "recipe.stop_gradient_steps", "recipe.renorm_steps"),
    *("inference.iterations", "inference.test_set_iterations"),
)


class Stage2Config(DeepV2DConfig):
    starts_from = "stage1"
    defaults = {
        **_INTERVALS,
        "train": {"steps": 120_000, "batch_per_tower": 2},
        "optimizer": {
            "name": "rmsprop",
            "learning_rate": 1e-3,
            "schedule": {"kind": "exponential", "factor": 0.2, "every_fraction": 0.8},
            "clip_value": 1.0,
        },
    }

    @property
    def is_given_poses(self) -> bool:
        return self.model.stereo.mode == "similarity"

    @model_validator(mode="after")
    def _similarity_needs_no_motion(self) -> Self:
        if self.is_given_poses and self.init.source is None:
            raise ValueError("a similarity network cannot start from stage1. Add --init-from none")
        if self.is_given_poses and self.inference.mode == "global":
            raise ValueError("a similarity network has no global mode. Use --sequence instead")
        return self

    def idle_settings(self) -> dict[str, str]:
        keys = _NOT_FOR_SIMILARITY if self.is_given_poses else ()
        return super().idle_settings() | dict.fromkeys(keys, "model.stereo.mode is similarity")

    def schedule_periods(self) -> dict[str, int]:
        if self.is_given_poses:
            return super().schedule_periods()
        return super().schedule_periods() | {"input_prob": input_period(self.train.steps)}


def input_period(steps: int) -> int:
    """The steps in which the chance that motion gets the true depth falls fiftyfold."""
    return max(int(0.8 * steps), 1)

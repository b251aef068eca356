"""Settings of stage1 and stage2. The defaults are the original's; `small` is a preset over them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from graphkit import Options
from graphkit.config import Iterations, StepsOrZero, at_most, flatten
from graphkit.stages.deepv2d.options import (
    STAGE1_DEFAULTS,
    STAGE2_DEFAULTS,
    ClipModelOptions,
    DeepV2DConfig,
    PlaneSweepOptions,
    ScoringOptions,
    TwistNoise,
    Width,
)
from graphkit.stages.deepv2d.published.original import translate_settings
from graphkit.stages.deepv2d.similarity.options import SimilarityConfig

Repeats = Annotated[int, Field(ge=0), at_most(64)]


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
    #: Added to `damping` for rotation. While depth is poor, rotation resembles translation.
    rotation_damping: NonNegativeFloat = 0.0


class StereoOptions(PlaneSweepOptions):
    """The stereo network. Depths are in the model's units."""

    encoder_blocks: Repeats = 3
    encoder_hourglasses: Repeats = 2
    volume_width: Width = 32
    hourglasses: Annotated[Repeats, Field(gt=0)] = 2
    hourglass_levels: Annotated[int, Field(ge=1, le=4)] = 4


class ModelOptions(ClipModelOptions):
    #: The training frames' width over their height, before they are resized. Set from the data.
    frame_aspect: Annotated[float, Field(ge=0.01, le=100)] | None = None
    norm_decay: Annotated[float, Field(ge=0.5, le=1)] = 0.995
    matching_init: bool = False  # start the layers that compare frames as differences
    motion: MotionOptions = MotionOptions()
    stereo: StereoOptions = StereoOptions()


class LossOptions(Options):
    depth_weight: NonNegativeFloat = 1.0
    smoothness_weight: NonNegativeFloat = 0.02
    residual_weight: NonNegativeFloat = 0.01
    confidence_weight: NonNegativeFloat = 0.01
    flow_weight: NonNegativeFloat = 0.0  # direct supervision of flow, which the original lacks
    estimated_intrinsics: bool = False  # uncalibrated: judge poses with the estimated focal length


class RecipeOptions(Options):
    """What training does besides minimising the loss."""

    #: Standard deviation of the twist that disturbs the regressor's poses.
    pose_noise: TwistNoise = (0.025,) * 6
    motion_rate: NonNegativeFloat = 0.1  # stage2: the motion group's share of the learning rate
    stop_gradient_steps: StepsOrZero = 10_000  # stage2: depth does not train motion until then
    #: Batch renorm's limits widen over 4 (scale) and 5 (shift) times this many steps; null: none.
    renorm_steps: Annotated[int, Field(gt=0), at_most(10**18)] | None = 5000


class InferenceOptions(ScoringOptions):
    iterations: Iterations = 5  # rounds of motion and depth
    mode: Literal["keyframe", "global"] = "keyframe"
    test_set_iterations: Iterations | None = None  # default: as published


class PublishedConfig(DeepV2DConfig):
    """Both stages accept every key, so that one file or `--set` can serve a whole run."""

    ignored_keys = dict.fromkeys(
        ["loss.slope_weight", "loss.matching_weight"], "there is no similarity network"
    )

    model: ModelOptions = ModelOptions()
    inference: InferenceOptions = InferenceOptions()
    loss: LossOptions = LossOptions()
    recipe: RecipeOptions = RecipeOptions()

    @classmethod
    def translate(cls, settings: dict[str, Any], path: Path) -> dict[str, Any]:
        return translate_settings(settings, path)

    def idle_settings(self) -> dict[str, str]:
        unused = super().idle_settings()
        if self.model.motion.calibrated:
            unused["loss.estimated_intrinsics"] = "model.motion.calibrated is true"
        return unused


class Stage1Config(PublishedConfig):
    defaults = STAGE1_DEFAULTS

    def idle_settings(self) -> dict[str, str]:
        # The range of depths is left out, because the data is checked against it.
        stereo = set(StereoOptions.model_fields) - {"min_depth", "max_depth"}
        keys = [f"model.stereo.{key}" for key in sorted(stereo)]
        keys += ["loss.depth_weight", "loss.smoothness_weight", "inference"]
        keys += ["recipe.motion_rate", "recipe.stop_gradient_steps", "recipe.renorm_steps"]
        return super().idle_settings() | dict.fromkeys(keys, "stage1 has no depth network")


class Stage2Config(PublishedConfig):
    starts_from = "stage1"
    defaults = STAGE2_DEFAULTS

    @classmethod
    def class_for(cls, settings: Mapping[str, Any]) -> type[DeepV2DConfig]:
        is_similarity = flatten(settings).get("model.stereo.mode") == "similarity"
        return SimilarityConfig if is_similarity else cls

    def schedule_periods(self) -> dict[str, int]:
        return super().schedule_periods() | {"input_prob": input_period(self.train.steps)}


def input_period(steps: int) -> int:
    """Return the steps over which `input_probability` decays fiftyfold, in a run of `steps`."""
    return max(int(0.8 * steps), 1)

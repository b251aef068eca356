"""Settings of the similarity network, which `model.stereo.mode: similarity` selects in stage2."""

from typing import Literal, Self

from pydantic import NonNegativeFloat, model_validator

from graphkit import Options
from graphkit.stages.deepv2d.options import (
    STAGE2_DEFAULTS,
    ClipModelOptions,
    DeepV2DConfig,
    PlaneSweepOptions,
    ScoringOptions,
    TwistNoise,
)

#: The published networks' keys. Presets, config files and earlier releases' runs may have them.
_PUBLISHED_KEYS = (
    *("model.motion", "model.norm_decay", "model.matching_init", "model.stereo.volume_width"),
    *("model.stereo.encoder_blocks", "model.stereo.encoder_hourglasses"),
    *("model.stereo.hourglasses", "model.stereo.hourglass_levels"),
    *("loss.smoothness_weight", "loss.residual_weight", "loss.confidence_weight"),
    *("loss.flow_weight", "loss.estimated_intrinsics"),
    *("recipe.motion_rate", "recipe.stop_gradient_steps", "recipe.renorm_steps"),
    *("inference.iterations", "inference.test_set_iterations"),
)


class NetworkOptions(PlaneSweepOptions):
    """The network's settings. `min_depth` and `max_depth` are multiples of the `near` depth."""

    mode: Literal["similarity"] = "similarity"


class ModelOptions(ClipModelOptions):
    stereo: NetworkOptions = NetworkOptions()


class LossOptions(Options):
    depth_weight: NonNegativeFloat = 1.0
    slope_weight: NonNegativeFloat = 0.5  # on the gradient of the error from pixel to pixel
    matching_weight: NonNegativeFloat = 0.05  # on the cross-entropy over the depth planes


class RecipeOptions(Options):
    #: Disturbs the true poses in training, so that they are as imperfect as tracked ones.
    pose_noise: TwistNoise = (0.025,) * 6


class InferenceOptions(ScoringOptions):
    mode: Literal["keyframe", "global"] = "keyframe"

    @model_validator(mode="after")
    def _has_no_global_mode(self) -> Self:
        if self.mode == "global":
            raise ValueError("a similarity network has no global mode. Use --sequence instead")
        return self


class SimilarityConfig(DeepV2DConfig):
    """The config of stage2 when `model.stereo.mode` is similarity."""

    defaults = STAGE2_DEFAULTS
    ignored_keys = dict.fromkeys(_PUBLISHED_KEYS, "model.stereo.mode is similarity")

    model: ModelOptions = ModelOptions()
    inference: InferenceOptions = InferenceOptions()
    loss: LossOptions = LossOptions()
    recipe: RecipeOptions = RecipeOptions()

    @property
    def depth_range(self) -> None:
        return None

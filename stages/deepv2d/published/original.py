"""The original program's files: its YAML settings and its checkpoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt, TypeAdapter, ValidationError

from graphkit import InputError
from graphkit.config import flatten
from graphkit.errors import did_you_mean

NORM_EPSILON = 1e-5

_RENAMED = {
    "INPUT.HEIGHT": "model.height",
    "INPUT.WIDTH": "model.width",
    "INPUT.SCALES": "data.zooms",
    "TRAIN.GT_POSE_ITERS": "recipe.stop_gradient_steps",
    "TRAIN.DEPTH_WEIGHT": "loss.depth_weight",
    "STRUCTURE.MODE": "model.stereo.mode",
    "STRUCTURE.MIN_DEPTH": "model.stereo.min_depth",
    "STRUCTURE.MAX_DEPTH": "model.stereo.max_depth",
    "STRUCTURE.COST_VOLUME_DEPTH": "model.stereo.planes",
    "STRUCTURE.HG_COUNT": "model.stereo.hourglasses",
    "STRUCTURE.TRAIN.SMOOTH_W": "loss.smoothness_weight",
    "MOTION.STACK_FRAMES": "model.motion.stack_frames",
    "MOTION.IS_CALIBRATED": "model.motion.calibrated",
    "MOTION.RESCALE_IMAGES": "model.motion.rescale_images",
    "MOTION.EP_LMBDA": "model.motion.damping",
    "MOTION.LM_LMBDA": "model.motion.relative_damping",
    "MOTION.FLOWSE3.ITER_COUNT": "model.motion.iterations",
    "MOTION.TRAIN.RESIDUAL_WEIGHT": "loss.residual_weight",
    "MOTION.TRAIN.WEIGHT_REG": "loss.confidence_weight",
    "MOTION.TRAIN.DELTA": "recipe.pose_noise",
}
#: Keys that have no single counterpart, with the type that each must have.
_COMPUTED: dict[str, tuple[Any, str]] = {
    "INPUT.FRAMES": (PositiveInt, "a positive whole number"),
    "INPUT.SAMPLES": (int, "a whole number"),
    "TRAIN.ITERS": (tuple[PositiveInt, PositiveInt], "two step counts, as [20000, 120000]"),
    "TRAIN.BATCH": (tuple[PositiveInt, PositiveInt], "two batch sizes, as [4, 2]"),
    "TRAIN.LR": (NonNegativeFloat, "a number"),
    "TRAIN.RENORM": (bool, "true or false"),
    "TRAIN.CLIP_GRADS": (bool, "true or false"),
}
#: The original accepts these and never reads them. Its cache folder is part of a run here.
_IGNORED = (
    "TMP_DIR",
    "IS_TRAINING",
    "ONLINE_NORMALIZATION",
    "TRAIN.LR_DECAY",
    "TRAIN.REGRESSOR_INIT",
    "STRUCTURE.RESCALE_IMAGES",
    "MOTION.GN_STEPS",
    "MOTION.INTERNAL",
    "MOTION.FLOWSE3.LM_LAMBDA",
    "MOTION.FLOWSE3.EP_LAMBDA",
)
_KNOWN = (*_RENAMED, *_COMPUTED, *_IGNORED)
_KITTI_SIZE = ("192", "1088")


def translate_settings(settings: dict[str, Any], path: Path) -> dict[str, Any]:
    """Translate the original's upper-case `settings` to graphkit's. Others return unchanged.

    `path` is the file that they came from, for error messages.
    """
    if not any(key.isupper() for key in settings):
        return settings
    given = flatten(settings)
    for key, value in given.items():
        empty_section = not value and any(known.startswith(f"{key}.") for known in _KNOWN)
        if key not in _KNOWN and not empty_section:
            raise InputError(
                f"{path}: unknown key '{key}'.{did_you_mean(key, _KNOWN)} A file with upper-case "
                "keys is read as the original's; give graphkit's own keys in a second --config."
            )
    dotted = {ours: given[theirs] for theirs, ours in _RENAMED.items() if theirs in given}
    dotted |= _computed({key: _typed(key, given[key], path) for key in _COMPUTED if key in given})
    if (given.get("INPUT.HEIGHT"), given.get("INPUT.WIDTH")) == _KITTI_SIZE:
        dotted["model.metres_per_unit"] = 10  # which the original fixes in its KITTI reader

    nested: dict[str, Any] = {"preset": "original"}
    for key, value in dotted.items():
        *sections, leaf = key.split(".")
        section = nested
        for name in sections:
            section = section.setdefault(name, {})
        section[leaf] = value
    return nested


def _typed(key: str, value: Any, path: Path) -> Any:
    """Return `value` as the type that `key` must have, or raise `InputError` naming `path`."""
    kind, wanted = _COMPUTED[key]
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        raise InputError(f"{path}: {key} = {str(value)[:60]!r} should be {wanted}.") from None


def _computed(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return graphkit's dotted settings for the original's keys that are in `_COMPUTED`.

    `given` holds the values under dotted upper-case keys, such as "TRAIN.LR".
    """
    dotted: dict[str, Any] = {}
    if "INPUT.FRAMES" in given or "INPUT.SAMPLES" in given:
        frames, samples = given.get("INPUT.FRAMES", 9), given.get("INPUT.SAMPLES", 3)
        dotted["model.frames"] = samples + 1 if samples > 0 else frames
        dotted["data.neighbours"] = frames - 1 if samples > 0 else None
    if not given.get("TRAIN.RENORM", True):
        dotted["recipe.renorm_steps"] = None
    if not given.get("TRAIN.CLIP_GRADS", True):
        dotted["optimizer.clip_value"] = None
    for index, (stage, rate_share) in enumerate([("stages.stage1", 0.1), ("stages.stage2", 1.0)]):
        if "TRAIN.ITERS" in given:
            dotted[f"{stage}.train.steps"] = given["TRAIN.ITERS"][index]
        if "TRAIN.BATCH" in given:
            dotted[f"{stage}.train.batch_per_tower"] = given["TRAIN.BATCH"][index]
        if "TRAIN.LR" in given:
            dotted[f"{stage}.optimizer.learning_rate"] = rate_share * given["TRAIN.LR"]
    return dotted


def convert_renormalisation(weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    """Convert batch renorm statistics of TensorFlow 1.12 or earlier to the layout of 1.15.

    The old layout has no `moving_stddev`, and keeps each running value as a sum and a weight.
    `weights` and the result are keyed by variable name. All other variables are kept as they are.
    """
    layers = [name.removesuffix("renorm_mean") for name in weights if name.endswith("/renorm_mean")]
    old = [layer for layer in layers if f"{layer}moving_stddev" not in weights]
    if not old:
        return weights
    converted = dict(weights)
    for layer in old:
        converted[f"{layer}moving_stddev"] = np.sqrt(
            converted[f"{layer}moving_variance"] + NORM_EPSILON
        )
        for running, moving in [("renorm_mean", "moving_mean"), ("renorm_stddev", "moving_stddev")]:
            weight = converted.pop(f"{layer}{running}_weight", np.float32(1))
            # A weight of zero belongs to a layer that was never trained, whose sums mean nothing.
            converted[layer + running] = (
                converted[layer + running] / weight if weight else converted[layer + moving]
            )
    return converted

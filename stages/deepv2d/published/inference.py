"""Iterated inference: from a depth guessed from one image, alternate motion and depth."""

from dataclasses import dataclass

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Arrays, Context, InputError, Model, Signature, Tensors, warn
from graphkit.stages.deepv2d.blocks import unfold
from graphkit.stages.deepv2d.data.clips import require_frame_count
from graphkit.stages.deepv2d.posed_depth import network_images
from graphkit.stages.deepv2d.published.motion import MotionNetwork, subsample
from graphkit.stages.deepv2d.published.options import ModelOptions
from graphkit.stages.deepv2d.published.stereo import StereoNetwork
from graphkit.stages.deepv2d.published.views import Views, pick

#: The number of pose solves that gave no step. Exports lack it.
FAILED = "failed_solves"
#: Memory grows with the pairs of frames compared: N - 1, or N(N - 1) in global mode.
_MAX_FRAMES = {"keyframe": 256, "global": 16}


@dataclass(frozen=True)
class Reconstruction:
    """The inference graphs for clips of one length.

    Inputs are `images` [N, H, W, 3] uint8 RGB and `intrinsics` [4]. Results are `depth` [H, W]
    of the keyframe ([N, H, W] in global mode), `poses` [N, 4, 4] from the keyframe's camera to
    each camera, both in metres, and `intrinsics`.
    """

    options: ModelOptions
    frames: int
    mode: str = "keyframe"
    #: The frames' (H, W), if it is not the model's.
    size: tuple[int, int] | None = None

    def run(self, model: Model, inputs: Arrays, iterations: int, clip: object = "a clip") -> Arrays:
        """Run `iterations` rounds of motion and depth on `inputs`, and return the results.

        `inputs` has `images` [N, H, W, 3] uint8 RGB and `intrinsics` (fx, fy, cx, cy). The results
        are `depth` [H, W] ([N, H, W] in global mode) and `poses` [N, 4, 4] from the keyframe's
        camera to each, both in metres, and `intrinsics` [4]. `clip` names the inputs in warnings.
        The loop is in Python, so more rounds take no more graph building.
        """
        is_calibrated = self.options.motion.calibrated
        name = f"{self.frames} frames of {self.size}, {self.mode}, calibrated {is_calibrated}"
        state = model.run(Signature(f"start: {name}", self._inputs(), self.start), inputs)
        specs = {key: (value.shape, value.dtype.name) for key, value in state.items()}
        failed = 0
        for _ in range(iterations):
            state |= model.run(Signature(f"round: {name}", specs, self.round), state)
            failed += int(state[FAILED])
        warn_of_failed_solves(failed, clip)
        return model.run(Signature(f"finish: {name}", specs, self.finish), state)

    def signature(self, iterations: int) -> Signature:
        """Return the computation of `run`, with its `iterations` unrolled into one graph."""

        def build(inputs: Tensors, context: Context) -> Tensors:
            state = self.start(inputs, context)
            for _ in range(iterations):
                state |= self.round(state, context)
            return self.finish(state, context)

        return Signature("video to depth", self._inputs(), build)

    def start(self, inputs: Tensors, context: Context) -> dict[str, tf.Tensor]:
        """Build the first state: both networks' features, intrinsics, and first poses and depth.

        `inputs` has `images` [N, H, W, 3] uint8 RGB and `intrinsics` [4]. The state has
        `motion_features` and `stereo_features` [1, N, h, w, C], `poses` [1, N, 4, 4], `intrinsics`
        [1, 4] and `depth` [1, 1, H, W] ([1, N, H, W] in global mode), in model units.
        """
        images = network_images(inputs["images"])
        motion, stereo = MotionNetwork(context, self.options), StereoNetwork(context, self.options)
        features = stereo.encode(images)
        logits = stereo.motionless_logits(pick(features, self._views().anchors))[-1]
        return {
            "motion_features": motion.encode(images),
            "stereo_features": features,
            "poses": motion.regress(images),
            "depth": unfold(stereo.depth(logits), 1),
            "intrinsics": inputs["intrinsics"][None],
        }

    def round(self, state: Tensors, context: Context) -> dict[str, tf.Tensor]:
        """Build one motion update and one depth update, and return the state's changed entries.

        `state` is keyed as `start` returns it. The result has new `poses`, `depth` and `intrinsics`
        of the same shapes, and under `FAILED` the number of failed solves.
        """
        views, stereo = self._views(), StereoNetwork(context, self.options)
        last = MotionNetwork(context, self.options).refine(
            state["motion_features"],
            subsample(state["depth"]),
            state["poses"],
            state["intrinsics"],
            views,
            hold_keyframe=False,
        )[-1]
        logits = stereo.logits(state["stereo_features"], last.relative, last.intrinsics, views)[-1]
        return {
            "poses": last.poses,
            "depth": unfold(stereo.depth(logits), 1),
            "intrinsics": tf.identity(last.intrinsics),
            FAILED: last.failed,
        }

    def finish(self, state: Tensors, context: Context) -> dict[str, tf.Tensor]:
        """Convert the last state to the results `depth`, `poses` and `intrinsics`.

        They are [H, W] ([N, H, W] in global mode), [N, 4, 4] and [4]. Lengths are in metres, and
        the poses lead from the keyframe's camera to each camera.
        """
        depth = state["depth"][0] if self.mode == "global" else state["depth"][0, 0]
        return {
            "depth": depth * self.options.unit,
            "poses": _from_keyframe(state["poses"], self.options.unit),
            "intrinsics": state["intrinsics"][0],
        }

    def _views(self) -> Views:
        return (Views.all_pairs if self.mode == "global" else Views.keyframe)(self.frames)

    def _inputs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        return _clip_inputs(self.frames, self.size or self.options.size)


def motion_signature(
    options: ModelOptions, frames: int, counted: bool = True, size: tuple[int, int] | None = None
) -> Signature:
    """Return the graph of one pass of the motion network, on clips of `frames` frames.

    Its inputs are `images` [N, H, W, 3] uint8 RGB with the keyframe first, `intrinsics` [4] as fx,
    fy, cx, cy, and the keyframe's `depth` [H, W] in metres, without holes. Its results are `poses`
    [N, 4, 4] from the keyframe in metres, and `intrinsics` [4]. With `counted`, the result `FAILED`
    is the number of Gauss-Newton solves that gave no step. `size` overrides the model's (H, W).
    """

    def build(inputs: Tensors, context: Context) -> Tensors:
        images, network = network_images(inputs["images"]), MotionNetwork(context, options)
        last = network.refine(
            network.encode(images),
            subsample(inputs["depth"])[None, None] / options.unit,
            network.regress(images),
            inputs["intrinsics"][None],
            Views.keyframe(frames),
        )[-1]
        poses, failed = _from_keyframe(last.poses, options.unit), {FAILED: last.failed}
        return {"poses": poses, "intrinsics": last.intrinsics[0], **(failed if counted else {})}

    size = size or options.size
    inputs = {**_clip_inputs(frames, size), "depth": (size, "float32")}
    name = f"motion: {frames} frames of {size}, calibrated {options.motion.calibrated}, {counted=}"
    return Signature(name, inputs, build)


def check_count(clip: object, count: int, options: ModelOptions, mode: str) -> None:
    """Raise `InputError`, naming `clip`, if the model cannot take `count` frames in this `mode`.

    `mode` is "keyframe" or "global". `clip` is a name or path, which is only printed.
    """
    if (options.motion.stack_frames or options.stereo.mode == "concat") and count != options.frames:
        raise InputError(
            f"{clip}: found {count} frames, but this model joins exactly {options.frames} on "
            f"the channel axis. Give the keyframe and {options.frames - 1} others, or for a whole "
            "video add --sequence."
        )
    require_frame_count(clip, count, _MAX_FRAMES[mode], mode)


def warn_of_failed_solves(failed: int, clip: object) -> None:
    """Warn that `failed` pose solves on the named `clip` gave no step, unless there were none."""
    if failed:
        warn(
            f"The pose solver failed {failed} times on {clip} and took no step there, so the poses "
            "and the depth may be wrong. Check its intrinsics, and that the weights are sound."
        )


def _clip_inputs(frames: int, size: tuple[int, int]) -> dict[str, tuple[tuple[int, ...], str]]:
    return {"images": ((frames, *size, 3), "uint8"), "intrinsics": ((4,), "float32")}


def _from_keyframe(poses: tf.Tensor, unit: float) -> tf.Tensor:
    """Convert world-to-camera `poses` [1, N, 4, 4] to [N, 4, 4] from the keyframe, in metres.

    `unit` is the metres in one of the model's units.
    """
    scale = np.ones((4, 4), np.float32)
    scale[:3, 3] = unit
    return Views(((0, *range(poses.shape[1])),)).relative(poses)[0] * scale

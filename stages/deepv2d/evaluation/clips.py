"""Scoring a model on clips, against baselines that ignore the images."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphkit import Arrays, Breakdown, Evaluation, RunError, progress
from graphkit.data import spread
from graphkit.formats.captions import enlarged, with_colour_bar
from graphkit.stages.deepv2d.data.clips import Clip, Clips, near_depth
from graphkit.stages.deepv2d.data.reprojection import differences
from graphkit.stages.deepv2d.evaluation.depth_pictures import depth_row
from graphkit.stages.deepv2d.evaluation.metrics import PROTOCOLS, UNITS, DepthScore, pose_errors
from graphkit.stages.deepv2d.options import DeepV2DConfig

_PICTURES = 4

#: Takes a clip and its name. Returns `poses` [N, 4, 4] from the keyframe and perhaps `depth`, in
#: metres.
Estimator = Callable[[Clip, str], Arrays]


def clip_inputs(clip: Clip, unit: float) -> Arrays:
    """Return a clip as inference inputs, with lengths in metres. `unit` is `model.unit`.

    The keys are `images` [N, H, W, 3] in uint8 RGB and, in float32, `intrinsics` (fx, fy, cx, cy),
    the keyframe's `depth` [H, W] with its holes filled, `poses` [N, 4, 4] from the keyframe's
    camera to each, and `near` [1], the keyframe's `near_depth`.
    """
    poses = clip.relative_poses()
    poses[:, :3, 3] *= unit
    given = {"intrinsics": clip.intrinsics, "depth": clip.filled * unit, "poses": poses}
    given["near"] = np.array([near_depth(clip.depth) * unit])
    return {"images": clip.rgb(), **{name: value.astype("f") for name, value in given.items()}}


def score_motion(
    config: DeepV2DConfig, data: Clips, indices: Sequence[int], estimate: Estimator
) -> Evaluation:
    """Score the `poses` that `estimate` finds for the clips at `indices`.

    `estimate` takes a clip and its name. It returns a dict with `poses` [N, 4, 4], from the
    keyframe's camera to each, in metres.
    """
    options = config.model
    poses, pictures = _PoseScore(options.unit), []
    clips = Breakdown("clip", "translation_m")
    for number, index in enumerate(indices):
        clip = data.clip(index)
        result = estimate(clip, data.name(index))
        own = poses.add(clip, result["poses"], data.name(index))
        draw = partial(_alignment_row, clip, result["poses"], options.unit)
        clips.add(data.name(index), own, draw)
        if number in spread(len(indices), _PICTURES):
            pictures.append(draw())
    protocol = (
        f"{len(indices)} clips, one pass of the motion network given the true depth. "
        "The baseline predicts no motion."
    )
    return Evaluation(poses.result(), poses.baseline(), protocol, pictures, clips, units=UNITS)


def score_depth(
    config: DeepV2DConfig, data: Clips, indices: Sequence[int], estimate: Estimator, method: str
) -> Evaluation:
    """Score the `depth` and `poses` that `estimate` finds for the clips at `indices`.

    `method` says in the protocol how they were found, such as "5 rounds". `estimate` takes a clip
    and its name. It returns a dict, in metres, with `poses` [N, 4, 4] from the keyframe's camera to
    each, and `depth` [H, W] or [N, H, W] at the clip's size, of which the first map is scored.
    """
    options, name = config.model, config.inference.protocol or data.protocol
    depths, constant, poses = DepthScore(name), DepthScore(name), _PoseScore(options.unit)
    pictures, clips = [], Breakdown("clip", "abs_rel_scaled")
    for number, index in enumerate(progress(indices, "Scoring clips")):
        clip, truth = data.clip(index), data.truth(index)
        result = estimate(clip, data.name(index))
        depth = result["depth"].reshape(-1, *clip.depth.shape)[0]
        own = {**poses.add(clip, result["poses"], data.name(index)), **depths.add(truth, depth)}
        constant.add(truth, None)
        draw = partial(depth_row, clip.rgb()[0], clip.depth * options.unit, depth)
        clips.add(data.name(index), own, draw)
        if number in spread(len(indices), _PICTURES):
            pictures.append(draw())
    protocol = (
        f"{len(indices)} clips, {method} from the images and intrinsics "
        f"alone. {PROTOCOLS[name]} '_scaled' figures first fit one scale to each prediction. "
        "The baseline predicts each keyframe's true median depth, and no motion."
    )
    metrics, baseline = depths.result() | poses.result(), constant.result() | poses.baseline()
    return Evaluation(metrics, baseline, protocol, pictures, clips, units=UNITS)


def _alignment_row(clip: Clip, found: np.ndarray, unit: float) -> Arrays:
    """Return captioned images that compare the alignment by true and `found` poses (in metres).

    `found` [N, 4, 4] lead from the keyframe's camera to each. `unit` is the model's unit in metres.
    The images are keyed by caption.
    """
    found = found.copy()
    found[:, :3, 3] /= unit
    return {
        "keyframe": enlarged(clip.rgb()[0]),
        "difference, not aligned": _difference(clip, np.broadcast_to(np.eye(4), found.shape)),
        "aligned by the true pose": _difference(clip, clip.relative_poses()),
        "aligned by the estimate": _difference(clip, found),
    }


def _difference(clip: Clip, motions: np.ndarray) -> np.ndarray:
    return with_colour_bar(differences(clip, motions)[0], 0, 64, "grey levels", "magma")


class _PoseScore:
    """Accumulates errors of the motion from each keyframe to the other frames of its clip."""

    def __init__(self, unit: float) -> None:
        self._unit = unit
        self._truth = self._found = np.zeros((0, 4, 4))

    def add(self, clip: Clip, found: np.ndarray, name: str) -> dict[str, float | None]:
        """Add poses `found` [N, 4, 4], from the keyframe in metres. Return the clip's errors.

        They are `rotation_deg`, `translation_m`, `translation_m_scaled` and `translation_deg`, or
        None where no motion could be scored. Poses that are not finite raise `RunError`, which
        calls the clip `name`.
        """
        if not np.isfinite(found).all():
            raise RunError(f"The poses found for {name} are not finite. The weights have diverged.")
        truth = clip.relative_poses()
        truth[:, :3, 3] *= self._unit
        known = np.flatnonzero(np.isfinite(truth).all((1, 2)))[1:]
        self._truth = np.concatenate([self._truth, truth[known]])
        self._found = np.concatenate([self._found, found[known]])
        return pose_errors(truth[known], found[known])

    def result(self) -> dict[str, float | None]:
        return pose_errors(self._truth, self._found)

    def baseline(self) -> dict[str, float | None]:
        """Return the errors of predicting no motion.

        The keys are `rotation_deg`, `translation_m`, `translation_m_scaled` and `translation_deg`.
        A value is None where no motion could be scored.
        """
        return pose_errors(self._truth, np.tile(np.eye(4), (len(self._truth), 1, 1)))

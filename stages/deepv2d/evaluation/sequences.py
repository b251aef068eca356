"""`graphkit evaluate --sequence`: whole recordings, beside a straight line and constant depth."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphkit import Arrays, Breakdown, Evaluation, InputError, Model, progress, warn
from graphkit.data import spread
from graphkit.geometry import fit_similarity
from graphkit.stages.deepv2d.data.clips import Clips, fill_holes
from graphkit.stages.deepv2d.data.readers.recordings import Stretch, VideoClips
from graphkit.stages.deepv2d.evaluation.depth_pictures import depth_row
from graphkit.stages.deepv2d.evaluation.metrics import PROTOCOLS, DepthScore
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.synthetic.boxes import SyntheticClips
from graphkit.stages.deepv2d.synthetic.cluttered import ClutteredClips
from graphkit.stages.deepv2d.synthetic.walks import Walk
from graphkit.stages.deepv2d.video.depth_maps import DepthMaps
from graphkit.stages.deepv2d.video.filmed import Filmed
from graphkit.stages.deepv2d.video.states import findings, frame_states
from graphkit.stages.deepv2d.video.tracking.features import tracking_size, working_size
from graphkit.stages.deepv2d.video.tracking.trajectory import estimate_course

_WALKS, _WALK_FRAMES, _WALK_STRIDE = 4, 40, 3
_PICTURES = 4


class _Recording(NamedTuple):
    """F frames at a working size, with what was measured."""

    name: str
    images: Iterator[np.ndarray]
    intrinsics: np.ndarray
    cameras: Sequence[np.ndarray | None]  # camera to world, in metres
    depths: Mapping[int, Callable[[], np.ndarray]]  # of the frames that have any


def evaluate_sequences(
    config: DeepV2DConfig, model: Model, data: Clips, most: int | None
) -> Evaluation:
    """`most` limits the frames of each recording whose depth is scored. All are tracked."""
    protocol = config.inference.protocol or data.protocol
    depths, constant = DepthScore(protocol), DepthScore(protocol)
    misses, line_misses, lost, covered = [], [], [], []
    pictures: list[Arrays] = []
    frames = Breakdown("frame", "abs_rel_scaled")
    for recording in _recordings(config, data):
        filmed = Filmed(recording.images, len(recording.cameras))
        course = estimate_course(filmed.tracks, recording.intrinsics, config.model.unit)
        maps = DepthMaps(config, model, filmed, course, recording.intrinsics, is_metric=False)
        posed = [frame for frame, camera in enumerate(recording.cameras) if camera is not None]
        if len(posed) < 3:
            raise InputError(f"{recording.name} has {len(posed)} true poses. A path needs 3.")
        truth = np.array([camera[:3, 3] for camera in recording.cameras if camera is not None])
        scale, miss = path_misses(np.linalg.inv(course.poses[posed])[:, :3, 3], truth)
        misses += list(miss)
        line_misses += list(path_misses(np.outer(posed, [1.0, 0, 0]), truth)[1])
        lost += list(course.lost)
        measured = list(recording.depths)
        for place in progress(spread(len(measured), most), "Scoring depth"):
            depth, true = maps[measured[place]].values * scale, recording.depths[measured[place]]()
            covered.append(np.mean(depth > 0))
            frame = measured[place]
            draw = partial(depth_row, filmed.image(frame), true, depth)
            own = depths.add(true, fill_holes(depth) if depth.any() else None)
            frames.add(f"{recording.name}, frame {frame}", own, draw)
            constant.add(true, None)
            if len(pictures) < _PICTURES and len(covered) % 10 == 1 and true.any():
                pictures.append(draw())
        states = frame_states(filmed.tracks, course, list(maps.neighbours), [""] * len(course.lost))
        for finding in findings(recording.name, states, course):
            warn(finding)
    shares = {"lost_share": float(np.mean(lost)), "depth_share": float(np.mean(covered or [0]))}
    return Evaluation(
        {"ate": _rms(misses), **shares, **depths.result()},
        {"ate": _rms(line_misses), **constant.result()},
        f"Whole sequences, {len(lost)} frames, from the images and intrinsics alone. 'ate' is in "
        "metres after a similarity fit, whose scale the depths share; the baseline moves evenly "
        f"along the best straight line. {PROTOCOLS[protocol]} '_scaled' figures fit one scale to "
        "each frame. The baseline, and any frame without depth, has the true median depth.",
        pictures,
        frames,
    )


def path_misses(found: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """The scale of the best similarity from positions [F, 3] to others, and the distances left."""
    scale, motion = fit_similarity(found, truth)
    return scale, np.linalg.norm(scale * found @ motion[:3, :3].T + motion[:3, 3] - truth, axis=1)


def _rms(values: Sequence[float]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _recordings(config: DeepV2DConfig, data: Clips) -> Iterator[_Recording]:
    if isinstance(data, VideoClips):
        return (_recorded(stretch, config.data.depth_divisor) for stretch in data.stretches)
    if isinstance(data, SyntheticClips | ClutteredClips):
        data.description = f"synthetic, walks through {_WALKS} cluttered rooms"
        return (_walked(Walk(number, working_size(config.model.size))) for number in range(_WALKS))
    raise InputError(
        f"--sequence needs whole recordings, but the data is {data.description}. Leave it out."
    )


def _recorded(stretch: Stretch, divisor: float | None) -> _Recording:
    video, span = stretch.video, stretch.span
    size = tracking_size(video.view_size, video.folder)
    return _Recording(
        str(video.folder),
        (video.image(frame, size) for frame in span),
        video.intrinsics(size),
        [video.pose(frame) for frame in span],
        {frame - span.start: partial(video.depth, frame, divisor) for frame in stretch.keyframes},
    )


def _walked(walk: Walk) -> _Recording:
    cameras = [walk.pose(_WALK_STRIDE * frame) for frame in range(_WALK_FRAMES)]
    depths = {frame: partial(walk.depth, camera) for frame, camera in enumerate(cameras)}
    return _Recording(
        "a synthetic walk", map(walk.image, cameras), walk.intrinsics, cameras, depths
    )

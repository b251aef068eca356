"""`graphkit evaluate --sequence`: scoring trajectories and depth on whole recordings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphkit import Arrays, Breakdown, Evaluation, InputError, Model, progress, warn
from graphkit.data import representative
from graphkit.geometry import fit_similarity
from graphkit.stages.deepv2d.data.clips import Clips, fill_holes
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.data.readers.recordings import Stretch, VideoClips
from graphkit.stages.deepv2d.evaluation.depth_pictures import depth_row
from graphkit.stages.deepv2d.evaluation.metrics import PROTOCOLS, UNITS, DepthScore
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.synthetic.boxes import SyntheticClips
from graphkit.stages.deepv2d.synthetic.cluttered import ClutteredClips
from graphkit.stages.deepv2d.synthetic.walks import Walk
from graphkit.stages.deepv2d.video.depth_maps import DepthMaps
from graphkit.stages.deepv2d.video.solving import solve_frames
from graphkit.stages.deepv2d.video.states import frame_states, tracking_warnings
from graphkit.stages.deepv2d.video.tracking.features import tracking_size, working_size

_WALKS, _WALK_FRAMES, _WALK_STRIDE = 4, 40, 3
_PICTURES = 4
_UNITS = {"ate": "m", "lost_share": "fraction of frames", "depth_share": "fraction of pixels"}


class _Recording(NamedTuple):
    """F frames at the tracker's working size, with their ground truth."""

    name: str
    images: Iterator[np.ndarray]
    intrinsics: np.ndarray
    cameras: Sequence[np.ndarray | None]  # camera to world, in metres
    depths: Mapping[int, Callable[[], np.ndarray]]  # of the frames that have any


def evaluate_sequences(
    config: DeepV2DConfig, model: Model, data: Clips, most: int | None
) -> Evaluation:
    """Track each recording in `data`, and score its trajectory and its depth maps.

    Depth is scored on at most `most` frames of each recording (None: all). The baselines are a
    straight path and a constant depth.
    """
    protocol = config.inference.protocol or data.protocol
    depths, constant = DepthScore(protocol), DepthScore(protocol)
    errors, line_errors, lost, covered = [], [], [], []
    pictures: list[Arrays] = []
    frames = Breakdown("frame", "abs_rel_scaled")
    for recording in _recordings(config, data):
        count, lens = len(recording.cameras), Lens(recording.intrinsics)
        solved = solve_frames(recording.images, count, lens, config.model.unit, recording.name)
        video, trajectory, maps = solved.video, solved.trajectory, DepthMaps(config, model, solved)
        posed = [frame for frame, camera in enumerate(recording.cameras) if camera is not None]
        if len(posed) < 3:
            raise InputError(f"{recording.name} has {len(posed)} true poses. A path needs 3.")
        truth = np.array([camera[:3, 3] for camera in recording.cameras if camera is not None])
        scale, distances = position_errors(np.linalg.inv(trajectory.poses[posed])[:, :3, 3], truth)
        errors += list(distances)
        line_errors += list(position_errors(np.outer(posed, [1.0, 0, 0]), truth)[1])
        lost += list(trajectory.lost)
        measured = list(recording.depths)
        for place in progress(representative(len(measured), most), "Scoring depth"):
            depth, true = maps[measured[place]].values * scale, recording.depths[measured[place]]()
            covered.append(np.mean(depth > 0))
            frame = measured[place]
            draw = partial(depth_row, video.image(frame), true, depth)
            own = depths.add(true, fill_holes(depth) if depth.any() else None)
            frames.add(f"{recording.name}, frame {frame}", own, draw)
            constant.add(true, None)
            if len(pictures) < _PICTURES and len(covered) % 10 == 1 and true.any():
                pictures.append(draw())
        states = frame_states(
            video.tracks, trajectory, list(maps.neighbours), [""] * len(trajectory.lost)
        )
        for finding in tracking_warnings(recording.name, states, trajectory):
            warn(finding)
    shares = {"lost_share": float(np.mean(lost)), "depth_share": float(np.mean(covered or [0]))}
    return Evaluation(
        {"ate": _rms(errors), **shares, **depths.result()},
        {"ate": _rms(line_errors), **constant.result()},
        f"Whole sequences, {len(lost)} frames, from the images and intrinsics alone. 'ate' is in "
        "metres after a similarity fit, whose scale the depths share; the baseline moves evenly "
        f"along the best straight line. {PROTOCOLS[protocol]} '_scaled' figures fit one scale to "
        "each frame. The baseline, and any frame without depth, has the true median depth.",
        pictures,
        frames,
        units=_UNITS | UNITS,
    )


def position_errors(found: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """Align positions `found` [F, 3] to `truth` by a similarity transform.

    Returns the transform's scale, and the remaining distances [F].
    """
    scale, motion = fit_similarity(found, truth)
    return scale, np.linalg.norm(scale * found @ motion[:3, :3].T + motion[:3, 3] - truth, axis=1)


def _rms(values: Sequence[float]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _recordings(config: DeepV2DConfig, data: Clips) -> Iterator[_Recording]:
    """Return the recordings in `data`, or walks through cluttered scenes if it is synthetic."""
    if isinstance(data, VideoClips):
        return (_recorded(stretch, config.data.depth_divisor) for stretch in data.stretches)
    if isinstance(data, SyntheticClips | ClutteredClips):
        data.description = f"synthetic, walks through {_WALKS} cluttered scenes"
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

"""`graphkit evaluate --sequence`: scoring trajectories and depth on whole recordings."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from graphkit import Arrays, Breakdown, Evaluation, InputError, Model, progress, warn
from graphkit.data import representative
from graphkit.stages.deepv2d.data.clips import Clips
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.data.readers.given_lens import check_distortion
from graphkit.stages.deepv2d.data.readers.partial_recordings import WholeRecordings
from graphkit.stages.deepv2d.data.readers.recordings import Stretch, VideoClips
from graphkit.stages.deepv2d.evaluation.depth_pictures import depth_row
from graphkit.stages.deepv2d.evaluation.metrics import PROTOCOLS, UNITS
from graphkit.stages.deepv2d.evaluation.paths import PathScore
from graphkit.stages.deepv2d.evaluation.video_depth import WHERE_GIVEN, VideoDepthScore
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.synthetic.boxes import SyntheticClips
from graphkit.stages.deepv2d.synthetic.cluttered import ClutteredClips
from graphkit.stages.deepv2d.synthetic.walks import Walk
from graphkit.stages.deepv2d.video.depth.maps import DepthMaps
from graphkit.stages.deepv2d.video.solving import SolvedVideo, solve_frames
from graphkit.stages.deepv2d.video.states import frame_states, tracking_warnings
from graphkit.stages.deepv2d.video.tracking.features import tracking_size, working_size

_WALKS, _WALK_FRAMES, _WALK_STRIDE = 4, 40, 3
_PICTURES = 4
_UNITS = {
    **dict.fromkeys(["orientation_error", "orientation_error_max", "direction_error"], "degrees"),
    "shots": "per recording",
    "lost_share": "fraction of frames",
    "depth_share": "fraction of pixels",
    WHERE_GIVEN: UNITS["abs_rel"],
}


class _Recording(NamedTuple):
    """F frames at the tracker's working size, with their ground truth."""

    name: str
    images: Iterator[np.ndarray]
    lens: Lens
    cameras: np.ndarray  # [F, 4, 4] camera to world, NaN where unknown
    depths: Mapping[int, Callable[[], np.ndarray]]  # of the frames that have any
    is_metric: bool = True  # whether `cameras` are in metres


class _Scores:
    """The running scores of several recordings."""

    def __init__(self, protocol: str) -> None:
        self._protocol, self._path = protocol, PathScore()
        self._depth = VideoDepthScore(protocol)
        self._constant = VideoDepthScore(protocol, is_baseline=True)
        self._lost: list[bool] = []
        self._shots: list[int] = []
        self._covered: list[float] = []
        self._pictures: list[Arrays] = []
        self._frames = Breakdown("frame", "abs_rel_scaled")
        self._is_metric = True

    def add_path(self, recording: _Recording, solved: SolvedVideo) -> float | None:
        """Score the path. Return the factor from its lengths to metres, or None if unknown."""
        trajectory = solved.trajectory
        self._lost += list(trajectory.lost)
        self._shots.append(len(np.unique(trajectory.shot[~trajectory.lost])))
        if np.isnan(recording.cameras).all():
            return None
        self._is_metric &= recording.is_metric
        found = np.linalg.inv(trajectory.poses)
        scale = self._path.add(found, recording.cameras, trajectory.lost, trajectory.shot)
        return scale if recording.is_metric else None

    def add_depth(
        self,
        recording: _Recording,
        frame: int,
        image: np.ndarray,
        depth: np.ndarray,
        scale: float | None,
    ) -> None:
        """Score a `frame`'s `depth` [H, W], which `scale` takes to metres if it is known."""
        in_metres = scale is not None
        depth = depth if scale is None else depth * scale
        self._covered.append(float(np.mean(depth > 0)))
        if frame not in recording.depths:
            return
        true = recording.depths[frame]()
        draw = partial(depth_row, image, true, depth)
        own = self._depth.add(true, depth, in_metres)
        self._frames.add(f"{recording.name}, frame {frame}", own, draw)
        self._constant.add(true, depth, in_metres)
        if len(self._pictures) < _PICTURES and len(self._covered) % 10 == 1 and true.any():
            self._pictures.append(draw())

    def evaluation(self) -> Evaluation:
        counts = {
            "shots": float(np.mean(self._shots)),
            "lost_share": float(np.mean(self._lost)),
            "depth_share": float(np.mean(self._covered)),
        }
        length = "metres" if self._is_metric else "the true poses' own unit"
        return Evaluation(
            {**self._path.result(), **counts, **self._depth.result()},
            {**self._path.baseline(), **self._constant.result()},
            f"Whole sequences, {len(self._lost)} frames, from the images and intrinsics alone. "
            f"'ate' is in {length} after a similarity fit, whose scale the depths share. Angles "
            "compare the frames of each shot that are not lost, after one rotation for the shot. "
            "The baseline moves evenly along the best straight line, and never turns. "
            f"{PROTOCOLS[self._protocol]} '_scaled' figures fit one scale to each frame, and are "
            "the only ones without true poses in metres. The baseline, and any frame without "
            "depth, has the true median depth. '_where_given' leaves out pixels without depth.",
            self._pictures,
            self._frames if self._frames.table().rows else len(self._lost),
            units={"ate": "m" if self._is_metric else length} | _UNITS | UNITS,
        )


def evaluate_sequences(
    config: DeepV2DConfig, model: Model, data: Clips, most: int | None
) -> Evaluation:
    """Track each recording in `data`, and score its trajectory and its depth maps.

    Depth is scored on at most `most` frames of each recording (None: all). The baselines are a
    straight path without turns and a constant depth. What lacks a truth has the score None.
    """
    scores = _Scores(config.inference.protocol or data.protocol)
    for recording in _recordings(config, data):
        count, unit = len(recording.cameras), config.model.unit
        solved = solve_frames(recording.images, count, recording.lens, unit)
        video, trajectory, maps = solved.video, solved.trajectory, DepthMaps(config, model, solved)
        scale = scores.add_path(recording, solved)
        measured = list(recording.depths) or list(range(count))
        for place in progress(representative(len(measured), most), "Scoring depth"):
            frame = measured[place]
            scores.add_depth(recording, frame, video.image(frame), maps[frame].values, scale)
        states = frame_states(
            video.tracks, trajectory, list(maps.neighbours), [""] * len(trajectory.lost)
        )
        for finding in tracking_warnings(recording.name, states, trajectory):
            warn(finding)
    return scores.evaluation()


def _recordings(config: DeepV2DConfig, data: Clips) -> Iterator[_Recording]:
    """Return the recordings in `data`, or walks through cluttered scenes if it is synthetic."""
    if isinstance(data, VideoClips | WholeRecordings):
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
    lens = video.lens(size)
    check_distortion(video.folder, lens, size)
    poses = [video.pose(frame) for frame in span]
    posed = sum(pose is not None for pose in poses)
    if posed < 3 and (posed or not stretch.keyframes):
        raise InputError(f"{video.folder} has {posed} true poses. A path needs 3.")
    return _Recording(
        str(video.folder),
        (video.image(frame, size) for frame in span),
        lens,
        np.array([np.full((4, 4), np.nan) if pose is None else pose for pose in poses]),
        {frame - span.start: partial(video.depth, frame, divisor) for frame in stretch.keyframes},
        video.is_metric,
    )


def _walked(walk: Walk) -> _Recording:
    cameras = [walk.pose(_WALK_STRIDE * frame) for frame in range(_WALK_FRAMES)]
    depths = {frame: partial(walk.depth, camera) for frame, camera in enumerate(cameras)}
    return _Recording(
        "a synthetic walk",
        map(walk.image, cameras),
        Lens(walk.intrinsics),
        np.array(cameras),
        depths,
    )

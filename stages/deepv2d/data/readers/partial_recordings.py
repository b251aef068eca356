"""Recordings that can be scored as whole videos, but not cut into clips."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphkit import InputError
from graphkit.errors import counted
from graphkit.formats.outputs import is_output
from graphkit.stages.deepv2d.data.clips import Clip, Clips
from graphkit.stages.deepv2d.data.readers.camera_formats import find_camera_file
from graphkit.stages.deepv2d.data.readers.given_lens import read_lens_for
from graphkit.stages.deepv2d.data.readers.given_poses import read_given_poses
from graphkit.stages.deepv2d.data.readers.recordings import Stretch
from graphkit.stages.deepv2d.data.readers.rgbd import PlainVideo, find_intrinsics
from graphkit.stages.deepv2d.options import DeepV2DConfig


class PartialVideo(PlainVideo):
    """A plain folder that lacks either depth/ or poses.txt.

    Another tool's camera file in the folder stands in for poses.txt and intrinsics.txt.
    """

    @staticmethod
    def recognises(folder: Path) -> bool:
        is_whole = (folder / "depth").is_dir() and (folder / "poses.txt").exists()
        return PlainVideo.recognises(folder) and not is_whole

    def __init__(self, folder: Path) -> None:
        has_depth, has_poses = (folder / "depth").is_dir(), (folder / "poses.txt").exists()
        camera_file = None if has_poses else find_camera_file(folder)
        lacking = folder / ("poses.txt" if has_depth else "depth")
        if not (has_depth or has_poses or camera_file):
            raise InputError(
                f"{lacking} does not exist, and nor does poses.txt. Restore them. Without any "
                "truth, the frames serve only `graphkit predict`."
            )
        self._given = read_given_poses(camera_file) if camera_file else None
        super().__init__(folder)
        truth = [*filter(None, self.depths)][:1] + ([self._given.path] if self._given else [])
        if estimates := [file for file in truth if is_output(file)]:
            raise InputError(
                f"{estimates[0]} was written by graphkit predict, so it is an estimate. Give a "
                "recording with true depth or poses."
            )
        self.is_metric = not self._given or self._given.is_metric
        self.clip_refusal = InputError(
            f"{lacking} does not exist, and clips need both depth and poses. Restore it, or score "
            "the recording as a whole with `graphkit evaluate --sequence`."
        )

    def _read_own_intrinsics(self) -> np.ndarray:
        lens_file = self._given.lens_file if self._given else None
        if not lens_file or find_intrinsics(self.folder, self.folder.resolve().parent):
            return super()._read_own_intrinsics()
        return self._keep_lens(read_lens_for(lens_file, self.stored_size), lens_file)

    def _read_poses(self) -> np.ndarray:
        if self._given:
            return self._given.cameras([file.stem for file in self.images], range(len(self.images)))
        if (self.folder / "poses.txt").exists():
            return super()._read_poses()
        return np.full((len(self.images), 4, 4), np.nan)


class WholeRecordings(Clips):
    """Recordings of which some have a `clip_refusal`, which is raised if a clip is asked for."""

    def __init__(self, config: DeepV2DConfig, stretches: Sequence[Stretch]) -> None:
        super().__init__(config, training=False)
        self.stretches = stretches
        videos = list(dict.fromkeys(stretch.video for stretch in stretches))
        self._refusal = next(filter(None, (video.clip_refusal for video in videos)))
        self.protocol = videos[0].protocol
        layouts = " and ".join(dict.fromkeys(video.layout for video in videos))
        self.description = f"{layouts}, {len(self)} frames from {counted(len(videos), 'sequence')}"

    def __len__(self) -> int:
        return sum(len(stretch.span) for stretch in self.stretches)

    def with_config(self, config: DeepV2DConfig) -> Clips:
        return WholeRecordings(config, self.stretches)

    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        raise self._refusal

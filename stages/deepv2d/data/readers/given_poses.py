"""The poses that `--poses` gives, in any format, and pairing them with the frames."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphkit import InputError, warn
from graphkit.errors import name_some
from graphkit.formats.files import natural_key
from graphkit.formats.outputs import is_output
from graphkit.formats.text import read_text
from graphkit.stages.deepv2d.data.readers.camera_files import NamedPoses, frame_name
from graphkit.stages.deepv2d.data.readers.camera_formats import open_camera_file
from graphkit.stages.deepv2d.data.readers.colmap import ColmapModel
from graphkit.stages.deepv2d.data.readers.footage import are_numbered
from graphkit.stages.deepv2d.data.readers.phone_capture import PhoneCapture
from graphkit.stages.deepv2d.data.readers.trajectories import poses_at, read_camera_poses
from graphkit.stages.deepv2d.data.readers.transforms import Transforms

_LAST_NUMBER = re.compile(r"([0-9]{1,9})\D*$")
#: Pictures whose numbers end before this share of a movie were probably taken at a lower rate.
_NEARLY_ALL = 0.9


class GivenPoses(ABC):
    """A user's poses, read but not yet paired with frames."""

    #: The file that holds the poses, and all files that were read for them or for `lens_file`.
    path: Path
    files: Sequence[Path]
    #: Whether positions are in metres.
    is_metric: bool
    #: What to give to `Footage.lens` for the calibration that comes with the poses, if any does.
    lens_file: Path | None = None

    @abstractmethod
    def cameras(
        self, names: Sequence[str], times: Sequence[float] | np.ndarray, may_have_more: bool = False
    ) -> np.ndarray:
        """Return the poses [F, 4, 4] of the frames with these `names` and `times` (see `Frame`).

        They are camera to world, with x right, y down and z forward, and NaN for a frame that has
        none. Set `may_have_more` for a video that is cut off.
        """


def read_given_poses(path: Path) -> GivenPoses:
    """Read a file with a pose on each line, a COLMAP model, a transforms.json or a capture."""
    match open_camera_file(path):
        case ColmapModel() as model:
            return _PicturePoses(
                model.images, model.poses(), model.cameras, model.images.parent / "../.."
            )
        case Transforms() as file:
            lens_file = file.path if file.has_lens else None
            return _PicturePoses(file.path, file.poses(), lens_file, file.path.parent)
        case PhoneCapture() as capture:
            return _CapturePoses(capture)
    return _LinePoses(path)


class _LinePoses(GivenPoses):
    """A pose on each line. It is in metres, unless graphkit estimated it without a scale."""

    def __init__(self, path: Path) -> None:
        self._file = read_camera_poses(path)
        self.path, self.files = path, [path]
        report = _own_report(path, path.parent)
        self.is_metric = report.get("scale") != "arbitrary"
        # graphkit's own trajectory also has poses for lost frames, and for unrelated shots.
        shots = np.array(
            [-1 if f["state"] == "lost" else f["shot"] for f in report.get("frames", [])]
        )
        if len(shots) == len(self._file.poses):
            if shots.max() < 0:
                raise InputError(f"All frames of {path} are lost. Give other poses, or none.")
            self._file.poses[shots != np.bincount(shots[shots >= 0]).argmax()] = np.nan

    def cameras(
        self, names: Sequence[str], times: Sequence[float] | np.ndarray, may_have_more: bool = False
    ) -> np.ndarray:
        return poses_at(self._file, np.asarray(times), may_have_more)


class _PicturePoses(GivenPoses):
    """Poses that name their pictures. If graphkit exported them, it wrote to `results`."""

    def __init__(
        self, path: Path, poses: NamedPoses, lens_file: Path | None, results: Path
    ) -> None:
        self.path, self.lens_file = path, lens_file
        self.files = list(dict.fromkeys([path, lens_file or path]))
        self.is_metric = _own_report(path, results).get("scale") == "metric"
        order = sorted(range(len(poses.pictures)), key=lambda i: natural_key(poses.pictures[i]))
        self._pictures = [poses.pictures[index] for index in order]
        self._cameras = poses.cameras[order]
        self._places: dict[str, int] = {}
        for place, picture in enumerate(self._pictures):
            if (earlier := self._places.setdefault(frame_name(picture), place)) != place:
                raise InputError(
                    f"{path} has poses for both {self._pictures[earlier]} and {picture}, which "
                    "are the same frame. Give the poses of one camera, once each."
                )

    def cameras(
        self, names: Sequence[str], times: Sequence[float] | np.ndarray, may_have_more: bool = False
    ) -> np.ndarray:
        # Pictures in a folder have their numbers for times. A movie's frames have no names of
        # their own, so only graphkit's export is sure to call them as graphkit does.
        is_movie = are_numbered(names) and not np.array_equal(times, range(len(names)))
        if is_movie and not is_output(self.path):
            places = self._by_number(len(names), may_have_more)
        else:
            places = self._by_name(names)
        if (count := np.count_nonzero(places >= 0)) < 2:
            raise InputError(
                f"{self.path} has poses for {count} of the {len(names)} frames. It lists "
                f"{name_some(self._pictures, 2)}, and the frames are {name_some(names, 2)}. Give "
                "the frames that the poses were made from, under the same names."
            )
        return np.where(places[:, None, None] >= 0, self._cameras[places], np.nan)

    def _by_name(self, names: Sequence[str]) -> np.ndarray:
        """Return the index [F] of each frame's pose, or -1. Renamed frames are taken in order."""
        places = np.array([self._places.get(name, -1) for name in names])
        if (places >= 0).any() or len(names) != len(self._pictures):
            return places
        warn(
            f"No frame is named in {self.path}, so its poses are paired in order: "
            f"{self._pictures[0]} with {names[0]}, and so on."
        )
        return np.arange(len(names))

    def _by_number(self, count: int, may_have_more: bool) -> np.ndarray:
        """Return the index [F] of the pose of each of a movie's `count` frames, or -1.

        Tools number the pictures that they extract from 0 or from 1, and may skip frames without
        skipping numbers. So the numbers count only if their range shows what they mean.
        """
        if count == len(self._pictures):
            return np.arange(count)
        matches = [_LAST_NUMBER.search(name) for name in self._places]
        places = {int(match[1]): place for place, match in enumerate(matches) if match}
        if len(places) == len(self._pictures):
            first, last = min(places), max(places)
            reaches_end = _NEARLY_ALL * (count - 1) <= last and (last < count or may_have_more)
            if first == 0 and reaches_end:
                return np.array([places.get(frame, -1) for frame in range(count)])
            if first > 0 and last == count and not may_have_more:
                return np.array([places.get(frame + 1, -1) for frame in range(count)])
        raise InputError(
            f"{self.path} has {len(self._pictures)} poses, from {self._pictures[0]} to "
            f"{self._pictures[-1]}, and their names do not tell which of the video's {count} "
            "frames they are. In place of the video, give the folder of pictures that the poses "
            "were made from."
        )


class _CapturePoses(_PicturePoses):
    """A phone's poses, which are named by their frame numbers."""

    def __init__(self, capture: PhoneCapture) -> None:
        super().__init__(capture.path, capture.poses(), capture.lens_file, capture.path.parent)
        self.is_metric = True

    def cameras(
        self, names: Sequence[str], times: Sequence[float] | np.ndarray, may_have_more: bool = False
    ) -> np.ndarray:
        # The app stamps its first frame with a time before the movie's start, so a decoder may
        # skip it.
        skipped = len(self._cameras) - len(names)
        if skipped in (0, 1) and are_numbered(self._pictures):
            return self._cameras[skipped:]
        return super().cameras(names, times, may_have_more)


def _own_report(file: Path, results: Path) -> dict[str, Any]:
    """Return `results`/frames.json if graphkit wrote both that and `file`, and otherwise {}."""
    report = results / "frames.json"
    if not (is_output(file) and report.is_file() and is_output(report)):
        return {}
    return json.loads(read_text(report))

"""The test sets of the DeepV2D paper, with the frames that its scripts chose."""

import copy
import functools
import pickle
import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from graphkit import InputError
from graphkit.formats.checksums import files_checksum
from graphkit.formats.files import list_files, list_folders
from graphkit.formats.images import read_rgb
from graphkit.formats.text import Line, read_lines
from graphkit.geometry import resize_intrinsics, resize_nearest
from graphkit.stages.deepv2d.data.clips import Clip, Clips, fill_holes
from graphkit.stages.deepv2d.data.readers.calibration import read_intrinsics, read_pose
from graphkit.stages.deepv2d.data.readers.footage import ImageSequence
from graphkit.stages.deepv2d.data.readers.kitti_raw import KittiVideo, sky_rows
from graphkit.stages.deepv2d.data.readers.pickled_arrays import load_arrays
from graphkit.stages.deepv2d.data.readers.recordings import read_depth
from graphkit.stages.deepv2d.options import DeepV2DConfig

_SCANNET_LINE = re.compile(r"(scene[0-9]+_[0-9]+)[/\\]\w+[/\\]frame-([0-9]{1,9})\.(color|depth)\.")
_SCANNET_SIZE = (480, 640)  # the depth camera's, whose intrinsics are used for colour too


class PublishedClips(Clips):
    """A published test set.

    `key` is the file whose name identifies the set, and `others` are the other --data paths.
    """

    file_name: str
    title: str

    def __init__(self, config: DeepV2DConfig, key: Path, others: Sequence[Path]) -> None:
        super().__init__(config, training=False)
        self._key, self._others = key, others
        self._root = next((path for path in others if path.is_dir()), key.parent)
        self._load()
        self.description = f"{self.title}, {len(self)} clips"

    @abstractmethod
    def _load(self) -> None:
        """Read the list of clips and their ground truth. The constructor calls this once."""

    def content_checksum(self) -> int:
        return files_checksum([self._key])

    def with_config(self, config: DeepV2DConfig) -> Self:
        clips = copy.copy(self)
        clips.config = config
        return clips

    @property
    def stored_size(self) -> tuple[int, int]:
        return _SCANNET_SIZE

    def _clip(
        self,
        images: Sequence[np.ndarray],
        intrinsics: np.ndarray,
        truth: np.ndarray,
        poses: Sequence[np.ndarray | None] = (),
    ) -> Clip:
        """Build a `Clip` from RGB `images` at the model's size and the depth `truth` in metres.

        `poses` are camera-to-world, for the first few frames. The other frames' poses become NaN.
        `intrinsics` are fx, fy, cx, cy at the model's size. `truth` is [H, W], of any size.
        """
        model, known = self.config.model, np.full((len(images), 4, 4), np.nan)
        known[0] = np.eye(4)
        if poses and all(pose is not None for pose in poses):
            known[: len(poses)] = np.linalg.inv(np.array(poses))
            known[:, :3, 3] /= model.unit
        depth = resize_nearest(truth, model.size) / model.unit
        return Clip(np.stack(images)[..., ::-1], known, depth, fill_holes(depth), intrinsics)


class NyuTest(PublishedClips):
    """NYU's test set: a folder for each clip, and one array of true depths in order of name."""

    file_name, title = "nyu_groundtruth.npy", "NYU's test set"
    protocol, rounds = "nyu", 8

    def _load(self) -> None:
        root = self._root / "nyu" if (self._root / "nyu").is_dir() else self._root
        # The ground truth is in plain string order, in which 10 comes before 2.
        self._folders = sorted(list_folders(root), key=lambda folder: folder.name)
        try:
            self._truth = np.load(self._key, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {self._key} as a NumPy array: {error}") from None
        if self._truth.ndim != 3 or len(self._truth) != len(self._folders):
            raise InputError(
                f"{self._key} has the shape {self._truth.shape}, but {root} has "
                f"{len(self._folders)} folders. It must hold one depth map for each; give the "
                "folder of clips as a second --data."
            )

    def __len__(self) -> int:
        return len(self._folders)

    def name(self, index: int) -> str:
        return str(self._folders[index])

    def truth(self, index: int) -> np.ndarray:
        return np.array(self._truth[index], np.float32)

    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        folder, size = self._folders[index], self.config.model.size
        files = sorted(list_files(folder, [".png"]), key=lambda file: file.name)
        if len(files) < 2:
            raise InputError(f"{folder} holds {len(files)} PNG files. A clip needs at least 2.")
        sequence = ImageSequence(files)
        intrinsics = resize_intrinsics(
            read_intrinsics(folder / "intrinsics.txt"), sequence.size, size
        )
        return self._clip(
            [frame.image for frame in sequence.frames(size)], intrinsics, self.truth(index)
        )


class KittiTest(PublishedClips):
    """KITTI's Eigen test set. Only the listed images with a depth map in the pickle are scored."""

    file_name, title = "kitti_groundtruth.pickle", "KITTI's Eigen test set"
    protocol, rounds = "kitti", 5

    def _load(self) -> None:
        lists = [path for path in self._others if path.is_file()]
        listed = lists[0] if lists else self._key.with_name("test_files_eigen.txt")
        lines = read_lines(listed)
        self._maps = [(lines[i], depth) for i, depth in _read_maps(self._key, len(lines))]
        self._video = functools.cache(functools.partial(KittiVideo, needs_truth=False))

    def __len__(self) -> int:
        return len(self._maps)

    @property
    def stored_size(self) -> tuple[int, int]:
        return self._locate(0)[0].view_size

    def name(self, index: int) -> str:
        return str(self._root / self._maps[index][0].text.split()[0].replace("\\", "/"))

    def truth(self, index: int) -> np.ndarray:
        return self._maps[index][1]

    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        (video, frame), size = self._locate(index), self.config.model.size
        frames = np.clip(frame + np.array([0, -2, -1, 1, 2]), 0, len(video.images) - 1)
        sky = sky_rows(size[0])
        truth = resize_nearest(self.truth(index), (size[0] + sky, size[1]))[sky:]
        return self._clip([video.image(f, size) for f in frames], video.intrinsics(size), truth)

    def _locate(self, index: int) -> tuple[KittiVideo, int]:
        """Return the drive of clip `index`, and the keyframe's number in it."""
        image = Path(self.name(index))
        if not (image.is_file() and image.parent.parts[-2:] == ("image_02", "data")):
            raise _not_found(self._maps[index][0], image, "KITTI raw")
        video = self._video(image.parents[2])
        return video, list(video.images).index(image)


class ScanNetTest(PublishedClips):
    """ScanNet's test pairs, listed with four lines each.

    The first line names the keyframe, and the second the frame whose pose is scored.
    """

    file_name, title = "scannet_test.txt", "ScanNet's test pairs"
    protocol, rounds = "scannet", 5

    def _load(self) -> None:
        lines = read_lines(self._key)
        if not lines or len(lines) % 4:
            raise InputError(f"{self._key} has {len(lines)} lines. Each pair takes four.")
        self._pairs = []
        for first, second in zip(lines[::4], lines[1::4], strict=True):
            (scene, a), (other, b) = _scannet_frame(first), _scannet_frame(second)
            if other != scene:
                raise second.error(f"expected a frame of {scene}, as on the line before.")
            self._pairs.append((first, self._root / scene, a, b))

    def __len__(self) -> int:
        return len(self._pairs)

    def name(self, index: int) -> str:
        _, scene, a, _ = self._pairs[index]
        return str(scene / f"color/{a}.jpg")

    def truth(self, index: int) -> np.ndarray:
        _, scene, a, _ = self._pairs[index]
        return read_depth(scene / f"depth/{a}.png", self.config.data.depth_divisor)

    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        (line, scene, a, b), size = self._pairs[index], self.config.model.size
        if not (scene / "color").is_dir():
            raise _not_found(line, scene / "color", "the ScanNet export")
        last = len(list_files(scene / "color", [".jpg"])) - 1
        frames = np.clip([a, b, *(a + step for step in (-9, -6, -3, 3, 6, 9))], 1, last)
        stored = read_intrinsics(scene / "intrinsic/intrinsic_depth.txt")
        return self._clip(
            [read_rgb(scene / f"color/{frame}.jpg", size) for frame in frames],
            resize_intrinsics(stored, _SCANNET_SIZE, size),
            self.truth(index),
            [read_pose(scene / f"pose/{frame}.txt") for frame in (a, b)],
        )


def find_test_set(config: DeepV2DConfig) -> PublishedClips | None:
    """Return the published test set whose file is among `data.paths`, or None."""
    paths = config.data.paths
    for kind in (NyuTest, KittiTest, ScanNetTest):
        for path in paths:
            if path.name.lower() == kind.file_name and (kind is not ScanNetTest or _is_pairs(path)):
                return kind(config, path, [other for other in paths if other != path])
    return None


def test_file_in(folder: Path) -> Path | None:
    """Return the file in `folder` that identifies a published test set, or None."""
    names = [kind.file_name for kind in (NyuTest, KittiTest, ScanNetTest)]
    return next(iter(list_files(folder, names)), None)


def _is_pairs(path: Path) -> bool:
    """Return whether `path` lists ScanNet's test pairs, rather than a user's own keyframes."""
    return any(_SCANNET_LINE.search(line.text) for line in read_lines(path)[:4])


def _scannet_frame(line: Line) -> tuple[str, int]:
    """Return the scene's name and the frame's number from a line of the list of pairs."""
    if not (match := _SCANNET_LINE.search(line.text)):
        raise line.error("expected a path that ends like scene0688_00/rgb/frame-000346.color.jpg.")
    return match[1], int(match[2])


def _not_found(line: Line, path: Path, what: str) -> InputError:
    return line.error(f"{path} was not found. Give the folder of {what} as a second --data.")


def _read_maps(path: Path, images: int) -> list[tuple[int, np.ndarray]]:
    """Read KITTI's ground-truth pickle as pairs of an index below `images` and a depth map.

    `images` is the length of the list of test images, into which the indices point. Each map is
    float32 [H, W]. Raises `InputError` if the file holds anything else.
    """
    try:
        with path.open("rb") as file:
            pairs = load_arrays(file)
        maps = [(int(index), np.asarray(depth, np.float32)) for index, depth in pairs]
    except (pickle.UnpicklingError, OSError, EOFError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read {path} as pairs of an index and a depth map: {error}."
        ) from None
    if not maps or not all(0 <= index < images and depth.ndim == 2 for index, depth in maps):
        raise InputError(
            f"{path} must hold depth maps [H, W] with indices below {images}, the length of the "
            "list of images. Give the list that it was made for as another --data."
        )
    return maps

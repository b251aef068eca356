"""The frames that the COLMAP model and transforms.json share: their choice, and their files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from graphkit import InputError, Outputs, progress
from graphkit.data import spread
from graphkit.geometry import resize_nearest
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.data.readers.footage import Footage
from graphkit.stages.deepv2d.video.solving import SolvedVideo

IMAGES, MASKS = "images", "masks"
#: Splatting holds all of its pictures in the GPU's memory, and gains little from more.
MAX_FRAMES = 300
_JPEG = [
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
]


@dataclass(frozen=True)
class ExportedFrames:
    """N frames of one shot, in the order of time."""

    numbers: Sequence[int]
    names: Sequence[str]
    poses: np.ndarray  # [N, 4, 4] world to camera
    #: The (H, W) of the images, and the lens at that size.
    size: tuple[int, int]
    lens: Lens
    has_masks: bool

    @property
    def intrinsics(self) -> np.ndarray:
        """fx, fy, cx, cy for COLMAP and nerfstudio, whose first pixel has its centre at 0.5."""
        return self.lens.intrinsics + np.array([0, 0, 0.5, 0.5])


def image_file(name: str) -> Path:
    """Return where the frame `name` goes, relative to the output folder."""
    return Path(IMAGES, f"{name}.jpg")


def mask_file(name: str) -> Path:
    """Return where the mask of the frame `name` goes. COLMAP looks for this name."""
    return Path(MASKS, f"{name}.jpg.png")


def choose_frames(
    placed: Sequence[int], keyframes: Collection[int], most: int = MAX_FRAMES
) -> list[int]:
    """Return at most `most` of the frames `placed`, in order.

    Keyframes come first, since they are spaced by motion. The others are spread evenly among them.
    """
    keys = [frame for frame in placed if frame in keyframes]
    others = [frame for frame in placed if frame not in keyframes]
    chosen = [keys[index] for index in spread(len(keys), most)]
    chosen += [others[index] for index in spread(len(others), most - len(chosen))]
    return sorted(chosen)


def write_frames(
    outputs: Outputs, folder: Path, footage: Footage, solved: SolvedVideo, frames: ExportedFrames
) -> None:
    """Read `footage` again at its own size, and write the images and any masks of `frames`."""
    remaining = dict(zip(frames.numbers, frames.names, strict=True))
    decoded = progress(footage.frames(frames.size), "Exporting frames", frames.numbers[-1] + 1)
    for number, frame in enumerate(decoded):
        if (name := remaining.pop(number, None)) is None:
            continue
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(frame.image, cv2.COLOR_RGB2BGR), _JPEG)[1]
        outputs.write(folder / image_file(name), jpeg.tobytes())
        if frames.has_masks:
            mask = np.where(solved.video.left_out(number), 0, 255).astype(np.uint8)
            outputs.write_png(folder / mask_file(name), resize_nearest(mask, frames.size))
        if not remaining:
            return
    raise InputError(
        f"{footage.source} no longer has its frame {min(remaining)}, so it changed while it was "
        "being read. Wait until it is complete, and predict again."
    )

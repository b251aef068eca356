"""The original DeepV2D program's TFRecord files, in which each record is a ready-made clip."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphkit import InputError, warn
from graphkit.config import with_settings
from graphkit.data import non_finite
from graphkit.formats.tfrecord import RecordFile, records_checksum
from graphkit.geometry import resize_intrinsics, resize_nearest
from graphkit.stages.deepv2d.data.clips import Clip, Clips, fill_holes, resize_image
from graphkit.stages.deepv2d.options import DeepV2DConfig

#: A file, and the number of a record in it.
Record = tuple[RecordFile, int]


def read_record(file: RecordFile, index: int) -> Clip:
    """Read record `index` of `file` as a clip, with all its frames at their stored size."""
    features = file.features(index)

    def array(name: str, dtype: str, *shape: int) -> np.ndarray:
        place = f"{file.path}: record {index}"
        if name not in features:
            raise InputError(f"{place} has no feature '{name}'. Is it a DeepV2D record?")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if len(features[name]) != size or min(shape) < 1:
            raise InputError(
                f"{place}: '{name}' has {len(features[name])} bytes, but the shape {shape} "
                f"needs {size}. Write the record again with a matching 'dim'."
            )
        return np.frombuffer(features[name], dtype).reshape(shape)

    frames, height, width, _ = array("dim", "<i4", 4).tolist()
    clip = Clip(
        images=array("images", "u1", frames, height, width, 3),
        poses=array("poses", "<f4", frames, 4, 4),
        depth=array("depth", "<f4", height, width),
        filled=array("filled", "<f4", height, width),
        intrinsics=array("intrinsics", "<f4", 4),
    )
    if np.isfinite(clip.depth).all() and np.isfinite(clip.filled).all():
        return clip
    warn(f"Depth in {file.path} holds NaN or infinity, which counts as unknown.")
    depth = np.nan_to_num(clip.depth, posinf=0, neginf=0)
    return replace(clip, depth=depth, filled=fill_holes(depth))


def require_finite(file: RecordFile, index: int) -> None:
    """Raise `InputError` if a record is unreadable, or its poses or intrinsics are not finite."""
    clip = read_record(file, index)
    for name in non_finite({"poses": clip.poses, "intrinsics": clip.intrinsics}):
        raise InputError(
            f"{file.path}: record {index} holds NaN or infinity in '{name}'. Leave that clip out."
        )


class RecordClips(Clips):
    """Clips from TFRecords, which hold BGR images and lengths already in the model's units."""

    def __init__(self, config: DeepV2DConfig, training: bool, records: Sequence[Record]) -> None:
        super().__init__(config, training)
        self.records = records
        self.description = f"TFRecords, {len(records)} clips"

    def __len__(self) -> int:
        return len(self.records)

    @property
    def stored_size(self) -> tuple[int, int]:
        return read_record(*self.records[0]).depth.shape

    def with_config(self, config: DeepV2DConfig) -> Clips:
        frames = min(config.model.frames, len(read_record(*self.records[0]).images))
        return RecordClips(
            with_settings(config, {"model.frames": frames}), self.training, self.records
        )

    def name(self, index: int) -> str:
        file, number = self.records[index]
        return f"{file.path}, record {number}"

    def content_checksum(self) -> int:
        return records_checksum(self.records)

    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        stored, model = read_record(*self.records[index]), self.config.model
        if len(stored.images) < model.frames:
            raise InputError(
                f"{self.name(index)} has {len(stored.images)} frames, and the model takes "
                f"{model.frames}. Give --set model.frames={len(stored.images)}."
            )
        # Training skips an update that is not finite, and says so.
        if not self.training and not np.isfinite(stored.intrinsics).all():
            require_finite(*self.records[index])
        if not self.training and not np.isfinite(stored.poses).all():
            warn(
                f"Poses in {self.records[index][0].path} hold NaN or infinity, and are not scored."
            )
        frames = [0, *(1 + i for i in self.choose(len(stored.images) - 1, rng))]
        images, poses = stored.images[frames], stored.poses[frames]
        if stored.depth.shape == model.size:
            return Clip(images, poses, stored.depth, stored.filled, stored.intrinsics)
        return Clip(
            np.stack([resize_image(image, model.size) for image in images]),
            poses,
            resize_nearest(stored.depth, model.size),
            resize_nearest(stored.filled, model.size),
            resize_intrinsics(stored.intrinsics, stored.depth.shape, model.size),
        )

    def truth(self, index: int) -> np.ndarray:
        return read_record(*self.records[index]).depth * self.config.model.unit

"""COLMAP's sparse models, in text or binary, through pycolmap."""

import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from graphkit import InputError
from graphkit.errors import name_some
from graphkit.formats.files import list_folders, read_bytes
from graphkit.formats.text import read_text
from graphkit.geometry import homogeneous, is_rotation
from graphkit.stages.deepv2d.data.readers.calibration import lens_of
from graphkit.stages.deepv2d.data.readers.camera_files import (
    NamedPoses,
    StatedLens,
    from_corner_origin,
    unsupported_model,
)

_SUFFIXES = (".bin", ".txt")  # COLMAP also prefers the first
_PARTS = ("cameras", "images", "points3D")
_MODELS = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
_NO_RECORDS = {".bin": bytes(8), ".txt": b""}
_COUNT = struct.Struct("<Q")
_CAMERA_HEAD = struct.Struct("<IiQQ")  # id, model, width, height
_IMAGE_HEAD_BYTES, _OBSERVATION_BYTES = 64, 24


@dataclass(frozen=True)
class ColmapModel:
    """A model's two files that describe cameras. `images` need not exist for `lenses`."""

    cameras: Path
    images: Path

    def lenses(self) -> list[StatedLens]:
        """Read each camera's calibration."""
        cameras = self._read(self.cameras).cameras
        if not len(cameras):
            raise InputError(f"{self.cameras} holds no camera. Export the model again.")
        return [self._lens(f"camera {key}", camera) for key, camera in sorted(cameras.items())]

    def poses(self) -> NamedPoses:
        """Read the poses of the registered images. COLMAP's camera axes are also graphkit's."""
        model = self._read(self.cameras, self.images)
        images = [image for image in model.images.values() if image.has_pose]
        if not images:
            raise InputError(f"{self.images} holds no registered image. Give another model.")
        poses = homogeneous(np.array([image.cam_from_world().matrix() for image in images]))
        is_rigid = is_rotation(poses[:, :3, :3]) & np.isfinite(poses).all(axis=(1, 2))
        if not is_rigid.all():
            raise _damaged(self.images, f"image {images[is_rigid.argmin()].image_id} has no pose")
        try:
            return NamedPoses([image.name for image in images], np.linalg.inv(poses))
        except UnicodeDecodeError:
            raise _damaged(self.images, "a name is not in UTF-8") from None

    def _lens(self, label: str, camera: Any) -> StatedLens:
        if camera.model.name not in _MODELS:
            raise unsupported_model(self.cameras, label, camera.model.name)
        if not (camera.height and camera.width):
            raise _damaged(self.cameras, f"{label} has no size")
        intrinsics = camera.calibration_matrix()[[0, 1, 0, 1], [0, 1, 2, 2]]
        # All of `_MODELS` list their coefficients in OpenCV's order. A pinhole states that it has
        # no distortion.
        coefficients = [camera.params[index] for index in camera.extra_params_idxs()] or [0.0]
        lens = from_corner_origin(lens_of(self.cameras, intrinsics, coefficients))
        return StatedLens(label, lens, (camera.height, camera.width))

    def _read(self, *files: Path) -> Any:
        """Return pycolmap's reconstruction of only `files`, with its other parts empty.

        pycolmap reads whole folders. A copy spares it the points, which are large and not needed.
        """
        pycolmap, suffix = _import_pycolmap(self.cameras), self.cameras.suffix
        with tempfile.TemporaryDirectory() as folder:
            for part in _PARTS:
                Path(folder, part + suffix).write_bytes(_NO_RECORDS[suffix])
            for file in files:
                Path(folder, file.name).write_bytes(_checked_content(file, pycolmap))
            try:
                return pycolmap.Reconstruction(folder)
            except (ValueError, IndexError, RuntimeError) as error:
                names = " or ".join(map(str, files))
                raise _damaged(names, str(error).rpartition("] ")[2].strip()[:120]) from None


def find_model(path: Path) -> ColmapModel | None:
    """Return the model that `path` names, or None if it is none.

    `path` is one of a model's files, its folder, or a project folder with `sparse/` in it.
    """
    if not path.is_dir():
        is_part = path.stem in _PARTS and path.suffix in _SUFFIXES
        return _model(path.parent, path.suffix) if is_part and _is_colmaps(path) else None
    for parent in (path, path / "sparse", path / "colmap/sparse"):  # the last is nerfstudio's
        if model := _model_in(parent):
            return model
        numbered = [f for f in list_folders(parent) if f.name.isdigit()] if parent.is_dir() else []
        models = [model for model in map(_model_in, numbered) if model]
        if len(models) > 1:
            folders = name_some(str(model.cameras.parent) for model in models)
            raise InputError(f"{path} holds {len(models)} COLMAP models: {folders}. Name one.")
        if models:
            return models[0]
    return None


def _model(folder: Path, suffix: str) -> ColmapModel:
    return ColmapModel(folder / f"cameras{suffix}", folder / f"images{suffix}")


def _model_in(folder: Path) -> ColmapModel | None:
    models = (_model(folder, suffix) for suffix in _SUFFIXES)
    return next((model for model in models if model.cameras.is_file()), None)


def _is_colmaps(file: Path) -> bool:
    """Return whether a file with one of COLMAP's names is not a plain table of numbers."""
    if file.suffix == ".bin" or file.stem != "cameras":
        return file.suffix == ".bin" or file.with_name("cameras.txt").is_file()
    rows = (line.split() for line in read_text(file).splitlines())
    return any(len(row) > 1 and row[0].isdigit() and row[1].isidentifier() for row in rows)


def _import_pycolmap(file: Path) -> ModuleType:
    try:
        import pycolmap
    except ImportError:
        raise InputError(
            f"Reading the COLMAP model {file.parent} needs the package pycolmap. Where "
            "that has no build, give the intrinsics and poses as plain text files."
        ) from None
    return pycolmap


def _checked_content(file: Path, pycolmap: ModuleType) -> bytes:
    """Return the content of a cameras or images file in a form that pycolmap can safely read.

    It does not notice the end of a binary file, but reads on: to wrong values, or without end.
    """
    if file.suffix == ".txt":
        # An image counts only with its second line, which an editor drops if it is last and empty.
        return "".join(f"{line}\n" for line in [*read_text(file).splitlines(), ""]).encode()
    content = read_bytes(file)
    try:
        end = _COUNT.size
        for _ in range(_COUNT.unpack_from(content)[0]):
            if file.stem == "cameras":
                model = pycolmap.CameraModelId(_CAMERA_HEAD.unpack_from(content, end)[1])
                camera = pycolmap.Camera.create_from_model_id(0, model, 1.0, 1, 1)
                end += _CAMERA_HEAD.size + camera.params.nbytes
            else:
                end = content.index(0, end + _IMAGE_HEAD_BYTES) + 1  # past the name
                end += _COUNT.size + _OBSERVATION_BYTES * _COUNT.unpack_from(content, end)[0]
    except (struct.error, ValueError, OverflowError):
        end = -1
    if end != len(content):
        raise _damaged(file, f"its records do not add up to its {len(content):,} bytes")
    return content


def _damaged(file: Path | str, cause: str) -> InputError:
    return InputError(f"{file} is damaged, or is not COLMAP's ({cause}). Copy or export it again.")

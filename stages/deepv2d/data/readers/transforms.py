"""The transforms.json of nerfstudio, instant-ngp and the original NeRF."""

import json
import math
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from graphkit import InputError
from graphkit.formats.text import read_text
from graphkit.geometry import homogeneous, is_rotation
from graphkit.stages.deepv2d.data.conventions import OPENGL_FLIP
from graphkit.stages.deepv2d.data.readers.calibration import lens_of
from graphkit.stages.deepv2d.data.readers.camera_files import (
    NamedPoses,
    StatedLens,
    from_corner_origin,
    unsupported_model,
)

_PINHOLES = ("SIMPLE_PINHOLE", "PINHOLE")
_MODELS = (*_PINHOLES, "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")

_Angle = Annotated[float, Field(gt=0, lt=math.pi)]
_Side = Annotated[float, Field(ge=1)]
_Row = tuple[float, float, float, float]


class _Camera(BaseModel):
    """The keys of a calibration, which may stand at the top of the file or in each frame."""

    model_config = ConfigDict(allow_inf_nan=False)

    camera_model: str | None = None
    is_fisheye: bool = False
    w: _Side | None = None
    h: _Side | None = None
    fl_x: float | None = None
    fl_y: float | None = None
    camera_angle_x: _Angle | None = None
    camera_angle_y: _Angle | None = None
    cx: float | None = None
    cy: float | None = None
    k1: float | None = None
    k2: float | None = None
    k3: float | None = None
    k4: float | None = None
    p1: float | None = None
    p2: float | None = None
    #: nerfstudio's other spelling: k1, k2, k3, k4, p1, p2.
    distortion_params: tuple[float, float, float, float, float, float] | None = None

    @property
    def has_focal_length(self) -> bool:
        lengths = self.fl_x, self.fl_y, self.camera_angle_x, self.camera_angle_y
        return any(length is not None for length in lengths)


class _Frame(_Camera):
    file_path: str
    transform_matrix: Annotated[list[_Row], Field(min_length=3, max_length=4)] | None = None


class _Content(_Camera):
    frames: list[_Frame] = []


class Transforms:
    """A transforms.json, which is read at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._content = _Content.model_validate(json.loads(read_text(path)))
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "the whole"
            raise self._invalid(f"{place}: {fault['msg'].lower()}") from None
        except (ValueError, RecursionError) as error:
            raise self._invalid(str(error)) from None

    @property
    def has_lens(self) -> bool:
        return any(camera.has_focal_length for camera in [self._content, *self._content.frames])

    def lenses(self, size: tuple[int, int]) -> list[StatedLens]:
        """Return each frame's calibration, or the file's if it lists no frames.

        `size` (H, W) stands in where the file states none.
        """
        shared = self._content.model_dump(exclude={"frames"})
        cameras = {
            frame.file_path: _Camera(
                **shared | frame.model_dump(exclude_none=True, exclude_unset=True)
            )
            for frame in self._content.frames
        } or {"the camera": self._content}
        return [self._lens(label, camera, size) for label, camera in cameras.items()]

    def poses(self) -> NamedPoses:
        """Return the poses of the frames that have one."""
        rows = [
            (f.file_path, f.transform_matrix) for f in self._content.frames if f.transform_matrix
        ]
        if not rows:
            raise self._invalid("it has no 'frames' with a 'transform_matrix'")
        cameras = homogeneous(np.array([matrix[:3] for _, matrix in rows]))
        for (picture, matrix), camera in zip(rows, cameras, strict=True):
            if not is_rotation(camera[:3, :3]) or np.abs(np.array(matrix)[3:, :3]).sum() > 1e-6:
                raise InputError(
                    f"{self.path}: the transform_matrix of {picture} is no rigid motion. Write "
                    "[R | t] row by row, without a scale or a mirror."
                )
        return NamedPoses([picture for picture, _ in rows], cameras @ OPENGL_FLIP)

    def _lens(self, label: str, camera: _Camera, size: tuple[int, int]) -> StatedLens:
        model = "OPENCV_FISHEYE" if camera.is_fisheye else camera.camera_model or "OPENCV"
        if model not in _MODELS:
            raise unsupported_model(self.path, label, model)
        if not camera.has_focal_length:
            raise self._invalid(f"{label} has neither 'fl_x' nor 'camera_angle_x'")
        stated = (round(camera.h), round(camera.w)) if camera.h and camera.w else None
        height, width = stated or size
        across = camera.fl_x or _focal_length(width, camera.camera_angle_x)
        down = camera.fl_y or camera.fl_x or _focal_length(height, camera.camera_angle_y)
        intrinsics = [
            across or down,
            down or across,
            width / 2 if camera.cx is None else camera.cx,
            height / 2 if camera.cy is None else camera.cy,
        ]
        lens = lens_of(self.path, intrinsics, self._coefficients(label, camera))
        return StatedLens(label, from_corner_origin(lens), stated)

    def _coefficients(self, label: str, camera: _Camera) -> list[float]:
        """Return the distortion in OpenCV's order, or nothing if the file does not mention it."""
        named = camera.k1, camera.k2, camera.k3, camera.k4, camera.p1, camera.p2
        given = camera.distortion_params or named
        if all(value is None for value in given) and camera.camera_model not in _PINHOLES:
            return []
        k1, k2, k3, k4, p1, p2 = (value or 0.0 for value in given)
        if k4:  # nerfstudio multiplies it by r^8, and OpenCV divides by 1 + k4 r^2
            raise unsupported_model(self.path, label, f"of a fisheye or with k4 = {k4:g}")
        return [k1, k2, p1, p2, k3] if k3 else [k1, k2, p1, p2]

    def _invalid(self, fault: str) -> InputError:
        return InputError(f"{self.path} is not a valid transforms.json ({fault}). Export it again.")


def _focal_length(side: int, angle: float | None) -> float:
    """Return the focal length at which `side` pixels span `angle` radians, or 0 without one."""
    return side / 2 / math.tan(angle / 2) if angle else 0.0

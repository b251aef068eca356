"""nerfstudio's transforms.json."""

import json
from dataclasses import replace

import numpy as np

from graphkit.stages.deepv2d.data.conventions import OPENGL_FLIP
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.video.exports.frames import ExportedFrames, image_file, mask_file

TRANSFORMS = "transforms.json"
_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3")
_GRID = 33  # samples along each side of the image


def transforms_json(frames: ExportedFrames, cloud: str | None) -> bytes:
    """Return the file for `frames`. `cloud` names the PLY file that splatting starts from."""
    cameras = np.linalg.inv(frames.poses) @ OPENGL_FLIP
    entries = []
    for name, camera in zip(frames.names, cameras, strict=True):
        entry = {"file_path": image_file(name).as_posix(), "transform_matrix": camera.tolist()}
        if frames.has_masks:
            entry["mask_path"] = mask_file(name).as_posix()
        entries.append(entry)
    content = {
        "camera_model": "OPENCV",
        "w": frames.size[1],
        "h": frames.size[0],
        **dict(zip(("fl_x", "fl_y", "cx", "cy"), frames.intrinsics.tolist(), strict=True)),
        **dict(zip(_COEFFICIENTS, polynomial_lens(frames.lens, frames.size)[0], strict=True)),
        **({"ply_file_path": cloud} if cloud else {}),
        "frames": entries,
    }
    return json.dumps(content, indent=1).encode() + b"\n"


def polynomial_lens(lens: Lens, size: tuple[int, int]) -> tuple[list[float], float]:
    """Return k1, k2, p1, p2 and k3 for `lens`, and their largest error in pixels.

    nerfstudio lacks OpenCV's k4 to k6, so a lens that has them is approximated over an image of
    `size` (H, W). For any other, the error is 0.
    """
    distortion = np.pad(lens.distortion, (0, 8 - len(lens.distortion)))
    if not distortion[5:].any():
        return distortion[:5].tolist(), 0.0
    sides = [np.linspace(0, length - 1, _GRID) for length in size[::-1]]
    ideal = lens.undistort(np.reshape(np.meshgrid(*sides), (2, -1)).T)
    shifts = lens.distort(ideal) - ideal
    # The shift of a pixel is linear in the five coefficients.
    effects = np.dstack([replace(lens, distortion=one).distort(ideal) - ideal for one in np.eye(5)])
    fitted = np.linalg.lstsq(effects.reshape(-1, 5), shifts.ravel())[0]
    return fitted.tolist(), float(np.linalg.norm(effects @ fitted - shifts, axis=1).max())

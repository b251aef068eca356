"""The shape of camera frames. The network sees no intrinsics, so it knows only one camera."""

from collections.abc import Sequence

from graphkit import InputError
from graphkit.formats.images import image_size
from graphkit.stages.odometry.drive import Drive
from graphkit.stages.odometry.options import OdometryConfig

#: Aspect ratios within this factor count as equal, as KITTI's and the synthetic drives' do.
_ALIKE = 1.15


def frame_aspects(drives: Sequence[Drive]) -> tuple[float, ...]:
    """Return the value of `model.frame_aspects` for a run on `drives`: none without image files."""
    if not any(drive.options.is_camera and drive.frame_files() for drive in drives):
        return ()
    return tuple(sorted({_aspect(drive) for drive in drives}))


def require_trained_shape(config: OdometryConfig, drive: Drive) -> None:
    """Raise `InputError` if a drive's images would be stretched otherwise than in training.

    Nothing is checked for a run on files that does not record their shape.
    """
    if not (drive.options.is_camera and drive.frame_files()):
        return
    height, width = drive.options.size
    trained = config.model.frame_aspects or (() if config.data.paths else (width / height,))
    own = _aspect(drive)
    if trained and all(max(own / other, other / own) > _ALIKE for other in trained):
        raise InputError(
            f"The images of {drive.folder} are {own:.2f} times as wide as high, and the model's "
            f"training frames {trained[0]:.2f} times. Squashing them would distort the motion. "
            "Crop them to that shape and view, or train on this camera."
        )


def _aspect(drive: Drive) -> float:
    """Return the width over the height of a camera drive's frames, before they are resized."""
    files = drive.frame_files()
    height, width = image_size(files[0]) if files else drive.options.size
    return round(width / height, 2)

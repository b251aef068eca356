"""The size at which the published networks see frames, whatever their aspect ratio."""

from pathlib import Path

from graphkit import warn
from graphkit.config import with_settings
from graphkit.stages.deepv2d.data.clips import Clips, size_like
from graphkit.stages.deepv2d.published.options import PublishedConfig

#: Aspect ratios within this factor count as equal, as KITTI's cropped frames and its preset do.
_ALIKE = 1.1
#: The most pixels, as a multiple of the model's. Up to it, neither side shrinks below the model's.
_MOST_PIXELS = 1.4


def network_size(
    config: PublishedConfig, shape: tuple[int, int], source: Path | str
) -> tuple[int, int]:
    """Return the (H, W) to resize frames of `shape` (H, W) to, so that they look as in training.

    That is the model's size if they have the aspect ratio of the training frames. Otherwise it
    keeps their own, apart from any stretch that the training frames got. `source` names them.
    """
    model = config.model
    trained = model.frame_aspect or model.width / model.height
    stretch = shape[1] / shape[0] / trained
    change = max(stretch, 1 / stretch)
    if change <= _ALIKE:
        return model.size
    if config.data.paths and not model.frame_aspect:
        warn(
            f"{source}: the {shape[1]}x{shape[0]} frames are resized to {model.width}x"
            f"{model.height}, as this run does not say what shape its training frames had. Give "
            "their width over their height with --set model.frame_aspect=N."
        )
        return model.size
    pixels = model.height * model.width * min(change, _MOST_PIXELS)
    return size_like((model.height, round(model.width * stretch)), round(pixels))


def at_network_size(config: PublishedConfig, data: Clips) -> Clips:
    """Return `data` with its frames read at `network_size`. A published test set keeps its own."""
    if data.rounds:
        return data
    height, width = network_size(config, data.stored_size, data.description)
    if (height, width) == config.model.size:
        return data
    return data.with_config(
        with_settings(data.config, {"model.height": height, "model.width": width})
    )

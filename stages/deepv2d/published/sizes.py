"""The size at which the published networks see frames, whatever their aspect ratio."""

from contextlib import suppress

from graphkit import InputError
from graphkit.config import with_settings
from graphkit.stages.deepv2d.data.clips import Clips, size_like
from graphkit.stages.deepv2d.data.datasets import Catalogue
from graphkit.stages.deepv2d.published.options import PublishedConfig

#: Aspect ratios within this factor count as equal, as KITTI's cropped frames and its preset do.
_ALIKE = 1.1
#: The most pixels, as a multiple of the model's. Up to it, neither side shrinks below the model's.
_MOST_PIXELS = 1.4


def network_size(config: PublishedConfig, shape: tuple[int, int]) -> tuple[int, int]:
    """Return the (H, W) to resize frames of `shape` (H, W) to, so that they look as in training.

    That is the model's size if they have the aspect ratio of the training frames. Otherwise it
    keeps their own, apart from any stretch that the training frames got.
    """
    model = config.model
    stretch = shape[1] / shape[0] / (model.frame_aspect or _aspect_of_run(config))
    change = max(stretch, 1 / stretch)
    if change <= _ALIKE:
        return model.size
    pixels = model.height * model.width * min(change, _MOST_PIXELS)
    return size_like((model.height, round(model.width * stretch)), round(pixels))


def at_network_size(config: PublishedConfig, data: Clips) -> Clips:
    """Return `data` with its frames read at `network_size`. A published test set keeps its own."""
    if data.rounds:
        return data
    height, width = network_size(config, data.stored_size)
    if (height, width) == config.model.size:
        return data
    return data.with_config(
        with_settings(data.config, {"model.height": height, "model.width": width})
    )


def _aspect_of_run(config: PublishedConfig) -> float:
    """Return the width over the height of the training frames of a run that did not record that.

    It is the model's own, unless the run's files can still be read.
    """
    with suppress(InputError):
        if config.data.paths and (train := Catalogue(config).train):
            height, width = train.clips(config, training=False).stored_size
            return width / height
    return config.model.width / config.model.height

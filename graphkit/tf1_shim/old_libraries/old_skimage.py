"""scikit-image up to 0.15: functions that have moved, with their old parameters."""

from typing import Any

import numpy as np

from graphkit.tf1_shim.old_libraries.views import Changes, moved


def compare_mse(im1: Any, im2: Any) -> float:
    from skimage.metrics import mean_squared_error

    return mean_squared_error(im1, im2)


def compare_psnr(im_true: Any, im_test: Any, data_range: float | None = None) -> float:
    from skimage.metrics import peak_signal_noise_ratio

    return peak_signal_noise_ratio(im_true, im_test, data_range=data_range)


def compare_ssim(
    X: Any,
    Y: Any,
    win_size: int | None = None,
    gradient: bool = False,
    data_range: float | None = None,
    multichannel: bool = False,
    **options: Any,
) -> Any:
    """`data_range` defaults to the range of the dtype, which is 2 for floats."""
    from skimage.metrics import structural_similarity
    from skimage.util import dtype_limits

    if "dynamic_range" in options:
        data_range = options.pop("dynamic_range")
    if data_range is None:
        low, high = dtype_limits(X)
        data_range = high - low
    return structural_similarity(
        X.astype(np.float64),
        Y.astype(np.float64),
        win_size=win_size,
        gradient=gradient,
        data_range=data_range,
        channel_axis=-1 if multichannel else None,
        **options,
    )


def circle(r: float, c: float, radius: float, shape: Any = None) -> Any:
    """Return the rows and the columns of the pixels in a filled circle."""
    from skimage.draw import disk

    return disk((r, c), radius, shape=shape)


MODULES = {
    "skimage": Changes(),
    "skimage.measure": Changes(
        {each.__name__: each for each in (compare_mse, compare_psnr, compare_ssim)}
    ),
    "skimage.draw": Changes({"circle": circle}),
    "skimage.morphology": Changes(moved("skimage.segmentation", "watershed")),
}

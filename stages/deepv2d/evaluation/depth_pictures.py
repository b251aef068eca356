"""A predicted depth map beside the true one, and where the two differ."""

import numpy as np

from graphkit import Arrays
from graphkit.formats.captions import enlarged, with_colour_bar
from graphkit.geometry import resize_nearest

_LARGEST_ERROR_SHOWN = 50  # per cent


def depth_row(image: np.ndarray, truth: np.ndarray, prediction: np.ndarray) -> Arrays:
    """Return captioned images of the frame, the true depth, the prediction and its error.

    Depth maps are in metres, 0 where unknown. The prediction is median-scaled to the truth, as for
    the `_scaled` metrics. They are [H, W], and may differ in size. `image` is the RGB frame. The
    keys are `image`, `truth`, `prediction` and `error`.
    """
    truth = np.where(truth > 0, truth, np.nan)
    prediction = resize_nearest(np.where(prediction > 0, prediction, np.nan), truth.shape[:2])
    ratios = truth / prediction
    scale = np.nanmedian(ratios) if np.isfinite(ratios).any() else 1.0
    low, high = np.nanpercentile(truth, [1, 99]) if np.isfinite(truth).any() else (0, 1)
    errors = 100 * np.abs(scale / ratios - 1)
    return {
        "image": enlarged(image),
        "truth": with_colour_bar(truth, low, high, "depth (m)"),
        "prediction": with_colour_bar(
            scale * prediction, low, high, f"depth \u00d7 {scale:.3g} (m)"
        ),
        "error": with_colour_bar(errors, 0, _LARGEST_ERROR_SHOWN, "% of true depth", "viridis"),
    }

"""Finding the sky, which has no depth but to which the network would give that of its outline."""

import cv2
import numpy as np

_FLAT = 2.5  # grey levels per pixel
_BLOWN_OUT, _BRIGHT = 235, 120  # grey levels
_BLUE = 12  # levels by which blue exceeds red in a clear sky
#: What borders on the sky is at least this many times as far as the view's near depth.
_FAR = 3.0
_RIM = np.ones((5, 5), np.uint8)


def sky(image: np.ndarray, depth: np.ndarray, near: float) -> np.ndarray:
    """Return a mask [h, w] of the sky in a uint8 RGB `image`, whose estimated `depth` is [h, w].

    The sky is bright or blue, has no fine detail, reaches the top of the picture, and is bounded by
    far things. The last tells it from a ceiling or a wall. `near` is the view's near depth.
    """
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    smooth = cv2.GaussianBlur(grey, (3, 3), 0)
    slopes = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) / 2
    red, green, blue = np.moveaxis(image.astype(np.int16), -1, 0)
    is_blue = (blue > red + _BLUE) & (blue >= green) & (blue > _BRIGHT)
    is_pale = (grey > max(_BRIGHT, 1.3 * np.median(grey[len(grey) // 2 :]))) & (blue > red - _BLUE)
    like_sky = is_blue | is_pale | (grey > _BLOWN_OUT)
    _, labels = cv2.connectedComponents(
        (like_sky & (slopes < _FLAT)).astype(np.uint8), connectivity=4
    )
    found = np.zeros(grey.shape, bool)
    for number in np.unique(labels[:3][labels[:3] > 0]):
        part = labels == number
        grown = cv2.dilate(part.astype(np.uint8), _RIM) > 0
        rim = depth[grown & ~part & (depth > 0)]
        if len(rim) and np.median(rim) > _FAR * near:
            found |= grown & like_sky
    return found

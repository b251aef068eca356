"""Finding the sky, which has no depth but to which the network would give that of its outline."""

import cv2
import numpy as np

_FLAT = 2.5  # grey levels per pixel
_BLOWN_OUT, _BRIGHT = 240, 120  # levels
#: The levels by which blue exceeds red in a clear sky, and may fall short in a grey one.
_BLUE, _NEUTRAL = 30, 10
#: What borders on a grey sky is at least this many times as far as the view's near depth.
_FAR = 3.0
_EDGE, _RIM, _CLOUD_EDGE = (np.ones((side, side), np.uint8) for side in (3, 5, 7))


def sky(image: np.ndarray, depth: np.ndarray, near: float) -> np.ndarray:
    """Return a mask [h, w] of the sky in a uint8 RGB `image`, whose estimated `depth` is [h, w].

    The sky has no fine detail, and reaches the top of the picture. It is blue, or blown out, or
    else pale and bounded by far things, unlike a ceiling. `near` is the view's near depth.
    """
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    slopes = cv2.morphologyEx(cv2.GaussianBlur(grey, (3, 3), 0), cv2.MORPH_GRADIENT, _EDGE) / 2
    red, green, blue = np.moveaxis(image.astype(np.int16), -1, 0)
    is_blue = (blue > red + _BLUE) & (blue > green + _NEUTRAL) & (green > red) & (blue > _BRIGHT)
    is_certain = is_blue | (grey > _BLOWN_OUT)
    is_pale = grey > max(_BRIGHT, 1.3 * np.median(grey[len(grey) // 2 :]))
    has_colour = is_certain | (is_pale & (blue > np.maximum(red, green) - _NEUTRAL))
    smooth = (has_colour & (slopes < _FLAT)).astype(np.uint8)
    smooth = cv2.morphologyEx(smooth, cv2.MORPH_OPEN, _EDGE)
    joined = cv2.morphologyEx(smooth, cv2.MORPH_CLOSE, _CLOUD_EDGE) * has_colour
    labels = cv2.connectedComponents(joined, connectivity=4)[1]
    found = np.zeros(grey.shape, bool)
    for number in np.unique(labels[:3][labels[:3] > 0]):
        part = labels == number
        grown = cv2.dilate(part.astype(np.uint8), _RIM) > 0
        rim = depth[grown & ~part & (depth > 0)]
        if is_certain[part].mean() > 0.3 or (len(rim) and np.median(rim) > _FAR * near):
            found |= grown & has_colour
    return found

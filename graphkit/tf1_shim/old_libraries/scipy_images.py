"""The image functions of `scipy.misc`, up to SciPy 1.2.

All of them stretch an array that is not uint8 so that its smallest value becomes 0 and its largest
255. Programs were tuned with that, so it is kept.
"""

from typing import Any

import numpy as np
from PIL import Image, ImageFilter

_FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "lanczos": Image.Resampling.LANCZOS,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "cubic": Image.Resampling.BICUBIC,
}
_COLOUR_MODES = {3: ("RGB", "YCbCr"), 4: ("RGBA", "CMYK")}


def bytescale(data: Any, cmin: Any = None, cmax: Any = None, high: Any = 255, low: Any = 0) -> Any:
    """Map the range `cmin` to `cmax` onto `low` to `high`, as uint8. uint8 data is left alone."""
    if data.dtype == np.uint8:
        return data
    if not 0 <= low <= high <= 255:
        raise ValueError(f"Expected 0 <= low <= high <= 255, but low is {low} and high is {high}.")
    smallest = data.min() if cmin is None else cmin
    largest = data.max() if cmax is None else cmax
    if largest < smallest:
        raise ValueError(f"cmax is {largest}, which is below cmin, {smallest}.")
    # NumPy 1 worked out scalars in double precision, and arrays in their own.
    if np.asarray(largest).dtype == np.asarray(smallest).dtype:
        span = float(largest - smallest)
    else:
        span = float(largest) - float(smallest)
    stretched = (data - float(smallest)) * (float(high - low) / (span or 1)) + float(low)
    return (np.clip(stretched, float(low), float(high)) + 0.5).astype(np.uint8)


def toimage(
    arr: Any,
    high: Any = 255,
    low: Any = 0,
    cmin: Any = None,
    cmax: Any = None,
    pal: Any = None,
    mode: str | None = None,
    channel_axis: int | None = None,
) -> Image.Image:
    """Return a Pillow image of `arr`: [H, W], or three axes of which one has 3 or 4 channels.

    The channels default to the first axis of length 3, or else the first of length 4.
    """
    data = np.asarray(arr)
    if np.iscomplexobj(data):
        raise ValueError("An image cannot hold complex numbers. Take their magnitude or real part.")
    if data.ndim != 2:
        pixels = _channels_last(data, channel_axis)
        modes = _COLOUR_MODES[pixels.shape[2]]
        if mode not in (None, *modes):
            raise ValueError(f"An array of shape {data.shape} needs a mode in {modes}, not {mode}.")
        return _image(mode or modes[0], bytescale(pixels, cmin, cmax, high, low))
    if mode == "F":
        return _image("F", data.astype(np.float32))
    if mode == "I":
        smallest = float(data.min() if cmin is None else cmin)
        largest = float(data.max() if cmax is None else cmax)
        stretched = (data - smallest) * (high - low) / (largest - smallest) + low
        return _image("I", stretched.astype(np.uint32))
    if mode == "1":
        return _image("1", data > high)
    if mode not in (None, "L", "P"):
        raise ValueError(f"An array of shape {data.shape} needs mode L, P, F, I or 1, not {mode}.")
    image = _image("L", bytescale(data, cmin, cmax, high, low))
    if pal is not None or mode == "P":
        palette = np.arange(256).repeat(3) if pal is None else np.asarray(pal)
        image.putpalette(palette.astype(np.uint8).tobytes())
    return image


def _channels_last(data: np.ndarray, axis: int | None) -> np.ndarray:
    if axis is None:
        axis = next((data.shape.index(count) for count in (3, 4) if count in data.shape), 0)
    if data.ndim != 3 or data.shape[axis] not in _COLOUR_MODES:
        raise ValueError(f"An image is [H, W], [H, W, 3] or [H, W, 4], but got {data.shape}.")
    return np.moveaxis(data, axis, 2)


def _image(mode: str, pixels: np.ndarray) -> Image.Image:
    return Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())


def fromimage(im: Image.Image, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    """Return an image's pixels, with a palette applied. `flatten` gives float32 grey, 0 to 255."""
    if not isinstance(im, Image.Image):
        raise TypeError(f"Expected a Pillow image, but got {type(im).__name__}.")
    if mode is None and im.mode == "P":
        mode = "RGBA" if "transparency" in im.info else "RGB"
    if mode not in (None, im.mode):
        im = im.convert(mode)
    if flatten or im.mode == "1":
        im = im.convert("F" if flatten else "L")
    return np.array(im)


def imread(name: Any, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    """Read an image file as [H, W] or [H, W, channels]."""
    with Image.open(name) as image:
        # Pillow used to open a 16-bit PNG with 32-bit signed pixels.
        if mode is None and image.format == "PNG" and image.mode == "I;16":
            mode = "I"
        return fromimage(image, flatten, mode)


def ndimage_imread(fname: Any, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    """`scipy.ndimage.imread`, whose first parameter had another name."""
    return imread(fname, flatten, mode)


def imsave(name: Any, arr: Any, format: str | None = None) -> None:
    """Write [H, W], [H, W, 3] or [H, W, 4] as an image file."""
    toimage(arr, channel_axis=2).save(name, format)


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> np.ndarray:
    """Resize to `size`: (height, width), a float for a factor, or an integer for a percentage."""
    image = toimage(arr, mode=mode)
    if isinstance(size, int | np.signedinteger):
        size = size / 100
    if isinstance(size, float | np.floating):
        size = (image.height * float(size), image.width * float(size))
    return fromimage(image.resize((int(size[1]), int(size[0])), _FILTERS[interp]))


def imrotate(arr: Any, angle: float, interp: str = "bilinear") -> np.ndarray:
    """Rotate anticlockwise by `angle` degrees, keeping the size."""
    return fromimage(toimage(arr).rotate(angle, _FILTERS[interp]))


def imfilter(arr: Any, ftype: str) -> np.ndarray:
    """Apply one of Pillow's fixed filters, such as "blur" or "find_edges"."""
    if not hasattr(ImageFilter, ftype.upper()):
        raise ValueError(f"Pillow has no filter {ftype!r}. Try 'blur', 'smooth' or 'sharpen'.")
    return fromimage(toimage(arr).filter(getattr(ImageFilter, ftype.upper())))

"""Pillow up to 6.2: the names of filters, the default one, and measuring text."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from graphkit.tf1_shim.old_libraries.views import Changes, Moved
from graphkit.tf1_shim.overlay import added


def resize(self: Any, size: Any, **options: Any) -> Any:
    """The default filter is the nearest neighbour, which programs rely on for label images."""
    from PIL import Image

    return self.resize(size, Image.Resampling.NEAREST, **options)


def fromarray(obj: Any, mode: str | None = None) -> Any:
    """With a `mode`, the array's bytes are read in that mode, whatever its dtype."""
    from PIL import Image

    if mode is None:
        return Image.fromarray(obj)
    height, width = (*obj.shape, 1)[:2]
    if obj.ndim > (2 if mode in ("1", "L", "I", "P", "F") else 3):
        raise ValueError(f"An array of shape {obj.shape} has too many axes for the mode {mode}.")
    return Image.frombytes(mode, (width, height), obj.tobytes())


def load_default(size: float | None = None) -> Any:
    """Without a size, the default font is the small bitmap one."""
    from PIL import ImageFont

    return ImageFont.load_default_imagefont() if size is None else ImageFont.load_default(size)


def is_image(value: Any) -> bool:
    return hasattr(value, "im")


def _getsize(self: Any, text: str, *arguments: Any, **options: Any) -> tuple[int, int]:
    """Return the width and height in pixels from the point where the text is drawn."""
    _, _, right, bottom = self.getbbox(text, "", *arguments, **options)
    stroke = options.get("stroke_width", 0)
    return right + stroke, bottom + stroke


def _getoffset(self: Any, text: str) -> tuple[int, int]:
    return self.getbbox(text)[:2]


def _getsize_multiline(self: Any, text: str, spacing: int = 4, **options: Any) -> tuple[int, int]:
    lines = text.split("\n")
    line_height = _getsize(self, "A", **options)[1] + spacing
    width = max(_getsize(self, line, **options)[0] for line in lines)
    return width, len(lines) * line_height - spacing


def _multiline_textsize(
    self: Any, text: str, font: Any = None, spacing: int = 4, **options: Any
) -> tuple[int, int]:
    return _getsize_multiline(font or self.getfont(), text, spacing, **options)


def _textsize(
    self: Any, text: str, font: Any = None, spacing: int = 4, **options: Any
) -> tuple[int, int]:
    if "\n" in text:
        return _multiline_textsize(self, text, font, spacing, **options)
    return _getsize(font or self.getfont(), text, **options)


_MEMBERS: dict[str, dict[str, dict[str, Any]]] = {
    "PIL.ImageDraw": {
        "ImageDraw": {"textsize": _textsize, "multiline_textsize": _multiline_textsize}
    },
    "PIL.ImageFont": {
        "ImageFont": {"getsize": _getsize},
        "FreeTypeFont": {
            "getsize": _getsize,
            "getoffset": _getoffset,
            "getsize_multiline": _getsize_multiline,
        },
    },
}


@contextmanager
def restored(module: ModuleType) -> Iterator[None]:
    """Give the classes of `PIL.ImageDraw` or `PIL.ImageFont` their methods for measuring text."""
    with ExitStack() as stack:
        for name, members in _MEMBERS[module.__name__].items():
            stack.enter_context(added(getattr(module, name), members))
        yield


MODULES = {
    "PIL": Changes({"PILLOW_VERSION": Moved("PIL:__version__")}),
    "PIL.ImageFont": Changes(reverted={"load_default": load_default}),
    "PIL.Image": Changes(
        {
            "ANTIALIAS": Moved("PIL.Image:LANCZOS"),
            "LINEAR": Moved("PIL.Image:BILINEAR"),
            "CUBIC": Moved("PIL.Image:BICUBIC"),
            "PILLOW_VERSION": Moved("PIL:__version__"),
            "isImageType": is_image,
        },
        changed={"fromarray": fromarray},
    ),
}

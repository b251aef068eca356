"""List files: lines of an image and its labels, or of VOC's bare ids."""

import re
from collections.abc import Sequence
from pathlib import Path

from graphkit import InputError
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.formats.text import Line, read_lines
from graphkit.stages.deeplab.readers.folders import images_by_stem
from graphkit.stages.deeplab.readers.pairs import Pair

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Names may hold blanks, so the first path ends at its suffix. Spreadsheets add quotes and commas.
_PAIR = re.compile(rf'"?(.+?(?:{_SUFFIX}))"?[\s,;]+"?(.+?(?:{_SUFFIX}))"?[\s,;]*', re.IGNORECASE)
_PUNCTUATION = ',;" \t'
_LEVELS_ABOVE_A_LIST = 3


def listed_images(path: Path, root: Path | None = None) -> list[Path]:
    """Return the images of a list file, whose lines may leave out the labels.

    `root` is the folder that its paths start from (None to search near the list).
    """
    lines, roots = _list_lines(path), _possible_roots(path, root)
    bare = [line.text.strip(_PUNCTUATION).replace("\\", "/") for line in lines]
    if voc := _voc_root(roots, lines):
        return [voc / "JPEGImages" / f"{name}.jpg" for name in bare]
    names = [match[1] if (match := _PAIR.fullmatch(text)) else text for text in bare]
    root, prefix = _find_start(roots, lines[0], names[:1])
    return [_locate(root, prefix, name) for name in names]


def is_voc(folder: Path) -> bool:
    """Return whether `folder` has VOC's JPEGImages folder."""
    return (folder / "JPEGImages").is_dir()


def read_list(path: Path, root: Path | None) -> tuple[Path, list[Pair]]:
    """Read a list of `image labels` lines or VOC ids. Return the data's root folder and the pairs.

    Paths start from `root` or, if that is None, from the list's folder or one of the two above it.
    """
    lines, roots = _list_lines(path), _possible_roots(path, root)
    if voc := _voc_root(roots, lines):
        return voc, _voc_pairs(voc, lines)
    names = [_split(line) for line in lines]
    root, prefix = _find_start(roots, lines[0], names[0])
    return root, [
        Pair(_locate(root, prefix, image), _locate(root, prefix, labels), line)
        for line, (image, labels) in zip(lines, names, strict=True)
    ]


def are_names(path: Path) -> bool:
    """Return whether a list file holds bare names, without any image suffix."""
    return not _has_paths(_list_lines(path))


def named_in(path: Path, pairs: Sequence[Pair]) -> list[Pair]:
    """Return the `pairs` whose image stems the list file `path` names, in the list's order."""
    by_name = {pair.image.stem: pair for pair in pairs}
    names = {line: line.text.strip(_PUNCTUATION) for line in _list_lines(path)}
    for line, name in names.items():
        if name not in by_name:
            raise line.error(f"there is no image '{name}'. Restore it, or remove the line.")
    return [by_name[name] for name in names.values()]


def _list_lines(path: Path) -> list[Line]:
    """Return a list file's non-empty lines, or raise InputError if there are none."""
    lines = [line for line in read_lines(path) if line.text.strip(_PUNCTUATION)]
    if not lines:
        raise InputError(f"{path} lists no examples. Write 'image labels' on each line.")
    return lines


def _possible_roots(path: Path, root: Path | None) -> list[Path]:
    """Return [`root`] if given, or else the folder of the list `path` and the two above it."""
    return [root] if root else list(path.absolute().parents)[:_LEVELS_ABOVE_A_LIST]


def _voc_root(roots: Sequence[Path], lines: Sequence[Line]) -> Path | None:
    """Return the first of `roots` in VOC's layout if the `lines` are bare ids, or else None."""
    return None if _has_paths(lines) else next(filter(is_voc, roots), None)


def _has_paths(lines: Sequence[Line]) -> bool:
    """Return whether any line holds an image suffix, such as .png."""
    return any(re.search(_SUFFIX, line.text, re.IGNORECASE) for line in lines)


def _voc_pairs(root: Path, lines: Sequence[Line]) -> list[Pair]:
    """Return the image and mask in the VOC folder `root` for each line's id."""
    folders = [root / f"SegmentationClass{kind}" for kind in ("", "PNG", "Aug")]
    # The benchmark's own labels come first; the augmented set fills in the other images.
    labels = {s: p for f in folders[::-1] if f.is_dir() for s, p in images_by_stem(f).items()}
    images = images_by_stem(root / "JPEGImages")
    pairs = []
    for line in lines:
        name = line.text.strip(_PUNCTUATION)
        for files, folder in ((images, root / "JPEGImages"), (labels, folders[0])):
            if name not in files:
                raise line.error(f"{folder} has no '{name}'. Restore it, or remove the line.")
        pairs.append(Pair(images[name], labels[name], line))
    return pairs


def _split(line: Line) -> tuple[str, str]:
    """Return the image's and the labels' path from a list's line, with forward slashes."""
    match = _PAIR.fullmatch(line.text.replace("\\", "/"))
    if not match or _PAIR.fullmatch(match[2]):
        raise line.error(
            f"expected the paths of an image and of its labels, found '{line.text[:80]}'. "
            "Start a heading or a comment with #."
        )
    return match[1], match[2]


def _find_start(roots: Sequence[Path], line: Line, names: Sequence[str]) -> tuple[Path, str]:
    """Return which of `roots` a list's paths start from, and the prefix to strip from them.

    `names` are the paths on its first `line`, one of which must exist. The original's lists start
    with a slash that means the data folder, and SegNet's with the folder that its authors used.
    """
    parts = names[0].split("/")
    prefixes = ["/".join([*parts[:n], ""]) for n in range(1, len(parts) - 1)]
    for prefix in ["", *prefixes] if names[0].startswith("/") else [""]:
        for root in roots:
            if any(_locate(root, prefix, name).is_file() for name in names):
                return root, prefix
    raise line.error(
        f"cannot find '{names[0]}' from {roots[0]}. "
        "Name the folder that the list's paths start from: --set data.root=FOLDER."
    )


def _locate(root: Path, prefix: str, name: str) -> Path:
    """Return the path `name` with its leading `prefix` replaced by `root`."""
    return root / name.removeprefix(prefix)

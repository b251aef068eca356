"""Recognising a data set on disk and listing its files, without opening any picture."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graphkit import InputError
from graphkit.errors import name_some
from graphkit.formats.files import list_files
from graphkit.formats.frames import by_frame
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.formats.text import Line, read_lines

VOC_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)
CAMVID_CLASSES = (
    *("sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car"),
    *("pedestrian", "cyclist"),
)
SUPERPIXEL_FOLDER = "sp_seg"

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Names may hold blanks, so the first path ends at its suffix. Spreadsheets add quotes and commas.
_PAIR = re.compile(rf'"?(.+?(?:{_SUFFIX}))"?[\s,;]+"?(.+?(?:{_SUFFIX}))"?[\s,;]*', re.IGNORECASE)
_PUNCTUATION = ',;" \t'
_LEVELS_ABOVE_A_LIST = 3


@dataclass(frozen=True, slots=True)
class Pair:
    """An image and its labels. `origin` is the line that named them, if one did."""

    image: Path
    labels: Path
    origin: Line | None = None


@dataclass(frozen=True)
class Layout:
    """One data set. Where it has no split, everything is in `train`."""

    kind: str
    root: Path
    train: Sequence[Pair]
    val: Sequence[Pair]
    class_names: tuple[str, ...]  # empty when the data does not say
    ignore_label: int


def open_layout(path: Path, root: Path | None = None) -> Layout:
    """Open a data set's folder, or one list file, whose paths start from `root` if given."""
    if path.is_file():
        root, pairs = _read_list(path, root)
        return _layout("list file", root, pairs, [])
    if not path.is_dir():
        raise InputError(f"{path} does not exist. Give a data set's folder or a list file.")
    for folder in (path, path / "VOC2012", path / "VOCdevkit/VOC2012"):
        if _is_voc(folder) and (folder / "ImageSets/Segmentation").is_dir():
            lists = folder / "ImageSets/Segmentation"
            augmented = (folder / "SegmentationClassAug").is_dir()
            names = ["train_aug.txt", "trainaug.txt"] if augmented else []
            train = next((lists / n for n in names if (lists / n).is_file()), lists / "train.txt")
            return _from_lists("PASCAL VOC", train, lists / "val.txt", folder)
    for kind, images, labels in (
        ("CamVid", "{}", "{}annot"),
        ("images and labels", "{}/images", "{}/labels"),
        ("images and labels", "images/{}", "labels/{}"),
    ):
        folders = [(path / images.format(s), path / labels.format(s)) for s in ("train", "val")]
        present = [all(folder.is_dir() for folder in both) for both in folders]
        if present[0]:
            val = _pair_folders(*folders[1]) if present[1] else []
            return _layout(kind, path, _pair_folders(*folders[0]), val)
    if (path / "train.txt").is_file():
        return _from_lists("list files", path / "train.txt", path / "val.txt", root)
    if (path / "images").is_dir() and (path / "labels").is_dir():
        pairs = _pair_folders(path / "images", path / "labels")
        return _layout("images and labels", path, pairs, [])
    raise InputError(
        f"{path} is not a segmentation data set. Expected images/ and labels/, PASCAL VOC "
        "(JPEGImages/, ImageSets/), CamVid (train/, trainannot/), or a list file."
    )


def listed_images(path: Path, root: Path | None = None) -> list[Path]:
    """The images of a list file, whose lines may leave out the labels."""
    lines, roots = _list_lines(path), _possible_roots(path, root)
    bare = [line.text.strip(_PUNCTUATION).replace("\\", "/") for line in lines]
    if voc := _voc_root(roots, lines):
        return [voc / "JPEGImages" / f"{name}.jpg" for name in bare]
    names = [match[1] if (match := _PAIR.fullmatch(text)) else text for text in bare]
    root, prefix = _find_start(roots, lines[0], names[:1])
    return [_locate(root, prefix, name) for name in names]


def superpixel_file(root: Path, image: Path) -> Path:
    return root / SUPERPIXEL_FOLDER / f"{image.stem}_sp.png"


def _is_voc(folder: Path) -> bool:
    return (folder / "JPEGImages").is_dir()


def _layout(kind: str, root: Path, train: Sequence[Pair], val: Sequence[Pair]) -> Layout:
    if (root / "classes.txt").is_file():
        return Layout(kind, root, train, val, _read_class_names(root / "classes.txt"), 255)
    if (root / "trainannot").is_dir():
        return Layout(kind, root, train, val, CAMVID_CLASSES, len(CAMVID_CLASSES))
    return Layout(kind, root, train, val, VOC_CLASSES if _is_voc(root) else (), 255)


def _read_class_names(path: Path) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for line in read_lines(path):
        name = " ".join(line.text.rstrip(",;").strip('"').split())
        if name in names:
            raise line.error(f"the class '{name}' is named twice. Give each its own name.")
        if name:
            names[name] = None
    if len(names) < 2:
        raise InputError(f"{path} names {len(names)} classes. Give one per line, from class 0 on.")
    return tuple(names)


def _pair_folders(image_folder: Path, label_folder: Path) -> list[Pair]:
    images, labels = _pictures(image_folder), _pictures(label_folder)
    if not images:
        raise InputError(f"{image_folder} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    for found, wanted, folder in ((images, labels, label_folder), (labels, images, image_folder)):
        if alone := [str(path) for stem, path in found.items() if stem not in wanted]:
            raise InputError(
                f"{folder} has no file of the same name for {name_some(alone, 3)}. "
                "Add what is missing, or remove what is left over."
            )
    return [Pair(image, labels[stem]) for stem, image in images.items()]


def _pictures(folder: Path) -> dict[str, Path]:
    return by_frame(list_files(folder, IMAGE_SUFFIXES), key=str)


def _from_lists(kind: str, train: Path, val: Path, root: Path | None) -> Layout:
    root, pairs = _read_list(train, root)
    return _layout(kind, root, pairs, _read_list(val, root)[1] if val.is_file() else [])


def _read_list(path: Path, root: Path | None) -> tuple[Path, list[Pair]]:
    """Lines of `image labels`, or of VOC's bare ids. Returns the folder that they start from."""
    lines, roots = _list_lines(path), _possible_roots(path, root)
    if voc := _voc_root(roots, lines):
        return voc, _voc_pairs(voc, lines)
    names = [_split(line) for line in lines]
    root, prefix = _find_start(roots, lines[0], names[0])
    return root, [
        Pair(_locate(root, prefix, image), _locate(root, prefix, labels), line)
        for line, (image, labels) in zip(lines, names, strict=True)
    ]


def _list_lines(path: Path) -> list[Line]:
    lines = [line for line in read_lines(path) if line.text.strip(_PUNCTUATION)]
    if not lines:
        raise InputError(f"{path} lists no examples. Write 'image labels' on each line.")
    return lines


def _possible_roots(path: Path, root: Path | None) -> list[Path]:
    return [root] if root else list(path.absolute().parents)[:_LEVELS_ABOVE_A_LIST]


def _voc_root(roots: Sequence[Path], lines: Sequence[Line]) -> Path | None:
    """The data set's folder, if the lines are VOC's ids and not paths."""
    if any(re.search(_SUFFIX, line.text, re.IGNORECASE) for line in lines):
        return None
    return next(filter(_is_voc, roots), None)


def _voc_pairs(root: Path, lines: Sequence[Line]) -> list[Pair]:
    folders = [root / "SegmentationClass", root / "SegmentationClassAug"]
    # The benchmark's own labels come first; the augmented set fills in the other images.
    labels = {s: p for f in folders[::-1] if f.is_dir() for s, p in _pictures(f).items()}
    images = _pictures(root / "JPEGImages")
    pairs = []
    for line in lines:
        name = line.text.strip(_PUNCTUATION)
        for files, folder in ((images, root / "JPEGImages"), (labels, folders[0])):
            if name not in files:
                raise line.error(f"{folder} has no '{name}'. Restore it, or remove the line.")
        pairs.append(Pair(images[name], labels[name], line))
    return pairs


def _split(line: Line) -> tuple[str, str]:
    match = _PAIR.fullmatch(line.text.replace("\\", "/"))
    if not match or _PAIR.fullmatch(match[2]):
        raise line.error(
            f"expected the paths of an image and of its labels, found '{line.text[:80]}'. "
            "Start a heading or a comment with #."
        )
    return match[1], match[2]


def _find_start(roots: Sequence[Path], line: Line, names: Sequence[str]) -> tuple[Path, str]:
    """The root, and the leading part of each path that it replaces, judged by the first line.

    The original's lists start with a slash that means the data folder, and SegNet's with the
    folder that its authors used.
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
    return root / name.removeprefix(prefix)

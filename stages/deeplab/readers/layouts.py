"""Recognising a data set on disk and listing its files, without opening any image."""

import os
import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

from graphkit import InputError, warn
from graphkit.formats.left_out import ANY_PICTURE, files_besides, warn_of_left_out
from graphkit.formats.masks import separate_masks
from graphkit.stages.deeplab.options import SegmentationData
from graphkit.stages.deeplab.readers.cityscapes import open_cityscapes
from graphkit.stages.deeplab.readers.classes import CAMVID, VOC, classes_in
from graphkit.stages.deeplab.readers.coco import open_coco
from graphkit.stages.deeplab.readers.folders import (
    TRAIN,
    VAL,
    folders_named,
    has_masks,
    pair_folders,
    with_subfolders,
)
from graphkit.stages.deeplab.readers.labelme import is_labelme, open_labelme
from graphkit.stages.deeplab.readers.lists import are_names, is_voc, named_in, read_list
from graphkit.stages.deeplab.readers.pairs import Layout, Pair

_IMAGES = ("images", "image", "imgs", "img", "img_dir", "jpegimages", "photos")
_LABELS = (
    *("labels", "masks", "label", "mask", "ann_dir", "annotations", "ann", "gt"),
    *("segmentationclass", "segmentationclasspng"),
)
_VOC_NAME = re.compile(r"20[01][0-9]_[0-9]{6}")

#: A folder of images and one of their masks, which may be the same.
_Folders = tuple[Path, Path]


class _UnknownLayoutError(InputError):
    """A path matches none of the known layouts."""


def open_layouts(paths: Sequence[Path], options: SegmentationData) -> list[Layout]:
    """List the data set at each of `paths`.

    Two folders that are not data sets themselves are read as one: images, and then their masks.
    """
    try:
        layouts = [_open_named(path, options) or open_layout(path, options.root) for path in paths]
    except _UnknownLayoutError:
        if len(paths) != 2 or not all(p.is_dir() and has_masks(p, nested=True) for p in paths):
            raise
        images, labels = paths
        layouts = [
            _layout("two folders", labels.absolute().parent, pair_folders(images, labels), [])
        ]
    for path, layout in zip(paths, layouts, strict=False):
        _warn_of_unused(path, layout, [*options.paths, *options.val_paths])
    return layouts


def _warn_of_unused(path: Path, layout: Layout, given: Sequence[Path]) -> None:
    """Count and name the pictures of the data set at `path` that are in neither of its splits.

    `given` are all of the command's data paths. A list file is the user's own selection, and
    several files may share one folder of images, so those cases are not counted.
    """
    others = [other for other in given if other != path]
    pairs = [*layout.train, *layout.val]
    if any(other.is_file() for other in others) or (path.is_file() and not pairs[0].draw):
        return
    folder = (
        path
        if path.is_dir()
        else Path(os.path.commonpath([p.image.absolute().parent for p in pairs]))
    )
    used = chain(others, layout.skipped, (file for p in pairs for file in (p.image, p.labels)))
    reason = (
        "They have no labels, are in no training or validation split, or are of a type that is "
        "not read."
    )
    warn_of_left_out(folder, files_besides(folder, ANY_PICTURE, used), "picture", reason)


def open_layout(path: Path, root: Path | None = None) -> Layout:
    """List the data set of a folder, a list file or a COCO file, or raise InputError.

    `root` is the folder that such a file's paths start from (None to search near the file).
    """
    if path.is_file() and path.suffix.lower() != ".json":
        root, pairs = read_list(path, root)
        return _layout("list file", root, pairs, [])
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a data set's folder or a list file.")
    found = None
    if path.is_dir():
        found = _open_voc(path) or _open_lists(path, root) or _open_split_folders(path)
        found = found or _open_folders(path) or open_cityscapes(path) or _open_labelme(path)
    found = found or open_coco(path, root)
    if not found and path.is_dir():  # last, since COCO's annotations/ may have folders of masks
        found = _open_split_folders(path, nested=True) or _open_folders(path, nested=True)
        found = found or _open_labelme(path, nested=True)
    if found and not found.train:
        raise InputError(f"{path} looks like {found.kind} data, but holds no labelled image.")
    if found:
        return found
    raise _UnknownLayoutError(
        f"{path} is not a segmentation data set that graphkit knows, such as images/ with masks/, "
        "PASCAL VOC, Cityscapes, COCO's or labelme's JSON, or a list file. Name its two folders: "
        "--set data.image_folder=NAME --set data.label_folder=NAME."
    )


def _open_named(path: Path, options: SegmentationData) -> Layout | None:
    """List `options.image_folder` and `label_folder` in `path`; None if unset or absent."""
    if not (options.image_folder and options.label_folder):
        return None
    images, labels = path / options.image_folder, path / options.label_folder
    if absent := [folder for folder in (images, labels) if not folder.is_dir()]:
        # A checkpoint keeps the names, and may be scored on data that is laid out otherwise.
        warn(
            f"{absent[0]} does not exist, so data.image_folder and label_folder are not used there."
        )
        return None
    return _from_folders(
        "two folders",
        path,
        _by_split(lambda split: _inner(images, labels, split, nested=True)) or [(images, labels)],
    )


def _open_voc(path: Path) -> Layout | None:
    """List PASCAL VOC's layout in `path` or its VOC2012 folder, or return None."""
    for folder in filter(is_voc, (path, path / "VOC2012", path / "VOCdevkit/VOC2012")):
        lists = folder / "ImageSets/Segmentation"
        names = ["train.txt"]
        if (folder / "SegmentationClassAug").is_dir():
            names = ["train_aug.txt", "trainaug.txt", *names]
        if train := next((lists / name for name in names if (lists / name).is_file()), None):
            return _from_lists("PASCAL VOC", train, lists / "val.txt", folder)
    return None


def _open_lists(path: Path, root: Path | None) -> Layout | None:
    """List the data that train.txt and val.txt in `path` name; `root` overrides where paths start.

    Return None if there is no train.txt, or if the labels are already split into folders.
    """
    lists = [file for name in ("train.txt", "val.txt") if (file := path / name).is_file()]
    is_split = any(
        (path / name).is_dir() for name in ("trainannot", "train/labels", "labels/train")
    )
    if is_split or path / "train.txt" not in lists:
        return None
    if not is_voc(path) and are_names(lists[0]) and (folders := _two_folders(path)):
        pairs = pair_folders(*folders)
        train, *val = (named_in(file, pairs) for file in lists)
        return _layout("images and labels", path, train, val[0] if val else [], folders[1])
    return _from_lists("list files", path / "train.txt", path / "val.txt", root)


def _open_split_folders(path: Path, nested: bool = False) -> Layout | None:
    """List data that is split into folders, or return None.

    The forms are train/ beside trainannot/ or the like, train/images/, and images/train/.
    `nested` is as for `has_masks`.
    """

    def beside(names: Sequence[str]) -> _Folders | None:
        for folder in folders_named(path, names):
            endings = ("annot", "_labels", "_masks")
            for labels in folders_named(path, [folder.name.lower() + end for end in endings]):
                return folder, labels
        return None

    def below(names: Sequence[str]) -> _Folders | None:
        return next(
            filter(None, (_two_folders(f, nested) for f in folders_named(path, names))), None
        )

    def inside(names: Sequence[str]) -> _Folders | None:
        pairs = (
            _inner(i, m, names, nested)
            for i in folders_named(path, _IMAGES)
            for m in folders_named(path, _LABELS)
        )
        return next(filter(None, pairs), None)

    for find in (beside, below, inside):
        if folders := _by_split(find):
            is_camvid = folders[0][1].name == "trainannot"
            return _from_folders("CamVid" if is_camvid else "images and labels", path, folders)
    return None


def _open_folders(path: Path, nested: bool = False) -> Layout | None:
    """List the images and masks in `path` as data without a split, or return None."""
    folders = _two_folders(path, nested)
    return folders and _from_folders("images and labels", path, [folders])


def _open_labelme(path: Path, nested: bool = False) -> Layout | None:
    """List labelme's files in `path`, its split folders or a usual subfolder, or return None.

    With `nested`, it is enough if the files are in subfolders of those.
    """
    splits = [*folders_named(path, TRAIN)[:1], *folders_named(path, VAL)[:1]]
    inner = folders_named(path, [*_LABELS, *_IMAGES, "json", "data_annotated"])

    def has_files(folder: Path) -> bool:
        return any(map(is_labelme, with_subfolders(folder) if nested else [folder]))

    for folders in ([path], splits, *([folder] for folder in inner)):
        if folders and all(map(has_files, folders)):
            return open_labelme(path, folders)
    return None


def _by_split(find: Callable[[Sequence[str]], _Folders | None]) -> list[_Folders]:
    """Return the training folders and then any validation folders, or [] without the former.

    `find` takes the usual names of one split, and returns its (images, masks) folders or None.
    """
    train = find(TRAIN)
    return [train, *filter(None, [find(VAL)])] if train else []


def _inner(images: Path, labels: Path, names: Sequence[str], nested: bool) -> _Folders | None:
    """Return the subfolders of `images` and `labels` named by a split's `names`, or None."""
    both = zip(folders_named(images, names), folders_named(labels, names), strict=False)
    return next((pair for pair in both if has_masks(pair[1], nested)), None)


def _two_folders(path: Path, nested: bool = False) -> _Folders | None:
    """Return the (images, masks) folders in `path`, which may be the same folder, or None."""
    images = folders_named(path, _IMAGES)
    labels = [folder for folder in folders_named(path, _LABELS) if has_masks(folder, nested)]
    if images and labels:
        return images[0], labels[0]
    for folder in (path, *images[:1]):
        if any(separate_masks(f)[1] for f in (with_subfolders(folder) if nested else [folder])):
            return folder, folder
    return None


def _from_folders(kind: str, root: Path, folders: Sequence[_Folders]) -> Layout:
    """Build a layout from the training (images, masks) `folders`, then any for validation.

    `kind` is the layout's name, such as "CamVid", and `root` is the data set's folder.
    """
    # In VOC's layout, most images may be there for other tasks, and have no mask.
    train, *val = (pair_folders(*both, skip_unlabelled=is_voc(both[0].parent)) for both in folders)
    return _layout(kind, root, train, val[0] if val else [], folders[0][1])


def _from_lists(kind: str, train: Path, val: Path, root: Path | None) -> Layout:
    """Build a layout from the list files `train` and, if it exists, `val`.

    `kind` is the layout's name, such as "PASCAL VOC". `root` is the folder that the lists' paths
    start from (None to search near `train`).
    """
    root, pairs = read_list(train, root)
    return _layout(kind, root, pairs, read_list(val, root)[1] if val.is_file() else [])


def _layout(
    kind: str, root: Path, train: Sequence[Pair], val: Sequence[Pair], *more: Path
) -> Layout:
    """Build a layout with the class table found in `root` or else in the folders `more`.

    CamVid and PASCAL VOC get their built-in tables if they name no classes. `kind` is the layout's
    name, such as "list file".
    """
    classes = classes_in(root, *more)
    if (root / "trainannot").is_dir() and classes.names in ((), CAMVID.names):
        classes = CAMVID
    elif not classes.listed and is_voc(root) and _VOC_NAME.fullmatch(train[0].image.stem):
        classes = VOC
    return Layout(kind, root, train, val, classes)

"""Detecting which kind of data a path holds, and opening it."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from graphkit.errors import InputError, name_some
from graphkit.formats.files import list_files, list_folders
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.formats.left_out import ANY_PICTURE, DECODED_PICTURES, files_besides, warn_of_left_out
from graphkit.imported.data.arrays import open_arrays
from graphkit.imported.data.delimited import DelimitedText
from graphkit.imported.data.json_lines import JsonLines
from graphkit.imported.data.own import open_own
from graphkit.imported.data.pictures import (
    MASK_FOLDERS,
    ClassFolders,
    ImageFiles,
    ImagesWithMasks,
    list_pictures,
)
from graphkit.imported.data.records import Records
from graphkit.imported.data.table import VALIDATION, Table, TableSplits
from graphkit.imported.options import LABEL, ImportedConfig, ImportedDataOptions
from graphkit.trusted import data_exists

_ARRAYS = (".npz", ".npy", ".h5", ".hdf5")
_COMPRESSED = (".gz", ".gzip", ".zlib", ".zz")
_RECORDS = re.compile(r"\.(tfrecords?|records?|tfrec)\b|-[0-9]+-of-[0-9]+$", re.IGNORECASE)
#: A folder such as train, Training, test_set or seg_val.
_SPLIT = re.compile(
    rf"([a-z]+[_ -])?(?P<word>train|{'|'.join(VALIDATION)})(ing)?([_ -]?(set|data|images))?",
    re.IGNORECASE,
)
_Others = dict[str, Callable[[], Table]]
_KINDS = (
    "Give an .npz or .h5 of arrays, a folder of class folders, a folder with images/ and masks/, "
    "TFRecords, a .jsonl, .csv or .tsv, or FILE.py:NAME."
)


class NoData(InputError):
    """A folder holds nothing that looks like data."""


def open_data(path: Path, config: ImportedConfig, options: ImportedDataOptions) -> TableSplits:
    """Open the data at `path`: arrays, text, an image, TFRecords, a folder or `FILE.py:NAME`.

    `options` is used in place of `config.data`, so that it can carry classes found at earlier
    paths.
    """
    if not data_exists(path):
        raise InputError(f"{path} does not exist. Check the path given as data.")
    if not path.exists():
        file, _, name = str(path).rpartition(":")
        return open_own(Path(file), name, config.model.root, config.seed)
    if path.is_dir():
        return _open_folder(path, options)
    if path.suffix.lower() in _ARRAYS:
        # An .npy is the field that its file is named after, or else the model's first.
        known = [field for field in (*options.fields, *config.model.inputs) if field != LABEL]
        return open_arrays(path, known[0] if known and path.stem not in known else path.stem)
    if path.suffix.lower() in DECODED_PICTURES:
        return TableSplits(ImageFiles([path], options))
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return TableSplits(JsonLines(path))
    if path.suffix.lower() in (".csv", ".tsv"):
        return TableSplits(DelimitedText(path))
    if _RECORDS.search(_unpacked(path).name) or not path.suffix:
        return TableSplits(Records([path], options))
    raise InputError(f"{path} is no kind of data that a model of your own can read. {_KINDS}")


def _open_folder(folder: Path, options: ImportedDataOptions) -> TableSplits:
    """Open a folder of data, with its validation split if subfolder or file names show one."""
    inner = {each.name: each for each in list_folders(folder)}
    if names := _split_names(inner, options):
        train = _table(inner[names[0]], options)
        known = options.model_copy(update={"classes": train.classes})
        others: _Others = {
            str(path): partial(_table, path, options)
            for name, path in inner.items()
            if name not in names
        }
        for split in (folder, *(inner[name] for name in names)):
            others |= _loose_pictures(split, options, is_split=split != folder)
        return TableSplits(train, _table(inner[names[1]], known) if names[1:] else None, others)
    if (masks := _masks_in(folder)) and (folder / "images/train").is_dir():
        images = {each.name: each for each in list_folders(folder / "images")}
        names = ["train", *[name for name in VALIDATION if name in images][:1]]
        train, *val = (ImagesWithMasks(images[name], masks / name, options) for name in names)
        rest = [path for name, path in images.items() if name not in names]
        others = {str(path): partial(_table, path, options) for path in rest}
        return TableSplits(train, val[0] if val else None, others)
    records = {file: file.name.lower() for file in _records_in(folder)}
    for_training = [file for file, name in records.items() if re.search("train(?!_?val)", name)]
    nested = [file for each in inner.values() for file in _records_in(each)] if records else []
    for word in ("val", "(?<![a-z])dev(?![a-z])", "test") if for_training else ():
        if held := [f for f, n in records.items() if re.search(word, n) and "train" not in n]:
            unused = [file for file in records if file not in {*for_training, *held}]
            others = _other_records(unused + nested, options)
            return TableSplits(Records(for_training, options), Records(held, options), others)
    others = _other_records(nested, options) | _loose_pictures(folder, options)
    if masks:
        rest = [path for path in inner.values() if path.name not in ("images", *MASK_FOLDERS)]
        others |= {str(path): partial(_table, path, options) for path in rest}
    return TableSplits(_table(folder, options), None, others)


def _split_names(inner: Mapping[str, Path], options: ImportedDataOptions) -> list[str]:
    """Return the name of the training folder among `inner`, and then that of any validation folder.

    The result is empty if the folders are no splits. A class may be called train, too.
    """
    words = {name: match["word"].lower() for name in inner if (match := _SPLIT.fullmatch(name))}
    by_word = {word: name for name, word in words.items() if name == word or word not in inner}
    if (train := by_word.get("train")) is None:
        return []
    val = [by_word[word] for word in VALIDATION if word in by_word][:1]
    holds_pictures = bool(list_files(inner[train], IMAGE_SUFFIXES))
    is_class = holds_pictures and len(inner) > (max(3, len(words)) if val else 1)
    return (
        []
        if is_class or not (val or options.listing == "deep" or len(inner) == 1)
        else [train, *val]
    )


def _table(folder: Path, options: ImportedDataOptions) -> Table:
    """Open a folder as one split: images with masks, TFRecords, class folders or plain images."""
    if masks := _masks_in(folder):
        return ImagesWithMasks(folder / "images", masks, options)
    if records := _records_in(folder):
        return Records(records, options)
    table: Table
    if _has_class_folders(folder, options):
        table = ClassFolders(folder, options)
        _require_no_splits_in_classes(folder, options)
    elif images := list_pictures(folder, options):
        table = ImageFiles(images, options)
    else:
        raise NoData(f"{folder} holds no data that a model of your own can read. {_KINDS}")
    loose = list_files(folder, DECODED_PICTURES) if table.classes else []
    skipped = files_besides(folder, ANY_PICTURE, [*table.files, *loose])
    reason = f"Only {', '.join(DECODED_PICTURES)} files are read."
    if options.listing == "shallow":
        reason = "With data.listing=shallow, subfolders and the rarer formats are not read."
    warn_of_left_out(folder, skipped, "picture", reason)
    return table


def _has_class_folders(folder: Path, options: ImportedDataOptions) -> bool:
    return any(list_pictures(inner, options) for inner in list_folders(folder))


def _require_no_splits_in_classes(folder: Path, options: ImportedDataOptions) -> None:
    """Raise InputError if a class folder holds splits, which would all be taken for training."""
    for each in list_folders(folder) if options.listing == "deep" else ():
        if len(names := _split_names({f.name: f for f in list_folders(each)}, options)) > 1:
            raise InputError(
                f"{each} is read as a class, but its subfolders {name_some(names)} look like "
                "splits. Give the folder that holds the splits, with the classes inside each."
            )


def _loose_pictures(folder: Path, options: ImportedDataOptions, is_split: bool = True) -> _Others:
    """Return the pictures directly in `folder` that lie beside its classes or splits, if any."""
    files = list_files(folder, DECODED_PICTURES)
    if not files or (is_split and not _has_class_folders(folder, options)):
        return {}
    name = f"{name_some((file.name for file in files), 3)}, in no class folder of {folder}"
    return {name: partial(ImageFiles, files, options)}


def _other_records(files: Sequence[Path], options: ImportedDataOptions) -> _Others:
    """Return the record `files`, if there are any, as an entry for `TableSplits.others`."""
    return {name_some(map(str, files), 3): partial(Records, files, options)} if files else {}


def _masks_in(folder: Path) -> Path | None:
    """Return the folder of masks that lies beside `folder`/images, or None."""
    found = (folder / name for name in MASK_FOLDERS if (folder / name).is_dir())
    return next(found, None) if (folder / "images").is_dir() else None


def _records_in(folder: Path) -> list[Path]:
    """Return the files in `folder` that are named like TFRecords.

    A compressed file is left out if it has been unpacked there, or its examples would count twice.
    """
    files = [f for f in list_files(folder, [""]) if _RECORDS.search(_unpacked(f).name)]
    return [f for f in files if f.is_file() and (f == _unpacked(f) or not _unpacked(f).is_file())]


def _unpacked(file: Path) -> Path:
    """Return the path that `file` would have if it were unpacked, which may be its own."""
    return file.with_suffix("") if file.suffix.lower() in _COMPRESSED else file

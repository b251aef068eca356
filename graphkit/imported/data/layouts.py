"""Detecting which kind of data a path holds, and opening it."""

import re
from pathlib import Path

from graphkit.errors import InputError
from graphkit.formats.files import list_files, list_folders
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.imported.data.arrays import open_arrays
from graphkit.imported.data.delimited import DelimitedText
from graphkit.imported.data.json_lines import JsonLines
from graphkit.imported.data.own import open_own
from graphkit.imported.data.pictures import MASK_FOLDERS, ClassFolders, ImageFiles, ImagesWithMasks
from graphkit.imported.data.records import Records
from graphkit.imported.data.table import VALIDATION, Table, TableSplits
from graphkit.imported.options import LABEL, ImportedConfig, ImportedDataOptions
from graphkit.trusted import data_exists

_ARRAYS = (".npz", ".npy", ".h5", ".hdf5")
_COMPRESSED = (".gz", ".gzip", ".zlib", ".zz")
_RECORDS = re.compile(r"\.(tfrecords?|records?|tfrec)\b|-[0-9]+-of-[0-9]+$", re.IGNORECASE)
_KINDS = (
    "Give an .npz or .h5 of arrays, a folder of class folders, a folder with images/ and masks/, "
    "TFRecords, a .jsonl, .csv or .tsv, or FILE.py:NAME."
)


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
    if path.suffix.lower() in IMAGE_SUFFIXES:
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
    val = next((name for name in VALIDATION if (folder / name).is_dir()), None)
    if (
        (folder / "train").is_dir()
        and len(list_folders(folder)) <= 3
        and (val or len(list_folders(folder)) == 1)
    ):
        train = _table(folder / "train", options)
        known = options.model_copy(update={"classes": train.classes})
        return TableSplits(train, _table(folder / val, known) if val else None)
    if (masks := _masks_in(folder)) and (folder / "images/train").is_dir():
        splits = [
            "train",
            *[name for name in VALIDATION if (folder / "images" / name).is_dir()][:1],
        ]
        return TableSplits(
            *(ImagesWithMasks(folder / "images" / s, masks / s, options) for s in splits)
        )
    records = {file: file.name.lower() for file in _records_in(folder)}
    for_training = [file for file, name in records.items() if re.search("train(?!_?val)", name)]
    for word in ("val", "(?<![a-z])dev(?![a-z])", "test") if for_training else ():
        if held := [f for f, n in records.items() if re.search(word, n) and "train" not in n]:
            return TableSplits(Records(for_training, options), Records(held, options))
    return TableSplits(_table(folder, options))


def _table(folder: Path, options: ImportedDataOptions) -> Table:
    """Open a folder as one split: images with masks, TFRecords, class folders or plain images."""
    if masks := _masks_in(folder):
        return ImagesWithMasks(folder / "images", masks, options)
    if records := _records_in(folder):
        return Records(records, options)
    if any(list_files(inner, IMAGE_SUFFIXES) for inner in list_folders(folder)):
        return ClassFolders(folder, options)
    if images := list_files(folder, IMAGE_SUFFIXES):
        return ImageFiles(images, options)
    raise InputError(f"{folder} holds no data that a model of your own can read. {_KINDS}")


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

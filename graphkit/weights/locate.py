"""From any spelling of a checkpoint's path to its prefix. Nothing here imports TensorFlow."""

import re
from pathlib import Path

from graphkit.errors import InputError
from graphkit.formats.files import list_files
from graphkit.weights.record import Record

CHECKPOINT_FOLDER = "checkpoints"
_OWN_RECORD = re.compile(r"model\.ckpt-(0|[1-9][0-9]*)\.json")
_PART = re.compile(r"\.(index|meta|json|data-[0-9]{5}-of-[0-9]{5})$")


def checkpoint_prefix(folder: Path, step: int) -> Path:
    return folder / f"model.ckpt-{step}"


def part(prefix: Path, suffix: str) -> Path:
    """One file of a checkpoint. `with_suffix` would cut off the step."""
    return prefix.with_name(prefix.name + suffix)


def saved_steps(folder: Path) -> list[int]:
    """The steps of the finished graphkit checkpoints in a folder, oldest first."""
    records = list_files(folder, [".json"]) if folder.is_dir() else []
    return sorted(int(match[1]) for file in records if (match := _OWN_RECORD.fullmatch(file.name)))


def locate(path: Path, best: bool = False) -> Path:
    """The prefix (or the single file) that a run folder, a prefix or one of its files means."""
    for folder in (path / CHECKPOINT_FOLDER, path):
        if steps := saved_steps(folder):
            newest = checkpoint_prefix(folder, steps[-1])
            return _best_of(newest) if best else newest
    if best:
        raise InputError(f"--best needs a run folder, and {path} is none.")
    if path.is_dir():
        if indexes := list_files(path, [".index"]):
            return indexes[-1].with_suffix("")
        raise InputError(f"{path} holds no checkpoint. Give a run folder or a checkpoint's file.")
    prefix = path.with_name(_PART.sub("", path.name))
    if prefix.is_file() or part(prefix, ".index").is_file():
        return prefix
    raise InputError(f"There is no checkpoint at {path}. Give a run folder or a checkpoint's file.")


def _best_of(newest: Path) -> Path:
    best = Record.read(part(newest, ".json")).best
    if best is None:
        raise InputError(f"{newest.parent} has no best checkpoint: the run was never validated.")
    return checkpoint_prefix(newest.parent, best.step)

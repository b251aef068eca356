"""Resolving any path that a user gives for a checkpoint. Nothing here imports TensorFlow."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import graphkit.configs
from graphkit.errors import InputError, name_some
from graphkit.formats.files import list_files, list_folders
from graphkit.weights.record import Record, is_record

CHECKPOINT_FOLDER = "checkpoints"
#: `Stage.model_file` is saved once, as `MODEL_FILE` beside a run's checkpoints. If it changes, each
#: earlier checkpoint keeps its version under its prefix plus `MODEL_SUFFIX` (empty if it had none).
MODEL_SUFFIX = ".graphkit"
MODEL_FILE = f"model{MODEL_SUFFIX}"
_OWN_RECORD = re.compile(r"model\.ckpt-(0|[1-9][0-9]*)\.json")
_SHARD = r"-(?:[0-9]{5}|\?{5})-of-[0-9]{5}"
_PART = re.compile(rf"(\.(index|meta|json|data{_SHARD})|{_SHARD})$")
_STATE_LINE = re.compile(r'^model_checkpoint_path:\s*"(.+)"', re.MULTILINE)
_V1_NAME = re.compile(rf".*(\.ckpt(-[0-9]+)?|{_SHARD}|\.meta)")
_SINGLE_FILES = (".h5", ".hdf5", ".npz", ".pb", ".pbtxt")
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_REMEDY = "Give a run folder, a checkpoint's file or a file of weights."
_MOST_REPEATS = 20
_PRUNING_SECONDS = 0.05  # long enough for a run to delete a checkpoint, whose record goes last

T = TypeVar("T")


def checkpoint_prefix(folder: Path, step: int) -> Path:
    """Return the prefix of the checkpoint at `step`, where `folder` is a run's `checkpoints`."""
    return folder / f"model.ckpt-{step}"


def part(prefix: Path, suffix: str) -> Path:
    """Return the path of one file of a checkpoint: `prefix` with `suffix` appended.

    `Path.with_suffix` would cut the step off `model.ckpt-100`.
    """
    return prefix.with_name(prefix.name + suffix)


def saved_steps(folder: Path) -> list[int]:
    """Return the steps of the complete graphkit checkpoints directly in `folder`, oldest first."""
    records = list_files(folder, [".json"]) if folder.is_dir() else []
    return sorted(int(match[1]) for file in records if (match := _OWN_RECORD.fullmatch(file.name)))


def is_own_record(file: Path) -> bool:
    """Return whether `file` is named like the record of a run's checkpoint, `model.ckpt-N.json`."""
    return _OWN_RECORD.fullmatch(file.name) is not None


def record_beside(prefix: Path) -> Record | None:
    """Read a checkpoint's record, or return None if graphkit did not write the checkpoint."""
    path = part(prefix, ".json")
    is_ours = path.is_file() and (is_own_record(path) or is_record(path))
    return Record.read(path) if is_ours else None


def model_file_of(prefix: Path, record: Record) -> Path | None:
    """Return the saved `Stage.model_file` of the run's checkpoint `prefix`, or None if it has none.

    `record` is that checkpoint's record.
    """
    own, common = part(prefix, MODEL_SUFFIX), prefix.parent / MODEL_FILE
    if own.is_file():
        return own if own.stat().st_size else None
    if not (common.is_file() and is_own_record(part(prefix, ".json"))):
        return None
    # In runs written by 0.1.0, the common file belongs to the newest checkpoint. It fits an
    # earlier one only if their sources are the same.
    for step in reversed(saved_steps(prefix.parent)):
        with suppress(InputError):
            newest = Record.read(part(checkpoint_prefix(prefix.parent, step), ".json"))
            return common if _sources(newest) == _sources(record) else None
    return common


def _sources(record: Record) -> object:
    """Return a record's `model.sources`, the checksums of the user's model files, or None.

    The value is unchecked JSON, normally a list with a "NAME CHECKSUM" string for each file.
    """
    model = record.config.get("model")
    return model.get("sources") if isinstance(model, dict) else None


def shards(prefix: Path, stem: str = "") -> list[Path]:
    """List the files `<prefix><stem>-00000-of-00002` and so on. V2 checkpoints use stem `.data`."""
    pattern = re.compile(re.escape(prefix.name + stem) + _SHARD)
    files = prefix.parent.iterdir() if prefix.parent.is_dir() else ()
    return sorted(file for file in files if pattern.fullmatch(file.name))


def saved_model_file(folder: Path) -> Path | None:
    """Return the `saved_model.pb` or `saved_model.pbtxt` in `folder`, or None if it has neither."""
    return next((folder / name for name in _SAVED_MODEL_FILES if (folder / name).is_file()), None)


def locate(path: Path, best: bool = False) -> Path:
    """Resolve a user's `path` to a checkpoint prefix, a single file or a SavedModel's folder.

    A run folder gives its newest checkpoint, or with `best` its best one. The name of weights that
    ship with graphkit gives their file, unless the user has weights at that path. Raise InputError
    if nothing is found.
    """
    try:
        return _locate_on_disk(path, best)
    except InputError:
        if best or str(path) not in shipped_weights():
            raise
        return shipped_weights()[str(path)]


def open_located(path: Path, best: bool, open_found: Callable[[Path], T]) -> T:
    """Return `open_found(locate(path, best))`, retrying if a live run prunes that checkpoint.

    `open_found` receives a checkpoint prefix, a single file or a SavedModel's folder, and may be
    called several times. Its InputError or FileNotFoundError causes a retry only if the run's
    checkpoints have changed meanwhile. With `best`, a run folder gives its best checkpoint instead
    of its newest.
    """

    def steps() -> list[list[int]]:
        return [saved_steps(folder) for folder in (path / CHECKPOINT_FOLDER, path, path.parent)]

    for _ in range(_MOST_REPEATS):
        before = steps()
        try:
            return open_found(locate(path, best))
        except (InputError, FileNotFoundError):
            if any(before):
                time.sleep(_PRUNING_SECONDS)
            if steps() == before:
                raise
    raise InputError(f"{path} is pruned faster than it can be opened. Raise checkpoints.keep.")


def pruned_error(prefix: Path) -> InputError | None:
    """Return an error saying that its run has pruned the unreadable checkpoint `prefix`.

    Return None if pruning is not the reason why it cannot be read.
    """
    record = part(prefix, ".json")
    if not (name := _OWN_RECORD.fullmatch(record.name)) or record.exists():
        return None
    steps = saved_steps(prefix.parent)
    if not steps or steps[-1] < int(name[1]):
        return None
    return InputError(
        f"The run has no checkpoint {prefix}, or has pruned it. It has the steps "
        f"{name_some(map(str, reversed(steps)), 8)}. Give the run's folder for the newest."
    )


def shipped_weights() -> dict[str, Path]:
    """Return the `.npz` files that ship with graphkit, by the name of each one's preset."""
    return {file.stem: file for file in Path(graphkit.configs.__file__).parent.glob("*/*.npz")}


def _locate_on_disk(path: Path, best: bool) -> Path:
    """Resolve `path` to a checkpoint prefix, a single file or a SavedModel's folder.

    A run folder gives its newest checkpoint, or with `best` its best one. Unlike `locate`, this
    does not fall back on the shipped weights.
    """
    for folder in (path / CHECKPOINT_FOLDER, path):
        if steps := saved_steps(folder):
            newest = checkpoint_prefix(folder, steps[-1])
            return _best_of(newest) if best else newest
    if best:
        raise InputError(f"--best needs a run folder, and {path} is not one.")
    if path.is_dir():
        found = path if saved_model_file(path) else _newest_in(path)
    elif path.name in _SAVED_MODEL_FILES and path.is_file():
        found = path.parent
    elif path.name == "checkpoint" and _named_by_state(path.parent):
        found = locate(path.parent)
    else:
        found = _prefix_of(path)
    folder = found.absolute().parent
    is_inside = (folder.name, found.name) == ("variables", "variables")
    return folder.parent if is_inside and saved_model_file(folder.parent) else found


def _prefix_of(path: Path) -> Path:
    """Return the prefix of the checkpoint that `path` is a prefix or a file of.

    Any other existing file is returned as it is. Raise InputError if there is nothing at `path`.
    """
    # The path itself comes first, because a prefix may itself end in `.meta` or the like.
    for prefix in (path, path.parent / _PART.sub("", path.name)):
        if part(prefix, ".index").is_file():
            return prefix
    if _is_checkpoint(prefix):
        return prefix
    if shards(prefix, ".data"):
        raise InputError(f"{path} cannot be read without {prefix.name}.index. Put that beside it.")
    for file in (path, part(path, ".meta")):
        if file.is_file():
            return file
    raise pruned_error(prefix) or InputError(f"There is no checkpoint at {path}. {_REMEDY}")


def _is_checkpoint(prefix: Path) -> bool:
    """Return whether `prefix` names a V2 checkpoint, a sharded V1 checkpoint or any single file."""
    return part(prefix, ".index").is_file() or prefix.is_file() or bool(shards(prefix))


def _newest_in(folder: Path) -> Path:
    """Return the newest checkpoint or SavedModel in a foreign folder, or its only model file.

    Raise InputError if it has none, or several model files.
    """
    if named := _named_by_state(folder):
        return named
    files = [file for file in list_files(folder, [""]) if file.is_file()]
    indexes = [file for file in files if file.suffix == ".index"]
    if parts := indexes or [file for file in files if _V1_NAME.fullmatch(file.name)]:
        return _prefix_of(parts[-1])
    single = [file for file in files if file.suffix.lower() in _SINGLE_FILES]
    if len(single) > 1:
        raise InputError(f"{folder} holds {name_some(file.name for file in single)}. Name one.")
    versions = [f for f in list_folders(folder) if f.name.isdecimal() and saved_model_file(f)]
    if versions and not single:  # as TensorFlow Serving reads them: the highest number counts
        return versions[-1]
    if not single:
        raise InputError(f"{folder} holds no checkpoint. {_REMEDY}")
    return single[0]


def _named_by_state(folder: Path) -> Path | None:
    """Return the prefix that TensorFlow's `checkpoint` file in `folder` names, or None.

    Only the last part of the stored path is used, because the rest often leads to where the folder
    was copied from.
    """
    state = folder / "checkpoint"
    if not state.is_file():
        return None
    with state.open(encoding="utf-8-sig", errors="replace") as file:
        line = _STATE_LINE.search(file.read(1 << 16))
    name = _PART.sub("", re.split(r"[/\\]", line[1])[-1]) if line else ""
    return folder / name if name and _is_checkpoint(folder / name) else None


def _best_of(newest: Path) -> Path:
    """Return the prefix of a run's best checkpoint, given the prefix of its `newest`."""
    best = Record.read(part(newest, ".json")).best
    if best is None:
        raise InputError(f"{newest.parent} has no best checkpoint: the run was never validated.")
    return checkpoint_prefix(newest.parent, best.step)

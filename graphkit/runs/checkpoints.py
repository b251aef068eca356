"""A run's checkpoints: saving so that a kill cannot hurt, pruning, and finding an intact one.

`tf.train.Saver` is of no use here. It does not prune after a restart, it treats `?` and `[1]` in a
path as patterns, and it restores a tensor of the wrong shape without complaint.
"""

import json
import os
import re
import shutil
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from graphkit.errors import InputError
from graphkit.formats.files import list_files, read_bytes, with_line_feeds, write_atomically
from graphkit.formats.outputs import Outputs
from graphkit.trusted import require_inside
from graphkit.weights.base import Weights
from graphkit.weights.locate import (
    MODEL_FILE,
    MODEL_SUFFIX,
    checkpoint_prefix,
    model_file_of,
    part,
    saved_steps,
)
from graphkit.weights.record import DamagedError, Record, is_record

# The record comes last: a checkpoint exists once that does.
_TENSOR_PARTS = (".data-00000-of-00001", ".index")
_PARTS = (*_TENSOR_PARTS, ".json")
_REMOVED_PARTS = (*_TENSOR_PARTS, MODEL_SUFFIX, ".json")
_FILE_NAME = re.compile(r"model\.ckpt-([1-9][0-9]*)(|\.(?:index|json|meta|data-[0-9of-]+))")
_STATE = re.compile(rb'(model_checkpoint_path: "model\.ckpt-[0-9]+"\n)?')  # Saver writes more


@dataclass(frozen=True, eq=False)
class OpenCheckpoint:
    """All that a copy of a checkpoint needs. `tensors` are its open files, by suffix."""

    record: Record
    tensors: dict[str, IO[bytes]]
    model: bytes | None


@dataclass(frozen=True)
class Resumable:
    """A verified checkpoint to resume from.

    `damaged` maps the step of each newer checkpoint that cannot be read to the error message.
    """

    weights: Weights
    record: Record
    damaged: dict[int, str]
    #: For a fork, the other run's checkpoints to copy: the best, if that is older, and this one.
    copies: Sequence[OpenCheckpoint] = ()


class Checkpoints:
    """A run's checkpoint folder. Each checkpoint is TensorFlow's files and a JSON `Record`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.staging = folder / ".partial"

    def steps(self) -> list[int]:
        """Return the steps of the saved checkpoints, oldest first."""
        return saved_steps(self.folder)

    def has_own(self) -> bool:
        """Return whether the folder holds a checkpoint that graphkit wrote."""
        return any(map(is_record, self._records()))

    def require_own_records(self) -> None:
        """Raise `InputError` if another program's JSON file has the name of a record.

        Such a file would be pruned, or taken for a damaged record.
        """

        def is_whole_or_damaged_record(file: Path) -> bool:
            try:
                json.loads(read_bytes(file))
            except (ValueError, RecursionError):
                return True
            return is_record(file)

        outputs = Outputs(flag="--run-dir", recognise=is_whole_or_damaged_record)
        for file in self._records():
            outputs.plan(file)

    def require_free(self, steps: range, variables: Collection[str] | None) -> None:
        """Raise `InputError` if saving at one of `steps` would replace a file not of this run.

        A kill can leave a checkpoint without its record. That counts as the run's if it has exactly
        the names in `variables`; None means that no run has begun here.
        """

        def recognise(file: Path) -> bool:
            """Return whether this run wrote `file`."""
            if variables is None or not file.is_file():
                return False
            if not (name := _FILE_NAME.fullmatch(file.name)):
                return _STATE.fullmatch(with_line_feeds(read_bytes(file))) is not None
            prefix = checkpoint_prefix(self.folder, int(name[1]))
            if name[2] not in _PARTS:
                return False
            if part(prefix, ".json").exists() or not part(prefix, ".index").exists():
                return True
            try:
                return set(_open(prefix)) == set(variables)
            except DamagedError:
                return False

        outputs = Outputs(flag="--run-dir", recognise=recognise)
        for file in list_files(self.folder, [""]) if self.folder.is_dir() else []:
            if (name := _FILE_NAME.fullmatch(file.name)) and int(name[1]) in steps:
                outputs.plan(file)
        outputs.plan(self.folder / "checkpoint")

    def newest_intact(self) -> Resumable | None:
        """Return the newest checkpoint that can be read in full, or None if there is none yet.

        Raises `InputError` if there are checkpoints and all are damaged.
        """
        damaged: dict[int, str] = {}
        for step in reversed(self.steps()):
            try:
                return replace(self.read_verified(step), damaged=damaged)
            except DamagedError as error:
                damaged[step] = str(error)
        if damaged:
            raise InputError(
                f"{next(iter(damaged.values()))} No older checkpoint can be read either. "
                f"Restore {self.folder} from a copy, or remove it to start again."
            )
        return None

    def read_verified(self, step: int) -> Resumable:
        """Open the checkpoint of `step` and verify every tensor.

        Raises `DamagedError` if one fails.
        """
        weights = _open(checkpoint_prefix(self.folder, step))
        for name in weights:
            weights.read(name)  # reading verifies each tensor's checksum
        assert weights.record
        return Resumable(weights, weights.record, {})

    def save_copy(self, copy: OpenCheckpoint) -> None:
        """Save a copy of another run's checkpoint in this folder."""

        def write(prefix: Path) -> None:
            for suffix, source in copy.tensors.items():
                with part(prefix, suffix).open("wb") as target:
                    shutil.copyfileobj(source, target)

        self.keep_model(copy.model)
        self.save(copy.record, write)

    def open_for_copy(self, record: Record) -> OpenCheckpoint:
        """Open the files of `record`'s step, so that they stay readable if the run prunes them."""
        prefix = checkpoint_prefix(self.folder, record.step)
        model = model_file_of(prefix, record)
        held = OpenCheckpoint(record, {}, read_bytes(model) if model else None)
        for suffix in _TENSOR_PARTS:
            held.tensors[suffix] = file = part(prefix, suffix).open("rb")
            weakref.finalize(held, file.close)
        return held

    def set_aside(self, step: int) -> Path:
        """Move a damaged checkpoint into a subfolder, and return that folder."""
        aside = self.folder / "damaged"
        while part(checkpoint_prefix(aside, step), ".json").exists():
            aside = aside / "again"
        require_inside(aside, self.folder)
        aside.mkdir(parents=True, exist_ok=True)
        for suffix in _REMOVED_PARTS:
            if (file := part(checkpoint_prefix(self.folder, step), suffix)).exists():
                file.rename(aside / file.name)
        return aside

    def save(self, record: Record, write_tensors: Callable[[Path], None]) -> None:
        """Save a checkpoint at `record.step`, so that it appears complete or not at all.

        `write_tensors` writes a TensorFlow checkpoint at the prefix that it is given.
        """
        prefix = checkpoint_prefix(self.folder, record.step)
        staging = self.staging
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            write_tensors((staging / prefix.name).absolute())
            for suffix in _TENSOR_PARTS:
                file = part(staging / prefix.name, suffix)
                with file.open("rb") as opened:
                    os.fsync(opened.fileno())
                file.replace(part(prefix, suffix))
            self.drop_own_model(record.step)  # that of an earlier attempt at this step
            self.write_record(record)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        # For `tf.train.latest_checkpoint`, in users' own scripts.
        state = f'model_checkpoint_path: "{prefix.name}"\n'
        write_atomically(self.folder / "checkpoint", state.encode())

    def write_record(self, record: Record) -> None:
        """Write or replace the record of the checkpoint at `record.step`, atomically."""
        path = part(checkpoint_prefix(self.folder, record.step), ".json")
        write_atomically(path, record.model_dump_json(indent=1).encode())

    def keep_model(self, content: bytes | None) -> None:
        """Store `content`, from `Stage.model_file`, as the model file of later checkpoints.

        None means no model file. Existing checkpoints get a copy of the one that they had.
        """
        common = self.folder / MODEL_FILE
        if content == (read_bytes(common) if common.is_file() else None):
            return
        for step in self.steps():
            prefix = checkpoint_prefix(self.folder, step)
            if not (own := part(prefix, MODEL_SUFFIX)).is_file():
                with suppress(DamagedError):
                    former = model_file_of(prefix, Record.read(part(prefix, ".json")))
                    write_atomically(own, read_bytes(former) if former else b"")
        if content is None:
            common.unlink()
        else:
            self.folder.mkdir(exist_ok=True)
            write_atomically(common, content)

    def drop_own_model(self, step: int) -> None:
        """Delete the checkpoint's own model file, so that it uses the folder's common one."""
        part(checkpoint_prefix(self.folder, step), MODEL_SUFFIX).unlink(missing_ok=True)

    def prune(self, keep: int, spared: Collection[int]) -> None:
        """Delete all checkpoints but the newest `keep` and those whose steps are in `spared`."""
        for step in self.steps()[:-keep]:
            if step not in spared:
                for suffix in _REMOVED_PARTS:
                    part(checkpoint_prefix(self.folder, step), suffix).unlink(missing_ok=True)

    def _records(self) -> list[Path]:
        return [part(checkpoint_prefix(self.folder, step), ".json") for step in self.steps()]


def _open(prefix: Path) -> Weights:
    from graphkit.weights.reader import open_checkpoint  # a refusal should not wait for TensorFlow

    return open_checkpoint(prefix)

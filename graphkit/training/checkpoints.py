"""A run's checkpoints: saving so that a kill cannot hurt, pruning, and finding a sound one.

`tf.train.Saver` is of no use here. It does not prune after a restart, it treats `?` and `[1]` in
a path as patterns, and it restores a tensor of the wrong shape without complaint.
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from graphkit.errors import InputError
from graphkit.formats.files import write_atomically
from graphkit.weights.base import Weights
from graphkit.weights.locate import checkpoint_prefix, part, saved_steps
from graphkit.weights.reader import open_checkpoint
from graphkit.weights.record import DamagedError, Record

# The record comes last: a checkpoint exists once that does.
_TENSOR_PARTS = (".data-00000-of-00001", ".index")
_PARTS = (*_TENSOR_PARTS, ".json")


@dataclass(frozen=True)
class Resumable:
    """The newest checkpoint that reads whole, and the steps of newer ones that do not."""

    weights: Weights
    record: Record
    damaged: dict[int, str]


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        return saved_steps(self.folder)

    def newest_sound(self) -> Resumable | None:
        """None if the run has no checkpoint yet."""
        damaged: dict[int, str] = {}
        for step in reversed(self.steps()):
            try:
                weights = open_checkpoint(checkpoint_prefix(self.folder, step))
                for name in weights:
                    weights.read(name)  # reading verifies each tensor's checksum
            except DamagedError as error:
                damaged[step] = str(error)
            else:
                assert weights.record
                return Resumable(weights, weights.record, damaged)
        if damaged:
            raise InputError(
                f"{next(iter(damaged.values()))} No older checkpoint can be read either. "
                f"Restore {self.folder} from a copy, or remove it to start again."
            )
        return None

    def set_aside(self, step: int) -> Path:
        """Move a damaged checkpoint out of the way, and return where it went."""
        aside = self.folder / "damaged"
        while part(checkpoint_prefix(aside, step), ".json").exists():
            aside = aside / "again"
        aside.mkdir(parents=True, exist_ok=True)
        for suffix in _PARTS:
            if (file := part(checkpoint_prefix(self.folder, step), suffix)).exists():
                file.rename(aside / file.name)
        return aside

    def save(self, record: Record, write_tensors: Callable[[Path], None]) -> None:
        """`write_tensors` writes a TensorFlow checkpoint at the prefix that it is given."""
        prefix = checkpoint_prefix(self.folder, record.step)
        staging = self.folder / ".partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            write_tensors((staging / prefix.name).absolute())
            for suffix in _TENSOR_PARTS:
                file = part(staging / prefix.name, suffix)
                with file.open("rb") as opened:
                    os.fsync(opened.fileno())
                file.replace(part(prefix, suffix))
            write_atomically(part(prefix, ".json"), record.model_dump_json(indent=1).encode())
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        # For `tf.train.latest_checkpoint`, in users' own scripts.
        state = f'model_checkpoint_path: "{prefix.name}"\n'
        write_atomically(self.folder / "checkpoint", state.encode())

    def prune(self, keep: int, best: int | None) -> None:
        for step in self.steps()[:-keep]:
            if step != best:
                for suffix in _PARTS:
                    part(checkpoint_prefix(self.folder, step), suffix).unlink(missing_ok=True)

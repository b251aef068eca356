"""Continuing one run's checkpoint in another folder. The first run is only read."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from graphkit.errors import InputError
from graphkit.notices import warn
from graphkit.runs.checkpoints import Checkpoints, Resumable
from graphkit.runs.folder import RunFolder
from graphkit.weights.locate import (
    CHECKPOINT_FOLDER,
    open_located,
    part,
    record_beside,
)
from graphkit.weights.record import Record


@dataclass(frozen=True)
class Fork:
    """The checkpoint that `--fork` continues: its run's folder, its prefix and its record."""

    folder: RunFolder
    prefix: Path
    record: Record
    #: Whether the user named the checkpoint, and not only its run.
    is_named: bool

    @classmethod
    def of(cls, source: Path) -> Self:
        """Return the fork of `source`: a checkpoint in a run, or a run folder for its newest."""
        return open_located(source, False, lambda prefix: cls._at(prefix, source))

    @classmethod
    def _at(cls, prefix: Path, source: Path) -> Self:
        record = record_beside(prefix) if part(prefix, ".index").is_file() else None
        prefix = prefix.absolute()
        if record is None or prefix.parent.name != CHECKPOINT_FOLDER:
            raise InputError(
                f"--fork needs a run folder or a checkpoint in one, and {source} is neither. "
                "To start from its weights alone, use --init-from."
            )
        return cls(RunFolder(prefix.parent.parent), prefix, record, not source.is_dir())

    def is_origin_of(self, record: Record) -> bool:
        """Return whether the run that wrote `record` was forked from this checkpoint.

        Unless the user named a checkpoint, any of the same run counts, since that run may have
        advanced.
        """
        if record.forked_from is None:
            return False
        origin = Path(record.forked_from)
        is_same_run = origin.parent.resolve() == self.prefix.parent.resolve()
        return is_same_run and (origin.name == self.prefix.name or not self.is_named)

    def resumable(self) -> Resumable:
        """Verify the checkpoint and return it, with the files that `copy_to` needs held open.

        Raises `InputError` if its run carries state and is still running.
        """
        if self.record.state and self.folder.is_locked():
            raise InputError(
                f"{self.folder.path} is running, and its carried state cannot be copied meanwhile. "
                "Stop it first; it resumes exactly."
            )
        # A live run may have saved a newer checkpoint since `of` was called.
        source = self.prefix if self.is_named else self.prefix.parent
        return open_located(source, False, self._opened)

    def copy_to(self, target: RunFolder, resumable: Resumable) -> None:
        """Copy the log, the carried state and `resumable`'s checkpoints into `target`.

        The newest record is written last, so a copy that is cut short is made again.
        """
        record, (*older, newest) = resumable.record, resumable.copies
        self.folder.log.write_up_to(record.step, target.metrics)
        for suffix in ("", "-journal"):  # a killed run leaves SQLite's rollback journal
            part(target.state, suffix).unlink(missing_ok=True)
            if (file := part(self.folder.state, suffix)).is_file():
                shutil.copyfile(file, part(target.state, suffix))
        for copy in [*(older if record.best else ()), replace(newest, record=record)]:
            Checkpoints(target.checkpoints).save_copy(copy)

    def _opened(self, prefix: Path) -> Resumable:
        """Verify and open the checkpoint at `prefix`, and its record's best if that is older."""
        checkpoints = Checkpoints(prefix.parent)

        def adopted(record: Record) -> Record:
            return record.model_copy(update={"forked_from": str(prefix)})

        whole = checkpoints.read_verified(Record.read(part(prefix, ".json")).step)
        record, best = adopted(whole.record), whole.record.best
        copies = [checkpoints.open_for_copy(record)]
        if best and best.step not in checkpoints.steps():
            warn(f"The best checkpoint until then, of step {best.step}, is gone. It starts afresh.")
            record = record.model_copy(update={"best": None, "validation": None})
        elif best and best.step != record.step:
            best_record = adopted(checkpoints.read_verified(best.step).record)
            copies.insert(0, checkpoints.open_for_copy(best_record))
        return replace(whole, record=record, copies=copies)

"""Going on from one run's checkpoint in another folder. The first run is only read."""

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
    folder: RunFolder
    prefix: Path
    record: Record
    #: Whether the user named the checkpoint, and not only its run.
    is_named: bool

    @classmethod
    def of(cls, source: Path) -> Self:
        """`source` is a run folder, for its newest checkpoint, or one of its checkpoints."""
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
        """Unless one is named, any checkpoint counts: the first run may have gone on since."""
        if record.forked_from is None:
            return False
        origin = Path(record.forked_from)
        is_same_run = origin.parent.resolve() == self.prefix.parent.resolve()
        return is_same_run and (origin.name == self.prefix.name or not self.is_named)

    def resumable(self) -> Resumable:
        if self.record.state and self.folder.is_locked():
            raise InputError(
                f"{self.folder.path} is running, and its carried state cannot be copied meanwhile. "
                "Stop it first; it resumes exactly."
            )
        # A live run may have gone on since `of`, and then its newest checkpoint is another.
        source = self.prefix if self.is_named else self.prefix.parent
        return open_located(source, False, self._opened)

    def copy_to(self, target: RunFolder, resumable: Resumable) -> None:
        """The newest record comes last, so a copy that is cut short is made again."""
        record, (*older, newest) = resumable.record, resumable.copies
        self.folder.log.write_up_to(record.step, target.metrics)
        for suffix in ("", "-journal"):  # a killed run leaves what undoes its last writes
            part(target.state, suffix).unlink(missing_ok=True)
            if (file := part(self.folder.state, suffix)).is_file():
                shutil.copyfile(file, part(target.state, suffix))
        for copy in [*(older if record.best else ()), replace(newest, record=record)]:
            Checkpoints(target.checkpoints).adopt(copy)

    def _opened(self, prefix: Path) -> Resumable:
        checkpoints = Checkpoints(prefix.parent)

        def adopted(record: Record) -> Record:
            return record.model_copy(update={"forked_from": str(prefix)})

        whole = checkpoints.read_whole(Record.read(part(prefix, ".json")).step)
        record, best = adopted(whole.record), whole.record.best
        copies = [checkpoints.hold(record)]
        if best and best.step not in checkpoints.steps():
            warn(f"The best checkpoint until then, of step {best.step}, is gone. It starts afresh.")
            record = record.model_copy(update={"best": None, "validation": None})
        elif best and best.step != record.step:
            copies.insert(0, checkpoints.hold(adopted(checkpoints.read_whole(best.step).record)))
        return replace(whole, record=record, copies=copies)

"""Going on from one run's checkpoint in another folder. The first run is only read."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from graphkit.errors import InputError
from graphkit.formats.files import read_bytes
from graphkit.notices import warn
from graphkit.runs.checkpoints import Checkpoints, Resumable
from graphkit.runs.folder import RunFolder
from graphkit.weights.locate import CHECKPOINT_FOLDER, MODEL_FILE, locate, part, record_beside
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
        prefix = locate(source)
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
        checkpoints = Checkpoints(self.folder.checkpoints)
        whole, best = checkpoints.read_whole(self.record.step), self.record.best
        record = self._adopted(whole.record)
        if best and best.step not in checkpoints.steps():
            warn(f"The best checkpoint until then, of step {best.step}, is gone. It starts afresh.")
            record = record.model_copy(update={"best": None, "validation": None})
        return replace(whole, record=record)

    def copy_to(self, target: RunFolder, record: Record) -> None:
        """`record` is `resumable`'s. It comes last, so a copy that is cut short is made again."""
        self.folder.log.write_up_to(record.step, target.metrics)
        for suffix in ("", "-journal"):  # a killed run leaves what undoes its last writes
            part(target.state, suffix).unlink(missing_ok=True)
            if (file := part(self.folder.state, suffix)).is_file():
                shutil.copyfile(file, part(target.state, suffix))
        ours, theirs = Checkpoints(target.checkpoints), Checkpoints(self.folder.checkpoints)
        model = theirs.folder / MODEL_FILE
        ours.keep_model(read_bytes(model) if model.is_file() else None)
        if record.best and record.best.step != record.step:
            ours.copy_from(theirs, self._adopted(theirs.read_whole(record.best.step).record))
        ours.copy_from(theirs, record)

    def _adopted(self, record: Record) -> Record:
        return record.model_copy(update={"forked_from": str(self.prefix)})

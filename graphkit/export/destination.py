"""Where an export goes. It appears there whole, once it is verified, or not at all."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphkit.errors import InputError
from graphkit.export.recognition import is_export
from graphkit.formats.locks import hidden_name, holding_output
from graphkit.formats.outputs import LEDGER, Outputs, is_output, mark_output, was_edited
from graphkit.formats.space import require_space
from graphkit.weights.locate import (
    CHECKPOINT_FOLDER,
    is_own_record,
    part,
    saved_model_file,
    saved_steps,
    shards,
)
from graphkit.weights.record import is_record

_STAGED = "export"
_STAGED_NAME = re.compile(r"export(\.index|\.json|\.data-[0-9]+-of-[0-9]+)?")
#: Names in the work folder: the two exports, and a flag that the old one has fully moved there.
_NEW, _OLD, _ARRIVING = "new", "old", "arriving"
_OF_SEVERAL_FILES = ("ckpt", "saved-model")


def stored_files(path: Path) -> list[Path]:
    """Return the existing files of a checkpoint prefix, a SavedModel folder or a single file."""
    if path.is_dir():
        names = ("saved_model.pb", "saved_model.pbtxt", "fingerprint.pb")
        files = [*(path / name for name in names), *stored_files(path / "variables/variables")]
    else:
        files = [path, *shards(path, ".data"), part(path, ".index"), part(path, ".json")]
    return [file for file in files if os.path.lexists(file)]


@dataclass(frozen=True)
class Destination:
    """The place of an export. `force` allows an earlier export there to be replaced.

    `output` is a file, a SavedModel's folder or a checkpoint's prefix, depending on `format`.
    """

    output: Path
    format: str
    force: bool
    #: The files that the export is made from.
    inputs: Sequence[Path] = ()

    def files(self) -> list[Path]:
        """Return the files that are at the destination now. A SavedModel's folder counts as one."""
        if self.format == "ckpt":
            return stored_files(self.output)
        return [self.output] if os.path.lexists(self.output) else []

    def require_free(self) -> None:
        """Raise InputError if the destination is taken, judging without opening what is there.

        An interrupted export to the same place is rolled back first.
        """
        output = self.output
        if output.name and self._work_folder.is_dir():  # an export that runs, or was killed
            with self._held():
                self._restore()
        if output.is_dir():
            if self.format != "saved-model":
                raise InputError(f"{output} is a folder. Give --output a name inside it.")
            if output.resolve() == Path.cwd().resolve():
                raise InputError(f"{output} is the working folder. Give --output a new folder.")
            if all(path.is_dir() or path.name == LEDGER for path in output.rglob("*")):
                return
            if not saved_model_file(output):
                raise InputError(f"{output} holds other files. Give --output a new folder.")
        folder = output.absolute().parent
        among_checkpoints = folder.name == CHECKPOINT_FOLDER and saved_steps(folder)
        in_run = among_checkpoints and (folder.parent / "metrics.jsonl").exists()
        if self.format == "ckpt" and in_run and is_own_record(part(output, ".json")):
            raise InputError(f"{output} is named like one of a run's own. Choose another --output.")
        if not self.force and (taken := self.files()):
            raise InputError(f"{taken[0]} exists. Add --force to replace an earlier export.")

    def require_replaceable(self) -> None:
        """Raise InputError, even with `force`, if anything but an earlier export would be lost."""
        self.require_free()
        main = self._main_file()
        is_ours = is_output(main) or (not was_edited(main) and is_export(self.output, self.format))

        def recognise(file: Path) -> bool:
            if self.format == "ckpt" and file in (self.output, part(self.output, ".json")):
                return is_record(file)
            return is_ours

        outputs = Outputs(self.inputs, recognise=recognise)
        for file in self._replaced() or [self._main_file()]:
            outputs.plan(file)

    @contextmanager
    def staged(self, size: int) -> Iterator[Path]:
        """Yield a temporary path for an export of about `size` bytes.

        If the block succeeds, what it wrote there moves to the destination. Otherwise it is
        removed.
        """
        work = self._work_folder
        with self._held(), tempfile.TemporaryDirectory(prefix="graphkit-") as links:
            self._restore()
            shutil.rmtree(work, ignore_errors=True)
            require_space(work.parent, size, f"The export to {self.output}")
            (work / _NEW).mkdir(parents=True)
            # TensorFlow treats [ ] * ? and \ in a path as a pattern, so it gets a plain link.
            link = Path(links, "staging")
            link.symlink_to(work / _NEW)
            try:
                yield link / _STAGED
                self._publish()
            finally:
                self._restore()
                shutil.rmtree(work, ignore_errors=True)

    @property
    def _work_folder(self) -> Path:
        """The hidden folder that holds the unverified new export, and the old one during a swap."""
        output = self.output.absolute()
        return output.parent / hidden_name(output.name, "export")

    def _held(self) -> AbstractContextManager[None]:
        """Return a context manager that locks the destination against other commands."""
        output = self.output.absolute()
        return holding_output(output.parent, output.name)

    def _main_file(self) -> Path:
        """Return the file that decides whether the whole export counts as written by graphkit."""
        if self.format == "saved-model":
            return self.output / "saved_model.pb"
        return part(self.output, ".index") if self.format == "ckpt" else self.output

    def _replaced(self) -> list[Path]:
        """Return the files that an export would replace, sparing a SavedModel folder's others."""
        return stored_files(self.output) if self.output.is_dir() else self.files()

    def _publish(self) -> None:
        """Move the staged export from the work folder to the destination.

        A single file is replaced atomically. With several files, the old main file leaves first and
        the new one arrives last. So a mix of both exports never loads, and `_restore` can tell how
        far the move got.
        """
        self.require_replaceable()
        main, moves = self._main_file(), self._moves_from(self._work_folder / _NEW)
        for staged, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            mark_output(staged, target)
        if self.format in _OF_SEVERAL_FILES:
            (old := self._work_folder / _OLD).mkdir()
            for file in sorted(self._replaced(), key=lambda file: file != main):
                aside = old / (_STAGED + str(file).removeprefix(str(self.output)))
                aside.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, aside)
            (self._work_folder / _ARRIVING).touch()
        for staged, target in sorted(moves.items(), key=lambda move: move[1] == main):
            shutil.move(staged, target)

    def _restore(self) -> None:
        """Undo a `_publish` that failed or was killed. Only files that it marked are removed."""
        old, main = self._work_folder / _OLD, self._main_file()
        if old.resolve() != self._work_folder.parent.resolve() / self._work_folder.name / _OLD:
            raise InputError(f"{self._work_folder} leads elsewhere through a link. Remove it.")
        if not old.is_dir() or os.path.lexists(main):
            return
        if (self._work_folder / _ARRIVING).exists():
            for file in filter(is_output, self._replaced()):
                file.unlink()
            (self._work_folder / _ARRIVING).unlink()
        for aside, target in sorted(self._moves_from(old).items(), key=lambda m: m[1] == main):
            if not os.path.lexists(target):
                shutil.move(aside, target)

    def _moves_from(self, folder: Path) -> dict[Path, Path]:
        """Map each export file in `folder` to its path at the destination."""
        moves = {}
        for file in sorted(path for path in folder.glob("**/*") if path.is_file()):
            first, *rest = file.relative_to(folder).parts
            if _STAGED_NAME.fullmatch(first):
                moves[file] = part(self.output, first.removeprefix(_STAGED)).joinpath(*rest)
        return moves

"""Where an export goes. It appears there whole, once it is verified, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphkit.errors import InputError
from graphkit.formats.outputs import Outputs, is_output, was_edited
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


def stored_files(path: Path) -> list[Path]:
    """The files that make up a checkpoint's prefix, a SavedModel's folder or a single file."""
    if path.is_dir():
        names = ("saved_model.pb", "saved_model.pbtxt", "fingerprint.pb")
        files = [*(path / name for name in names), *stored_files(path / "variables/variables")]
    else:
        files = [path, *shards(path, ".data"), part(path, ".index"), part(path, ".json")]
    return [file for file in files if os.path.lexists(file)]


@dataclass(frozen=True)
class Destination:
    """`output` is a file, a SavedModel's folder or a checkpoint's prefix, as `format` says."""

    output: Path
    format: str
    force: bool
    #: The files that the export is made from.
    inputs: Sequence[Path] = ()

    def files(self) -> list[Path]:
        """What lies at the destination now. A SavedModel counts as one."""
        if self.format == "ckpt":
            return stored_files(self.output)
        return [self.output] if os.path.lexists(self.output) else []

    def require_free(self) -> None:
        """The refusals that need no look inside a file, and so no TensorFlow."""
        output = self.output
        if output.is_dir():
            if self.format != "saved-model":
                raise InputError(f"{output} is a folder. Give --output a name inside it.")
            if output.resolve() == Path.cwd().resolve():
                raise InputError(f"{output} is the working folder. Give --output a new folder.")
            if not any(output.iterdir()):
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
        """Refuse, even with `force`, to replace anything but an earlier export."""
        from graphkit.export.recognition import is_export  # which needs TensorFlow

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
    def staged(self) -> Iterator[Path]:
        """A path to write to. If the block ends well, its files move to the destination."""
        output = self.output.absolute()
        nearest = next(folder for folder in output.parents if folder.exists())
        try:
            staging = tempfile.TemporaryDirectory(prefix=".graphkit-", dir=nearest)
        except OSError as error:
            raise InputError(
                f"Cannot write to {nearest}: {error.strerror}. Choose another --output."
            ) from None
        with staging, tempfile.TemporaryDirectory(prefix="graphkit-") as links:
            # TensorFlow treats [ ] * ? and \ in a path as a pattern, so it gets a plain link.
            link = Path(links, "staging")
            link.symlink_to(staging.name)
            yield link / _STAGED
            self._publish(Path(staging.name))

    def _main_file(self) -> Path:
        """The file whose author is taken for that of the whole export."""
        if self.format == "saved-model":
            return self.output / "saved_model.pb"
        return part(self.output, ".index") if self.format == "ckpt" else self.output

    def _replaced(self) -> list[Path]:
        """Whatever else lies in a SavedModel's folder stays there."""
        return stored_files(self.output) if self.output.is_dir() else self.files()

    def _publish(self, staging: Path) -> None:
        self.require_replaceable()
        for old in self._replaced():
            old.unlink()
        for path in sorted(staging.rglob("*")):
            first, *rest = path.relative_to(staging).parts
            target = part(self.output, first.removeprefix(_STAGED)).joinpath(*rest)
            (target if path.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
            if path.is_file():
                shutil.move(path, target)
        Outputs().record(self._main_file())

"""Where an export goes. It appears there whole, once it is verified, or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphkit.errors import InputError
from graphkit.weights.locate import part, saved_model_file, shards

_STAGED = "export"


@dataclass(frozen=True)
class Destination:
    """`output` is a file, a SavedModel's folder or a checkpoint's prefix, as `format` says."""

    output: Path
    format: str
    force: bool

    def files(self) -> list[Path]:
        """What lies at the destination now."""
        paths = [self.output]
        if self.format == "ckpt":
            index, record = part(self.output, ".index"), part(self.output, ".json")
            paths += [*shards(self.output, ".data"), index, record]
        return [path for path in paths if path.exists()]

    def require_free(self) -> None:
        output = self.output
        if output.is_dir():
            if self.format != "saved-model":
                raise InputError(f"{output} is a folder. Give --output a name inside it.")
            if output.resolve() == Path.cwd().resolve():
                raise InputError(f"{output} is the working folder. Give --output a new folder.")
            if not any(output.iterdir()):
                return
            if not saved_model_file(output):  # not even --force deletes somebody's other files
                raise InputError(f"{output} holds other files. Give --output a new folder.")
        if not self.force and (taken := self.files()):
            raise InputError(f"{taken[0]} exists. Add --force to replace it.")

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
            self.require_free()
            output.parent.mkdir(parents=True, exist_ok=True)
            self._publish(sorted(Path(staging.name).iterdir()), Path(staging.name))

    def _publish(self, written: list[Path], staging: Path) -> None:
        for old in self.files():
            shutil.move(old, staging / f"replaced-{old.name}")
        for file in written:
            file.rename(part(self.output, file.name.removeprefix(_STAGED)))

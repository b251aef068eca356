"""The `graphkit` command. Commands import TensorFlow only once their arguments are known good."""

import importlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import click

from graphkit import __version__
from graphkit.cli.console import console, plain, print_error, print_warning, with_bar
from graphkit.cli.streams import expendable, fill_closed_streams
from graphkit.errors import GraphkitError, RunError
from graphkit.formats.space import full_disk_error, is_full_disk
from graphkit.notices import Notice, listening, once_each, showing_progress
from graphkit.runtime import is_out_of_memory, own_process
from graphkit.stage.plugins import plugin_error

_INTERRUPTED = 130
_NAMES = (
    *("run", "train", "status", "compare", "evaluate", "predict", "check-data", "inspect-graph"),
    *("export-ckpt", "stages", "doctor", "worker"),
)


class _LazyCommands(Mapping[str, click.Command]):
    """The subcommands by name, each imported on first use so that start-up stays quick."""

    def __getitem__(self, name: str) -> click.Command:
        if name not in _NAMES:
            raise KeyError(name)
        return importlib.import_module(f"graphkit.cli.{name.replace('-', '_')}").command

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


def _show(notice: Notice) -> None:
    if notice.warning:
        print_warning(notice.text)
    else:
        console(stderr=True).print(plain(notice.text), soft_wrap=True)


class _Commands(click.Group):
    """The command group, which turns expected errors into a few lines and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        own_process()
        fill_closed_streams()
        # stderr carries only progress and warnings.
        with expendable("stderr"), listening(once_each(_show)), showing_progress(with_bar):
            return self._invoke(ctx)

    def _invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            expected = None if os.environ.get("GRAPHKIT_DEBUG") else _expected(error)
            if expected is None:
                raise
            notes = getattr(error, "__notes__", [])
            print_error("\n".join([str(expected), *notes]))
            ctx.exit(expected.exit_status)


def _expected(error: Exception) -> GraphkitError | None:
    """Return the error to print in place of a traceback, or None if `error` is unexpected."""
    if isinstance(error, GraphkitError):
        return error
    if isinstance(error, OSError) and is_full_disk(error):
        return full_disk_error(error)
    if in_plugin := plugin_error(error):
        return in_plugin
    if isinstance(error, OSError) and error.strerror:
        return RunError(f"{error.filename or 'A file'}: {error.strerror}.")
    if is_out_of_memory(error):
        return RunError("Out of memory. Try a smaller --size or --batch-size, or --recompute.")
    return None


@click.group(
    cls=_Commands,
    commands=_LazyCommands(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="graphkit")
def main() -> None:
    """Run, train, inspect and ship TensorFlow-1-era models on current TensorFlow.

    Put `graphkit run` in place of `python` for an old program. Or start with
    `graphkit train --stage stage2`, which needs no data and no GPU.
    """
